//! Tells when a trace pauses because its buffer is full.

use fsprof_profile::number::MAX_CPUS;
use perf_event_open_sys::bindings::PERF_AUX_FLAG_TRUNCATED;
use rustc_hash::FxHashSet;

#[derive(Debug, Default)]
pub(crate) struct TracePauses {
    /// Bounded, as a recording can name any buffer. One that does not fit may count a pause again.
    paused: FxHashSet<u32>,
}

impl TracePauses {
    /// Whether an AUX record begins a pause. `buffer` is the CPU or thread that the trace follows.
    pub(crate) fn begins(&mut self, buffer: u32, size: u64, flags: u64) -> bool {
        // Some kernels leave the event enabled, and report each vain restart.
        let goes_on = self.paused.remove(&buffer) && size == 0;
        let is_paused = flags & u64::from(PERF_AUX_FLAG_TRUNCATED) != 0;
        if is_paused && self.paused.len() < MAX_CPUS as usize {
            self.paused.insert(buffer);
        }
        is_paused && !goes_on
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_buffers_takes_bounded_memory_and_loses_no_pause() {
        let mut pauses = TracePauses::default();
        let truncated = PERF_AUX_FLAG_TRUNCATED.into();
        assert!((0..2 * MAX_CPUS).all(|buffer| pauses.begins(buffer, 0, truncated)));
        assert_eq!(pauses.paused.len(), MAX_CPUS as usize);
    }
}
