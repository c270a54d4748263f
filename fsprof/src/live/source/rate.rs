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
    const IN_A_VM: Duration = Duration::from_micros(10);
    const INTERRUPTS: usize = 15;
    let event = Event::open(&perf::cpu_clock(PERIOD_NS), Subject::ThisThread, None)
        .map_err(scope::explain)?;
    event.enable()?;
    let longest_gap_of_a_period = |_| {
        let (mut longest, start) = (Duration::ZERO, (Instant::now(), perf::own_time()));
        let mut last = Instant::now();
        while last - start.0 < PERIOD {
            let now = Instant::now();
            longest = longest.max(now - std::mem::replace(&mut last, now));
        }
        // On a busy CPU, the longest gap is often the turn of another thread.
        let away = start.0.elapsed().saturating_sub(perf::own_time().saturating_sub(start.1));
        (away < longest / 2).then_some(longest)
    };
    let undisturbed = (0..8 * INTERRUPTS).filter_map(longest_gap_of_a_period);
    let mut gaps: Vec<_> = undisturbed.take(INTERRUPTS).collect();
    gaps.sort_unstable();
    let cost = gaps.get(gaps.len() / 2).copied().unwrap_or(IN_A_VM);
    log::debug!("a timer interrupt takes {cost:?}");
    Ok(cost)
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
