//! Where a function's frame and its return address are.

use crate::instructions::instruction::{Reg, Sum};

pub trait CallFrames {
    fn frame_rule_at(&self, _address: u64) -> Option<FrameRule> {
        None
    }
}

/// How to find the frame of the function that is about to run some instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameRule {
    /// The canonical frame address: the stack pointer before the call.
    pub cfa: Sum,
    pub return_address: ReturnAddress,
    /// How far from that address the caller's frame pointer is saved. `None` if it is not.
    pub saved_frame_pointer: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    /// In memory, this far from the canonical frame address.
    AtCfa(i64),
    In(Reg),
    /// The outermost frame, or a rule that takes an expression.
    Unknown,
}

/// The registers from which a frame's caller is found.
#[derive(Clone, Copy, Debug)]
pub struct StackFrame {
    pub ip: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
}
