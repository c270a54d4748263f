//! Asks the BPF programs for copies of stacks, and reads them.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use aya::maps::{MapData, RingBuf};
use fsprof_binary::shared_memory::SharedMemory;
use fsprof_common::stack_copy::credit;

use crate::event::StackCopy;

pub struct StackCopies {
    credits: SharedMemory,
    /// Programs that are loaded later refer to the credits by this descriptor.
    _map: MapData,
    ring: RingBuf<MapData>,
    granted: Vec<u32>,
}

impl StackCopies {
    /// The ring for samples holds this many.
    pub const MOST_AT_ONCE: u64 = 30;

    pub(super) fn new(credits: MapData, ring: RingBuf<MapData>) -> io::Result<Self> {
        let length = credit::WORDS as usize * size_of::<u64>();
        let shared = SharedMemory::map(credits.fd().as_fd(), 0, length)?;
        Ok(Self { credits: shared, _map: credits, ring, granted: Vec::new() })
    }

    /// Lets so many more copies through, in all, each of `depth` bytes above the stack pointer.
    pub fn allow(&self, copies: u64, depth: u64) {
        self.word(credit::DEPTH).store(depth, Ordering::Relaxed);
        self.word(credit::TOTAL).store(copies.min(Self::MOST_AT_ONCE), Ordering::Relaxed);
    }

    /// Asks for `each` copies of samples near each address, and for no others.
    pub fn request(&mut self, code: impl Iterator<Item = u64>, each: u64) {
        let old = std::mem::replace(&mut self.granted, code.map(credit::of_code).collect());
        let new = self.granted.iter().map(|&word| (word, each));
        for (word, value) in old.into_iter().map(|word| (word, 0)).chain(new) {
            self.word(word).store(value, Ordering::Relaxed);
        }
    }

    /// Visits the copies that have arrived, and gives their size in bytes.
    pub fn read(&mut self, mut visit: impl FnMut(StackCopy)) -> usize {
        let mut bytes = 0;
        while let Some(record) = self.ring.next() {
            bytes += record.len();
            StackCopy::parse(&record).into_iter().for_each(&mut visit);
        }
        bytes
    }

    /// How many allocations found the ring full since the last call.
    pub fn new_lost_allocations(&self) -> u64 {
        self.word(credit::LOST_ALLOCATIONS).swap(0, Ordering::Relaxed)
    }

    fn word(&self, index: u32) -> &AtomicU64 {
        self.credits.word(index as usize * size_of::<u64>())
    }
}
