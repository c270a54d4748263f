//! Keeps watchpoints within their share of the overhead.

use std::time::Duration;

use fsprof_common::sighting::Entry;

/// Of the overhead. Sampling has half, and draining the rest.
const WATCH_SHARE: f64 = 0.2;
/// A run starts with the budget of this much CPU time, and never saves up more.
const ADVANCE: Duration = Duration::from_secs(8);

/// The time that watching may still take.
pub struct Budget {
    share: f64,
    seconds: f64,
}

impl Budget {
    pub fn new(overhead: f64) -> Self {
        let share = overhead * WATCH_SHARE;
        Self { share, seconds: ADVANCE.as_secs_f64() * share }
    }

    /// From the CPU time that the entry stands for.
    pub fn earn(&mut self, entry: &Entry) {
        if entry.sighting.role.is_sample() {
            let earned = Duration::from_nanos(entry.weight).as_secs_f64() * self.share;
            self.seconds = (self.seconds + earned).min(ADVANCE.as_secs_f64() * self.share);
        }
    }

    pub fn spend(&mut self, time: Duration) {
        self.seconds -= time.as_secs_f64();
    }

    pub fn is_spent(&self) -> bool {
        self.seconds <= 0.0
    }
}
