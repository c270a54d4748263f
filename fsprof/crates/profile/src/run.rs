//! How a profile was taken, and what it saw in all.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Counters, Interval};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Pebs,
    Ibs,
    Spe,
    #[default]
    Timer,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pebs => "pebs",
            Self::Ibs => "ibs",
            Self::Spe => "spe",
            Self::Timer => "timer",
        }
    }

    /// Whether weights are cycles of latency. Otherwise they are nanoseconds of CPU time.
    pub fn is_hardware(self) -> bool {
        self != Self::Timer
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Run {
    pub source: Source,
    /// Why no better source was used.
    pub fallback_reason: Option<String>,
    /// Why a live run took its samples through perf rings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub without_bpf: Option<String>,
    /// Whether the events followed single threads, and saw neither the kernel nor other users.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_task: bool,
    /// Whether the source tells when a load took a modified line from another core.
    pub reports_hitm: bool,
    /// Whether the source tells when a load was served by a peer's cache.
    pub reports_peer: bool,
    pub duration_s: f64,
    /// Samples a second on each CPU.
    pub frequency_hz: Option<u32>,
    pub line_size: u16,
    pub cpus: Vec<Cpu>,
    /// Whether the CPUs are known to be emulated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    /// Whether the threads often waited for a CPU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub crowded: bool,
    /// As timed during the run. `None` if they were not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caches: Option<Caches>,
}

impl Run {
    /// Whether the source tells by itself when a line changes hands.
    pub fn reports_transfers(&self) -> bool {
        self.reports_hitm || self.reports_peer
    }
}

/// What an access takes on a machine, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caches {
    /// To a line that the core holds.
    pub hit_ns: f64,
    pub atomic_ns: f64,
    /// To a line in the cache that the cores share.
    pub miss_ns: f64,
    /// To a line that another core wrote last. It varies with the two cores.
    pub transfer_ns: Interval,
    /// The size of the largest cache that a core has to itself.
    pub private_bytes: u64,
}

impl Caches {
    /// Of a server of today, for a run that could not time its own.
    pub const TYPICAL: Self = Self {
        hit_ns: 1.5,
        atomic_ns: 5.0,
        miss_ns: 20.0,
        transfer_ns: Interval { estimate: 60.0, low: 25.0, high: 150.0 },
        private_bytes: 1 << 20,
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub id: u32,
    /// The lowest id among the CPUs that share its core.
    pub core: Option<u32>,
    pub node: Option<u32>,
}

/// Why something could not be counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DropReason {
    /// A CPU's ledger had no room.
    MapFull,
    /// A sample interrupted the counting of another.
    Busy,
    /// A ring buffer had no room for a sample. SPE then pauses, which counts once.
    RingFull,
    /// The kernel paused an event for firing too often.
    Throttled,
    /// A ring buffer had no room for the record of a mapping, a thread or a name.
    Sideband,
    /// SPE skipped samples because it was still following another. Each report of that counts once.
    Collision,
    /// An SPE record was cut short, or it or a ledger's entry could not be decoded.
    Damaged,
    /// Nothing tells which thread an SPE record is of.
    NoThread,
}

impl DropReason {
    pub const ALL: [Self; 8] = [
        Self::MapFull,
        Self::Busy,
        Self::RingFull,
        Self::Throttled,
        Self::Sideband,
        Self::Collision,
        Self::Damaged,
        Self::NoThread,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::MapFull => "map_full",
            Self::Busy => "busy",
            Self::RingFull => "ring_full",
            Self::Throttled => "throttled",
            Self::Sideband => "sideband",
            Self::Collision => "collision",
            Self::Damaged => "damaged",
            Self::NoThread => "no_thread",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub samples: u64,
    /// Samples that got an address.
    pub resolved: u64,
    /// Samples that had no memory access to blame.
    pub without_operand: u64,
    pub losses: BTreeMap<DropReason, u64>,
    pub bytes_drained: u64,
    /// How many recipes could not be installed.
    #[serde(default)]
    pub recipe_failures: u64,
    pub counters: Counters,
    /// The whole of which every cost is a share.
    pub weight: u64,
    /// Whether it includes the latency of stores.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub times_stores: bool,
    /// The weight of samples that may have been waiting for memory, at an unknown address.
    pub unexplained_weight: u64,
    #[serde(default)]
    pub unjudged: Unjudged,
    /// The share of the time that the sampled threads slept on a lock. `None` if it is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asleep_on_locks: Option<f64>,
    /// Samples on lines that were too cold to keep. They still count in the totals.
    pub forgotten: u64,
    /// Whether several threads were busy, but hardly ever on different CPUs at the same time.
    pub never_parallel: bool,
    /// `weight`, in equal steps of time from the first sample to the last.
    pub timeline: Vec<u64>,
}

/// The share of the run that may be lost to contention which is in no problem's cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unjudged {
    /// At addresses that are known.
    pub lines: f64,
    pub without_address: f64,
    /// The part of both that is the kernel's.
    pub kernel: f64,
}

impl Totals {
    /// The share of the time asleep on locks, if it is enough to matter.
    pub fn long_sleep(&self) -> Option<f64> {
        self.asleep_on_locks.filter(|&share| share >= 0.25)
    }

    /// The losses that are of samples, by reason.
    pub fn dropped_samples(&self) -> impl Iterator<Item = (DropReason, u64)> {
        let losses = self.losses.iter().map(|(&loss, &count)| (loss, count));
        losses.filter(|&(loss, count)| loss != DropReason::Sideband && count > 0)
    }

    pub fn dropped(&self) -> u64 {
        self.dropped_samples().fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    pub fn share_dropped(&self) -> f64 {
        crate::number::ratio(self.dropped(), self.samples.saturating_add(self.dropped()))
    }
}
