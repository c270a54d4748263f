//! The class of each object that a register points to, for a sample that has no recipe yet. In a
//! large program, most samples are the first at their instruction.

use bytemuck::{Pod, Zeroable};

use crate::recipe::{Registers, slot};

/// Where a language runtime keeps its objects.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct HeapShape {
    pub start: u64,
    pub length: u64,
    /// A compressed pointer is shifted, and added to the base. Both are 0 if there are none.
    pub base: u64,
    pub shift: u32,
    /// Of the word in an object that tells its class.
    pub class_offset: u32,
}

impl HeapShape {
    /// Where the class word is, if `register` can point to an object.
    #[must_use]
    pub const fn class_address(&self, register: u64) -> Option<u64> {
        let expanded = self.base.wrapping_add(register << (self.shift & 63));
        let object = if self.holds(register) { register } else { expanded };
        if self.holds(object) { Some(object.wrapping_add(self.class_offset as u64)) } else { None }
    }

    const fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.length && address.is_multiple_of(8)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ClassWords {
    pub heap: HeapShape,
    /// By register. 0 if it points to nothing.
    pub words: [u64; slot::THREAD as usize],
}

impl ClassWords {
    pub(crate) fn read(&self, registers: &Registers, address: u64, bytes: u8) -> Option<u64> {
        let mut all = registers.iter().zip(self.words).filter(|it| it.1 != 0);
        let (_, word) = all.find(|it| self.heap.class_address(*it.0) == Some(address))?;
        Some(word & u64::MAX >> (8 * (8 - bytes.clamp(1, 8))))
    }
}
