//! One cache line: where it is, its byte map, and the table of who does what to it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fsprof_profile::{CodeLocation, Line, Profile};

use super::byte_map::ByteMap;
use crate::render::shorten::shorten;
use crate::render::words::{FIGURES, bytes, figures, line_facts, place};
use crate::{AccessTotals, ThreadLabels};

const MAX_ROWS: usize = 48;
/// Of one row.
const MAX_STACKS: usize = 4;
const NAME_WIDTH: usize = 56;

pub(crate) struct LineView {
    /// In paragraphs.
    pub facts: Vec<Vec<String>>,
    pub map: ByteMap,
    /// The headings of the figures that some row has.
    pub(crate) headings: Vec<&'static str>,
    pub rows: Vec<AccessRow>,
    pub(crate) omitted_rows: usize,
}

pub(crate) struct AccessRow {
    pub bytes: String,
    pub field: Name,
    pub threads: String,
    pub(crate) figures: Vec<String>,
    pub code: LocationView,
    pub callers: Vec<LocationView>,
    pub(crate) stacks: Vec<StackView>,
}

pub(crate) struct StackView {
    pub count: u64,
    /// The innermost first.
    pub frames: Vec<LocationView>,
}

/// The page shows the short form, and the full one under the pointer.
pub(crate) struct Name {
    pub short: String,
    pub(crate) full: String,
}

pub(crate) struct LocationView {
    pub function: Name,
    pub place: Name,
}

impl LineView {
    pub(crate) fn new(profile: &Profile, line: &Line, thread_labels: &ThreadLabels) -> Self {
        let mut usages = AccessTotals::of(profile, line);
        let map = ByteMap::new(profile, line, thread_labels, &usages);
        usages.sort_by_cached_key(|usage| {
            let writes = usage.accesses.iter().any(|access| access.is_write());
            Reverse((writes, usage.sum(|access| access.weight)))
        });
        let omitted_rows = usages.drain(MAX_ROWS.min(usages.len())..).count();
        usages.sort_by_key(|usage| usage.bytes.start);

        let all_figures: Vec<_> = usages.iter().map(|it| figures(profile, line, it)).collect();
        let columns: Vec<_> = (0..FIGURES.len())
            .filter(|&column| all_figures.iter().any(|figures| !figures[column].is_empty()))
            .collect();
        let rows = usages.iter().zip(&all_figures).map(|(usage, figures)| AccessRow {
            bytes: bytes(usage),
            field: Name::new(usage.name.as_deref().unwrap_or_default()),
            threads: thread_labels.label(&usage.threads),
            figures: columns.iter().map(|&column| figures[column].clone()).collect(),
            code: LocationView::new(&usage.code),
            callers: usage.callers.iter().take(MAX_STACKS).map(LocationView::new).collect(),
            stacks: stacks(profile, usage),
        });
        Self {
            facts: line_facts(profile, line)
                .into_iter()
                .filter(|facts| !facts.is_empty())
                .collect(),
            map,
            headings: columns.iter().map(|&column| FIGURES[column]).collect(),
            rows: rows.collect(),
            omitted_rows,
        }
    }
}

fn stacks(profile: &Profile, usage: &AccessTotals) -> Vec<StackView> {
    // The instructions of one function share a stack, and are shown by the first of them.
    let mut counts = BTreeMap::new();
    for access in &usage.accesses {
        for seen in &access.stacks {
            counts.entry(seen.stack).or_insert((access.site, 0)).1 += seen.count;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, (_, count))| Reverse(count));
    let view = |(stack, (site, count)): (usize, _)| {
        let sites = [site].into_iter().chain(profile.stacks[stack].iter().copied());
        let frames = sites.flat_map(|site| profile.frames(site));
        StackView { count, frames: frames.map(|code| LocationView::new(&code)).collect() }
    };
    counts.into_iter().take(MAX_STACKS).map(view).collect()
}

impl Name {
    fn new(name: &str) -> Self {
        Self { short: shorten(name, NAME_WIDTH), full: name.into() }
    }
}

impl LocationView {
    fn new(code: &CodeLocation) -> Self {
        let path = code.file.or(code.module).unwrap_or_default();
        Self {
            function: Name::new(code.function.unwrap_or_default()),
            place: Name { short: place(code), full: path.into() },
        }
    }
}
