//! Cache lines, their verdicts, and the accesses that led to them.

use serde::{Deserialize, Serialize};

use super::{Address, Counters, DataName, ObjectTag};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Another layout removes the handoffs.
    FalseSharing,
    /// No layout removes them.
    TrueSharing,
    /// A layout removes some of them.
    Mixed,
    /// The line changes hands, but too few accesses were seen to replay a fix.
    Unclear,
    /// One thread uses the line.
    #[default]
    Private,
    ReadOnly,
    /// Its threads run on one CPU.
    SameCpu,
    /// Its threads use it at different times.
    TakesTurns,
    /// Its writes are too rare to explain what its reads cost.
    RarelyWritten,
    /// It changes hands too rarely to cost anything that the run could measure.
    Negligible,
    /// The hardware would have reported transfers, and reported none.
    NoTransfers,
    TooFewSamples,
}

impl Verdict {
    pub fn is_contended(self) -> bool {
        matches!(self, Self::FalseSharing | Self::TrueSharing | Self::Mixed | Self::Unclear)
    }
}

/// What shows that a line changes hands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Transfers,
    #[default]
    ConcurrentSamples,
    Watchpoints,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// As the process of its first access sees it.
    pub address: Address,
    pub shared_memory: bool,
    pub verdict: Verdict,
    /// Set if the line is contended.
    pub basis: Option<Basis>,
    /// Whether all the CPUs that use it are threads of one core.
    pub siblings_only: bool,
    pub samples: u64,
    pub weight: u64,
    pub counters: Counters,
    /// `weight`, in the steps of [`super::Totals::timeline`]. Empty unless the line is contended.
    pub timeline: Vec<u64>,
    /// In order of offset.
    pub accesses: Vec<Access>,
}

/// The sightings of one thread, at one place in a line, from one instruction and caller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// As the thread's process sees it.
    pub address: Address,
    pub offset: u16,
    /// The bytes that lie in this line.
    pub size: Option<u16>,
    /// The bytes that lie in the line before, if the access straddles two.
    pub skipped: u16,
    pub thread: usize,
    pub site: usize,
    /// The last byte of the call instruction that led to the site's function.
    pub caller: Option<usize>,
    pub cpus: Vec<u32>,
    pub reads: u64,
    pub writes: u64,
    pub atomic: bool,
    /// Watchpoint hits by writes, and by reads.
    pub traps: u64,
    #[serde(default)]
    pub read_traps: u64,
    /// The least rate at which a watchpoint found the access's word written, if that was fast.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writes_per_second: Option<f64>,
    /// A bit for each of up to 32 equal steps of the run in which it was seen; 0 if unknown.
    #[serde(default)]
    pub steps: u32,
    /// Samples that were blamed on it.
    pub samples: u64,
    pub weight: u64,
    pub counters: Counters,
    /// Accesses with different parts belong in different lines, by the fix of their problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<u16>,
    /// The calls that were seen to lead to it, the most often seen first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<SeenStack>,
    /// The heap block that it was most often seen in, if allocations were recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Allocation>,
    pub region: Region,
    pub name: DataName,
    /// The name replaces it before the profile is shown or saved.
    #[serde(skip)]
    pub tag: ObjectTag,
}

/// In calls.
pub const DEEPEST_STACK: usize = 64;
pub const MOST_STACKS_OF_AN_ACCESS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenStack {
    /// An index into [`super::Profile::stacks`].
    pub stack: usize,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Allocation {
    pub address: Address,
    /// As it was asked for.
    pub size: u64,
    /// The calls that led to the allocator: an index into [`super::Profile::stacks`].
    pub stack: usize,
}

/// Where an accessed byte lives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Region {
    /// In the data of an executable, a library or the kernel, at this address in its own terms.
    Module { module: usize, address: Address },
    /// In another mapping: `[heap]`, `[stack]`, `[anon]`, a shared segment or a file.
    Mapping { name: String, offset: Address },
    #[default]
    Unknown,
}
