//! This CPU's ledger, held for the time that one sample takes to count.

use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use fsprof_common::ledger::{Ledger, LedgerIndex, SampleTime};
use fsprof_common::settings::Settings;
use fsprof_common::sighting::{Entry, Sighting};

use crate::control::{SharedControl, SharedWord};
use crate::diagnostic::{self, Reason};
use crate::maps::{ENTRIES, INDEX};

/// User space drains a ledger only after it has moved the epoch on and seen no writer on that CPU.
pub struct LedgerWriter {
    pub moment: SampleTime,
    pub control: SharedControl,
    index: *mut LedgerIndex,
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
        let (control, index) = (SharedControl::of(cpu)?, INDEX.get_ptr_mut(0)?);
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
                cpu,
                slot_shift: settings.slot_shift,
                epoch,
            },
            control,
            index,
            page: LedgerPage { length: control.length(epoch), first, capacity },
        })
    }

    /// Whether a sample with so many sightings fits. If not, it counts as lost.
    pub fn reserve(&mut self, sightings: u8) -> bool {
        let fits = self.page.length.get() + u64::from(sightings) <= self.page.capacity;
        if !fits {
            self.control.lost_map_full().increment();
            diagnostic::note(Reason::LedgerFull, self.page.capacity);
        }
        fits
    }

    /// Counts a sighting for which room was reserved.
    pub fn count(&mut self, sighting: &Sighting) {
        // SAFETY: the index belongs to this CPU, on which no other writer exists.
        let index = unsafe { &mut *self.index };
        index.count(&mut self.page, sighting, &self.moment);
    }
}

impl Drop for LedgerWriter {
    fn drop(&mut self) {
        self.control.busy().release();
    }
}

impl Ledger for LedgerPage {
    fn get(&mut self, position: u16) -> Option<&mut Entry> {
        if u64::from(position) >= self.length.get() {
            return None;
        }
        // SAFETY: the entry is in this CPU's ledger, which the writer holds. It is zeros or an older
        // entry, since user space never writes there.
        ENTRIES.get_ptr_mut(self.first + u32::from(position)).map(|entry| unsafe { &mut *entry })
    }

    fn push(&mut self) -> Option<u16> {
        let position = Some(self.length.get()).filter(|&length| length < self.capacity)?;
        self.length.set(position + 1);
        position.try_into().ok()
    }
}
