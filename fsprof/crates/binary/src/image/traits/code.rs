//! An image's machine code, and the bounds of its functions.

use std::ops::Range;

use crate::instructions::Architecture;
use crate::instructions::instruction::MemoryOperand;

/// It is asked while fsprof samples, so it looks for no debug file.
pub trait Code {
    /// `None` if fsprof cannot decode the image's instructions.
    fn architecture(&self) -> Option<Architecture> {
        Some(Architecture::HOST)
    }

    /// Up to `up_to` bytes of code or constants. What a program can write is not given.
    fn bytes_at(&self, _address: u64, _up_to: usize) -> Option<Vec<u8>> {
        None
    }

    /// The lowest address from which `bytes_at` reaches the code at `address`.
    fn start_of_bytes_at(&self, _address: u64) -> Option<u64> {
        None
    }

    /// Why `bytes_at` gives nothing at all, with the cure.
    fn why_unreadable(&self) -> Option<&str> {
        None
    }

    fn function_at(&self, _address: u64) -> Option<Range<u64>> {
        None
    }

    /// Go's compiler calls into the middle of these unrolled loops, to run only so many rounds.
    fn is_duff_device(&self, _address: u64) -> bool {
        false
    }

    /// The memory operands of the instruction at `address`.
    fn operands_at(&self, address: u64) -> Option<Vec<MemoryOperand>> {
        const LONGEST_INSTRUCTION: usize = 15;
        let bytes = self.bytes_at(address, LONGEST_INSTRUCTION)?;
        Some(self.architecture()?.decode(&bytes, address).first()?.operands.to_vec())
    }
}
