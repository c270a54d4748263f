//! The unit that every source produces: one thread seen using one address from one instruction.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::counter::Class;

/// How a sighting relates to the sample that it came from.
#[repr(u8)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, NoUninit, CheckedBitPattern, Zeroable,
)]
pub enum Role {
    /// The access that the sample's time or latency is charged to.
    #[default]
    Blamed,
    /// Another access of the same block. It shows who touches what, and costs nothing.
    Bystander,
    /// An access that may or may not have run just before a sample at a join.
    Suspect,
    /// A watchpoint hit.
    Trap,
    /// The sample had no memory access to blame: the CPU was computing, calling or returning.
    NoOperand,
    /// The sample came just after a join whose paths end in different accesses, its suspects.
    AfterJoin,
    /// There was an access to blame, but its address could not be recovered.
    NoAddress,
    /// The sampled code could not be read or decoded.
    NoCode,
}

impl Role {
    /// Every sample has exactly one sighting for which this holds.
    #[must_use]
    pub const fn is_sample(self) -> bool {
        !matches!(self, Self::Bystander | Self::Suspect | Self::Trap)
    }

    #[must_use]
    pub const fn has_address(self) -> bool {
        matches!(self, Self::Blamed | Self::Bystander | Self::Suspect | Self::Trap)
    }
}

/// What an instruction does to the bytes that it addresses.
#[repr(u8)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    NoUninit,
    CheckedBitPattern,
    Zeroable,
)]
pub enum Usage {
    #[default]
    Read,
    Write,
    /// Reads, then writes.
    Update,
    /// An update that no other CPU can come between.
    Atomic,
}

impl Usage {
    #[must_use]
    pub const fn reads(self) -> bool {
        !matches!(self, Self::Write)
    }

    #[must_use]
    pub const fn writes(self) -> bool {
        !matches!(self, Self::Read)
    }
}

/// Who was running, with ids as fsprof's own pid namespace sees them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    /// Differs between the address spaces that one pid has had, through `exec` or reuse.
    pub generation: u32,
}

/// The key under which sightings are counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    /// Meaningful only if the role has an address.
    pub address: u64,
    /// The instruction that made the access, or else the one that was sampled.
    pub ip: u64,
    /// The return address of the function that holds `ip`, or 0 if unknown.
    pub caller: u64,
    pub task: Task,
    pub class: Class,
    /// Bytes accessed, or 0 if unknown.
    pub size: u16,
    pub role: Role,
    pub usage: Usage,
    /// How far the address lies into an object of a language runtime, if there is a `class_word`.
    pub object_offset: u32,
    /// The word of that object that tells its class, as read within the sample. 0 if none was.
    pub class_word: u64,
}

/// The rest of what a hardware sample tells.
#[repr(C)]
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
struct Manner {
    class: Class,
    size: u16,
    role: Role,
    usage: Usage,
}

impl Sighting {
    /// A hardware sighting, as a ledger holds it.
    #[must_use]
    pub fn to_values(&self) -> [u64; 3] {
        let &Self { address, ip, class, size, role, usage, .. } = self;
        [address, ip, bytemuck::cast(Manner { class, size, role, usage })]
    }

    /// `None` if they are not those of a sighting.
    #[must_use]
    pub fn from_values(values: &[u64], task: Task) -> Option<Self> {
        let &[address, ip, manner] = values else { return None };
        let Manner { class, size, role, usage } = bytemuck::checked::try_cast(manner).ok()?;
        Some(Self { address, ip, task, class, size, role, usage, ..Self::default() })
    }
}

/// How many time slots one [`Entry`] spans.
pub const SLOTS_PER_ENTRY: u64 = 128;

/// Equal sightings on one CPU, counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub sighting: Sighting,
    /// When the first was made, in nanoseconds.
    pub first_ns: u64,
    /// The time slots that had one: bit 0 is the slot of `first_ns`.
    pub slots: [u64; 2],
    /// Nanoseconds of CPU time (timer) or cycles of latency (hardware), summed over all that the
    /// samples stand for.
    pub weight: u64,
    /// Summed over the samples themselves, for the means of `perf c2c`.
    pub latency: u64,
    pub count: u32,
    pub cpu: u32,
}

impl Entry {
    /// The CPU of a recorded sample that does not say where it ran.
    pub const UNKNOWN_CPU: u32 = u32::MAX;

    #[must_use]
    pub const fn single(sighting: Sighting, time_ns: u64, cpu: u32, weight: u64) -> Self {
        Self { sighting, first_ns: time_ns, slots: [1, 0], weight, latency: weight, count: 1, cpu }
    }

    /// A hardware sample stands for the `period` of events that led up to it.
    #[must_use]
    pub const fn weighed_by(self, period: u64) -> Self {
        Self { weight: self.latency.wrapping_mul(period), ..self }
    }
}
