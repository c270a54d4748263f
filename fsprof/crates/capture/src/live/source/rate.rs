//! The budget for sampling, and the rate of interrupts that it allows on this machine.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::live::scope;
use crate::perf::{self, Event, EventTarget};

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
    pub(crate) fn sampling_budget(self) -> f64 {
        self.overhead * SAMPLING_SHARE
    }

    /// The interrupts a second that were asked for, or that the budget allows.
    pub fn hz(self) -> Result<u32> {
        if let Some(hz) = self.fixed_hz {
            return Ok(hz.max(1));
        }
        let interrupt = interrupt_cost()?;
        let program = interrupt.mul_f64(PROGRAM_SHARE).max(LEAST_PROGRAM_COST);
        Ok((1_000_000_000 / self.period_at(interrupt + program).as_nanos()).try_into()?)
    }

    fn period_at(self, cost: Duration) -> Duration {
        let period = Duration::try_from_secs_f64(cost.as_secs_f64() / self.sampling_budget());
        period.unwrap_or(LONGEST_PERIOD).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)
    }
}

/// Interrupts this thread while it reads the clock, and measures the gaps that this tears.
fn interrupt_cost() -> Result<Duration> {
    /// Short trials are disturbed least. An emulator needs the longer ones.
    const PERIODS_US: [u64; 3] = [100, 400, 1600];
    const TRIALS: usize = 60;
    const IN_A_VM: Duration = Duration::from_micros(10);
    let mut cost = IN_A_VM;
    for period in PERIODS_US.map(Duration::from_micros) {
        let trials =
            (0..TRIALS).map(|_| InterruptTrial::run(period)).collect::<Result<Vec<_>>>()?;
        cost = least_cost(&trials).unwrap_or(cost);
        if cost < period / 2 {
            break;
        }
    }
    log::debug!("a timer interrupt takes {cost:?}");
    Ok(cost)
}

/// A stretch of time in which one interrupt is due.
#[derive(Clone, Copy)]
struct InterruptTrial {
    longest_gap: Duration,
    /// For how long another thread had the CPU.
    away: Duration,
}

impl InterruptTrial {
    /// Each has a new event, whose first interrupt comes however low the kernel's limit is.
    fn run(period: Duration) -> Result<Self> {
        let attributes = perf::without_kernel(perf::cpu_clock(period.as_nanos().try_into()?));
        let event =
            Event::open(&attributes, EventTarget::ThisThread, None).map_err(scope::explain)?;
        event.enable()?;
        let (start, own_start) = (Instant::now(), perf::thread_cpu_time());
        let (mut longest_gap, mut last) = (Duration::ZERO, Instant::now());
        while last - start < period + period / 4 {
            let now = Instant::now();
            longest_gap = longest_gap.max(now - std::mem::replace(&mut last, now));
        }
        let away =
            start.elapsed().saturating_sub(perf::thread_cpu_time().saturating_sub(own_start));
        Ok(Self { longest_gap, away })
    }
}

/// Other threads, other interrupts and the host of a VM can only lengthen a gap, so the shortest is
/// the steadiest. One that is far below the rest had no interrupt in it.
fn least_cost(trials: &[InterruptTrial]) -> Option<Duration> {
    let undisturbed = trials.iter().filter(|trial| trial.away < trial.longest_gap / 2);
    let mut gaps: Vec<_> = undisturbed.map(|trial| trial.longest_gap).collect();
    gaps.sort_unstable();
    let lower_quartile = *gaps.get(gaps.len() / 4)?;
    gaps.into_iter().find(|&gap| gap >= lower_quartile / 2)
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

    #[test]
    fn a_busy_machine_does_not_change_the_cost() {
        let trials = |count, gap_us, away_us| {
            let [longest_gap, away] = [gap_us, away_us].map(Duration::from_micros);
            vec![InterruptTrial { longest_gap, away }; count]
        };
        let (preempted, slowed, missed) =
            (trials(50, 3000, 2980), trials(40, 30, 0), trials(1, 1, 0));
        for noise in [
            vec![],
            preempted.clone(),
            slowed.clone(),
            [preempted.clone(), slowed, missed].concat(),
        ] {
            let all = [noise, trials(3, 16, 0)].concat();
            assert_eq!(least_cost(&all), Some(Duration::from_micros(16)));
        }
        assert_eq!(least_cost(&preempted), None);
    }
}
