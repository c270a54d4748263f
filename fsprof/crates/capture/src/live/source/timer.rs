//! The `timer` source: a `cpu-clock` event on each CPU, at the rate that the overhead allows.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fsprof_profile::{Run, Source};

use super::rate::Rate;
use super::sampler::Sampler;
use super::throttle::Throttle;
use crate::live::bpf::Bpf;
use crate::live::scope::{self, EventScope};
use crate::live::sideband::Sideband;
use crate::perf::{self, Event};

/// A change of period discards half a period on average, so it waits for this many samples.
const SAMPLES_PER_PERIOD: u64 = 64;
const IDLE_AFTER: Duration = Duration::from_millis(500);
const IDLE_SLOWDOWN: u64 = 8;

pub(crate) struct Timer {
    period_ns: u64,
    /// Before the kernel's limit.
    wanted_hz: u32,
    throttle: Throttle,
    /// A cgroup's events tick only while it runs. Others wake idle CPUs.
    wakes_idle: bool,
    clocks: Vec<TimerEvent>,
}

struct TimerEvent {
    cpu: u32,
    event: Event,
    samples_at_change: u64,
    samples_at_drain: u64,
    last_busy: Instant,
    is_slowed: bool,
}

impl Timer {
    pub(crate) fn open(scope: &EventScope, rate: Rate) -> Result<Self> {
        let (wanted_hz, throttle) = (rate.hz()?, Throttle::of_this_kernel());
        let period_ns = 1_000_000_000 / u64::from(wanted_hz.min(throttle.most_hz()));
        let mut attributes = perf::cpu_clock(period_ns);
        attributes.set_exclude_idle(1);
        let clocks =
            scope.open(&attributes).map_err(scope::explain)?.into_iter().map(|(cpu, event)| {
                TimerEvent {
                    cpu,
                    event,
                    samples_at_change: 0,
                    samples_at_drain: 0,
                    last_busy: Instant::now(),
                    is_slowed: false,
                }
            });
        Ok(Self {
            period_ns,
            wanted_hz,
            throttle,
            wakes_idle: scope.cgroup.is_none(),
            clocks: clocks.collect(),
        })
    }
}

impl Sampler for Timer {
    fn describe(&self, run: &mut Run) {
        (run.source, run.frequency_hz) = (Source::Timer, Some(self.rate_hz()));
    }

    fn notes(&self) -> Vec<String> {
        self.throttle.note(self.wanted_hz).into_iter().collect()
    }

    fn rate_hz(&self) -> u32 {
        self.wanted_hz.min(self.throttle.most_hz())
    }

    fn start(&mut self, bpf: Option<&mut Bpf>, sideband: &Sideband) -> Result<()> {
        let bpf = bpf.context("this timer needs BPF")?;
        let program = bpf.program("on_timer")?;
        // The sideband counts each pause as a lost sample.
        let counts_pauses = self.throttle.can_lose_samples_at(self.rate_hz());
        for clock in &mut self.clocks {
            clock.set_period(self.period_ns, bpf);
            clock.last_busy = Instant::now();
            let mut started = clock.event.attach(program.as_fd());
            if counts_pauses {
                started =
                    started.and_then(|()| sideband.redirect_throttles(clock.cpu, &clock.event));
            }
            started.and_then(|()| clock.event.enable()).context("cannot start the timer")?;
        }
        Ok(())
    }

    fn adjust(&mut self, bpf: &Bpf) {
        for clock in &mut self.clocks {
            let samples = bpf.ledgers.samples(clock.cpu);
            if std::mem::replace(&mut clock.samples_at_drain, samples) != samples {
                clock.last_busy = Instant::now();
            }
            let is_idle = self.wakes_idle && clock.last_busy.elapsed() >= IDLE_AFTER;
            if is_idle != clock.is_slowed || samples - clock.samples_at_change >= SAMPLES_PER_PERIOD
            {
                (clock.is_slowed, clock.samples_at_change) = (is_idle, samples);
                clock.set_period(self.period_ns * if is_idle { IDLE_SLOWDOWN } else { 1 }, bpf);
            }
        }
    }
}

impl TimerEvent {
    fn set_period(&self, mean_ns: u64, bpf: &Bpf) {
        let period = varied(mean_ns);
        // This fails only if the CPU has gone offline, and then no sample needs a weight.
        if self.event.set_period(period).is_ok() {
            bpf.ledgers.set_period(self.cpu, period);
        }
    }
}

/// Such a period does not lock onto a loop or onto the scheduler's tick.
pub(super) fn varied(mean_ns: u64) -> u64 {
    fastrand::u64(mean_ns - mean_ns / 8..=mean_ns + mean_ns / 8)
}
