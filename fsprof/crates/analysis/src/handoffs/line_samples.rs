//! What is known of a watched line apart from its traps.

use fsprof_common::sighting::Usage;
use fsprof_profile::Caches;

/// What an access takes without contention.
pub(crate) fn own_ns(caches: &Caches, usage: Usage) -> f64 {
    if usage == Usage::Atomic { caches.atomic_ns } else { caches.hit_ns }
}

/// What the samples tell of a line that was watched.
#[derive(Clone, Copy)]
pub(crate) struct LineSamples {
    pub caches: Caches,
    pub trap_ns: f64,
    /// The size of the data that its code reaches, as a multiple of a core's own cache.
    pub(crate) crowding: f64,
    /// How many CPUs are waiting for the line, on average.
    pub waiting: f64,
    /// The part of that which has its match on another thread.
    pub(crate) balance: f64,
    /// How many CPUs run its code.
    pub cpus: usize,
    /// The words that may be in use, for each that a round saw in use.
    pub(crate) coverage: f64,
}
