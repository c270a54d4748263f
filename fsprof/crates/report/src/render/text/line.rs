//! One cache line: where it is, its byte map, what the hardware counted, and who does what to it.

use std::cmp::Reverse;

use fsprof_profile::number::ratio;
use fsprof_profile::{Line, Profile};

use super::page::{FAINT, Page};
use super::table::{Cell, Column, Table};
use super::{INDENT, byte_map};
use crate::render::words::{FIGURES, bytes, counted, figures, line_facts};
use crate::{AccessTotals, ThreadLabels};

const MAX_ROWS: usize = 14;

/// What comes before the byte map.
pub(crate) fn describe(page: &mut Page, profile: &Profile, line: &Line) {
    for paragraph in line_facts(profile, line) {
        page.facts(INDENT, paragraph);
    }
}

pub(crate) fn draw(page: &mut Page, profile: &Profile, line: &Line, thread_labels: &ThreadLabels) {
    if line.accesses.is_empty() {
        return;
    }
    page.skip();
    byte_map::draw(page, INDENT, profile, line, thread_labels);
    page.skip();
    accesses(page, profile, line, thread_labels);
}

/// The table of a line's accesses, or of the costliest if there are many.
pub(crate) fn accesses(
    page: &mut Page,
    profile: &Profile,
    line: &Line,
    thread_labels: &ThreadLabels,
) {
    use Column::{Name, Number};
    let mut rows: Vec<_> = AccessTotals::of(profile, line).into_iter().enumerate().collect();
    // Writers first: without them the table would not show why the line is contended.
    rows.sort_by_cached_key(|(_, row)| {
        let writes = row.accesses.iter().any(|access| access.is_write());
        let weight = row.sum(|access| access.weight);
        Reverse((
            writes || ratio(weight, line.weight) > 0.05,
            weight,
            row.sum(|access| access.heat().1),
        ))
    });
    let omitted = rows.drain(MAX_ROWS.min(rows.len())..).count();
    rows.sort_by_key(|&(place, _)| place);

    let numbers = FIGURES.map(Number);
    let columns = [Number("bytes"), Name("field")].into_iter().chain(numbers);
    let mut table = Table::new(columns.chain([Name("thread"), Name("code")]));
    for (_, row) in &rows {
        let name = row.name.as_deref().unwrap_or_default();
        let cells = [bytes(row), name.into()].into_iter().chain(figures(profile, line, row));
        let who = [thread_labels.label(&row.threads).into(), Cell::code("", &row.code)];
        table.row(cells.map(Cell::from).chain(who));
        if let Some(caller) = &row.caller {
            table.remark(Cell::code("← ", caller));
        }
    }
    table.draw(page, INDENT);
    if omitted > 0 {
        page.paragraph(
            INDENT,
            FAINT,
            &format!("and {}, in the JSON", counted(omitted, "lesser row")),
        );
    }
}
