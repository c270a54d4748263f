//! Memory that the kernel writes while fsprof reads it: perf rings and BPF arrays.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

/// Offsets out of range or out of alignment are bugs, and panic.
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    pub fn map(fd: BorrowedFd<'_>, offset: u64, length: usize) -> io::Result<Self> {
        MmapOptions::new().offset(offset).len(length).map_raw(&fd).map(Self)
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the word is mapped and aligned, and is only ever used atomically.
        unsafe { AtomicU64::from_ptr(self.pointer(offset, 1)) }
    }

    pub fn copy_to(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: the range is mapped, and cannot overlap a slice that is borrowed mutably.
        unsafe {
            self.pointer::<u8>(offset, bytes.len())
                .copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
        }
    }

    fn pointer<T>(&self, offset: usize, count: usize) -> *mut T {
        assert!(
            offset + count * size_of::<T>() <= self.0.len()
                && offset.is_multiple_of(align_of::<T>())
        );
        self.0.as_mut_ptr().wrapping_add(offset).cast()
    }
}
