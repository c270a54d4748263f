//! Reads that cannot fault, of the memory that the sampled code sees.

use aya_ebpf::helpers::{bpf_probe_read_kernel_buf, bpf_probe_read_user_buf};
use bytemuck::Pod;
use fsprof_common::is_kernel;
use fsprof_common::recipe::TargetMemory;

use crate::control::SharedWord;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Half {
    User,
    Kernel,
}

impl Half {
    /// By the code, never by the address, so that no program can have the kernel's memory read.
    pub fn of_code(ip: u64) -> Self {
        if is_kernel(ip) { Self::Kernel } else { Self::User }
    }

    pub fn fill(self, address: u64, bytes: &mut [u8]) -> Option<()> {
        // SAFETY: both helpers fail on an address that cannot be read.
        let result = unsafe {
            match self {
                Self::User => bpf_probe_read_user_buf(address as *const u8, bytes),
                Self::Kernel => bpf_probe_read_kernel_buf(address as *const u8, bytes),
            }
        };
        result.ok()
    }

    pub fn value<T: Pod>(self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(address, bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }
}

/// What a recipe reads.
pub struct RecipeMemory {
    pub half: Half,
    /// Takes the address of a read that fails. To note it at once would be a call within the loop
    /// over a recipe's steps, which Linux 6.1 takes minutes to verify.
    pub unreadable: SharedWord,
}

impl TargetMemory for RecipeMemory {
    fn read(&self, address: u64, bytes: u8) -> Option<u64> {
        let mut value = [0; 8];
        let length = usize::from(bytes.wrapping_sub(1) & 7) + 1;
        if self.half.fill(address, &mut value[..length]).is_none() {
            self.unreadable.set(address);
            return None;
        }
        Some(u64::from_le_bytes(value))
    }
}

/// A member of the kernel struct at `base`.
pub fn member<T: Pod>(base: u64, offset: u32) -> Option<T> {
    Half::Kernel.value(base.wrapping_add(offset.into()))
}
