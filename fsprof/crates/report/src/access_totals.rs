//! A line's accesses as the rows that a person reads: one for each field, thread and function.

use std::collections::BTreeMap;
use std::ops::Range;

use fsprof_profile::{Access, CodeLocation, Line, Profile};

use super::user_code::UserCode;
use super::{FieldLabels, ThreadGroup, ThreadLabels};

/// With more threads than this on a line, those of one pool share a row.
const FEW_THREADS: usize = 4;

#[derive(Debug)]
pub struct AccessTotals<'a> {
    pub bytes: Range<usize>,
    pub name: Option<String>,
    /// How many other fields or elements have been merged into the row.
    pub(crate) other_names: usize,
    pub threads: ThreadGroup,
    /// The user's innermost frame. If none is known, the hottest of the row's instructions.
    pub code: CodeLocation<'a>,
    pub(crate) is_in_user_code: bool,
    /// The user's functions that call `code`, the hottest first.
    pub callers: Vec<CodeLocation<'a>>,
    /// Other functions of the user's that reach the same instructions.
    pub also: Vec<CodeLocation<'a>>,
    pub accesses: Vec<&'a Access>,
}

impl<'a> AccessTotals<'a> {
    /// In order of offset.
    pub(crate) fn of(profile: &'a Profile, line: &'a Line) -> Vec<Self> {
        let (thread_labels, labels) =
            (ThreadLabels::new(profile, &line.accesses), FieldLabels::new(line));
        let crowded = thread_labels.size() > FEW_THREADS;
        let mut rows = BTreeMap::<_, Vec<&Access>>::new();
        for access in &line.accesses {
            // The parts of a lock or an atomic have one name, and so share a row.
            let what = labels.of(access).ok_or((access.offset, access.size));
            let who = (thread_labels.family(access.thread), (!crowded).then_some(access.thread));
            // A library's own functions are too many to tell apart.
            let code = UserCode::of(profile, line, &[access])
                .first()
                .map(|it| (it.code.module, it.code.function));
            rows.entry((what, who, code)).or_default().push(access);
        }
        // Threads of one pool that do the same to the same bytes share a row too.
        let mut merged = BTreeMap::<_, Vec<&Access>>::new();
        for ((what, (family, _), code), accesses) in rows {
            let (bytes, writes) = (span(&accesses), accesses.iter().any(|it| it.is_write()));
            merged
                .entry((what, family, code, bytes.start, bytes.end, writes))
                .or_default()
                .extend(accesses);
        }
        let row = |accesses: Vec<&'a Access>| {
            let hottest = *accesses.iter().max_by_key(|access| access.heat())?;
            let mut users = UserCode::of(profile, line, &accesses).into_iter();
            let is_in_user_code = users.len() > 0;
            let alone = || UserCode { code: profile.code(hottest.site), callers: Vec::new() };
            let UserCode { code, callers } = users.next().unwrap_or_else(alone);
            Some(Self {
                bytes: span(&accesses),
                name: labels.of(hottest),
                other_names: 0,
                threads: accesses.iter().map(|access| access.thread).collect(),
                code,
                is_in_user_code,
                callers,
                also: users.map(|it| it.code).collect(),
                accesses,
            })
        };
        let mut rows: Vec<_> = merged.into_values().filter_map(row).collect();
        rows.sort_by_key(|row| row.bytes.start);
        rows
    }

    pub(crate) fn sum(&self, count: impl Fn(&Access) -> u64) -> u64 {
        self.accesses.iter().map(|access| count(access)).sum()
    }
}

fn span(accesses: &[&Access]) -> Range<usize> {
    let ranges = accesses.iter().map(|access| access.bytes());
    ranges.reduce(|all, it| all.start.min(it.start)..all.end.max(it.end)).unwrap_or_default()
}
