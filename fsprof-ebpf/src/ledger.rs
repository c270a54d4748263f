//! This CPU's ledger, held for the time that one sample takes to count.

use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use fsprof_common::ledger::{Ledger, LedgerIndex, Outcome, SampleTime};
use fsprof_common::settings::Settings;
use fsprof_common::sighting::Task;

use crate::control::{SharedControl, SharedWord};
use crate::diagnostic::{self, Reason};
use crate::maps::LEDGERS;

/// User space drains a ledger only after it has moved the epoch on and seen no writer on that CPU.
pub struct LedgerWriter {
    pub moment: SampleTime,
    pub control: SharedControl,
    page: LedgerPage,
}

struct LedgerPage {
    length: SharedWord,
    first: u32,
    capacity: u64,
}

impl LedgerWriter {
    /// Begins a sample, whose weight is the timer's period until the caller sets another.
    pub fn take(settings: &Settings) -> Option<Self> {
        // SAFETY: the helpers have no preconditions.
        let (cpu, time_ns) = unsafe { (bpf_get_smp_processor_id(), bpf_ktime_get_ns()) };
        let control = SharedControl::of(cpu)?;
        control.samples().increment();
        if !control.busy().acquire() {
            control.lost_busy().increment();
            diagnostic::note(Reason::Busy, 0);
            return None;
        }
        let [epoch, ..]: [u16; 4] = bytemuck::cast(control.epoch().get());
        let (weight, capacity) = (control.period_ns().get(), control.capacity().get());
        let [first, _]: [u32; 2] =
            bytemuck::cast(control.first().get() + u64::from(epoch & 1) * capacity);
        Some(Self {
            moment: SampleTime {
                time_ns,
                weight,
                period: 1,
                slot_shift: settings.slot_shift,
                epoch,
            },
            control,
            page: LedgerPage { length: control.length(epoch), first, capacity },
        })
    }

    /// Counts the sample, as lost if there is no room.
    #[inline(never)]
    pub fn count(&mut self, index: &mut LedgerIndex, task: Task, outcome: &Outcome) {
        if index.count(&mut self.page, task, outcome, &self.moment).is_none() {
            self.control.lost_map_full().increment();
            diagnostic::note(Reason::LedgerFull, self.page.capacity);
        }
    }
}

impl Drop for LedgerWriter {
    fn drop(&mut self) {
        self.control.busy().release();
    }
}

impl LedgerPage {
    fn place(&mut self, position: u64) -> Option<&mut u64> {
        let [position, _]: [u32; 2] = bytemuck::cast(position);
        // SAFETY: the word is in this CPU's ledger, which the writer holds.
        LEDGERS.get_ptr_mut(self.first.wrapping_add(position)).map(|word| unsafe { &mut *word })
    }
}

impl Ledger for LedgerPage {
    fn length(&self) -> u64 {
        self.length.get()
    }

    fn capacity(&self) -> u64 {
        self.capacity
    }

    fn word(&mut self, position: u64) -> Option<&mut u64> {
        if position < self.length() { self.place(position) } else { None }
    }

    fn push(&mut self, word: u64) {
        let position = self.length();
        self.length.set(position + 1);
        if let Some(place) = self.place(position) {
            *place = word;
        }
    }
}
