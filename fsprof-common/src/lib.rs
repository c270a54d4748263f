//! What fsprof's BPF program and its user space have in common: the layouts that cross between
//! them, and the logic that both run, so that tests on the host cover the kernel's side too.
//!
//! This crate is an internal part of fsprof and has no stable interface.
#![cfg_attr(not(test), no_std)]

pub mod class_words;
pub mod counter;
pub mod data_src;
pub mod ledger;
pub mod recipe;
pub mod settings;
pub mod sighting;
pub mod snapshot;
pub mod stack_copy;

/// How many bytes of the kernel's memory one run of the program `read_kernel` can copy.
pub const KERNEL_BUFFER_BYTES: usize = 4096;

/// Whether `address` lies in the half that every process shares with the kernel.
#[must_use]
pub const fn is_kernel(address: u64) -> bool {
    address >> 63 != 0
}
