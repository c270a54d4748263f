//! The `timer` source without BPF: each sample comes whole, through a perf ring.

use std::time::Duration;

use anyhow::{Context, Result};
use fsprof_common::is_kernel;
use fsprof_common::sighting::{Entry, Role, Sighting};
use fsprof_profile::{Run, Source};

use super::rate::Rate;
use super::sample_rings::SampleRings;
use super::sampler::{Sampler, TraceEvent};
use super::throttle::Throttle;
use super::timer::varied;
use crate::live::bpf::Bpf;
use crate::live::scope::{self, EventScope};
use crate::live::sideband::Sideband;
use crate::perf::sample::{self, Sample};
use crate::perf::{self, Event};

/// Enough for the variables of most frames, and for a few callers.
pub const STACK_BYTES: u16 = 2048;

pub(crate) struct RingTimer {
    /// It stays, since a change would not reach the events that threads have inherited.
    period_ns: u64,
    /// Before the kernel's limit.
    wanted_hz: u32,
    throttle: Throttle,
    clocks: Vec<(u32, Event)>,
    rings: SampleRings,
    starts_by_itself: bool,
    /// The time that has been accounted for, if the clocks count only the target's.
    accounted_ns: Option<u64>,
}

impl RingTimer {
    pub(crate) fn open(scope: &EventScope, rate: Rate) -> Result<Self> {
        let (wanted_hz, throttle) = (rate.hz()?, Throttle::of_this_kernel());
        let rate_hz = wanted_hz.min(throttle.most_hz());
        let period_ns = varied(1_000_000_000 / u64::from(rate_hz));
        let mut attributes = perf::cpu_clock(period_ns);
        attributes.set_exclude_idle(1);
        sample::ask_for_state(&mut attributes, STACK_BYTES);
        let clocks = scope.open(&attributes).map_err(scope::explain)?;
        let flow = rate_hz as usize * sample::bytes_with_state(STACK_BYTES);
        Ok(Self {
            period_ns,
            wanted_hz,
            throttle,
            rings: SampleRings::open(&scope.cpus, &clocks, flow).map_err(scope::explain)?,
            clocks,
            starts_by_itself: scope.starts_by_itself(),
            accounted_ns: scope.tasks.as_ref().map(|_| 0),
        })
    }
}

impl Sampler for RingTimer {
    fn describe(&self, run: &mut Run) {
        (run.source, run.frequency_hz) = (Source::Timer, Some(self.rate_hz()));
    }

    fn notes(&self) -> Vec<String> {
        self.throttle.note(self.wanted_hz).into_iter().collect()
    }

    fn rate_hz(&self) -> u32 {
        self.wanted_hz.min(self.throttle.most_hz())
    }

    fn start(&mut self, _: Option<&mut Bpf>, _: &Sideband) -> Result<()> {
        let mut waiting = self.clocks.iter().filter(|_| !self.starts_by_itself);
        waiting.try_for_each(|(_, clock)| clock.enable()).context("cannot start the timer")
    }

    fn read(&mut self, visit: &mut dyn FnMut(TraceEvent)) -> usize {
        self.rings.read(visit, |sample| {
            self.accounted_ns.iter_mut().for_each(|time| *time += self.period_ns);
            let Sample { ip, task, time_ns, cpu, .. } = sample;
            Some(if is_kernel(ip) {
                let sighting = Sighting { ip, task, role: Role::NoCode, ..Sighting::default() };
                TraceEvent::Entry(Entry::single(sighting, time_ns, cpu, self.period_ns))
            } else {
                TraceEvent::Whole(Box::new(sample.state().ok()?), self.period_ns)
            })
        })
    }

    fn max_read_interval(&self) -> Duration {
        self.rings.max_read_interval()
    }

    /// A clock counts on in the kernel, where it may take no sample.
    fn new_unsampled_ns(&mut self) -> u64 {
        let Some(accounted_ns) = &mut self.accounted_ns else { return 0 };
        let counted: u64 = self.clocks.iter().filter_map(|(_, clock)| clock.count().ok()).sum();
        let unsampled = counted.saturating_sub(*accounted_ns);
        *accounted_ns += unsampled;
        unsampled
    }

    fn stop(&mut self) {
        self.clocks.iter().for_each(|(_, clock)| _ = clock.disable());
    }
}
