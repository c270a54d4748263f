//! What the drain loop needs of a source of samples, and the choice among the sources.

mod ibs;
mod pebs;
mod pmu;
mod precise;
mod rate;
mod silence;
mod spe;
mod throttle;
mod timer;

use std::time::Duration;

use anyhow::{Result, bail};
use fsprof_common::sighting::Entry;
use fsprof_profile::{Loss, Run, Source};

pub use self::rate::Rate;
use self::silence::Silent;
use self::timer::Timer;
use super::bpf::Bpf;
use super::machine;
use super::scope::EventScope;
use super::sideband::Sideband;

/// What a source gives that does not go through BPF.
pub enum TraceEvent {
    /// Of any process that the events see.
    Entry(Entry),
    Lost(Loss, u64),
}

/// A source whose events are open, and disabled until it starts.
pub trait Sampler: Send {
    /// Fills in the source, its rate and what it can report.
    fn describe(&self, run: &mut Run);

    /// What a reader of the report must know of it.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Samples a second on a busy CPU.
    fn rate_hz(&self) -> u32;

    /// Those of them that BPF counts, from which the maps are sized.
    fn bpf_rate_hz(&self) -> u32 {
        self.rate_hz()
    }

    fn start(&mut self, bpf: &mut Bpf, sideband: &Sideband) -> Result<()>;

    /// Called after each drain.
    fn adjust(&mut self, _bpf: &Bpf) {}

    /// Visits all that its own buffers have gathered until now, and gives the size in bytes.
    fn read(&mut self, _visit: &mut dyn FnMut(TraceEvent)) -> usize {
        0
    }

    /// How long those buffers may go unread.
    fn lasts(&self) -> Duration {
        Duration::MAX
    }

    /// Makes the next read the last, so that nothing is gathered after it.
    fn stop(&mut self) {}
}

type Opener = fn(&EventScope, Rate) -> Result<Option<Box<dyn Sampler>>>;

/// The best first. Each opens as `None` on a machine that does not have it.
const HARDWARE: [(Source, Opener); 3] = [
    (Source::Pebs, |scope, rate| pebs::open(scope, rate).map(boxed)),
    (Source::Ibs, |scope, rate| ibs::open(scope, rate).map(boxed)),
    (Source::Spe, |scope, rate| spe::open(scope, rate).map(boxed)),
];

fn boxed(sampler: Option<impl Sampler + 'static>) -> Option<Box<dyn Sampler>> {
    Some(Box::new(sampler?))
}

/// Opens the source that was asked for, or else the best that works, with the reason for no better.
pub fn open(
    wanted: Option<Source>,
    scope: &EventScope,
    rate: Rate,
) -> Result<(Box<dyn Sampler>, Option<String>)> {
    let mut refusal = None;
    for (source, open) in HARDWARE {
        if wanted.is_none_or(|wanted| wanted == source) {
            match open(scope, rate) {
                Ok(Some(hardware)) => return Ok((hardware, None)),
                Ok(None) => {}
                Err(error) if error.is::<Silent>() => {
                    refusal = Some(format!("{} {error}", source.name()));
                }
                Err(error) => refusal = Some(format!("{} does not open: {error:#}", source.name())),
            }
        }
    }
    let reason =
        refusal.unwrap_or_else(|| absence(wanted, &machine::cpu_info("flags").unwrap_or_default()));
    match wanted {
        None => Ok((Box::new(Timer::open(scope, rate)?), Some(reason))),
        Some(Source::Timer) => Ok((Box::new(Timer::open(scope, rate)?), None)),
        Some(source) => bail!(
            "cannot use --source {}: {reason}; leave the option out to use the best that works",
            source.name()
        ),
    }
}

/// Only x86 has a flag for VMs, and a hypervisor can hide it, so its lack shows nothing.
fn absence(wanted: Option<Source>, cpu_flags: &str) -> String {
    let kind = wanted.map_or("memory", Source::name);
    if cpu_flags.split(' ').any(|flag| flag == "hypervisor") {
        format!("no {kind} PMU in this VM")
    } else {
        format!("the kernel lists no {kind} PMU")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_names_a_place_only_if_it_is_known() {
        assert_eq!(absence(None, "fpu hypervisor avx"), "no memory PMU in this VM");
        assert_eq!(absence(Some(Source::Spe), ""), "the kernel lists no spe PMU");
    }
}
