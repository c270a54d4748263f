//! The running kernel's memory, as a BPF program copies it. Unlike `/proc/kcore`, that works
//! wherever fsprof can sample, and takes no further privilege.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use bytemuck::Pod;
use fsprof_common::KERNEL_BUFFER_BYTES;

use crate::shared_memory::SharedMemory;

const BPF_PROG_TEST_RUN: libc::c_int = 10;

/// The start of the member `test` of the kernel's `bpf_attr`. The kernel takes the rest as zeros.
#[repr(C)]
#[derive(Default)]
struct TestRun {
    program: i32,
    result: u32,
    for_packets: [u64; 4],
    context_sizes: [u32; 2],
    context: u64,
}

pub struct KernelMemory {
    program: OwnedFd,
    buffer: Mutex<SharedMemory>,
}

impl KernelMemory {
    /// From the loaded program `read_kernel`, and the map that it fills.
    pub fn new(program: OwnedFd, buffer: BorrowedFd<'_>) -> io::Result<Self> {
        let buffer = Mutex::new(SharedMemory::map(buffer, 0, KERNEL_BUFFER_BYTES)?);
        let memory = Self { program, buffer };
        memory.fill_buffer(0, 0)?;
        Ok(memory)
    }

    pub fn array<T: Pod>(&self, mut address: u64, length: usize) -> Option<Vec<T>> {
        let mut values = vec![T::zeroed(); length];
        let buffer = self.buffer.lock().unwrap_or_else(PoisonError::into_inner);
        for piece in bytemuck::cast_slice_mut(&mut values).chunks_mut(KERNEL_BUFFER_BYTES) {
            self.fill_buffer(address, piece.len()).ok()?.then(|| buffer.copy_to(0, piece))?;
            address = address.wrapping_add(piece.len() as u64);
        }
        Some(values)
    }

    pub fn value<T: Pod>(&self, address: u64) -> Option<T> {
        self.array(address, 1)?.pop()
    }

    /// Whether the bytes could be read. aya runs a program only while its whole object is kept,
    /// with every map.
    fn fill_buffer(&self, address: u64, length: usize) -> io::Result<bool> {
        let arguments = [address, length as u64];
        let mut run = TestRun {
            program: self.program.as_raw_fd(),
            context_sizes: [2 * u64::BITS / 8, 0],
            context: arguments.as_ptr().expose_provenance() as u64,
            ..TestRun::default()
        };
        // SAFETY: the kernel reads `run` and the arguments, and writes only `run.result`.
        let status = unsafe {
            libc::syscall(libc::SYS_bpf, BPF_PROG_TEST_RUN, &raw mut run, size_of::<TestRun>())
        };
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(run.result == 1) }
    }
}

impl fmt::Debug for KernelMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KernelMemory").finish_non_exhaustive()
    }
}
