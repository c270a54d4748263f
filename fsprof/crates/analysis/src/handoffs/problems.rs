//! Gives each piece of contended data its verdict, cost, saving and fix, all from one replay.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fsprof_common::sighting::Usage;
use fsprof_profile::number::{CONFIDENCE, gcd, ratio, real, share, whole};
use fsprof_profile::saved::Schema1Line;
use fsprof_profile::{Access, Basis, Caches, Fix, Interval, Line, Problem, Profile, Verdict};

use super::layout_search::{LayoutEffect, LayoutSearch, ReplayedLine};
use super::layouts::{Atoms, Candidate};
use super::{ContendedLine, grouping, loss, sampled};
use crate::tally::User;

/// A run cannot tell fewer samples than this from none, 19 times in 20.
const FEWEST_SAMPLES: f64 = 3.0;
/// The least that a report can print.
const LEAST_COST: f64 = 0.001;
/// About how many of a problem's samples are replayed.
const MOST_STEPS: usize = 8192;
/// The layout is chosen on the worst lines, and then tried on all.
const SEARCHED_LINES: usize = 32;

/// `contended_lines` belong to the first lines of `profile`, which has its names.
pub fn judge(profile: &mut Profile, contended_lines: &[ContendedLine]) {
    let contended_lines: BTreeMap<_, _> = contended_lines.iter().enumerate().collect();
    let least = LEAST_COST.max(FEWEST_SAMPLES / real(profile.totals.samples));
    for lines in grouping::problems(profile, |_| None) {
        let (problem, verdicts) = try_fixes(profile, lines, &contended_lines);
        // A transfer that the hardware reported is a fact, however small.
        let is_slight = problem.cost.is_some_and(|cost| cost.estimate < least);
        if is_slight && !profile.run.reports_transfers() {
            // Many that are each too slight to tell may add up.
            let unjudged = &mut profile.totals.unjudged.lines;
            *unjudged = (*unjudged + problem.saving.map_or(0.0, |it| it.estimate)).min(1.0);
            for &line in &problem.lines {
                (profile.lines[line].verdict, profile.lines[line].basis) =
                    (Verdict::Negligible, None);
            }
        } else {
            problem.lines.iter().zip(verdicts).for_each(|(&at, it)| profile.lines[at].verdict = it);
            profile.problems.push(problem);
        }
    }
    rank(profile);
}

/// Makes problems of lines that have their verdicts already, and keeps those. `earlier` has an
/// entry for each line.
pub fn adopt(profile: &mut Profile, earlier: &[Schema1Line]) {
    let contended_lines: Vec<_> = profile
        .lines
        .iter()
        .zip(earlier)
        .map(|(line, earlier)| recall(profile, line, earlier))
        .collect();
    let contended_lines: BTreeMap<_, _> = contended_lines.iter().enumerate().collect();
    profile.problems.clear();
    for lines in grouping::problems(profile, |line| Some(earlier[line].sweep?.0)) {
        let (mut problem, _) = try_fixes(profile, lines, &contended_lines);
        let clear =
            problem.lines.iter().filter(|&&it| profile.lines[it].verdict != Verdict::Unclear);
        let (mut apart, mut all) = (0.0, 0.0);
        for &line in clear {
            let weight = contended_lines[&line].loss.estimate.max(1.0);
            all += weight;
            apart += weight
                * match profile.lines[line].verdict {
                    Verdict::FalseSharing => 1.0,
                    Verdict::Mixed => earlier[line].false_share,
                    _ => 0.0,
                };
        }
        let (removed, evidence) = (share(apart, all), if all > 0.0 { f64::INFINITY } else { 0.0 });
        let effect = LayoutEffect { evidence, removed, gain: removed };
        if let Some((_, [stride, weight, spread])) = earlier[problem.lines[0]].sweep {
            let samples =
                whole(ratio(weight, profile.totals.weight) * real(profile.totals.samples));
            let at_stake = Interval::exactly(profile.share(weight));
            let cost = Some(Interval { low: 0.0, estimate: at_stake.high / 2.0, ..at_stake });
            let (fix, stride) = (Some(Fix::Regroup), Some(stride));
            problem = Problem { spread, samples, weight, cost, fix, stride, ..problem };
        }
        problem.verdict = effect.verdict();
        problem.saving = saving(problem.cost, effect);
        problem.fix = problem.fix.or(Some(Fix::PartFields)).filter(|_| effect.is_worthwhile());
        profile.problems.push(problem);
    }
    rank(profile);
}

fn recall(profile: &Profile, line: &Line, earlier: &Schema1Line) -> ContendedLine {
    let weight = real(line.weight) + real(earlier.displaced_weight);
    let loss = if line.basis == Some(Basis::Transfers) {
        let transfers = real(line.counters.transfer_weight()).min(weight);
        Interval { high: weight, ..Interval::exactly(transfers) }
    } else {
        // Its verdict vouches for the writes, which leaves how evenly the threads share the time.
        let sighting = |it: &Access| {
            let thread = it.thread.try_into().unwrap_or(0);
            (User { thread, cpu: thread }, it.samples, true)
        };
        let sightings: Vec<_> = line.accesses.iter().map(sighting).collect();
        // A plain store can be frequent, and still have no time of its own.
        let is_plain = |it: &Access| it.is_write() && !it.atomic;
        let hidden = if line.accesses.iter().any(is_plain) { 0.5 } else { 0.0 };
        let usage =
            if line.accesses.iter().any(|it| it.atomic) { Usage::Atomic } else { Usage::Read };
        let caches = profile.run.caches.unwrap_or(Caches::TYPICAL);
        loss::sampled(loss::conflicting(&sightings).max(hidden), usage, &caches, 0.0) * weight
    };
    let has_owners = earlier.false_share >= 1.0;
    ContendedLine { weight, loss, spread: 1.0, has_owners, ..ContendedLine::default() }
}

/// Also gives the verdict on each line, and marks each access with its part in the fix.
fn try_fixes(
    profile: &mut Profile,
    mut lines: Vec<usize>,
    contended_lines: &BTreeMap<usize, &ContendedLine>,
) -> (Problem, Vec<Verdict>) {
    lines.sort_by(|a, b| {
        contended_lines[b].loss.estimate.total_cmp(&contended_lines[a].loss.estimate)
    });
    let atoms =
        Atoms::new(profile, &lines.iter().map(|&it| &profile.lines[it]).collect::<Vec<_>>());
    let most_steps = (MOST_STEPS / lines.len()).clamp(32, 512);
    let traces = lines.iter().zip(&atoms.lines).map(|(&line, atoms)| {
        let ContendedLine { traces, has_owners, .. } = contended_lines[&line];
        if traces.is_empty() {
            vec![sampled::trace(&profile.lines[line], atoms, *has_owners, most_steps)].into()
        } else {
            Cow::Borrowed(&traces[..])
        }
    });
    let traces: Vec<_> = traces.collect();
    let replayed_lines: Vec<_> = lines
        .iter()
        .zip(&traces)
        .map(|(line, traces)| ReplayedLine { contended_line: contended_lines[line], traces })
        .collect();
    let caches = profile.run.caches.unwrap_or(Caches::TYPICAL);
    let winner = LayoutSearch::new(
        &replayed_lines[..replayed_lines.len().min(SEARCHED_LINES)],
        &atoms,
        caches,
    )
    .winner();
    let trial = LayoutSearch::new(&replayed_lines, &atoms, caches);
    let effect = trial.effect(&winner);
    log::debug!("{winner:?} has {effect:?}");

    let verdict = effect.verdict();
    let own = trial.effects(&winner).into_iter().map(LayoutEffect::verdict);
    let verdicts = own.map(|own| if own == Verdict::Unclear { verdict } else { own }).collect();
    let mut problem = Problem { verdict, ..sum_up(profile, lines, contended_lines) };
    if matches!(verdict, Verdict::FalseSharing | Verdict::Mixed) {
        mark_parts(profile, &problem.lines, &atoms, &winner);
        problem.saving = saving(problem.cost, effect);
        problem.fix = Some(winner.fix).filter(|_| effect.is_worthwhile());
        problem.parts_elements = winner.parts_elements;
        problem.stride = stride(profile, &problem.lines).filter(|_| winner.fix == Fix::Regroup);
    }
    (problem, verdicts)
}

fn sum_up(
    profile: &Profile,
    lines: Vec<usize>,
    contended_lines: &BTreeMap<usize, &ContendedLine>,
) -> Problem {
    let sum = |part: fn(&ContendedLine) -> f64| {
        lines.iter().map(|it| part(contended_lines[it])).sum::<f64>()
    };
    let own =
        |part: fn(&Line) -> u64| lines.iter().map(|&it| part(&profile.lines[it])).sum::<u64>();
    let (totals, weight) = (&profile.totals, sum(|it| it.weight + it.displaced));
    let per_sample = match own(|line| line.weight) {
        0 => ratio(totals.weight, totals.samples),
        weight => ratio(weight, own(|line| line.samples)),
    };
    let samples = own(|line| line.samples).max(whole(share(weight, per_sample)));
    let loss: Interval = lines.iter().map(|line| contended_lines[line].loss).sum();
    let of_run = share(weight, real(totals.weight)).min(1.0);
    let by_sampling = loss.estimate.powi(2) * (1.0 - of_run) / real(samples.max(1));
    let error = CONFIDENCE * (by_sampling + sum(|it| it.deviation).powi(2)).sqrt();
    let cost = Interval {
        estimate: loss.estimate,
        low: loss.estimate - error.hypot(loss.estimate - loss.low),
        high: loss.estimate + error.hypot(loss.high - loss.estimate),
    };
    let cost = cost.map(|weight| share(weight, real(totals.weight)).clamp(0.0, 1.0));
    // Transfers without a latency have an unknown cost, whatever the line's other loads took.
    let has_transfers = lines.iter().any(|line| contended_lines[line].basis == Basis::Transfers);
    let is_timed = if has_transfers { loss.estimate > 0.0 } else { weight > 0.0 };
    Problem {
        spread: whole(sum(|it| it.spread)),
        samples,
        weight: whole(weight),
        cost: (is_timed || !profile.run.source.is_hardware()).then_some(cost),
        lines,
        ..Problem::default()
    }
}

fn saving(cost: Option<Interval>, effect: LayoutEffect) -> Option<Interval> {
    let (gain, noise) = (effect.gain, effect.noise());
    let gain = Interval { estimate: gain, low: gain - noise, high: gain + noise };
    let cost = cost.filter(|_| effect.is_worthwhile());
    Some(cost?.join(gain, |cost, gain| cost * gain.clamp(0.0, 1.0)))
}

fn mark_parts(profile: &mut Profile, lines: &[usize], atoms: &Atoms, layout: &Candidate) {
    for (&line, bytes) in lines.iter().zip(&atoms.lines) {
        for access in &mut profile.lines[line].accesses {
            let own = bytes.get(access.bytes()).unwrap_or_default();
            let mut parts = own.iter().map(|&atom| layout.part(atom));
            // One that spans several, as `memset` does, does not bind them together.
            access.part = parts.next().filter(|&first| parts.all(|part| part == first));
        }
    }
}

/// The distance that all the addresses of each thread and instruction keep, if it skips elements.
fn stride(profile: &Profile, lines: &[usize]) -> Option<u64> {
    /// With fewer, a common divisor may be chance.
    const ENOUGH_MOVES: usize = 6;
    let accesses = || lines.iter().flat_map(|&line| &profile.lines[line].accesses);
    let mut first = BTreeMap::new();
    let moves: Vec<_> = accesses()
        .map(|it| it.address.0.abs_diff(*first.entry((it.thread, it.site)).or_insert(it.address.0)))
        .filter(|&distance| distance > 0)
        .collect();
    let element = accesses()
        .filter_map(|it| it.name.array.map(|it| it.stride).or(it.size.map(u64::from)))
        .max()?;
    Some(moves.iter().copied().fold(0, gcd))
        .filter(|&it| moves.len() >= ENOUGH_MOVES && it > element)
}

/// The worst first: by the time lost, then, for lines that are only stored to, by their misses.
fn rank(profile: &mut Profile) {
    let Profile { problems, lines, .. } = profile;
    problems.sort_by_cached_key(|problem| {
        let misses: u64 = problem.lines.iter().map(|&it| lines[it].rank().store_misses).sum();
        std::cmp::Reverse((
            problem.cost.map(|it| whole(it.estimate * 1e9)),
            misses,
            problem.samples,
        ))
    });
}
