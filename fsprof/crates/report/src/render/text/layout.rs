//! A type's fields with their line boundaries and their users. Like neighbours share a row.

use super::INDENT;
use super::page::{FAINT, Page};
use super::table::{Cell, Column, Table};
use crate::render::shorten::shorten;
use crate::render::words::{NAME_WIDTH, count, counted, member_names};
use crate::{Member, Shape};

const MAX_ROWS: usize = 16;

pub(crate) fn draw(page: &mut Page, shape: &Shape, line_size: u64) {
    let line_of = |offset: u64| (shape.start + offset) / line_size;
    // In a long type, fields that nobody was seen to use are not worth a row for each line.
    let long = line_of(shape.size) > 4;
    let runs: Vec<_> = (shape.members)
        .chunk_by(|this, next| {
            let same_line = line_of(this.offset) == line_of(next.offset);
            this.uses == next.uses && (same_line || (long && this.uses.is_empty()))
        })
        .collect();

    let title = format!("{}, {}", shorten(&shape.name, NAME_WIDTH), counted(shape.size, "byte"));
    let columns = [Column::Number("line"), Column::Number("offset"), Column::Name(&title)];
    let mut table = Table::new(columns.into_iter().chain([Column::Name("used by")]));
    let mut previous = None;
    for run in runs.iter().take(MAX_ROWS) {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let lines = (line_of(first.offset), line_of(last.offset + last.size.saturating_sub(1)));
        let line = match lines {
            _ if previous == Some(lines) => String::new(),
            (first, last) if first == last => count(first),
            (first, last) => format!("{}-{}", count(first), count(last)),
        };
        previous = Some(lines);
        table.row([line, count(first.offset), member_names(run), users(first)].map(Cell::from));
    }
    table.draw(page, INDENT);
    let omitted: usize = runs.iter().skip(MAX_ROWS).map(|run| run.len()).sum();
    if omitted > 0 {
        page.paragraph(
            INDENT,
            FAINT,
            &format!("and {}, in the JSON", counted(omitted, "more field")),
        );
    }
}

fn users(member: &Member) -> String {
    let uses = member
        .uses
        .iter()
        .map(|each| format!("{} {}", if each.writes { "W" } else { "R" }, each.threads));
    Some(uses.collect::<Vec<_>>().join("  ")).filter(|uses| !uses.is_empty()).unwrap_or("·".into())
}
