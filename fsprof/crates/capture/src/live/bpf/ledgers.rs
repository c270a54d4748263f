//! Drains the CPUs' ledgers through shared memory.
//!
//! A map system call would make the kernel skip, uncounted, any sample that came during it.

use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use fsprof_binary::shared_memory::SharedMemory;
use fsprof_common::ledger::{self, Control, Record};
use fsprof_common::sighting::{Entry, Sighting};
use fsprof_profile::DropReason;

use super::sizes;

const LOSSES: [(DropReason, usize); 3] = [
    (DropReason::MapFull, offset_of!(Control, lost_map_full)),
    (DropReason::Busy, offset_of!(Control, lost_busy)),
    (DropReason::RingFull, offset_of!(Control, lost_ring_full)),
];

pub struct Ledgers {
    controls: SharedMemory,
    words: SharedMemory,
    possible_cpus: u32,
    word_count: u32,
    /// The CPUs that have ledgers, in the order of those.
    cpus: Vec<u32>,
    capacity: u32,
    epoch: u64,
    reported_losses: [u64; LOSSES.len()],
    /// Samples whose records were not valid, since the losses were last reported.
    damaged: u64,
}

impl Ledgers {
    /// No CPU has a ledger until [`Self::share_among`] gives it one.
    pub fn map(
        controls: BorrowedFd<'_>,
        words: BorrowedFd<'_>,
        possible_cpus: u32,
        word_count: u32,
    ) -> io::Result<Self> {
        Ok(Self {
            controls: SharedMemory::map(
                controls,
                0,
                possible_cpus as usize * size_of::<Control>(),
            )?,
            words: SharedMemory::map(words, 0, word_count as usize * size_of::<u64>())?,
            possible_cpus,
            word_count,
            cpus: Vec::new(),
            capacity: 0,
            epoch: 0,
            reported_losses: [0; _],
            damaged: 0,
        })
    }

    /// Divides the words evenly among these CPUs. Sampling must have stopped before the last
    /// drain.
    pub fn share_among(&mut self, cpus: &[u32]) {
        self.capacity = sizes::ledger_capacity(self.word_count, cpus.len());
        self.cpus = cpus.to_vec();
        let set = |cpu, member, value| self.control(cpu, member).store(value, Ordering::SeqCst);
        for cpu in 0..self.possible_cpus {
            set(cpu, offset_of!(Control, capacity), 0);
        }
        for (place, &cpu) in cpus.iter().enumerate() {
            set(cpu, offset_of!(Control, epoch), self.epoch);
            set(cpu, offset_of!(Control, first), self.first_word(place, 0) as u64);
            set(cpu, offset_of!(Control, capacity), self.capacity.into());
        }
    }

    /// The words that each ledger has room for.
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// Turns every CPU to its other ledger, visits the old records, and gives their size in bytes.
    /// `visit` gives `None` for one that makes no sense.
    pub fn drain(&mut self, mut visit: impl FnMut(Record<'_>) -> Option<()>) -> usize {
        let side = usize::from(self.epoch % 2 == 1);
        self.epoch += 1;
        for &cpu in &self.cpus {
            self.control(cpu, offset_of!(Control, epoch)).store(self.epoch, Ordering::SeqCst);
        }
        let (mut bytes, mut words) = (self.cpus.len() * size_of::<Control>(), Vec::new());
        for (place, &cpu) in self.cpus.iter().enumerate() {
            // A program that began before the turn ends within microseconds.
            while self.control(cpu, offset_of!(Control, busy)).load(Ordering::SeqCst) != 0 {
                std::thread::yield_now();
            }
            let length = self.control(cpu, offset_of!(Control, lengths) + side * size_of::<u64>());
            let length = length.swap(0, Ordering::SeqCst).min(self.capacity.into());
            words.resize(length.try_into().unwrap_or(0), 0_u64);
            let first = self.first_word(place, side) * size_of::<u64>();
            self.words.copy_to(first, bytemuck::cast_slice_mut(&mut words));
            let outcome = ledger::read(&words, cpu, |record| {
                self.damaged += visit(record).map_or(record.counts.count.into(), |()| 0);
            });
            self.damaged += u64::from(outcome.is_none());
            bytes += size_of_val(words.as_slice());
        }
        bytes
    }

    /// What was lost since the last call.
    pub fn new_losses(&mut self) -> impl Iterator<Item = (DropReason, u64)> + use<> {
        let in_kernel: [_; LOSSES.len()] = std::array::from_fn(|index| {
            let (loss, member) = LOSSES[index];
            let of_cpu = |cpu| self.control(cpu, member).load(Ordering::Relaxed);
            let total = (0..self.possible_cpus).map(of_cpu).sum();
            (loss, total - std::mem::replace(&mut self.reported_losses[index], total))
        });
        in_kernel.into_iter().chain([(DropReason::Damaged, std::mem::take(&mut self.damaged))])
    }

    /// The samples of targets that the CPU has taken so far.
    pub fn samples(&self, cpu: u32) -> u64 {
        self.control(cpu, offset_of!(Control, samples)).load(Ordering::Relaxed)
    }

    pub(crate) fn set_period(&self, cpu: u32, period_ns: u64) {
        self.control(cpu, offset_of!(Control, period_ns)).store(period_ns, Ordering::Relaxed);
    }

    /// Has the next timer samples of each CPU sent as snapshots, with all their registers.
    pub fn request_snapshots(&self, count: u64) {
        for &cpu in &self.cpus {
            let until = self.control(cpu, offset_of!(Control, snapshots_until));
            until.store(self.samples(cpu) + count, Ordering::Relaxed);
        }
    }

    fn first_word(&self, place: usize, side: usize) -> usize {
        (place * 2 + side) * self.capacity as usize
    }

    fn control(&self, cpu: u32, member: usize) -> &AtomicU64 {
        self.controls.word(cpu as usize * size_of::<Control>() + member)
    }
}

/// `None` if its values are not those of a sighting.
pub fn hardware_entry(record: Record<'_>) -> Option<Entry> {
    let sighting = Sighting::from_values(record.values, record.counts.sighting.task)?;
    Some(Entry { sighting, ..record.counts })
}
