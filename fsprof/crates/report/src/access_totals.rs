//! A line's accesses as the rows that a person reads: one for each field, thread and function.

use std::collections::BTreeMap;
use std::ops::Range;

use fsprof_profile::{Access, CodeLocation, Line, Profile, is_atomic_helper};

use super::{FieldLabels, ThreadGroup, ThreadLabels};

/// With more threads than this on a line, those of one pool share a row.
const FEW_THREADS: usize = 4;
/// These call the first function of every thread, and so tell no code from any other.
const STARTERS: [&str; 4] = [
    "start_thread",
    "__libc_start_main",
    "__libc_start_call_main",
    "execute_native_thread_routine",
];

#[derive(Debug)]
pub struct AccessTotals<'a> {
    pub bytes: Range<usize>,
    pub name: Option<String>,
    pub threads: ThreadGroup,
    /// The hottest of the row's instructions.
    pub code: CodeLocation<'a>,
    /// Set if the function is a library's, and so says little by itself.
    pub caller: Option<CodeLocation<'a>>,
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
            let code = telling_caller(profile, access).unwrap_or_else(|| profile.code(access.site));
            rows.entry((what, who, code.module, code.function)).or_default().push(access);
        }
        let row = |accesses: Vec<&'a Access>| {
            let hottest = *accesses.iter().max_by_key(|access| access.heat())?;
            let ranges = accesses.iter().map(|access| access.bytes());
            Some(Self {
                bytes: ranges.reduce(|all, it| all.start.min(it.start)..all.end.max(it.end))?,
                name: labels.of(hottest),
                threads: accesses.iter().map(|access| access.thread).collect(),
                code: profile.code(hottest.site),
                caller: telling_caller(profile, hottest),
                accesses,
            })
        };
        let mut rows: Vec<_> = rows.into_values().filter_map(row).collect();
        rows.sort_by_key(|row| row.bytes.start);
        rows
    }

    pub(crate) fn sum(&self, count: impl Fn(&Access) -> u64) -> u64 {
        self.accesses.iter().map(|access| count(access)).sum()
    }
}

fn telling_caller<'a>(profile: &'a Profile, access: &Access) -> Option<CodeLocation<'a>> {
    let (code, caller) = (profile.code(access.site), profile.code(access.caller?));
    let is_atomic = code.function.is_some_and(is_atomic_helper);
    let helper = is_atomic || code.is_library() || (code.file.is_none() && caller.file.is_some());
    // A stripped libstdc++ has no symbol for its starter.
    let in_runtime = || !helper && caller.module.is_some_and(|path| path.contains("/libstdc++.so"));
    let is_start = caller.function.map_or_else(in_runtime, |function| STARTERS.contains(&function));
    (!is_start && (helper || code.module != caller.module)).then_some(caller)
}
