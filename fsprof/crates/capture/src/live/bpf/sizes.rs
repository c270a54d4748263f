//! How large the maps and rings are. Each kind has a total that no number of CPUs and no rate
//! takes it past; where that binds, drains come sooner.

use fsprof_common::recipe_table::MOST_CELLS;
use fsprof_common::snapshot::Snapshot;

const MOST_LEDGER_BYTES: usize = 64 << 20;
const MOST_SNAPSHOT_BYTES: usize = 32 << 20;
/// Of the perf rings of one kind, on all CPUs together.
const MOST_RING_BYTES: usize = 64 << 20;
/// The least that a ring can be, where pages are largest.
const SMALLEST_RING: usize = 64 << 10;

/// The index of a ledger has 16 bits for a position.
const LARGEST_LEDGER: u16 = u16::MAX;
/// What a ledger keeps if every CPU that the machine could have comes online during a run.
const SMALLEST_LEDGER: u32 = 256;

/// What the maps must have room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    ledger_words: u32,
    pub(crate) recipe_cells: u32,
    pub(crate) snapshot_bytes: u32,
    pub(crate) stack_bytes: u32,
    /// Threads that are inside an allocator.
    pub(crate) allocating: u32,
}

impl Sizes {
    /// Room for the usual records and snapshots of a drain that comes late, as far as the totals allow.
    pub fn new(cpus: usize, rate_hz: u32) -> Self {
        let rate_hz = rate_hz as usize;
        let ledger = (rate_hz * 12).clamp(4096, LARGEST_LEDGER.into());
        // Few are whole. At a high rate, drains come sooner and most samples find a recipe.
        let snapshots = cpus * rate_hz.min(1000).max(rate_hz / 4) * size_of::<Snapshot>() * 2 / 3;
        let [ledger_words, recipe_cells, snapshot_bytes] = [
            (cpus * 2 * ledger).min(MOST_LEDGER_BYTES / size_of::<u64>()),
            (cpus << 14).clamp(1 << 18, MOST_CELLS as usize).next_power_of_two(),
            snapshots.clamp(1 << 20, MOST_SNAPSHOT_BYTES).next_power_of_two(),
        ]
        .map(|size| size.try_into().unwrap_or(u32::MAX));
        Self { ledger_words, recipe_cells, snapshot_bytes, stack_bytes: 512 << 10, allocating: 1 }
    }

    /// With room for the allocations of a drain.
    #[must_use]
    pub fn with_allocations(self) -> Self {
        Self { stack_bytes: 16 << 20, allocating: 1 << 16, ..self }
    }

    /// Of all ledgers together. A VM with two CPUs may claim hundreds as possible.
    pub fn ledger_words(self, possible_cpus: u32) -> u32 {
        self.ledger_words.max(possible_cpus * 2 * SMALLEST_LEDGER)
    }
}

/// The room in each ledger, when so many CPUs share the words.
pub(crate) fn ledger_capacity(words: u32, cpus: usize) -> u32 {
    u16::try_from(words as usize / (2 * cpus.max(1))).unwrap_or(LARGEST_LEDGER).into()
}

/// The size of a perf ring that each of so many CPUs has. It is a power of two, like `wanted`.
pub(crate) fn ring_bytes(wanted: usize, cpus: usize) -> usize {
    wanted.min((MOST_RING_BYTES / cpus.next_power_of_two()).max(SMALLEST_RING))
}

#[cfg(test)]
mod tests {
    use fsprof_common::ledger::{Control, LedgerIndex};
    use fsprof_common::recipe_table::Cell;
    use fsprof_common::snapshot_delta::Encoder;
    use fsprof_common::stack_copy::{PIECE_BYTES, PIECES_OF_A_SAMPLE};

    use super::*;

    const MIB: usize = 1 << 20;

    fn map_bytes(online: usize, possible: u32, rate_hz: u32) -> usize {
        let sizes = Sizes::new(online, rate_hz);
        let per_cpu =
            size_of::<(Control, LedgerIndex, Encoder)>() + PIECES_OF_A_SAMPLE * PIECE_BYTES;
        sizes.ledger_words(possible) as usize * size_of::<u64>()
            + sizes.recipe_cells as usize * size_of::<Cell>()
            + (sizes.snapshot_bytes + sizes.stack_bytes) as usize
            + possible as usize * per_cpu
    }

    fn capacity(cpus: u32, rate_hz: u32) -> u32 {
        ledger_capacity(Sizes::new(cpus as usize, rate_hz).ledger_words(cpus), cpus as usize)
    }

    #[test]
    fn maps_and_rings_stay_within_their_bounds_up_to_512_cpus() {
        for cpus in 1..=512 {
            for rate_hz in [0, 20, 400, 10_000, 50_000, u32::MAX] {
                assert!(map_bytes(cpus as usize, 512, rate_hz) <= 130 * MIB, "{cpus}, {rate_hz}");
                assert!(capacity(cpus, rate_hz) >= 4096, "{cpus}, {rate_hz}");
            }
            let ring = ring_bytes(4 * MIB, cpus as usize);
            assert!(ring.is_power_of_two() && ring >= 128 << 10, "{cpus}");
            assert!(ring * cpus as usize <= 64 * MIB, "{cpus}");
        }
    }

    #[test]
    fn below_the_totals_maps_grow_with_cpus_and_rate() {
        assert_eq!([capacity(2, 400), capacity(256, 400), capacity(2, 4000)], [4800, 4800, 48_000]);
        let [small, many, fast] =
            [(2, 400), (256, 400), (2, 4000)].map(|(cpus, hz)| Sizes::new(cpus, hz));
        assert!(many.recipe_cells > small.recipe_cells);
        assert!(many.snapshot_bytes.min(fast.snapshot_bytes) > small.snapshot_bytes);
        assert_eq!(ring_bytes(512 << 10, 128), 512 << 10);
    }

    #[test]
    fn cpus_that_are_only_possible_take_little_and_can_still_come_online() {
        assert!(map_bytes(2, 512, 400) - map_bytes(2, 2, 400) <= 16 * MIB);
        assert_eq!(ledger_capacity(Sizes::new(2, 400).ledger_words(512), 512), SMALLEST_LEDGER);
        assert_eq!(ledger_capacity(Sizes::new(512, 400).ledger_words(512), 1), 65_535);
    }
}
