//! The bounds on a tally's memory.

/// How much detail is kept. Past it the coldest is dropped, and counts in the totals alone.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub(super) lines: usize,
    pub(super) accesses: usize,
    /// Of those that have ended.
    pub(super) threads: usize,
}

impl Limits {
    pub const RECORDING: Self =
        Self { lines: filling(1 << 20), threads: 1 << 18, ..Self::times(2) };

    pub fn live(cpus: usize) -> Self {
        Self::times(cpus.div_ceil(16).next_power_of_two())
    }

    const fn times(scale: usize) -> Self {
        Self {
            lines: filling(scale << 15),
            accesses: filling(scale << 17),
            threads: filling(scale << 14),
        }
    }
}

/// Just under what a hash table with so many buckets holds before it doubles.
const fn filling(buckets: usize) -> usize {
    buckets / 8 * 7 - 16
}
