//! Machine code: decoding it, and compiling the recipes that recover addresses from registers.

mod aarch64;
pub mod function;
pub mod instruction;
pub mod recipe;
mod x86;

use serde::{Deserialize, Serialize};

#[cfg(feature = "oracle")]
pub use self::aarch64::oracle::Oracle;
use self::function::DecodedFunction;
use self::instruction::{Instruction, Reg};
use self::recipe::ReturnSlot;

/// An instruction set that fsprof can decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Architecture {
    X86_64,
    Aarch64,
}

/// How functions call each other and find their data, and what an address is made of.
pub struct Convention {
    /// Where integers and pointers are passed, in order.
    pub arguments: &'static [Reg],
    /// Where the address for a large result is passed, if not as an argument.
    pub result_address: Option<Reg>,
    /// Where integers and pointers are returned, in order.
    pub results: &'static [Reg],
    /// The same for Go.
    pub go_results: &'static [Reg],
    /// Where a Go closure gets the address of what it has captured.
    pub go_closure: Reg,
    /// The bytes that a call puts on the stack.
    pub pushed_by_call: i64,
    /// Where an executable's thread-locals of this size and alignment start, from [`Reg::THREAD`].
    pub tls_offset: fn(u64, u64) -> Option<i64>,
    /// Whether the word at [`Reg::THREAD`] holds its own address.
    pub thread_points_to_itself: bool,
    /// Whether code that cannot be moved holds the image's addresses as plain numbers.
    pub has_absolute_addresses: bool,
    /// How many high bits of a data address the CPU ignores.
    pub tag_bits: u8,
    /// How many high bits of a return address can hold its signature.
    pub signature_bits: u8,
    /// Whether a watchpoint traps at the instruction that makes the access, or at the next.
    pub traps_before_access: bool,
}

impl Architecture {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// Decodes `bytes`, which start at `address`, up to their end or the first invalid instruction.
    pub fn decode(self, bytes: &[u8], address: u64) -> Vec<Instruction> {
        match self {
            Self::X86_64 => x86::decode(bytes, address),
            Self::Aarch64 => aarch64::decode(bytes, address),
        }
    }

    /// Where each direct jump in `bytes` is, and where it leads. It is much faster than decoding.
    pub fn jumps(self, bytes: &[u8], address: u64) -> Vec<(u64, u64)> {
        match self {
            Self::X86_64 => x86::jumps(bytes, address),
            Self::Aarch64 => aarch64::jumps(bytes, address),
        }
    }

    /// The text of the instruction that `bytes` start with.
    pub fn disassemble(self, bytes: &[u8], address: u64) -> Option<String> {
        match self {
            Self::X86_64 => x86::disassemble(bytes, address),
            Self::Aarch64 => aarch64::disassemble(bytes, address),
        }
    }

    /// If code without branches ends by taking a word that a vector register moved: the address of the
    /// instruction that loaded it, and its offset in that operand. A64 loads a pair without one.
    pub fn extracted_word(self, bytes: &[u8], address: u64) -> Option<(u64, i64)> {
        (self == Self::X86_64).then(|| x86::extracted_word(bytes, address))?
    }

    /// Where the return address is at `position`, going by the code of a whole function alone.
    pub fn link(self, function: &DecodedFunction, position: usize) -> Option<ReturnSlot> {
        match self {
            Self::X86_64 => None,
            Self::Aarch64 => aarch64::link(function, position),
        }
    }

    /// The positions that the indirect jumps of `function`, whose code is `bytes`, can lead to.
    fn indirect_targets(
        self,
        function: &DecodedFunction,
        bytes: &[u8],
        read_data: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Vec<usize> {
        match self {
            Self::X86_64 => x86::indirect_targets(function, read_data),
            Self::Aarch64 => aarch64::indirect_targets(function, bytes, read_data),
        }
    }

    pub fn convention(self) -> &'static Convention {
        match self {
            Self::X86_64 => &x86::CONVENTION,
            Self::Aarch64 => &aarch64::CONVENTION,
        }
    }

    pub fn stack_pointer(self) -> Reg {
        match self {
            Self::X86_64 => x86::STACK_POINTER,
            Self::Aarch64 => aarch64::STACK_POINTER,
        }
    }

    pub fn frame_pointer(self) -> Reg {
        match self {
            Self::X86_64 => x86::FRAME_POINTER,
            Self::Aarch64 => aarch64::FRAME_POINTER,
        }
    }
}
