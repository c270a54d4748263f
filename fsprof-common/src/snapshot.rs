//! A sample that the kernel hands to user space whole, because it has no recipe for it.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::class_words::ClassWords;
use crate::recipe::{Registers, TargetMemory, slot};
use crate::recipe_table::Fingerprint;
use crate::sighting::Task;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Snapshot {
    pub task: Task,
    pub cpu: u32,
    pub time_ns: u64,
    pub weight: u64,
    /// The watched address if this is a watchpoint's trap, else 0.
    pub watched: u64,
    /// For a timer sample, the other two parts of the key that had no recipe.
    pub family: u32,
    pub padding: u32,
    pub code: Fingerprint,
    pub registers: Registers,
    /// Around the stack pointer: spilled values, the red zone and the return address.
    pub stack: StackWindow,
    /// Around the frame pointer, where unoptimized code keeps its variables. It is read only
    /// if the register points into the stack.
    pub frame: StackWindow,
    /// Only for a timer sample of a language runtime.
    pub classes: ClassWords,
}

impl Snapshot {
    pub const BELOW_STACK_POINTER: u64 = 64;
    pub const BELOW_FRAME_POINTER: u64 = 240;

    /// Optimized code mostly uses the frame pointer's register for something else.
    #[must_use]
    pub const fn has_frame(stack_pointer: u64, frame_pointer: u64) -> bool {
        const LARGEST_FRAME: u64 = 8 << 20;
        frame_pointer.wrapping_sub(stack_pointer) < LARGEST_FRAME
    }

    #[must_use]
    pub const fn ip(&self) -> u64 {
        self.registers[slot::IP as usize]
    }
}

impl TargetMemory for Snapshot {
    fn read(&self, address: u64, bytes: u8) -> Option<u64> {
        let on_stack = self.stack.read(address, bytes).or_else(|| self.frame.read(address, bytes));
        on_stack.or_else(|| self.classes.read(&self.registers, address, bytes))
    }
}

/// A copy of some of the stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackWindow {
    /// 0 if the memory could not be read.
    pub start: u64,
    pub bytes: [u8; 256],
}

impl StackWindow {
    fn span(&self, address: u64, bytes: u8) -> Option<Range<usize>> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        (self.start != 0).then_some(offset..offset.checked_add(bytes.into())?)
    }

    fn read(&self, address: u64, bytes: u8) -> Option<u64> {
        let bytes = self.bytes.get(self.span(address, bytes)?)?;
        Some(bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}
