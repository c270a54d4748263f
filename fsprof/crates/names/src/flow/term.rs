//! Symbolic values. Two places that hold the same term hold the same value, whatever that is.

use fsprof_binary::instructions::instruction::{MemorySlice, Reg};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SymbolicValue(u32);

/// A symbol times a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Multiple {
    pub symbol: SymbolicValue,
    pub(crate) factor: i32,
}

/// `multiple + delta`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term {
    pub(crate) multiple: Multiple,
    pub(crate) delta: i64,
}

/// What can hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ValueHolder {
    Register(Reg),
    /// The word of the stack at this address.
    Slot(Term),
}

/// Where a symbol's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ValueOrigin {
    Zero,
    /// What is added to the image's addresses when it is loaded.
    Image,
    /// The base of thread-local storage.
    Thread,
    /// The canonical frame address.
    Frame,
    Argument(Reg),
    /// A word that the instruction at `position` reads.
    Load {
        position: usize,
        piece: MemorySlice,
    },
    /// The result of the call at this position.
    Result(usize),
    Sum(Multiple, Multiple),
    /// Whatever a place holds on each way into a block.
    Merge {
        block: usize,
        place: ValueHolder,
    },
    /// What the instruction at `position` leaves in a register by means that are not followed.
    Computed {
        position: usize,
        reg: Reg,
    },
    /// What a register holds on a way in other than the function's entry.
    Found {
        block: usize,
        reg: Reg,
    },
}

pub(crate) struct SymbolicValues {
    origins: Vec<ValueOrigin>,
    numbers: FxHashMap<ValueOrigin, SymbolicValue>,
}

impl Term {
    pub(crate) const ZERO: Self = Self::of(SymbolicValue(0));
    pub(crate) const IMAGE: Self = Self::of(SymbolicValue(1));
    pub(crate) const THREAD: Self = Self::of(SymbolicValue(2));
    pub(crate) const FRAME: Self = Self::of(SymbolicValue(3));

    const fn of(symbol: SymbolicValue) -> Self {
        Self { multiple: Multiple { symbol, factor: 1 }, delta: 0 }
    }

    pub(crate) fn plus(self, delta: i64) -> Self {
        Self { delta: self.delta.wrapping_add(delta), ..self }
    }

    pub(crate) fn times(self, factor: i64) -> Option<Self> {
        let delta = self.delta.wrapping_mul(factor);
        if factor == 0 || self.constant().is_some() {
            return Some(Self::ZERO.plus(delta));
        }
        let factor = self.multiple.factor.checked_mul(factor.try_into().ok()?)?;
        Some(Self { multiple: Multiple { factor, ..self.multiple }, delta })
    }

    /// How far it lies from `base`, if that is a constant.
    pub(crate) fn from(self, base: Self) -> Option<i64> {
        (self.multiple == base.multiple).then(|| self.delta.wrapping_sub(base.delta))
    }

    pub(crate) fn constant(self) -> Option<i64> {
        self.from(Self::ZERO)
    }
}

impl SymbolicValues {
    pub(crate) fn new() -> Self {
        let mut values = Self { origins: Vec::new(), numbers: FxHashMap::default() };
        for fixed in
            [ValueOrigin::Zero, ValueOrigin::Image, ValueOrigin::Thread, ValueOrigin::Frame]
        {
            values.term(fixed);
        }
        values
    }

    pub(crate) fn origin(&self, symbol: SymbolicValue) -> ValueOrigin {
        self.origins[symbol.0 as usize]
    }

    pub(crate) fn term(&mut self, origin: ValueOrigin) -> Term {
        Term::of(*self.numbers.entry(origin).or_insert_with(|| {
            let next = SymbolicValue(u32::try_from(self.origins.len()).unwrap_or(0));
            self.origins.push(origin);
            next
        }))
    }

    pub(crate) fn has(&self, origin: ValueOrigin) -> bool {
        self.numbers.contains_key(&origin)
    }

    pub(crate) fn add(&mut self, a: Term, b: Term) -> Option<Term> {
        let (low, high) = (a.multiple.min(b.multiple), a.multiple.max(b.multiple));
        let sum = if low == Term::ZERO.multiple {
            Term { multiple: high, delta: 0 }
        } else if low.symbol == high.symbol {
            Term::of(low.symbol).times(i64::from(low.factor) + i64::from(high.factor))?
        } else {
            self.term(ValueOrigin::Sum(low, high))
        };
        Some(sum.plus(a.delta).plus(b.delta))
    }
}
