//! Draws a line's bytes across and its threads down, so that who uses what shows at a glance.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anstyle::Style;
use fsprof_profile::{Line, Profile};
use textwrap::core::display_width;

use super::page::{ALARM, COOL, FAINT, GAP, PLAIN, Page};
use crate::render::shorten::clip;
use crate::render::terminal::safe;
use crate::render::words::counted;
use crate::{ThreadGroup, ThreadLabels};

const MAX_ROWS: usize = 8;
const MAX_CELLS: usize = 64;
const CELLS_PER_GROUP: usize = 8;
const MIN_LABEL: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CellMark {
    Untouched,
    Read,
    Written,
}

impl CellMark {
    fn look(self) -> (Style, &'static str) {
        match self {
            Self::Untouched => (FAINT, "·"),
            Self::Read => (COOL, "R"),
            Self::Written => (ALARM, "W"),
        }
    }
}

pub(crate) fn draw(
    page: &mut Page,
    indent: usize,
    profile: &Profile,
    line: &Line,
    thread_labels: &ThreadLabels,
) {
    let (line_size, room) = (usize::from(profile.run.line_size), page.width() - indent - GAP);
    let map_width = |cells: usize| cells + cells / CELLS_PER_GROUP - 1;
    let mut cells = line_size.clamp(CELLS_PER_GROUP, MAX_CELLS);
    while map_width(cells) + MIN_LABEL > room && cells > CELLS_PER_GROUP {
        cells /= 2;
    }
    let scale = line_size.div_ceil(cells).max(1);

    let rows = rows(line, cells, scale);
    let label = |threads| clip(&safe(&thread_labels.label(threads)), room - map_width(cells));
    let shown: Vec<_> =
        rows.iter().take(MAX_ROWS).map(|(marks, who)| (marks, label(who))).collect();
    let margin = GAP + shown.iter().map(|(_, label)| display_width(label)).max().unwrap_or(0);

    let ticks = (0..cells).step_by(CELLS_PER_GROUP).map(|cell| format!("{:<8}", cell * scale));
    page.line(indent + margin, &[(FAINT, ticks.collect::<Vec<_>>().join(" ").trim_end())]);
    for (marks, label) in shown {
        let padding = " ".repeat(margin - display_width(&label));
        let mut spans = vec![(PLAIN, label + &padding)];
        for group in marks.chunks(CELLS_PER_GROUP) {
            for run in group.chunk_by(PartialEq::eq) {
                let (style, mark) = run[0].look();
                spans.push((style, mark.repeat(run.len())));
            }
            spans.push((PLAIN, " ".into()));
        }
        page.line(indent, &spans);
    }
    let others: usize = rows.iter().skip(MAX_ROWS).map(|(_, threads)| threads.len()).sum();
    if others > 0 {
        page.paragraph(indent, FAINT, &format!("and {}", counted(others, "more thread")));
    }
}

/// Threads that leave the same marks share a row. Those that will be shown are the costliest, in
/// the order of their first mark.
fn rows(line: &Line, cells: usize, scale: usize) -> Vec<(Vec<CellMark>, ThreadGroup)> {
    let mut by_thread = BTreeMap::new();
    for access in &line.accesses {
        let (marks, weight) =
            by_thread.entry(access.thread).or_insert_with(|| (vec![CellMark::Untouched; cells], 0));
        *weight += access.weight + 1;
        let mark = if access.is_write() { CellMark::Written } else { CellMark::Read };
        for byte in access.bytes() {
            if let Some(cell) = marks.get_mut(byte / scale) {
                *cell = mark.max(*cell);
            }
        }
    }
    let mut alike = BTreeMap::<_, (ThreadGroup, u64)>::new();
    for (thread, (marks, weight)) in by_thread {
        let (threads, sum) = alike.entry(marks).or_default();
        threads.insert(thread);
        *sum += weight;
    }
    let mut rows: Vec<_> = alike.into_iter().collect();
    rows.sort_by_key(|(_, (_, weight))| Reverse(*weight));
    let shown = rows.len().min(MAX_ROWS);
    rows[..shown]
        .sort_by_key(|(marks, _)| marks.iter().position(|&mark| mark != CellMark::Untouched));
    rows.into_iter().map(|(marks, (threads, _))| (marks, threads)).collect()
}
