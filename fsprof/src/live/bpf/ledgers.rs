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

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileExt;

    use fsprof_common::sighting::{Sighting, Task, Usage};

    use super::*;
    use crate::analysis;
    use crate::live::bpf::Sizes;
    use crate::profile::{Run, Verdict};
    use crate::space::NoBinaries;
    use crate::tally::{Limits, Tally};

    const CPUS: u32 = 256;
    const THREADS_PER_CPU: u32 = 40;
    const SLOT_NS: u64 = 1 << 21;

    /// A CPU's threads take turns, and all update one word.
    fn ledger(cpu: u32, drain: u64) -> Vec<Entry> {
        let entry = |turn: u32| {
            let task = Task { pid: 1, tid: 1 + cpu + CPUS * turn, generation: 0 };
            let (address, size, usage) = (0x1000, 8, Usage::Atomic);
            let sighting = Sighting { address, task, size, usage, ..Sighting::default() };
            let slot = drain * u64::from(THREADS_PER_CPU) + u64::from(turn);
            Entry::single(sighting, slot * SLOT_NS, cpu, SLOT_NS)
        };
        (0..THREADS_PER_CPU).map(entry).collect()
    }

    #[test]
    fn the_maps_of_256_cpus_and_10_000_threads_are_drained_and_judged() -> io::Result<()> {
        let capacity = Sizes::new(CPUS as usize, 400).ledger;
        let ledger_bytes = u64::from(capacity) * size_of::<Entry>() as u64;
        let (controls, entries) = (tempfile::tempfile()?, tempfile::tempfile()?);
        controls.set_len(u64::from(CPUS) * size_of::<Control>() as u64)?;
        entries.set_len(u64::from(CPUS) * 2 * ledger_bytes)?;
        let mut ledgers = Ledgers::map(controls.as_fd(), entries.as_fd(), CPUS, capacity)?;
        let mut tally = Tally::new(64, SLOT_NS, Limits::live(CPUS as usize), Box::new(NoBinaries));

        for drain in 0..4 {
            let side = drain % 2;
            let length = offset_of!(Control, lengths) + usize::from(side == 1) * size_of::<u64>();
            for cpu in 0..CPUS {
                let start = (u64::from(cpu) * 2 + side) * ledger_bytes;
                entries.write_all_at(bytemuck::cast_slice(&ledger(cpu, drain)), start)?;
                ledgers.control(cpu, length).store(THREADS_PER_CPU.into(), Ordering::SeqCst);
            }
            let mut drained = Vec::new();
            ledgers.drain(|entry| drained.push(entry));
            drained.sort_by_key(|entry| entry.first_ns);
            for entry in &drained {
                tally.add(entry);
            }
        }
        ledgers.drain(|entry| panic!("{entry:?} was drained twice"));

        assert_eq!(tally.roster.all_sampled().len(), 10_240);
        let (profile, _) = analysis::profile(&mut tally, Run::default());
        assert_eq!(profile.totals.samples, 4 * 10_240);
        assert_eq!(profile.lines[0].verdict, Verdict::TrueSharing);
        Ok(())
    }

    #[test]
    fn maps_grow_with_cpus_and_rate() {
        let [small, many, fast] =
            [(2, 400), (256, 400), (2, 4000)].map(|(cpus, hz)| Sizes::new(cpus, hz));
        assert_eq!((many.ledger, fast.ledger), (small.ledger, 10 * small.ledger));
        assert!(many.recipes > small.recipes);
        assert!(many.snapshot_bytes.min(fast.snapshot_bytes) > small.snapshot_bytes);
    }
}
