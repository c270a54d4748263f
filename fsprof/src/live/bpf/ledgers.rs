//! Drains the CPUs' ledgers through shared memory.
//!
//! A map system call would make the kernel skip, uncounted, any sample that came during it.

use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use fsprof_common::ledger::Control;
use fsprof_common::sighting::Entry;

use crate::profile::Loss;
use crate::shared_memory::SharedMemory;

const LOSSES: [(Loss, usize); 3] = [
    (Loss::MapFull, offset_of!(Control, lost_map_full)),
    (Loss::Busy, offset_of!(Control, lost_busy)),
    (Loss::RingFull, offset_of!(Control, lost_ring_full)),
];

pub struct Ledgers {
    controls: SharedMemory,
    entries: SharedMemory,
    cpus: u32,
    capacity: usize,
    epoch: u64,
    reported_losses: [u64; LOSSES.len()],
}

impl Ledgers {
    pub fn map(
        controls: BorrowedFd<'_>,
        entries: BorrowedFd<'_>,
        cpus: u32,
        capacity: u32,
    ) -> io::Result<Self> {
        let (count, capacity) = (cpus as usize, capacity as usize);
        Ok(Self {
            controls: SharedMemory::map(controls, 0, count * size_of::<Control>())?,
            entries: SharedMemory::map(entries, 0, count * 2 * capacity * size_of::<Entry>())?,
            cpus,
            capacity,
            epoch: 0,
            reported_losses: [0; _],
        })
    }

    /// Turns every CPU to its other ledger, visits the old entries, and gives their size in bytes.
    pub fn drain(&mut self, mut visit: impl FnMut(Entry)) -> usize {
        let side = usize::from(self.epoch % 2 == 1);
        self.epoch += 1;
        for cpu in 0..self.cpus {
            self.control(cpu, offset_of!(Control, epoch)).store(self.epoch, Ordering::SeqCst);
        }
        let mut bytes = self.cpus as usize * size_of::<Control>();
        for cpu in 0..self.cpus {
            // A program that began before the turn ends within microseconds.
            while self.control(cpu, offset_of!(Control, busy)).load(Ordering::SeqCst) != 0 {
                std::thread::yield_now();
            }
            let length = self.control(cpu, offset_of!(Control, lengths) + side * size_of::<u64>());
            let length =
                usize::try_from(length.swap(0, Ordering::SeqCst)).unwrap_or(0).min(self.capacity);
            let first = (cpu as usize * 2 + side) * self.capacity;
            for index in first..first + length {
                // SAFETY: the program wrote whole entries up to the length, and has left this side.
                visit(unsafe { self.entries.read(index * size_of::<Entry>()) });
            }
            bytes += length * size_of::<Entry>();
        }
        bytes
    }

    /// What was lost since the last call.
    pub fn new_losses(&mut self) -> [(Loss, u64); LOSSES.len()] {
        std::array::from_fn(|index| {
            let (loss, member) = LOSSES[index];
            let total =
                (0..self.cpus).map(|cpu| self.control(cpu, member).load(Ordering::Relaxed)).sum();
            (loss, total - std::mem::replace(&mut self.reported_losses[index], total))
        })
    }

    /// The samples of targets that the CPU has taken so far.
    pub fn samples(&self, cpu: u32) -> u64 {
        self.control(cpu, offset_of!(Control, samples)).load(Ordering::Relaxed)
    }

    pub fn set_period(&self, cpu: u32, period_ns: u64) {
        self.control(cpu, offset_of!(Control, period_ns)).store(period_ns, Ordering::Relaxed);
    }

    /// Has the next timer samples of each CPU sent as snapshots, with all their registers.
    pub fn request_snapshots(&self, count: u64) {
        for cpu in 0..self.cpus {
            let until = self.control(cpu, offset_of!(Control, snapshots_until));
            until.store(self.samples(cpu) + count, Ordering::Relaxed);
        }
    }

    fn control(&self, cpu: u32, member: usize) -> &AtomicU64 {
        self.controls.word(cpu as usize * size_of::<Control>() + member)
    }
}
