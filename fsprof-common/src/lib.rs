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
pub mod recipe_table;
pub mod settings;
pub mod sighting;
pub mod snapshot;
pub mod snapshot_delta;
pub mod stack_copy;

/// How many bytes of the kernel's memory one run of the program `read_kernel` can copy.
pub const KERNEL_BUFFER_BYTES: usize = 4096;

/// Whether `address` lies in the half that every process shares with the kernel.
#[must_use]
pub const fn is_kernel(address: u64) -> bool {
    address >> 63 != 0
}

/// Adds a word to a hash. All bits of the result depend on all bits of both.
const fn mix(hash: u64, word: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = (hash ^ word).wrapping_mul(ODD);
    let product = (product ^ product >> 32).wrapping_mul(ODD);
    product ^ product >> 32
}
