//! One cache line: where it is, its byte map, what the hardware counted, and who does what to it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fsprof_profile::number::ratio;
use fsprof_profile::{Line, Profile};

use super::page::{FAINT, Page};
use super::table::{Cell, Column, Table};
use super::{INDENT, byte_map, runs};
use crate::render::words::{FIGURES, bytes, counted, figures, line_facts};
use crate::{AccessTotals, ThreadLabels};

const MAX_ROWS: usize = 10;
/// Of the time on a line.
const SLIGHT: f64 = 0.05;
/// Under one row.
const MAX_CALLERS: usize = 2;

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
    use Column::{Extra, Name, Number};
    let rows = runs::merge(profile, line, AccessTotals::of(profile, line));
    let mut rows: Vec<_> = rows.into_iter().enumerate().collect();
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
    let all = rows.len();
    // What a library does for no known caller is worth a row only if it costs something.
    let is_slight = |row: &AccessTotals| ratio(row.sum(|it| it.weight), line.weight) < SLIGHT;
    let writes = |row: &AccessTotals| row.accesses.iter().any(|it| it.is_write());
    if rows.iter().any(|(_, row)| row.is_in_user_code && writes(row)) {
        rows.retain(|(_, row)| row.is_in_user_code || !is_slight(row));
    }
    rows.truncate(MAX_ROWS);
    let omitted = all - rows.len();
    rows.sort_by_key(|&(place, _)| place);

    let numbers = FIGURES.map(|it| if it == "traps" { Extra(it) } else { Number(it) });
    let columns = [Number("bytes"), Name("field")].into_iter().chain(numbers);
    let mut table = Table::new(columns.chain([Name(thread_labels.noun()), Name("code")]));
    let mut shown = BTreeSet::new();
    for (_, row) in &rows {
        let name = row.name.as_deref().unwrap_or_default();
        let more =
            if row.other_names > 0 { format!(" +{}", row.other_names) } else { String::new() };
        let what = [bytes(row).into(), Cell::new(name, &more)];
        let cells = what.into_iter().chain(figures(profile, line, row).map(Cell::from));
        let who = [thread_labels.label(&row.threads).into(), Cell::code("", &row.code)];
        table.row(cells.chain(who));
        let callers = row.callers.iter().take(MAX_CALLERS).map(|code| ("← ", code));
        for (lead, code) in callers.chain(row.also.iter().take(MAX_CALLERS).map(|it| ("also ", it)))
        {
            if shown.insert((row.code.function, code.function)) {
                table.remark(Cell::code(lead, code));
            }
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
