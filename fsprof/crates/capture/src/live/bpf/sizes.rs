//! How large the maps and rings are. Each kind has a total that no number of CPUs and no rate
//! takes it past; where that binds, drains come sooner.

use fsprof_common::sighting::Entry;
use fsprof_common::snapshot::Snapshot;

const MOST_LEDGER_BYTES: usize = 128 << 20;
const MOST_SNAPSHOT_BYTES: usize = 32 << 20;
const MOST_RECIPES: usize = 65_536;
/// Of the perf rings of one kind, on all CPUs together.
const MOST_RING_BYTES: usize = 64 << 20;
/// The least that a ring can be, where pages are largest.
const SMALLEST_RING: usize = 64 << 10;

/// The index of a ledger has 16 bits for a position.
const LARGEST_LEDGER: u16 = u16::MAX;
/// What a ledger keeps if every CPU that the machine could have comes online during a run.
const SMALLEST_LEDGER: u32 = 64;

/// What the maps must have room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    entries: u32,
    pub recipes: u32,
    pub(crate) snapshot_bytes: u32,
    pub(crate) stack_bytes: u32,
    /// Threads that are inside an allocator.
    pub(crate) allocating: u32,
}

impl Sizes {
    /// Room for a drain that comes about a second late, as far as the totals allow.
    pub fn new(cpus: usize, rate_hz: u32) -> Self {
        let rate_hz = rate_hz as usize;
        let ledger = (rate_hz * 6).clamp(2048, LARGEST_LEDGER.into());
        let snapshots = cpus * rate_hz * Snapshot::SIZE_WITHOUT_CLASSES;
        let [entries, recipes, snapshot_bytes] = [
            (cpus * 2 * ledger).min(MOST_LEDGER_BYTES / size_of::<Entry>()),
            (cpus * 512).clamp(8192, MOST_RECIPES),
            snapshots.clamp(1 << 20, MOST_SNAPSHOT_BYTES).next_power_of_two(),
        ]
        .map(|size| size.try_into().unwrap_or(u32::MAX));
        Self { entries, recipes, snapshot_bytes, stack_bytes: 512 << 10, allocating: 1 }
    }

    /// With room for the allocations of a drain.
    #[must_use]
    pub fn with_allocations(self) -> Self {
        Self { stack_bytes: 16 << 20, allocating: 1 << 16, ..self }
    }

    /// Of all ledgers together. A VM with two CPUs may claim hundreds as possible.
    pub fn entries(self, possible_cpus: u32) -> u32 {
        self.entries.max(possible_cpus * 2 * SMALLEST_LEDGER)
    }
}

/// The room in each ledger, when so many CPUs share the entries.
pub(crate) fn ledger_capacity(entries: u32, cpus: usize) -> u32 {
    u16::try_from(entries as usize / (2 * cpus.max(1))).unwrap_or(LARGEST_LEDGER).into()
}

/// The size of a perf ring that each of so many CPUs has. It is a power of two, like `wanted`.
pub(crate) fn ring_bytes(wanted: usize, cpus: usize) -> usize {
    wanted.min((MOST_RING_BYTES / cpus.next_power_of_two()).max(SMALLEST_RING))
}

#[cfg(test)]
mod tests {
    use fsprof_common::ledger::{Control, LedgerIndex};
    use fsprof_common::recipe::{MOST_OPERANDS, Recipe, RecipeKey, RegisterFile};

    use super::*;

    const MIB: usize = 1 << 20;

    fn map_bytes(online: usize, possible: u32, rate_hz: u32) -> usize {
        /// The kernel's `htab_elem`, and a bucket.
        const HASH_OVERHEAD: usize = 48 + 16;
        let sizes = Sizes::new(online, rate_hz);
        let per_cpu = size_of::<Control>() + size_of::<LedgerIndex>() + size_of::<RegisterFile>();
        sizes.entries(possible) as usize * size_of::<Entry>()
            + sizes.recipes as usize * (size_of::<(RecipeKey, Recipe)>() + HASH_OVERHEAD)
            + (sizes.snapshot_bytes + sizes.stack_bytes) as usize
            + possible as usize * per_cpu
    }

    fn capacity(cpus: u32, rate_hz: u32) -> u32 {
        ledger_capacity(Sizes::new(cpus as usize, rate_hz).entries(cpus), cpus as usize)
    }

    #[test]
    fn maps_and_rings_stay_within_their_bounds_up_to_512_cpus() {
        for cpus in 1..=512 {
            for rate_hz in [0, 20, 400, 10_000, 50_000, u32::MAX] {
                assert!(map_bytes(cpus as usize, 512, rate_hz) <= 208 * MIB, "{cpus}, {rate_hz}");
                assert!(capacity(cpus, rate_hz) >= 1200, "{cpus}, {rate_hz}");
            }
            let ring = ring_bytes(4 * MIB, cpus as usize);
            assert!(ring.is_power_of_two() && ring >= 128 << 10, "{cpus}");
            assert!(ring * cpus as usize <= 64 * MIB, "{cpus}");
        }
    }

    #[test]
    fn below_the_totals_maps_grow_with_cpus_and_rate() {
        assert_eq!([capacity(2, 400), capacity(256, 400), capacity(2, 4000)], [2400, 2400, 24_000]);
        let [small, many, fast] =
            [(2, 400), (256, 400), (2, 4000)].map(|(cpus, hz)| Sizes::new(cpus, hz));
        assert!(many.recipes > small.recipes);
        assert!(many.snapshot_bytes.min(fast.snapshot_bytes) > small.snapshot_bytes);
        assert_eq!(ring_bytes(512 << 10, 128), 512 << 10);
    }

    #[test]
    fn cpus_that_are_only_possible_take_little_and_can_still_come_online() {
        assert!(map_bytes(2, 512, 400) - map_bytes(2, 2, 400) <= 10 * MIB);
        let entries = Sizes::new(2, 400).entries(512);
        assert!(ledger_capacity(entries, 512) as usize >= MOST_OPERANDS);
        assert_eq!(ledger_capacity(Sizes::new(512, 400).entries(512), 1), 65_535);
    }
}
