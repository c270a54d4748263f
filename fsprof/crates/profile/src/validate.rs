//! Checks a profile from a file, so that no later stage can index out of range or overflow.

use anyhow::{Result, ensure};
use fsprof_common::counter::Counter;

use crate::{
    Access, Counters, DEEPEST_STACK, MOST_STACKS_OF_AN_ACCESS, Problem, Profile, Region, Unjudged,
};

const LINE_SIZES: std::ops::RangeInclusive<u16> = 8..=4096;
/// All the counts of a profile add up to less, so that any sum of them fits in 64 bits.
const MAX_TOTAL: u128 = 1 << 63;

pub(crate) fn profile(profile: &Profile) -> Result<()> {
    let (line_size, duration) = (profile.run.line_size, profile.run.duration_s);
    ensure!(
        line_size.is_power_of_two() && LINE_SIZES.contains(&line_size),
        "{line_size} is not the size of a cache line"
    );
    ensure!((0.0..1e10).contains(&duration), "{duration:e} s is not the length of a run");
    ensure!(counts(profile).map(u128::from).sum::<u128>() < MAX_TOTAL, "its counts are too large");
    for site in &profile.sites {
        index(site.module, &profile.modules, "module")?;
    }
    ensure!(profile.stacks.iter().all(|it| it.len() <= DEEPEST_STACK), "a stack is too deep");
    for &site in profile.stacks.iter().flatten() {
        index(site, &profile.sites, "site")?;
    }
    for hot in profile.unexplained.iter().chain(&profile.hot) {
        index(hot.site, &profile.sites, "site")?;
    }
    // A layout that only refers to those before it cannot contain itself.
    for (place, layout) in profile.layouts.iter().enumerate() {
        for member in &layout.members {
            index(member.layout, &profile.layouts[..place], "earlier layout")?;
        }
    }
    let Unjudged { lines, without_address, kernel } = profile.totals.unjudged;
    let shares = [lines, without_address, kernel].into_iter().chain(profile.totals.asleep_on_locks);
    shares.into_iter().try_for_each(share)?;
    profile.problems.iter().try_for_each(|each| problem(profile, each))?;
    profile.lines.iter().flat_map(|line| &line.accesses).try_for_each(|each| access(profile, each))
}

fn problem(profile: &Profile, problem: &Problem) -> Result<()> {
    ensure!(!problem.lines.is_empty(), "a finding has no line");
    let intervals = problem.cost.into_iter().chain(problem.saving);
    intervals.flat_map(|it| [it.estimate, it.low, it.high]).try_for_each(share)?;
    problem.lines.iter().try_for_each(|&line| index(line, &profile.lines, "line"))
}

pub(crate) fn share(share: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&share), "{share:e} is not a share");
    Ok(())
}

fn access(profile: &Profile, access: &Access) -> Result<()> {
    ensure!(
        access.bytes().end <= profile.run.line_size.into(),
        "the access to {} lies outside its line",
        access.address
    );
    let rate = access.writes_per_second.unwrap_or(0.0);
    ensure!((0.0..1e15).contains(&rate), "{rate:e} is not a rate of writes");
    if let Region::Module { module, .. } = access.region {
        index(module, &profile.modules, "module")?;
    }
    index(access.thread, &profile.threads, "thread")?;
    index(access.site, &profile.sites, "site")?;
    index(access.caller, &profile.sites, "site")?;
    ensure!(access.stacks.len() <= MOST_STACKS_OF_AN_ACCESS, "an access has too many stacks");
    let allocating = access.allocation.map(|it| it.stack);
    for stack in access.stacks.iter().map(|it| it.stack).chain(allocating) {
        index(stack, &profile.stacks, "stack")?;
    }
    index(access.name.layout, &profile.layouts, "layout")
}

fn index<T>(index: impl Into<Option<usize>>, list: &[T], what: &str) -> Result<()> {
    let Some(index) = index.into() else { return Ok(()) };
    ensure!(index < list.len(), "it refers to {what} {index}, and has only {}", list.len());
    Ok(())
}

/// Every number that a later stage may add to others.
fn counts(profile: &Profile) -> impl Iterator<Item = u64> {
    fn counted(counters: &Counters) -> impl Iterator<Item = u64> {
        Counter::ALL.iter().map(|&counter| counters.get(counter))
    }
    let totals = &profile.totals;
    let accesses = profile.lines.iter().flat_map(|line| &line.accesses).flat_map(|it| {
        [it.reads, it.writes, it.traps, it.read_traps, it.samples, it.weight]
            .into_iter()
            .chain(counted(&it.counters))
            .chain(it.stacks.iter().map(|seen| seen.count))
    });
    let lines = profile.lines.iter().flat_map(|it| {
        let sums = [it.samples, it.weight].into_iter();
        sums.chain(counted(&it.counters)).chain(it.timeline.iter().copied())
    });
    let sites =
        profile.unexplained.iter().chain(&profile.hot).flat_map(|it| [it.samples, it.weight]);
    let problems = profile.problems.iter().flat_map(|it| [it.samples, it.weight]);
    [totals.samples, totals.resolved, totals.weight, totals.unexplained_weight, totals.dropped()]
        .into_iter()
        .chain(counted(&totals.counters))
        .chain(totals.timeline.iter().copied())
        .chain(accesses.chain(lines).chain(sites).chain(problems))
}
