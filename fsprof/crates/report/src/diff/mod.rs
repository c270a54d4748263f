//! Compares two reports: what is fixed, new, better or worse.
//!
//! `matching` finds the findings that are one problem, by their `identity`. `judge` says what became
//! of each problem, by the intervals of its costs.

mod identity;
pub mod json;
mod lookalikes;
mod matching;
mod outcome;
#[cfg(test)]
mod tests;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::{Line, Profile, Verdict};

use self::identity::{FindingIdentity, KERNEL, Likeness};
use self::lookalikes::Lookalikes;
use self::matching::MatchedFindings;
use self::outcome::{DiffOutcome, Observation, Reason};
use crate::{Filter, Finding, Report};

/// Two runs had like conditions if each kept at least this part of the other's CPUs busy.
const LIKE_LOAD: f64 = 0.75;

pub struct Diff<'a> {
    /// Before, then after; so in every pair.
    reports: [&'a Report<'a>; 2],
    /// Bad news first, and within each outcome the costliest.
    changes: Vec<FindingChange<'a>>,
    /// How many changes the filter left out.
    hidden: usize,
    notes: Vec<String>,
}

struct FindingChange<'a> {
    outcome: DiffOutcome,
    /// The worst finding of the later run, or else of the earlier.
    finding: &'a Finding<'a>,
    fields: BTreeSet<&'a str>,
    sides: [Observation<'a>; 2],
}

/// A report, with what is needed to match it.
struct ComparedRun<'a> {
    report: &'a Report<'a>,
    /// One for each finding.
    identities: Vec<FindingIdentity<'a>>,
    undecided: Vec<&'a Line>,
    /// One for each of those.
    undecided_identities: Vec<FindingIdentity<'a>>,
    programs: BTreeSet<&'a str>,
}

/// A run, once it is known which of its findings the other run has too.
struct MatchedRun<'r, 'a> {
    run: &'r ComparedRun<'a>,
    undecided: Lookalikes<'r, 'a>,
    /// The programs of the findings that only this run has, and whether any of those is nameless.
    lone_programs: BTreeMap<&'a str, bool>,
}

impl<'a> Diff<'a> {
    /// The reports must be unfiltered, or a finding that one hides would seem to be gone.
    pub fn new(before: &'a Report<'a>, after: &'a Report<'a>, filter: &Filter) -> Self {
        let renamed = matching::renamed_program(before.profile, after.profile);
        let runs = [ComparedRun::new(before, renamed), ComparedRun::new(after, None)];
        let problems = matching::problems([&runs[0].identities, &runs[1].identities]);
        let runs = [0, 1].map(|side| MatchedRun::new(&runs[side], side, &problems));
        let mut changes: Vec<_> =
            problems.iter().filter_map(|problem| FindingChange::new(&runs, problem)).collect();
        changes.sort_by(|one, other| {
            let by_outcome = one.outcome.order().cmp(&other.outcome.order());
            by_outcome.then(other.stake().total_cmp(&one.stake()))
        });
        let (found, mut notes) = (changes.len(), notes(&changes, renamed));
        if changes.iter().any(|it| matches!(it.outcome, DiffOutcome::Better | DiffOutcome::Worse)) {
            notes.extend(note_on_load(before.profile, after.profile));
        }
        changes.retain(|change| {
            change.findings().any(|it| filter.keeps(&it.lines, it.cost.unwrap_or(0.0)))
        });
        changes.truncate(filter.top.unwrap_or(usize::MAX));
        Self { reports: [before, after], hidden: found - changes.len(), changes, notes }
    }
}

impl<'a> FindingChange<'a> {
    fn new(runs: &[MatchedRun<'_, 'a>; 2], problem: &MatchedFindings) -> Option<Self> {
        let identities: Vec<_> = (runs.iter().zip(problem))
            .flat_map(|(side, findings)| findings.iter().map(|&it| &side.run.identities[it]))
            .collect();
        let sides = [0, 1].map(|side| runs[side].evidence(&problem[side], &identities));
        let outcome = match outcome::judge(&sides[0], &sides[1]) {
            DiffOutcome::Fixed if !runs[1].run.has_program_of(identities[0]) => {
                DiffOutcome::Unsure(Reason::ProgramAbsent)
            }
            DiffOutcome::Fixed if runs[1].may_disguise(identities[0]) => {
                DiffOutcome::Unsure(Reason::Nameless)
            }
            DiffOutcome::New if runs[0].may_disguise(identities[0]) => {
                DiffOutcome::Unsure(Reason::Nameless)
            }
            outcome => outcome,
        };
        Some(Self {
            outcome,
            finding: sides.iter().rev().find_map(|side| side.findings.first().copied())?,
            fields: identities.iter().flat_map(|identity| identity.field_names()).collect(),
            sides,
        })
    }

    fn findings(&self) -> impl Iterator<Item = &'a Finding<'a>> {
        self.sides.iter().flat_map(|side| side.findings.iter().copied())
    }

    fn stake(&self) -> f64 {
        self.findings().filter_map(|finding| finding.cost).fold(0.0, f64::max)
    }
}

impl<'a> ComparedRun<'a> {
    fn new(report: &'a Report<'a>, renamed: Option<[&'a str; 2]>) -> Self {
        let identify = |lines: &[&'a Line]| {
            let mut identity = FindingIdentity::of(report.profile, lines);
            if let Some([from, to]) = renamed {
                identity.rename_program(from, to);
            }
            identity
        };
        let undecided = report.profile.lines.iter().filter(|line| {
            matches!(line.verdict, Verdict::TooFewSamples | Verdict::SameCpu | Verdict::TakesTurns)
        });
        Self {
            report,
            identities: report.findings.iter().map(|finding| identify(&finding.lines)).collect(),
            undecided_identities: undecided.clone().map(|line| identify(&[line])).collect(),
            undecided: undecided.collect(),
            programs: matching::programs(report.profile),
        }
    }

    /// A run that saw no memory access at all names no program.
    fn has_program_of(&self, identity: &FindingIdentity) -> bool {
        let has = |&program: &&str| program == KERNEL || self.programs.contains(program);
        self.programs.is_empty() || identity.programs.iter().any(has)
    }
}

impl<'r, 'a> MatchedRun<'r, 'a> {
    fn new(run: &'r ComparedRun<'a>, side: usize, problems: &[MatchedFindings]) -> Self {
        let unmatched = problems.iter().filter(|problem| problem[1 - side].is_empty());
        let mut lone_programs = BTreeMap::new();
        for lone in unmatched.flat_map(|problem| &problem[side]).map(|&it| &run.identities[it]) {
            for &program in &lone.programs {
                *lone_programs.entry(program).or_default() |= lone.is_nameless();
            }
        }
        Self { run, undecided: Lookalikes::among(&run.undecided_identities), lone_programs }
    }

    /// `identities` are those of the problem in both runs.
    fn evidence(&self, findings: &[usize], identities: &[&FindingIdentity<'a>]) -> Observation<'a> {
        let pairs = identities.iter().flat_map(|&it| Likeness::ALL.map(|likeness| (it, likeness)));
        let undecided: BTreeSet<_> =
            pairs.flat_map(|(it, way)| self.undecided.of(it, way)).collect();
        let report = self.run.report;
        Observation {
            report,
            findings: findings.iter().map(|&finding| &report.findings[finding]).collect(),
            undecided: undecided.into_iter().map(|line| self.run.undecided[line]).collect(),
        }
    }

    /// Whether it has an unmatched finding that only a lack of names sets apart from `lone`.
    fn may_disguise(&self, lone: &FindingIdentity) -> bool {
        let mut shared = lone.programs.iter().filter_map(|&it| self.lone_programs.get(it));
        shared.any(|&is_nameless| is_nameless || lone.is_nameless())
    }
}

fn notes(changes: &[FindingChange], renamed: Option<[&str; 2]>) -> Vec<String> {
    let has = |outcome| changes.iter().any(|change| change.outcome == outcome);
    let shifted = (has(DiffOutcome::Worse)
        && (has(DiffOutcome::Fixed) || has(DiffOutcome::Better)))
        || (has(DiffOutcome::Better) && has(DiffOutcome::New));
    let renamed = renamed.map(|[old, new]| {
        format!(
            "The runs have no program in common, so \"{new}\" is taken for a build of \"{old}\"."
        )
    });
    let shares = "A cost is a share of its run, so one grows when another shrinks.";
    renamed.into_iter().chain(shifted.then(|| shares.into())).collect()
}

/// A target that waits for CPUs has its threads side by side less often, which lowers every cost.
fn note_on_load(before: &Profile, after: &Profile) -> Option<String> {
    let busy_cpus = |profile: &Profile| Some(profile.cpu_seconds()? / profile.seconds()?);
    let (before, after) = (busy_cpus(before)?, busy_cpus(after)?);
    (before.min(after) < before.max(after) * LIKE_LOAD).then(|| {
        format!(
            "The earlier run kept {before:.1} CPUs busy and the later {after:.1}. If other load is \
             the cause, it changed the costs too: repeat both on an idle machine."
        )
    })
}
