//! Copies of a stack, which user space unwinds and then discards.

use bytemuck::{Pod, Zeroable};

use crate::recipe::Registers;
use crate::sighting::Task;

/// A read fails whole if any page of it is missing, so a stack is read in aligned pieces.
pub const PIECE_BYTES: usize = 512;
pub const PIECES_OF_A_SAMPLE: usize = 32;
pub const PIECES_OF_AN_ALLOCATION: usize = 3;
/// A leaf function may keep values this far below the stack pointer.
pub const RED_ZONE: u64 = 128;

/// The pieces follow it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackHeader {
    pub task: Task,
    pub cpu: u32,
    pub time_ns: u64,
    pub registers: Registers,
    /// The address of the first piece.
    pub start: u64,
    /// A bit for each piece that could be read.
    pub readable: u64,
    /// The bytes above the stack pointer that were asked for.
    pub depth: u64,
    /// For an allocation, the address and the size of the new block. Otherwise 0.
    pub block: [u64; 2],
}

/// The words of the array through which user space asks for copies.
pub mod credit {
    /// How many more copies may be sent in all.
    pub const TOTAL: u32 = 0;
    /// Counts the allocations for which the ring had no room.
    pub const LOST_ALLOCATIONS: u32 = 1;
    /// How many bytes above the stack pointer are worth copying.
    pub const DEPTH: u32 = 2;
    pub const WORDS: u32 = FIRST_OF_CODE + (1 << HASH_BITS);
    /// Code is told apart in blocks of this many bytes.
    pub const CODE_BYTES: u64 = 256;
    const FIRST_OF_CODE: u32 = 3;
    const HASH_BITS: u32 = 12;

    /// How many more copies may be sent of samples near `ip`.
    #[must_use]
    pub const fn of_code(ip: u64) -> u32 {
        let hash = (ip / CODE_BYTES).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HASH_BITS);
        FIRST_OF_CODE + (hash & 0xffff) as u32
    }
}

/// Which arguments of an allocating function give the size. It is the cookie of its probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeArgument {
    First,
    Second,
    /// The first times the second.
    Product,
    /// The third. The block's address is stored where the first points.
    ThirdWithPlace,
}
