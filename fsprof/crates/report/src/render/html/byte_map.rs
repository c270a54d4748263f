//! The picture of a cache line: bytes across, threads down, and the fields on top.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fsprof_profile::{Access, Line, Profile};
use textwrap::core::display_width;

use crate::render::shorten::shorten;
use crate::render::terminal::safe;
use crate::{AccessTotals, FieldLabels, ThreadGroup, ThreadLabels};

/// With more threads than this, those that use the same bytes share a row.
const FEW_THREADS: usize = 8;
const MAX_ROWS: usize = 24;
/// How many characters of a label fit across the line, at the least width that the style allows.
const COLUMNS: usize = 100;
const LABEL_WIDTH: usize = 28;
const MAX_LEVEL: usize = 8;

pub(crate) struct ByteMap {
    pub(crate) ticks: Vec<usize>,
    pub(crate) fields: Vec<MapField>,
    /// The highest level of any field.
    pub(crate) levels: usize,
    pub rows: Vec<ByteRow>,
    pub(crate) omitted_threads: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MapField {
    pub bytes: Range<usize>,
    pub name: String,
    pub label: String,
    pub(crate) is_used: bool,
    /// How far above its box its label stands; 0 if it is inside.
    pub level: usize,
}

pub(crate) struct ByteRow {
    pub threads: String,
    pub runs: Vec<(Range<usize>, ByteMark)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ByteMark {
    pub(crate) reads: bool,
    pub writes: bool,
}

impl ByteMark {
    pub(crate) fn letters(self) -> &'static str {
        if self.writes { "W" } else { "R" }
    }

    pub(crate) fn verb(self) -> &'static str {
        match (self.reads, self.writes) {
            (true, true) => "reads and writes",
            (_, true) => "writes",
            _ => "reads",
        }
    }
}

impl ByteMap {
    pub(crate) fn new(
        profile: &Profile,
        line: &Line,
        thread_labels: &ThreadLabels,
        usages: &[AccessTotals],
    ) -> Self {
        let size = usize::from(profile.run.line_size);
        let mut fields = used_fields(usages);
        fields.extend(idle_fields(profile, line));
        fields.sort_by_key(|field| field.bytes.start);
        raise_labels(&mut fields, size);

        let mut crews = crews(line);
        let omitted = crews.drain(MAX_ROWS.min(crews.len())..);
        let omitted_threads = omitted.map(|crew| threads(&crew).len()).sum();
        crews.sort_by_key(|crew| crew.iter().map(|access| (access.offset, access.thread)).min());
        let row = |crew: &Vec<_>| ByteRow {
            threads: thread_labels.label(&threads(crew)),
            runs: runs(crew, size),
        };
        Self {
            ticks: (0..size).step_by((size / 8).max(1)).collect(),
            levels: fields.iter().map(|field| field.level).max().unwrap_or(0),
            fields,
            rows: crews.iter().map(row).collect(),
            omitted_threads,
        }
    }
}

impl MapField {
    fn new(bytes: Range<usize>, name: &str, is_used: bool) -> Self {
        Self {
            bytes,
            name: name.into(),
            label: shorten(&safe(name), LABEL_WIDTH),
            is_used,
            level: 0,
        }
    }
}

fn used_fields(usages: &[AccessTotals]) -> Vec<MapField> {
    let mut extents = BTreeMap::new();
    for AccessTotals { name, bytes, .. } in usages {
        let Some(name) = name else { continue };
        let extent = extents.entry(name).or_insert(bytes.clone());
        *extent = extent.start.min(bytes.start)..extent.end.max(bytes.end);
    }
    extents.into_iter().map(|(name, bytes)| MapField::new(bytes, name, true)).collect()
}

/// The members of the line's objects that nobody was seen to use.
fn idle_fields(profile: &Profile, line: &Line) -> Vec<MapField> {
    let size = u64::from(profile.run.line_size);
    let mut taken: BTreeSet<_> = line.accesses.iter().flat_map(Access::bytes).collect();
    let mut fields = Vec::new();
    for (start, access) in FieldLabels::new(line).objects() {
        let layout = access.name.layout.map(|layout| &profile.layouts[layout]);
        let start = i128::from(start) - i128::from(line.address.0);
        for member in layout.iter().filter(|it| !it.wrapper).flat_map(|it| &it.members) {
            let within = |distance: u64| {
                let offset = start + i128::from(member.offset) + i128::from(distance);
                usize::try_from(offset.clamp(0, size.into())).unwrap_or(0)
            };
            let bytes = within(0)..within(member.size);
            if !bytes.is_empty() && taken.range(bytes.clone()).next().is_none() {
                taken.extend(bytes.clone());
                fields.push(MapField::new(
                    bytes,
                    member.name.as_ref().unwrap_or(&member.type_name),
                    false,
                ));
            }
        }
    }
    fields
}

/// Lifts each label that is too long for its box above the labels that it would run into. They fall
/// to the right like stairs, so that no label crosses the line down from another.
fn raise_labels(fields: &mut [MapField], line_size: usize) {
    for index in (0..fields.len()).rev() {
        let (field, later) = (&fields[index], &fields[index + 1..]);
        let reach =
            field.bytes.start + ((display_width(&field.label) + 1) * line_size).div_ceil(COLUMNS);
        let is_covered = later.first().is_some_and(|next| next.bytes.start < reach);
        if field.is_used && (reach > field.bytes.end || is_covered) {
            let below = later.iter().take_while(|it| it.bytes.start < reach).map(|it| it.level);
            // A crowd starts a new flight, which may cross the one before.
            fields[index].level = below.max().unwrap_or(0) % MAX_LEVEL + 1;
        }
    }
}

/// The accesses of each row, the costliest row first.
fn crews(line: &Line) -> Vec<Vec<&Access>> {
    let mut by_thread = BTreeMap::<_, Vec<&Access>>::new();
    for access in &line.accesses {
        by_thread.entry(access.thread).or_default().push(access);
    }
    let are_few = by_thread.len() <= FEW_THREADS;
    let mut crews = BTreeMap::<_, Vec<_>>::new();
    for (thread, accesses) in by_thread {
        let field_usage: BTreeSet<_> =
            accesses.iter().map(|it| (it.offset, it.is_write())).collect();
        crews.entry((field_usage, are_few.then_some(thread))).or_default().extend(accesses);
    }
    let mut crews: Vec<_> = crews.into_values().collect();
    crews.sort_by_cached_key(|crew| Reverse(crew.iter().map(|it| it.weight).sum::<u64>()));
    crews
}

fn threads(crew: &[&Access]) -> ThreadGroup {
    crew.iter().map(|access| access.thread).collect()
}

/// The stretches of bytes that are used alike. A new one begins wherever an access does.
fn runs(crew: &[&Access], line_size: usize) -> Vec<(Range<usize>, ByteMark)> {
    let mut marks = vec![None::<ByteMark>; line_size];
    for access in crew {
        for mark in marks.iter_mut().take(access.bytes().end).skip(access.bytes().start) {
            let mark = mark.get_or_insert_default();
            mark.reads |= access.reads > 0;
            mark.writes |= access.is_write();
        }
    }
    let starts: BTreeSet<_> = crew.iter().map(|access| access.bytes().start).collect();
    let bytes: Vec<_> = marks.into_iter().enumerate().collect();
    (bytes.chunk_by(|(_, mark), (next, next_mark)| mark == next_mark && !starts.contains(next)))
        .filter_map(|run| Some((run[0].0..run[0].0 + run.len(), run[0].1?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use fsprof_profile::Language;

    use super::*;
    use crate::fixture::{Fixture, Object};

    fn map(profile: &Profile) -> ByteMap {
        let line = &profile.lines[0];
        ByteMap::new(
            profile,
            line,
            &ThreadLabels::new(profile, &line.accesses),
            &AccessTotals::of(profile, line),
        )
    }

    #[test]
    fn each_thread_has_a_row_under_the_fields() {
        let map = map(&Fixture::connection(Language::C).profile);
        let fields: Vec<_> = map.fields.iter().map(|it| (it.name.as_str(), it.is_used)).collect();
        let used = |name| (name, true);
        let expected =
            [used("saddr"), used("daddr"), used("bytes_rx"), ("options", false), used("last_ack")];
        assert_eq!(fields, expected);
        let verbs =
            |row: &ByteRow| row.runs.iter().map(|(at, it)| (at.clone(), it.verb())).collect();
        let rows: Vec<Vec<_>> = map.rows.iter().map(verbs).collect();
        assert_eq!(rows[0], [(0..4, "reads"), (4..8, "reads")]);
        assert_eq!(rows[1], [(8..16, "reads and writes"), (60..64, "writes")]);
    }

    #[test]
    fn a_pool_of_threads_shares_a_row() {
        let mut fixture = Fixture::new(Language::C);
        for worker in 0..20 {
            fixture.write(&format!("worker-{worker}"), Object::default(), 0);
        }
        let rows: Vec<_> = map(&fixture.profile).rows.into_iter().map(|it| it.threads).collect();
        assert_eq!(rows, ["worker-* ×20"]);
    }

    #[test]
    fn labels_that_do_not_fit_climb_over_those_to_their_right() {
        let mut fields =
            [(0..1, "enabled"), (1..2, "closing"), (8..16, "hits"), (60..64, "last_ack")]
                .map(|(bytes, name)| MapField::new(bytes, name, true));
        raise_labels(&mut fields, 64);
        assert_eq!(fields.map(|field| field.level), [2, 1, 0, 1]);
    }
}
