//! One problem as a reader meets it: with its lines, its subject and its advice.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::number::{ratio, real, share};
use fsprof_profile::{
    Access, Basis, CodeLocation, Interval, Line, Problem, Profile, Verdict, When,
};

use super::{Advice, advice};

#[derive(Debug)]
pub struct Finding<'a> {
    pub problem: &'a Problem,
    pub verdict: Verdict,
    pub subject: Subject<'a>,
    /// At least one, the worst first. The profile may hold only some.
    pub lines: Vec<&'a Line>,
    pub samples: u64,
    /// A fraction of 1; `None` if the source cannot measure it.
    pub cost: Option<f64>,
    pub basis: BTreeSet<Basis>,
    /// `None` unless some of it is false sharing, with a measured cost.
    pub saving: Option<Interval>,
    pub advice: Option<Advice>,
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

impl<'a> Finding<'a> {
    pub(super) fn new(profile: &'a Profile, problem: &'a Problem) -> Self {
        let lines: Vec<_> = problem.lines.iter().map(|&line| &profile.lines[line]).collect();
        let mut finding = Self {
            problem,
            verdict: problem.verdict,
            subject: Subject::of(profile, &lines),
            samples: problem.samples,
            cost: problem.cost.map(|cost| cost.estimate),
            basis: lines.iter().filter_map(|line| line.basis).collect(),
            saving: problem.saving,
            advice: None,
            lines,
        };
        finding.advice = advice::advise(profile, &finding);
        finding
    }

    /// The cost in each step of the run. Empty if most of it lies outside the lines that are held.
    pub fn cost_over_time(&self, profile: &Profile) -> Vec<f64> {
        let held: u64 = self.lines.iter().map(|line| line.weight).sum();
        let lost = share(self.cost.unwrap_or(0.0) * real(profile.totals.weight), real(held));
        let steps = Line::timeline_of(self.lines.iter().copied());
        let steps = steps.into_iter().zip(&profile.totals.timeline);
        let is_typical = held >= self.problem.weight / 2;
        steps.filter(|_| is_typical).map(|(it, &all)| (ratio(it, all) * lost).min(1.0)).collect()
    }

    pub fn accesses(&self) -> impl Iterator<Item = &'a Access> {
        self.lines.iter().flat_map(|line| &line.accesses)
    }

    /// Whether every conflict is between threads of one core.
    pub fn siblings_only(&self) -> bool {
        self.lines.iter().all(|line| line.siblings_only)
    }
}

impl<'a> Subject<'a> {
    /// Names the object that takes most of the lines' samples, preferring one that has a name.
    /// What is used only while the line is quiet has no part in the problem.
    pub fn of(profile: &'a Profile, lines: &[&'a Line]) -> Self {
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
