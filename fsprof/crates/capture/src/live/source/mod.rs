//! The sources of samples, and the choice among them.

mod ibs;
mod pebs;
mod pmu;
mod precise;
mod rate;
mod ring_timer;
mod sample_rings;
mod sampler;
mod self_test;
mod spe;
mod throttle;
mod timer;

use anyhow::{Result, bail};
use fsprof_profile::Source;

pub use self::rate::Rate;
use self::ring_timer::RingTimer;
pub use self::ring_timer::STACK_BYTES;
pub use self::sampler::{Sampler, TraceEvent};
use self::self_test::NoSamples;
use self::timer::Timer;
use super::machine;
use super::scope::EventScope;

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
                Err(error) if error.is::<NoSamples>() => {
                    refusal = Some(format!("{} {error}", source.name()));
                }
                Err(error) => refusal = Some(format!("{} does not open: {error:#}", source.name())),
            }
        }
    }
    let reason = refusal.unwrap_or_else(|| {
        reason_for_absence(wanted, &machine::cpu_info("flags").unwrap_or_default())
    });
    let timer = || -> Result<Box<dyn Sampler>> {
        if scope.in_rings {
            return Ok(Box::new(RingTimer::open(scope, rate)?));
        }
        Ok(Box::new(Timer::open(scope, rate)?))
    };
    match wanted {
        None => Ok((timer()?, Some(reason))),
        Some(Source::Timer) => Ok((timer()?, None)),
        Some(source) => bail!(
            "cannot use --source {}: {reason}; leave the option out to use the best that works",
            source.name()
        ),
    }
}

/// Only x86 has a flag for VMs, and a hypervisor can hide it, so its lack shows nothing.
fn reason_for_absence(wanted: Option<Source>, cpu_flags: &str) -> String {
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
        assert_eq!(reason_for_absence(None, "fpu hypervisor avx"), "no memory PMU in this VM");
        assert_eq!(reason_for_absence(Some(Source::Spe), ""), "the kernel lists no spe PMU");
    }
}
