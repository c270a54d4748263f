//! A CPU's `Control`, word by word. User space writes it at any time, and so does a program that
//! interrupts this one, so no reference to it may exist.

use core::hint::black_box;
use core::intrinsics::{AtomicOrdering, atomic_xadd, atomic_xchg};

use fsprof_common::ledger::Control;

use crate::maps::{CONTROLS, CREDITS};

/// Before Linux 5.12, BPF has no other atomic operation.
const ADDITION_IS_A_BARRIER: bool = cfg!(bpf_target_arch = "x86_64");

#[derive(Clone, Copy)]
pub struct SharedControl(*mut Control);

/// Points into a map, which outlives the program.
#[derive(Clone, Copy)]
pub struct SharedWord(*mut u64);

macro_rules! words {
    ($($name:ident)*) => {$(
        pub fn $name(self) -> SharedWord {
            // SAFETY: the control is in a map, which outlives the program.
            SharedWord(unsafe { &raw mut (*self.0).$name })
        }
    )*};
}

impl SharedControl {
    pub fn of(cpu: u32) -> Option<Self> {
        CONTROLS.get_ptr_mut(cpu).map(Self)
    }

    words!(epoch busy first capacity period_ns snapshots_until);
    words!(samples lost_map_full lost_busy lost_ring_full unreadable);

    /// Of the ledger that is filled in this epoch.
    pub fn length(self, epoch: u16) -> SharedWord {
        // SAFETY: as for the other words.
        SharedWord(unsafe { &raw mut (*self.0).lengths[usize::from(epoch & 1)] })
    }
}

impl SharedWord {
    pub fn credit(index: u32) -> Option<Self> {
        CREDITS.get_ptr_mut(index).map(Self)
    }

    pub fn get(self) -> u64 {
        // SAFETY: the word is valid and aligned, so this is one load.
        unsafe { self.0.read_volatile() }
    }

    pub fn set(self, value: u64) {
        // SAFETY: the word is valid and aligned, so this is one store.
        unsafe { self.0.write_volatile(value) }
    }

    pub fn increment(self) {
        // SAFETY: the word is valid and aligned.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(self.0, 1) };
    }

    /// Sets the word from 0 to 1, and tells whether it was 0. It is a full barrier, which the
    /// handshake with user space needs.
    pub fn acquire(self) -> bool {
        if !ADDITION_IS_A_BARRIER {
            return self.exchange(1) == 0;
        }
        self.add_in_order(1);
        let was_free = self.get() == 1;
        if !was_free {
            self.release();
        }
        was_free
    }

    pub fn release(self) {
        if ADDITION_IS_A_BARRIER {
            self.add_in_order(u64::MAX);
        } else {
            self.exchange(0);
        }
    }

    fn add_in_order(self, amount: u64) {
        black_box(());
        // SAFETY: the word is valid and aligned.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(self.0, amount) };
        black_box(());
    }

    fn exchange(self, value: u64) -> u64 {
        // SAFETY: the word is valid and aligned.
        unsafe { atomic_xchg::<u64, { AtomicOrdering::SeqCst }>(self.0, value) }
    }
}
