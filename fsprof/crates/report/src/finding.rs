//! One problem as a reader meets it: with its lines, its subject and its advice.

use std::collections::BTreeSet;

use fsprof_profile::number::{ratio, real, share};
use fsprof_profile::{Access, Basis, Interval, Line, Problem, Profile, Verdict};

use super::subject::{ProblemView, Subject};
use super::{Advice, Change, advice};

#[derive(Debug)]
pub struct Finding<'a> {
    pub(crate) problem: &'a Problem,
    pub verdict: Verdict,
    pub subject: Subject<'a>,
    /// At least one, the worst first. The profile may hold only some.
    pub lines: Vec<&'a Line>,
    pub samples: u64,
    /// A fraction of 1; `None` if the source cannot measure it.
    pub cost: Option<f64>,
    pub(crate) basis: BTreeSet<Basis>,
    /// `None` unless some of it is false sharing, with a measured cost.
    pub saving: Option<Interval>,
    pub(crate) advice: Option<Advice>,
}

impl<'a> Finding<'a> {
    pub(super) fn new(profile: &'a Profile, problem: &'a Problem) -> Self {
        let view = ProblemView::new(profile, problem);
        Self {
            problem,
            verdict: view.verdict,
            subject: view.subject,
            samples: problem.samples,
            cost: problem.cost.map(|cost| cost.estimate),
            basis: view.lines.iter().filter_map(|line| line.basis).collect(),
            saving: problem.saving,
            advice: advice::advise(profile, &view),
            lines: view.lines,
        }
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

    /// What a patch must do. Empty if the advice takes more than changes to declarations.
    pub fn changes(&self) -> &[Change] {
        self.advice.as_ref().map_or(&[], |advice| &advice.changes)
    }

    pub fn advice_in_words(&self) -> Option<&str> {
        Some(&self.advice.as_ref()?.summary)
    }

    /// Whether every conflict is between threads of one core.
    pub(crate) fn siblings_only(&self) -> bool {
        self.lines.iter().all(|line| line.siblings_only)
    }
}
