//! The part of the time at a line that is lost to handoffs.

use fsprof_common::counter::{Class, Counter};
use fsprof_common::sighting::Usage;
use fsprof_profile::number::{real, share};
use fsprof_profile::{Caches, Interval};
use rustc_hash::FxHashMap;

use super::handoff_rate::HandoffRate;
use super::line_samples::{LineSamples, own_ns};
use super::replay::AccessTrace;
use crate::tally::{Classes, Round, User};

/// The chance that an uncontended line is still in a core's own cache when it comes back to it.
pub(crate) fn residence(crowding: f64) -> f64 {
    crowding.max(1.0).recip()
}

/// By what the watchpoints saw. There are two bounds: the part of the time that handoffs take if
/// every access waits its turn, and what so many handoffs a second can cost at all.
pub(crate) fn watched(round: &Round, trace: &AccessTrace, setting: &LineSamples) -> Interval {
    let LineSamples { caches, crowding, waiting, balance, .. } = *setting;
    let (played, pace) = (trace.play(&[]), HandoffRate::of(round, trace, setting));
    let miss_ns = caches.miss_ns * (1.0 - residence(crowding));
    let anyway_ns = round.steps.iter().map(|step| own_ns(&caches, step.usage)).sum::<f64>()
        + (played.return_worth + played.handoffs) * miss_ns;
    let bounds = caches.transfer_ns.map(|transfer_ns| transfer_ns - miss_ns);
    let [low, likely, high] = [bounds.low, bounds.estimate, bounds.high].map(|dearer_ns| {
        let lost_ns = played.handoffs * dearer_ns;
        let by_time = share(lost_ns, lost_ns + anyway_ns).min(1.0 - pace.busy / waiting).max(0.0);
        let [least, most] = pace.handoffs.map(|per_ns| per_ns * dearer_ns / waiting);
        // If the waits add up to more than the time, they overlap. Then so does other work, which
        // stays after a fix.
        let waits = least * share(lost_ns + anyway_ns, lost_ns);
        let serial = if most.is_finite() { waits.recip().min(1.0) } else { 1.0 };
        let [least, most] = [least, most].map(|by_rate| by_rate.min(by_time));
        // Traps are too slow to tell 10 ns from 1 µs, but samples are not: a handoff costs both
        // sides. Only an atomic is sure to show its wait, so the excess may be lost too.
        let unresolved = if pace.is_set_by_atomics { least } else { (least * most).sqrt() };
        let likely = unresolved.max(most.min(by_time * balance));
        let high = if pace.is_set_by_atomics { most.min(2.0 * likely) } else { most };
        Interval {
            low: (least + 2.0 * likely) / 3.0 * serial,
            estimate: likely * serial.midpoint(1.0),
            high,
        }
    });
    Interval { low: low.low, estimate: likely.estimate, high: high.high }
}

/// By samples alone, which show no order. A handoff costs both sides, so the side that is sampled
/// less limits the estimate. Only the time itself is a bound.
pub(crate) fn sampled(conflicting: f64, usage: Usage, caches: &Caches, crowding: f64) -> Interval {
    let own_ns = own_ns(caches, usage);
    let waiting = caches.transfer_ns.map(|it| it / (it + own_ns) * residence(crowding));
    let paced = Interval { low: conflicting, estimate: (2.0 * conflicting).min(1.0), high: 1.0 };
    paced.join(waiting, |paced, waiting| paced * waiting)
}

/// The chance that two sightings are of different users, one of whom writes. Each item is a user,
/// how often it was seen, and whether it wrote.
pub(crate) fn conflicting(sightings: &[(User, u64, bool)]) -> f64 {
    let pairs_apart = |key: fn(User) -> u32, with_writes: bool| {
        let mut counts = FxHashMap::<u32, f64>::default();
        for &(user, count, _) in sightings.iter().filter(|it| with_writes || !it.2) {
            *counts.entry(key(user)).or_default() += real(count);
        }
        counts.values().sum::<f64>().powi(2) - counts.values().map(|it| it * it).sum::<f64>()
    };
    let by = |key| pairs_apart(key, true) - pairs_apart(key, false);
    let all: f64 = sightings.iter().map(|it| real(it.1)).sum();
    share(by(|user| user.thread).min(by(|user| user.cpu)), all * (all - 1.0))
}

/// In weight, by what the hardware reported: the transfers, and the loads that waited behind them.
pub(crate) fn transferred(classes: &Classes) -> Interval {
    let behind = |class: Class| class.has(Counter::LoadFillBuffer) && !class.is_transfer();

    let [transfers, behind, misses] = [Class::is_transfer, behind, is_miss]
        .map(|is_wanted: fn(Class) -> bool| real(classes.weight_of(is_wanted)));
    let estimate = transfers + behind * share(transfers, misses);
    Interval { low: transfers, estimate, high: transfers + behind }
}

fn is_miss(class: Class) -> bool {
    class.is_transfer() || !(class.has(Counter::LoadL1) || class.has(Counter::LoadFillBuffer))
}
