//! Makes a trace of a line that only samples have seen, as if its users acted independently.

use std::collections::BTreeMap;

use fsprof_common::sighting::{Entry, Usage};
use fsprof_profile::number::{ratio, real, whole};
use fsprof_profile::{Access, Line};

use super::layouts::Atom;
use super::replay::AccessTrace;
use crate::tally::{Step, User};

/// Each sighting is used at most once, so that what was seen once proves nothing.
/// `has_owners` says that whoever writes a byte at one time has it to itself.
pub(crate) fn trace(
    line: &Line,
    atoms: &[Atom],
    has_owners: bool,
    most_steps: usize,
) -> AccessTrace {
    let owners = (has_owners && has_several_writers(line)).then(|| owners(atoms));
    let mut random = fastrand::Rng::with_seed(line.accesses.len() as u64);
    let kept = ratio(most_steps as u64, line.accesses.iter().map(sightings).sum()).min(1.0);
    // Few of the transfers are sampled, so all the accesses to the same bytes share their latency.
    let mut latencies = BTreeMap::<u16, (u64, u64)>::new();
    for access in &line.accesses {
        let (weight, count) = latencies.entry(access.offset).or_default();
        *weight = weight.saturating_add(access.counters.transfer_weight());
        *count += sightings(access);
    }
    let is_weighed = latencies.values().any(|&(weight, _)| weight > 0);
    let mut steps = Vec::new();
    for access in &line.accesses {
        let count = whole((real(sightings(access)) * kept).ceil());
        let (weight, alike) = latencies[&access.offset];
        let worth =
            if is_weighed { ratio(weight, alike) * ratio(sightings(access), count) } else { 1.0 };
        let phases: Vec<_> = (0..u32::BITS).filter(|bit| access.steps >> bit & 1 != 0).collect();
        let writes = if access.atomic { sightings(access) } else { access.writes + access.traps };
        for nth in 0..count {
            let cpu = random.choice(&access.cpus).copied().unwrap_or(Entry::UNKNOWN_CPU);
            let writes = ratio(nth, count) < ratio(writes, sightings(access));
            let thread = User::new(access.thread.try_into().unwrap_or(0), cpu);
            let owner = owners.as_ref().and_then(|it| it.get(usize::from(access.offset)));
            let step = Step {
                user: owner.map_or(thread, |&owner| User { thread: owner, cpu: owner }),
                offset: access.offset,
                size: access.size.unwrap_or(1),
                usage: if writes { Usage::Write } else { Usage::Read },
                ..Step::default()
            };
            // What happens in different phases of the run stays apart.
            steps.push(((random.choice(&phases).copied(), random.u32(..)), (step, worth)));
        }
    }
    steps.sort_by_key(|&(moment, _)| moment);
    AccessTrace { steps: steps.into_iter().map(|(_, step)| step).collect(), timing: None }
}

fn has_several_writers(line: &Line) -> bool {
    let writes: Vec<_> = line.accesses.iter().filter(|access| access.is_write()).collect();
    writes.array_windows().any(|[a, b]| a.offset == b.offset && a.thread != b.thread)
}

/// For each byte: the task that has it, taken to own a whole element if there are several.
fn owners(atoms: &[Atom]) -> Vec<u32> {
    let has_elements = atoms.iter().any(|atom| atom.element > 0);
    let owner = |atom: &Atom| if has_elements { atom.element } else { atom.field };
    atoms.iter().map(|atom| owner(atom).try_into().unwrap_or(0)).collect()
}

pub(crate) fn sightings(access: &Access) -> u64 {
    access.reads.max(access.writes) + access.all_traps()
}
