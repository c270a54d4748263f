//! The budget for sampling, and the rate of interrupts that it allows on this machine.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::live::scope;
use crate::perf::{self, Event, Subject};

/// Draining and watchpoints get the rest of the overhead.
const SAMPLING_SHARE: f64 = 0.5;
/// What the BPF program adds to an interrupt, with cold caches. Both are slow on the same machines.
const PROGRAM_SHARE: f64 = 0.4;
const LEAST_PROGRAM_COST: Duration = Duration::from_micros(2);
const SHORTEST_PERIOD: Duration = Duration::from_micros(100);
const LONGEST_PERIOD: Duration = Duration::from_millis(50);

/// How often to sample each CPU.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    /// The share of CPU time that profiling may take in all.
    pub overhead: f64,
    pub fixed_hz: Option<u32>,
}

impl Rate {
    /// The share of CPU time that taking samples may use.
    pub fn sampling_budget(self) -> f64 {
        self.overhead * SAMPLING_SHARE
    }

    /// The time between interrupts that was asked for, or that the budget allows.
    pub fn period(self) -> Result<Duration> {
        if let Some(hz) = self.fixed_hz {
            return Ok(Duration::from_secs(1) / hz.max(1));
        }
        let interrupt = interrupt_cost()?;
        let program = interrupt.mul_f64(PROGRAM_SHARE).max(LEAST_PROGRAM_COST);
        Ok(self.period_at(interrupt + program))
    }

    fn period_at(self, cost: Duration) -> Duration {
        let period = Duration::try_from_secs_f64(cost.as_secs_f64() / self.sampling_budget());
        period.unwrap_or(LONGEST_PERIOD).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)
    }
}

/// Samples this thread while it reads the clock, and takes the median of the gaps that this tears.
fn interrupt_cost() -> Result<Duration> {
    const PERIOD_NS: u64 = 400_000;
    const PERIOD: Duration = Duration::from_nanos(PERIOD_NS);
    const INTERRUPTS: u32 = 15;
    let event = Event::open(&perf::cpu_clock(PERIOD_NS), Subject::ThisThread, None)
        .map_err(scope::explain)?;
    event.enable()?;
    let mut last = Instant::now();
    let mut longest_gap_of_a_period = || {
        let (mut longest, mut running) = (Duration::ZERO, Duration::ZERO);
        while running < PERIOD {
            let now = Instant::now();
            let gap = now - std::mem::replace(&mut last, now);
            (longest, running) = (longest.max(gap), running + gap);
        }
        longest
    };
    let mut gaps: Vec<_> = (0..INTERRUPTS).map(|_| longest_gap_of_a_period()).collect();
    gaps.sort_unstable();
    log::debug!("a timer interrupt takes {:?}", gaps[gaps.len() / 2]);
    Ok(gaps[gaps.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_gets_half_the_overhead_within_limits() {
        let period =
            |overhead| Rate { overhead, fixed_hz: None }.period_at(Duration::from_micros(10));
        assert_eq!(period(0.01), Duration::from_millis(2));
        assert_eq!(period(1.0), SHORTEST_PERIOD);
        assert_eq!(period(1e-300), LONGEST_PERIOD);
    }
}
