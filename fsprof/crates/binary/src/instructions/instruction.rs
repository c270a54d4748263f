//! Machine instructions as fsprof sees them on every architecture: the memory that they touch,
//! what they leave in the integer registers, and where control goes next.

use fsprof_common::sighting::Usage;
use smallvec::SmallVec;

/// An integer register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(pub u8);

impl Reg {
    /// The base of thread-local storage.
    pub const THREAD: Self = Self(32);
    /// Carries a value from one effect of an instruction to the next.
    pub(crate) const SCRATCH: Self = Self(33);
    pub const COUNT: usize = 34;

    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    None,
    Reg(Reg),
    /// The displacement is an address in the image, and moves when that is loaded elsewhere.
    Image,
}

/// How many of a value's low bytes count, and how they are widened to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Width {
    pub bytes: u8,
    pub signed: bool,
}

impl Width {
    pub const FULL: Self = Self::unsigned(8);

    pub const fn unsigned(bytes: u8) -> Self {
        Self { bytes, signed: false }
    }

    pub const fn signed(bytes: u8) -> Self {
        Self { bytes, signed: true }
    }

    pub(crate) const fn discarded_bits(self) -> u8 {
        8u8.saturating_sub(self.bytes) * 8 % 64
    }

    pub(crate) const fn widen(self, value: u64) -> u64 {
        let back = if self.signed { Operator::ShiftRightSigned } else { Operator::ShiftRight };
        back.apply(value << self.discarded_bits(), self.discarded_bits() as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScaledIndex {
    pub reg: Reg,
    pub width: Width,
    pub shift: u8,
}

/// `base + (index << shift) + displacement`: an address, a move, a constant or an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sum {
    pub base: Base,
    pub index: Option<ScaledIndex>,
    pub displacement: i64,
}

impl Sum {
    pub const fn constant(value: i64) -> Self {
        Self { base: Base::None, index: None, displacement: value }
    }

    pub const fn offset(reg: Reg, displacement: i64) -> Self {
        Self { base: Base::Reg(reg), index: None, displacement }
    }

    pub(crate) const fn in_image(address: u64) -> Self {
        Self { base: Base::Image, index: None, displacement: address.cast_signed() }
    }
}

/// One memory access. Its address is in terms of the registers before the instruction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryOperand {
    /// `None` if no sum of integer registers gives it, as for a gather.
    pub address: Option<Sum>,
    /// In bytes; 0 if unknown.
    pub size: u16,
    pub usage: Usage,
}

/// The memory that one value is loaded from or stored to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemorySlice {
    /// The operand with this index.
    Whole(u8),
    /// Half of the first operand, which moves a pair of registers.
    LowHalf,
    HighHalf,
}

impl MemorySlice {
    pub const FIRST: Self = Self::Whole(0);
}

pub use fsprof_common::recipe::Operator;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expr {
    Sum(Sum),
    Binary(Operator, Sum, Sum),
    Load(MemorySlice),
    Unknown,
}

/// One change to registers or memory. An instruction's effects apply in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Set {
        to: Reg,
        value: Expr,
        width: Width,
    },
    /// Stores cover every operand that writes.
    Store {
        to: MemorySlice,
        value: Option<Sum>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(u64),
    /// To the target, or on to the next instruction.
    Branch(u64),
    IndirectJump,
    /// A call, with its target if direct, or a system call. The callee's effects are not listed.
    Call(Option<u64>),
    /// A return or a trap.
    Stop,
}

impl Flow {
    pub(crate) const fn jump_target(self) -> Option<u64> {
        match self {
            Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }
}

/// Where the time spent in an instruction shows up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StallPoint {
    /// It is slow only if its memory is.
    Ordinary,
    /// It is slow by itself, or lets held-back interrupts in: a sample after it blames no memory.
    Slow,
    /// It is a loop that interrupts can enter, so its samples land on itself.
    Repeated,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub timing: StallPoint,
    pub operands: SmallVec<[MemoryOperand; 1]>,
    pub effects: SmallVec<[Effect; 2]>,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    /// The index of the operand that `piece` is of, the piece as an operand of its own, and how
    /// far into the whole it starts.
    pub fn piece(&self, piece: MemorySlice) -> Option<(usize, MemoryOperand, i64)> {
        let MemorySlice::Whole(index) = piece else {
            let whole = self.operands.first()?;
            let size = whole.size / 2;
            let offset = if piece == MemorySlice::HighHalf { size.into() } else { 0 };
            let moved =
                |sum: Sum| Sum { displacement: sum.displacement.wrapping_add(offset), ..sum };
            return Some((
                0,
                MemoryOperand { address: whole.address.map(moved), size, ..*whole },
                offset,
            ));
        };
        Some((index.into(), *self.operands.get(usize::from(index))?, 0))
    }

    /// What the first of its effects on `reg` puts there.
    pub fn value_of(&self, reg: Reg) -> Option<Expr> {
        self.effects.iter().find_map(|effect| match *effect {
            Effect::Set { to, value, .. } if to == reg => Some(value),
            _ => None,
        })
    }
}
