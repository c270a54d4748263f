//! What a problem is about, as its advice and its heading need to know it.

use std::collections::BTreeMap;

use fsprof_profile::{Access, CodeLocation, Line, Problem, Profile, Verdict, When};

/// A problem, with its lines looked up.
pub(crate) struct ProblemView<'a> {
    pub(crate) problem: &'a Problem,
    pub verdict: Verdict,
    pub subject: Subject<'a>,
    pub lines: Vec<&'a Line>,
}

impl<'a> ProblemView<'a> {
    pub(crate) fn new(profile: &'a Profile, problem: &'a Problem) -> Self {
        let lines: Vec<_> = problem.lines.iter().map(|&line| &profile.lines[line]).collect();
        Self { problem, verdict: problem.verdict, subject: Subject::of(profile, &lines), lines }
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = &'a Access> {
        self.lines.iter().flat_map(|line| &line.accesses)
    }
}

/// What a finding is about. None of it depends on where the program was loaded, but `code.address`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject<'a> {
    /// The global, without an index.
    pub symbol: Option<&'a str>,
    pub type_name: Option<&'a str>,
    pub program: Option<&'a str>,
    /// The module or mapping that holds the data.
    pub mapping: Option<&'a str>,
    /// The hottest code that uses it.
    pub code: Option<CodeLocation<'a>>,
}

impl<'a> Subject<'a> {
    /// Names the object that takes most of the lines' samples, preferring one that has a name.
    /// What is used only while the line is quiet has no part in the problem.
    pub(crate) fn of(profile: &'a Profile, lines: &[&'a Line]) -> Self {
        let involved: Vec<_> = lines.iter().flat_map(|line| involved(line)).collect();
        let accesses = || involved.iter().copied();
        let object = |access: &'a Access| {
            let symbol = access.name.variable.as_ref().map(|variable| variable.name.as_str());
            (symbol, access.name.type_name.as_deref())
        };
        let mut heat = BTreeMap::<_, (bool, u64, u64)>::new();
        for access in accesses() {
            let (written, weight, samples) = heat.entry(object(access)).or_default();
            *written |= access.is_write();
            *weight += access.weight;
            *samples += access.samples;
        }
        let hottest = accesses().max_by_key(|access| {
            let (symbol, type_name) = object(access);
            let named = (symbol.is_some(), type_name.is_some());
            (named, heat[&(symbol, type_name)], access.weight, access.samples)
        });
        hottest.map_or_else(Self::default, |access| {
            let (symbol, type_name) = object(access);
            Self {
                symbol,
                type_name,
                program: profile.threads[access.thread].program.as_deref(),
                mapping: profile.mapping(access),
                code: Some(profile.code(access.site)),
            }
        })
    }
}

/// The accesses of a line, without those that are seen to happen while no other thread is there.
fn involved(line: &Line) -> Vec<&Access> {
    let mut threads = BTreeMap::<_, When>::new();
    let mut spots = BTreeMap::<_, When>::new();
    for access in &line.accesses {
        threads.entry(access.thread).or_default().add(When::of(access));
        spots.entry((access.thread, access.offset)).or_default().add(When::of(access));
    }
    let has_company = |access: &&Access| {
        let when = spots[&(access.thread, access.offset)];
        threads
            .iter()
            .any(|(&thread, &other)| thread != access.thread && !when.is_apart_from(other))
    };
    let involved: Vec<_> = line.accesses.iter().filter(has_company).collect();
    if involved.is_empty() { line.accesses.iter().collect() } else { involved }
}
