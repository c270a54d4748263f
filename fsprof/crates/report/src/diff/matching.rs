//! Gathers the findings of two runs into problems.
//!
//! Chance decides whether a run reports one problem as one finding or as several, so a problem is
//! all the findings that are linked by likeness, not a pair.

use std::collections::BTreeMap;

use fsprof_profile::Profile;

use super::identity::{FindingIdentity, Likeness};

/// Indexes into the findings of each run, the worst first. One list may be empty.
pub(crate) type MatchedFindings = [Vec<usize>; 2];

pub(crate) fn problems(runs: [&[FindingIdentity]; 2]) -> Vec<MatchedFindings> {
    let mut problems: Vec<MatchedFindings> = Vec::new();
    let mut free: MatchedFindings = runs.map(|run| (0..run.len()).collect());
    // What a strong likeness has matched is not offered to a weaker one.
    for likeness in Likeness::ALL {
        let mut unmatched = Vec::new();
        while let Some(seed) = free[0].pop() {
            let problem = grow(seed, &mut free, runs, likeness);
            if problem[1].is_empty() {
                unmatched.push(seed);
            } else {
                problems.push(problem);
            }
        }
        free[0] = unmatched;
    }
    problems.extend(free[0].iter().map(|&gone| [vec![gone], Vec::new()]));
    problems.extend(free[1].iter().map(|&come| [Vec::new(), vec![come]]));
    problems
}

/// Takes from `free` all that is linked to `seed`, a finding of the first run.
fn grow(
    seed: usize,
    free: &mut MatchedFindings,
    runs: [&[FindingIdentity]; 2],
    likeness: Likeness,
) -> MatchedFindings {
    let mut problem = MatchedFindings::default();
    let mut pending = vec![(0, seed)];
    while let Some((run, finding)) = pending.pop() {
        let other = 1 - run;
        let is_linked = |it: &mut usize| runs[run][finding].is_like(&runs[other][*it], likeness);
        pending.extend(free[other].extract_if(.., is_linked).map(|linked| (other, linked)));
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
    (!has_program(after, old) && !has_program(before, new)).then_some([old, new])
}

pub(crate) fn has_program(profile: &Profile, name: &str) -> bool {
    profile.threads.iter().any(|thread| thread.program.as_deref().unwrap_or_default() == name)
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
