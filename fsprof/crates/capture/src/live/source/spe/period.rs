//! SPE's period, which counts operations, kept at what gives the wanted samples a second.

use std::time::Duration;

use crate::live::source::rate::Rate;

/// What decoding and counting a sample is taken to cost. The hardware's own cost is not known.
const SAMPLE_COST: Duration = Duration::from_micros(2);
const LEAST_HZ: u32 = 20;
const MOST_HZ: u32 = 50_000;
/// One thread counts the samples of all CPUs.
const MOST_HZ_IN_ALL: u32 = 200_000;
/// Of a busy CPU. Only the first period depends on it.
const ACCESSES_A_SECOND: u64 = 1_000_000_000;
/// Stalled code needs a shorter period, but a CPU that wakes up must not flood its buffer.
const MOST_SHORTENING: u64 = 8;
/// The hardware's register has 32 bits, and ignores the lowest 8.
const STEP: u64 = 256;
const LONGEST_PERIOD: u64 = (1 << 32) - STEP;
const REVIEW_AFTER: Duration = Duration::from_secs(1);

/// Samples a second on a busy CPU.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub(crate) fn rate_hz(rate: Rate, cpus: usize) -> u32 {
    let affordable = (rate.sampling_budget() / SAMPLE_COST.as_secs_f64()).round() as u32;
    let most = MOST_HZ.min(MOST_HZ_IN_ALL / u32::try_from(cpus.max(1)).unwrap_or(u32::MAX));
    rate.fixed_hz.unwrap_or(affordable.min(most).max(LEAST_HZ)).max(1)
}

/// All CPUs have the same period.
#[derive(Debug)]
pub(crate) struct SpePeriod {
    pub rate_hz: u32,
    pub(crate) period: u64,
    shortest_period: u64,
    /// Since the last review.
    samples: u64,
    elapsed: Duration,
}

impl SpePeriod {
    /// `min_interval` is the shortest period that the hardware is good for.
    pub(crate) fn new(rate_hz: u32, min_interval: u64) -> Self {
        let usual = ACCESSES_A_SECOND / u64::from(rate_hz);
        let shortest_period = (usual / MOST_SHORTENING).max(min_interval);
        let period = valid_period(usual, shortest_period);
        Self { rate_hz, period, shortest_period, samples: 0, elapsed: Duration::ZERO }
    }

    /// For a first sample as soon as can be, with the smallest buffers.
    pub(crate) fn shortest(min_interval: u64) -> Self {
        Self { period: valid_period(0, min_interval), ..Self::new(1, min_interval) }
    }

    /// Takes what the busiest CPU gave in a while. Gives a new period, if one is due.
    pub(crate) fn observe(&mut self, samples: u64, elapsed: Duration) -> Option<u64> {
        self.samples += samples;
        self.elapsed += elapsed;
        if self.elapsed < REVIEW_AFTER && self.samples < self.rate_hz.into() {
            return None;
        }
        let (samples, elapsed) =
            (std::mem::take(&mut self.samples), std::mem::take(&mut self.elapsed));
        let wanted_millionths = (u128::from(self.rate_hz) * elapsed.as_micros()).max(1);
        let fitting = u128::from(self.period) * u128::from(samples) * 1_000_000 / wanted_millionths;
        let period = u64::try_from(fitting).unwrap_or(u64::MAX).max(self.period / 2);
        let period = valid_period(period, self.shortest_period);
        (std::mem::replace(&mut self.period, period) != period).then_some(period)
    }
}

fn valid_period(period: u64, shortest: u64) -> u64 {
    period.max(shortest).clamp(STEP, LONGEST_PERIOD).next_multiple_of(STEP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_budget_unless_it_is_fixed() {
        let rate = |overhead, fixed_hz, cpus| rate_hz(Rate { overhead, fixed_hz }, cpus);
        assert_eq!([1e-9, 0.01, 1.0].map(|share| rate(share, None, 2)), [20, 2500, 50_000]);
        assert_eq!([None, Some(4000)].map(|fixed| rate(0.01, fixed, 200)), [1000, 4000]);
    }

    #[test]
    fn the_period_settles_where_the_rate_is_met() {
        for accesses_a_second in [200_000_000, 1_000_000_000, 9_000_000_000] {
            let mut pace = SpePeriod::new(2500, 1024);
            for _ in 0..20 {
                pace.observe(accesses_a_second / 4 / pace.period, Duration::from_millis(250));
            }
            assert!((accesses_a_second / pace.period).abs_diff(2500) < 25, "{pace:?}");
        }
    }

    #[test]
    fn the_period_stays_within_what_is_safe() {
        let after = |mut pace: SpePeriod, samples| {
            (0..20).for_each(|_| _ = pace.observe(samples, REVIEW_AFTER));
            pace.period
        };
        assert_eq!(after(SpePeriod::new(1000, 1024), 0), 125_184);
        assert_eq!(after(SpePeriod::new(50_000, 4096), 0), 4096);
        assert_eq!(after(SpePeriod::new(1, 1024), 1 << 40), LONGEST_PERIOD);
    }
}
