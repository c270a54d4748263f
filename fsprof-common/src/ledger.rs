//! The tally step: counting a sighting in a CPU's ledger.
//!
//! A ledger is a list of entries that only grows, with a small index to find an equal entry. When
//! the index fails, the sighting gets a new entry and user space adds the two up. Each CPU has two
//! ledgers, mapped into user space: it fills one while the other is drained.

use bytemuck::{Pod, Zeroable};

use crate::sighting::{Entry, SLOTS_PER_ENTRY, Sighting};

const BUCKETS: usize = 1024;

/// What one CPU and user space tell each other. It fills cache lines of its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Control {
    /// Counts the drains. Its lowest bit selects the ledger to fill.
    pub epoch: u64,
    /// Not 0 while a sample is being counted.
    pub busy: u64,
    /// The entries in each ledger.
    pub lengths: [u64; 2],
    /// Where among all entries the first ledger starts. The second follows it.
    pub first: u64,
    /// The entries that each ledger has room for.
    pub capacity: u64,
    /// The weight of a timer sample.
    pub period_ns: u64,
    /// Timer samples go up as snapshots while `samples` is below this.
    pub snapshots_until: u64,
    /// Every sample of a target so far, lost or not.
    pub samples: u64,
    pub lost_map_full: u64,
    pub lost_busy: u64,
    pub lost_ring_full: u64,
    /// For `-v`: the last address that a recipe could not read, or 0.
    pub unreadable: u64,
    pub padding: [u64; 3],
}

/// Finds entries by the hash of their sighting.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct LedgerIndex {
    buckets: [[IndexSlot; 2]; BUCKETS],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct IndexSlot {
    /// Links of earlier epochs are free, so the index is never cleared.
    epoch: u16,
    position: u16,
}

/// The entries of the ledger that is being filled.
pub trait Ledger {
    /// `None` past the last entry.
    fn get(&mut self, position: u16) -> Option<&mut Entry>;
    /// Adds an entry and gives its position, or `None` if the ledger is full.
    fn push(&mut self) -> Option<u16>;
}

/// When, where and with what weight a sample was taken.
#[derive(Clone, Copy, Debug)]
pub struct SampleTime {
    pub time_ns: u64,
    pub weight: u64,
    /// How many such weights a hardware sample stands for. 1 for the timer.
    pub period: u64,
    pub cpu: u32,
    pub slot_shift: u32,
    pub epoch: u16,
}

impl LedgerIndex {
    /// Counts `sighting`, or gives `None` if the ledger has no room.
    pub fn count(
        &mut self,
        ledger: &mut impl Ledger,
        sighting: &Sighting,
        moment: &SampleTime,
    ) -> Option<()> {
        let bucket = &mut self.buckets[usize::from(hash(sighting)) % BUCKETS];
        for link in &*bucket {
            if link.epoch == moment.epoch
                && let Some(entry) = ledger.get(link.position)
                && add(entry, sighting, moment)
            {
                return Some(());
            }
        }
        let position = ledger.push()?;
        *ledger.get(position)? =
            Entry::single(*sighting, moment.time_ns, moment.cpu, moment.weight)
                .weighed_by(moment.period);
        *bucket = [IndexSlot { epoch: moment.epoch, position }, bucket[0]];
        Some(())
    }
}

fn add(entry: &mut Entry, sighting: &Sighting, moment: &SampleTime) -> bool {
    let shift = moment.slot_shift & 63;
    let slot = (moment.time_ns >> shift).wrapping_sub(entry.first_ns >> shift);
    if slot >= SLOTS_PER_ENTRY || differences(&entry.sighting, sighting) != 0 {
        return false;
    }
    entry.slots[usize::from(slot >= 64)] |= 1 << (slot % 64);
    entry.count += 1;
    entry.weight += moment.weight.wrapping_mul(moment.period);
    entry.latency += moment.weight;
    true
}

/// Compares without branches, each of which the verifier would have to follow.
fn differences(one: &Sighting, other: &Sighting) -> u64 {
    let (one, other) = (words(one), words(other));
    (0..one.len()).fold(0, |found, at| found | (one[at] ^ other[at]))
}

fn hash(sighting: &Sighting) -> u16 {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (words(sighting).into_iter().fold(0, mix) >> 48) as u16
}

fn words(sighting: &Sighting) -> [u64; 7] {
    bytemuck::cast(*sighting)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: usize = 5000;

    impl Ledger for Vec<Entry> {
        fn get(&mut self, position: u16) -> Option<&mut Entry> {
            self.get_mut(usize::from(position))
        }

        fn push(&mut self) -> Option<u16> {
            let position = (self.len() < CAPACITY).then_some(self.len())?;
            self.push(Entry::default());
            position.try_into().ok()
        }
    }

    fn count(
        index: &mut LedgerIndex,
        ledger: &mut Vec<Entry>,
        address: u64,
        slot: u64,
    ) -> Option<()> {
        let moment = SampleTime {
            time_ns: slot << 10,
            weight: 7,
            period: 5,
            cpu: 3,
            slot_shift: 10,
            epoch: 1,
        };
        index.count(ledger, &Sighting { address, ..Sighting::default() }, &moment)
    }

    #[test]
    fn equal_sightings_share_an_entry_while_its_slots_last() {
        let (mut index, mut ledger) = (LedgerIndex::zeroed(), Vec::new());
        for slot in [10, 11, 80, 137, 138] {
            count(&mut index, &mut ledger, 64, slot).unwrap();
        }
        let found: Vec<_> = ledger.iter().map(|it| (it.count, it.weight, it.slots)).collect();
        assert_eq!(found, [(4, 140, [0b11, 1 << 6 | 1 << 63]), (1, 35, [1, 0])]);
        assert_eq!([ledger[0].latency, ledger[1].latency], [28, 7]);
    }

    #[test]
    fn collisions_lose_nothing_and_a_full_ledger_says_so() {
        let (mut index, mut ledger) = (LedgerIndex::zeroed(), Vec::new());
        let addresses = (0..3000).cycle();
        let counted = addresses.take_while(|&at| count(&mut index, &mut ledger, at, 0).is_some());
        let counted = counted.count();
        assert_eq!(ledger.len(), CAPACITY);
        assert!(counted > CAPACITY);
        assert_eq!(ledger.iter().map(|entry| entry.count as usize).sum::<usize>(), counted);
    }
}
