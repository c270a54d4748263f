//! The table in which the kernel finds its recipes: an array of cells that user space writes.
//!
//! The first eighth of it is the index, with a bucket in each cell. The rest holds the recipes, each
//! as a header, its outputs and its steps. The operands stay in user space.

use bytemuck::{Pod, Zeroable};

use crate::ledger::MOST_VALUES;
use crate::{is_kernel, mix};

pub type Cell = [u64; 2];

/// Of the table for each bucket.
pub const CELLS_PER_BUCKET: u32 = 8;
const POSITION_BITS: u32 = 20;
pub const MOST_CELLS: u32 = 1 << POSITION_BITS;
/// The cells before a recipe's first step.
pub const FIRST_STEP: u32 = 3;

/// The bytes around a sampled instruction. They tell when other code has taken its place.
pub type Fingerprint = [u64; 2];

/// Where that starts. It stays in the instruction's page, which is sure to be present.
#[must_use]
pub fn fingerprint_start(ip: u64) -> u64 {
    const SMALLEST_PAGE: u64 = 4096;
    let offset = ip % SMALLEST_PAGE;
    ip - offset + offset.clamp(8, SMALLEST_PAGE - 8) - 8
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RecipeKey(u64);

impl RecipeKey {
    /// Processes of one `family` share recipes. That only makes it likely that they have the same
    /// code at `ip`, so user space checks each use.
    #[must_use]
    pub const fn new(family: u32, ip: u64, code: Fingerprint) -> Self {
        // The kernel is in every process, and patches its own code.
        let (family, code) = if is_kernel(ip) { (0, [0; 2]) } else { (family, code) };
        Self(mix(mix(mix(mix(0, family as u64), ip), code[0]), code[1]))
    }

    /// `buckets` is a power of two.
    #[must_use]
    pub const fn bucket(self, buckets: u32) -> u32 {
        (self.0 & 0xffff_ffff) as u32 & buckets.wrapping_sub(1)
    }

    const fn tag(self) -> u32 {
        (self.0 >> 32) as u32 & !(MOST_CELLS - 1)
    }
}

/// Links to recipes, the newest first. Each has some bits of a key, and a position.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Bucket([u32; 4]);

impl Bucket {
    /// Where the recipe is, if its header has this key.
    #[must_use]
    pub fn position(self, key: RecipeKey) -> Option<u32> {
        let mut positions = self.0.into_iter().map(|link| link ^ key.tag());
        positions.find(|position| (1..MOST_CELLS).contains(position))
    }

    /// In a full bucket, the oldest link makes way.
    #[must_use]
    pub fn with(self, key: RecipeKey, position: u32) -> Self {
        let others = self.0.into_iter().filter(|link| link & !(MOST_CELLS - 1) != key.tag());
        let mut links = core::iter::once(key.tag() | position).chain(others.filter(|&it| it != 0));
        Self(core::array::from_fn(|_| links.next().unwrap_or(0)))
    }

    #[must_use]
    pub fn without(self, position: u32) -> Self {
        Self(self.0.map(|link| if link % MOST_CELLS == position { 0 } else { link }))
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RecipeHeader {
    pub key: RecipeKey,
    /// What the ledgers call it.
    pub id: u32,
    pub step_count: u8,
    pub output_count: u8,
    pub tag_bits: u8,
    /// For `-v`: that of the sample's own sighting.
    pub role: u8,
}

/// It takes two cells.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RecipeOutputs {
    /// Not 0 if the recipe needs the thread pointer, which takes time to fetch.
    pub uses_thread: u8,
    /// The slots whose values are counted.
    pub slots: [u8; MOST_VALUES],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_stays_in_its_page() {
        let starts = [0x1000, 0x1007, 0x1009, 0x1ff8, 0x1fff].map(fingerprint_start);
        assert_eq!(starts, [0x1000, 0x1000, 0x1001, 0x1ff0, 0x1ff0]);
    }

    #[test]
    fn a_bucket_keeps_the_four_newest_keys() {
        let key = |nth: u32| RecipeKey(u64::from(nth) << (32 + POSITION_BITS));
        let bucket = (0..5).fold(Bucket::zeroed(), |it, nth| it.with(key(nth), 100 + nth));
        let bucket = bucket.with(key(2), 7).without(103);
        let found = [0, 1, 2, 3, 4].map(|nth| bucket.position(key(nth)));
        assert_eq!(found, [None, Some(101), Some(7), None, Some(104)]);
    }
}
