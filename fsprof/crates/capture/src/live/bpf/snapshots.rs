//! Reads the samples that the BPF programs send up whole.

use aya::maps::{MapData, RingBuf};
use bytemuck::Zeroable;
use fsprof_common::snapshot::Snapshot;
use fsprof_common::snapshot_delta;
use rustc_hash::FxHashMap;

pub(super) struct Snapshots {
    ring: RingBuf<MapData>,
    /// By CPU.
    last: FxHashMap<u32, Snapshot>,
}

impl Snapshots {
    pub(super) fn new(ring: RingBuf<MapData>) -> Self {
        Self { ring, last: FxHashMap::default() }
    }

    /// Visits those that have arrived, and gives the size of their records in bytes.
    pub(super) fn read(&mut self, mut visit: impl FnMut(&Snapshot)) -> usize {
        let mut bytes = 0;
        while let Some(record) = self.ring.next() {
            bytes += record.len();
            if let Ok(words) = bytemuck::try_cast_slice(&record)
                && let Some(cpu) = snapshot_delta::cpu_of(words)
            {
                let last = self.last.entry(cpu).or_insert_with(Snapshot::zeroed);
                if snapshot_delta::apply(words, last).is_some() {
                    visit(last);
                }
            }
        }
        bytes
    }
}
