//! The rate above which the kernel pauses a sampling event until its next tick.

use std::fs;

use rustix::time::{ClockId, clock_getres};

/// The kernel lowers this by itself when interrupts take long, and refuses any higher frequency.
const SYSCTL: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
const DEFAULT_LIMIT_HZ: u32 = 100_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Throttle {
    limit_hz: u32,
    tick_hz: u32,
}

impl Throttle {
    pub(crate) fn of_this_kernel() -> Self {
        let limit_hz = fs::read_to_string(SYSCTL).ok().and_then(|text| text.trim().parse().ok());
        let tick_ns = u32::try_from(clock_getres(ClockId::MonotonicCoarse).tv_nsec).unwrap_or(0);
        let tick_ns = tick_ns.clamp(1_000_000, 10_000_000);
        Self {
            limit_hz: limit_hz.unwrap_or(DEFAULT_LIMIT_HZ).max(1),
            tick_hz: (1_000_000_000 + tick_ns / 2) / tick_ns,
        }
    }

    /// The kernel divides its limit among the ticks, and pauses an event that reaches its share.
    fn unpaused_per_tick(self) -> u32 {
        self.limit_hz.div_ceil(self.tick_hz) - 1
    }

    /// Whether a sample can be due in a pause. A late interrupt can cause one at any rate.
    pub(crate) fn can_lose_samples_at(self, rate_hz: u32) -> bool {
        u64::from(rate_hz) * 8 / 7 >= self.tick_hz.into()
    }

    /// The highest rate that loses no sample, with room for a period that varies.
    pub(crate) fn most_hz(self) -> u32 {
        match self.unpaused_per_tick() {
            0 => self.limit_hz.min(self.tick_hz / 4),
            samples => samples * self.tick_hz / 4 * 3,
        }
    }

    /// What a reader must know of a run that would have sampled at `wanted_hz`.
    pub(crate) fn note(self, wanted_hz: u32) -> Option<String> {
        (wanted_hz > self.most_hz()).then(|| {
            format!(
                "The rate is {} Hz, not {wanted_hz} Hz, because kernel.perf_event_max_sample_rate \
                 is {}. Raise it with `sysctl kernel.perf_event_max_sample_rate={}`.",
                self.most_hz(),
                self.limit_hz,
                DEFAULT_LIMIT_HZ.max(wanted_hz.saturating_mul(2)),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_rate_is_never_paused_or_loses_nothing_by_it() {
        for tick_hz in [100, 250, 300, 1000] {
            for limit_hz in (1..5000).chain([100_000, i32::MAX.unsigned_abs()]) {
                let throttle = Throttle { limit_hz, tick_hz };
                assert!((1..=limit_hz).contains(&throttle.most_hz()), "{throttle:?}");
                // The timer's shortest period is seven eighths of its mean.
                let in_a_tick = u64::from(throttle.most_hz()) * 8 / 7 / u64::from(tick_hz) + 1;
                let is_paused = in_a_tick >= limit_hz.div_ceil(tick_hz).into();
                assert_eq!(is_paused, limit_hz <= tick_hz, "{throttle:?}");
                assert!(!is_paused || !throttle.can_lose_samples_at(throttle.most_hz()));
            }
        }
    }

    #[test]
    fn a_lowered_rate_comes_with_its_cure() {
        let throttle = Throttle { limit_hz: 1000, tick_hz: 250 };
        assert_eq!(throttle.note(561), None);
        let note = throttle.note(4000).unwrap();
        assert!(note.contains("561 Hz, not 4000 Hz") && note.contains("rate=100000"), "{note}");
    }
}
