//! Gathers the findings of two runs into problems.
//!
//! Chance decides whether a run reports one problem as one finding or as several, so a problem is
//! all the findings that are linked by likeness, not a pair.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::Profile;

use super::identity::{FindingIdentity, Likeness};
use super::lookalikes::Lookalikes;

/// Indexes into the findings of each run, the worst first. One list may be empty.
pub(crate) type MatchedFindings = [Vec<usize>; 2];

pub(crate) fn problems(runs: [&[FindingIdentity]; 2]) -> Vec<MatchedFindings> {
    let mut problems: Vec<MatchedFindings> = Vec::new();
    let (mut free, mut is_matched) =
        (runs.map(Lookalikes::among), runs.map(|it| vec![false; it.len()]));
    // What a strong likeness has matched is not offered to a weaker one.
    for likeness in Likeness::ALL {
        for (seed, identity) in runs[0].iter().enumerate().rev() {
            if !is_matched[0][seed] && !free[1].of(identity, likeness).is_empty() {
                let problem = grow(seed, &mut free, runs, likeness);
                for (findings, is_matched) in problem.iter().zip(&mut is_matched) {
                    for &finding in findings {
                        is_matched[finding] = true;
                    }
                }
                problems.push(problem);
            }
        }
    }
    let lone = |run: usize| (0..).zip(&is_matched[run]).filter(|it| !it.1).map(|it| vec![it.0]);
    problems.extend(lone(0).map(|gone| [gone, Vec::new()]));
    problems.extend(lone(1).map(|come| [Vec::new(), come]));
    problems
}

/// Takes from `free` all that is linked to `seed`, a finding of the first run.
fn grow<'a>(
    seed: usize,
    free: &mut [Lookalikes<'_, 'a>; 2],
    runs: [&[FindingIdentity<'a>]; 2],
    likeness: Likeness,
) -> MatchedFindings {
    let mut problem = MatchedFindings::default();
    let mut pending = vec![(0, seed)];
    free[0].remove(seed);
    while let Some((run, finding)) = pending.pop() {
        let other = 1 - run;
        for linked in free[other].of(&runs[run][finding], likeness) {
            free[other].remove(linked);
            pending.push((other, linked));
        }
        problem[run].push(finding);
    }
    for findings in &mut problem {
        findings.sort_unstable();
    }
    problem
}

/// The two names of a program that was built under another name: each run is all but wholly of one
/// program that the other run lacks.
pub(crate) fn renamed_program<'a>(before: &'a Profile, after: &'a Profile) -> Option<[&'a str; 2]> {
    let (old, new) = (sole_program(before)?, sole_program(after)?);
    (!programs(after).contains(old) && !programs(before).contains(new)).then_some([old, new])
}

pub(crate) fn programs(profile: &Profile) -> BTreeSet<&str> {
    profile.threads.iter().map(|thread| thread.program.as_deref().unwrap_or_default()).collect()
}

/// A shell or `make` around a program takes a few samples too.
fn sole_program(profile: &Profile) -> Option<&str> {
    let mut seen = BTreeMap::<_, u64>::new();
    for access in profile.lines.iter().flat_map(|line| &line.accesses) {
        *seen.entry(profile.threads[access.thread].program.as_deref()).or_default() +=
            access.heat().1;
    }
    let all: u64 = seen.values().sum();
    seen.into_iter().find(|&(_, sightings)| sightings >= all - all / 10)?.0
}
