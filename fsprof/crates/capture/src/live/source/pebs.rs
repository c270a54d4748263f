//! The `pebs` source: Intel's precise samples of slow loads, and of stores.

use std::io;

use anyhow::{Context, Result};
use fsprof_profile::Source;

use super::pmu::Pmu;
use super::precise::PreciseSampler;
use super::rate::Rate;
use crate::live::scope::EventScope;
use crate::perf::{Attributes, Event, EventTarget};

/// A hybrid processor has one for each kind of core, in place of the first.
const PMUS: [&str; 4] = ["cpu", "cpu_core", "cpu_atom", "cpu_lowpower"];
const LOADS: &str = "mem-loads";
const STORES: &str = "mem-stores";
/// From Sapphire Rapids on, loads get their source only if this leads their group.
const AUXILIARY: &str = "mem-loads-aux";
/// In cycles, as in `perf c2c`. It leaves out plain hits in a core's own caches.
const LEAST_LATENCY: u64 = 30;

/// `None` if the machine has no PEBS for memory.
pub(crate) fn open(scope: &EventScope, rate: Rate) -> Result<Option<PreciseSampler>> {
    let pmus: Vec<_> = PMUS.into_iter().filter_map(Pmu::named).collect();
    if !pmus.iter().any(|pmu| pmu.has_event(LOADS)) {
        return Ok(None);
    }
    let add_all = |source: &mut PreciseSampler, scope: &EventScope| {
        pmus.iter().try_for_each(|pmu| add_events(source, pmu, scope))
    };
    PreciseSampler::open(Source::Pebs, scope, rate, add_all).map(Some)
}

fn add_events(source: &mut PreciseSampler, pmu: &Pmu, scope: &EventScope) -> Result<()> {
    let cpus = pmu.cpus_among(&scope.cpus)?;
    // A kind of core that is switched off keeps its PMU and events, but not their format.
    if cpus.is_empty() {
        return Ok(());
    }
    let optional = |name| pmu.has_event(name).then(|| pmu.event(name)).transpose();
    let (mut loads, auxiliary) = (pmu.event(LOADS)?, optional(AUXILIARY)?);
    pmu.set(&mut loads, "ldlat", LEAST_LATENCY)?;
    let (loads, auxiliary) =
        (scope.adapted(source.sampling(loads, 2)), auxiliary.map(|it| scope.adapted(it)));
    let stores = optional(STORES)?.map(|stores| scope.adapted(source.sampling(stores, 2)));

    let open = |on: EventTarget<'_>| {
        let leader = auxiliary.map(|it| Event::open(&it, on, None)).transpose()?;
        let load_event = open_precisely(loads, on, leader.as_ref())?;
        // In a group, the kernel refuses a precision at which the two would take turns on one
        // counter, as Gracemont's highest is. Before Haswell they must at any.
        let store_event = stores.map(|stores| {
            let grouped = open_precisely(stores, on, Some(leader.as_ref().unwrap_or(&load_event)));
            grouped.or_else(|_| open_precisely(stores, on, None))
        });
        Ok((store_event.transpose()?, load_event, leader))
    };
    for (cpu, (store_event, load_event, leader)) in scope.open_with(&cpus, open).context(LOADS)? {
        source.store_events.extend(store_event.map(|event| (cpu, event)));
        source.events.push((cpu, load_event));
        source.leaders.extend(leader);
    }
    Ok(())
}

/// Opens the event as precisely as the CPU allows.
fn open_precisely(
    mut attributes: Attributes,
    subject: EventTarget<'_>,
    leader: Option<&Event>,
) -> io::Result<Event> {
    const MOST_PRECISE: u64 = 3;
    attributes.set_precise_ip(MOST_PRECISE);
    // A guest's addresses mean nothing here.
    attributes.set_exclude_guest(1);
    loop {
        let precision = attributes.precise_ip();
        match Event::open(&attributes, subject, leader) {
            // Some CPUs allow the highest precision for a few events only, and call others invalid.
            Err(error)
                if precision > 1
                    && matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EINVAL)) =>
            {
                attributes.set_precise_ip(precision - 1);
            }
            opened => return opened,
        }
    }
}
