//! Walks the frames of compiled and interpreted methods in a copy of a stack.

use fsprof_binary::image::StackFrame;
use fsprof_common::recipe::TargetMemory;
use fsprof_profile::{DEEPEST_STACK, Frames};

use super::HotSpot;

/// From the frame pointer of an interpreted method.
pub(super) const METHOD_IN_FRAME: i64 = -24;
const CALLERS_STACK_POINTER: i64 = -8;

impl HotSpot {
    /// It ends at the first frame that is not certain.
    pub(super) fn walk(
        &self,
        frame: StackFrame,
        was_interrupted: bool,
        stack: &dyn TargetMemory,
    ) -> Vec<Frames> {
        let (mut calls, mut next) = (Vec::new(), Some(frame));
        for depth in 0..DEEPEST_STACK {
            let Some(frame) = next else { break };
            next = self.step(frame, was_interrupted && depth == 0, stack, &mut calls);
        }
        calls
    }

    /// Adds the call that `frame` is in, and gives the frame of its caller.
    fn step(
        &self,
        frame: StackFrame,
        was_interrupted: bool,
        stack: &dyn TargetMemory,
        calls: &mut Vec<Frames>,
    ) -> Option<StackFrame> {
        let word = |base: u64, offset| stack.read(base.wrapping_add_signed(offset), 8);
        if self.code.interpreter.contains(&frame.ip) {
            (!was_interrupted || self.code.bytecodes.contains(&frame.ip)).then_some(())?;
            calls.push(self.method(word(frame.frame_pointer, METHOD_IN_FRAME)?)?.alone.clone());
            return Some(StackFrame {
                ip: word(frame.frame_pointer, 8)?,
                stack_pointer: word(frame.frame_pointer, CALLERS_STACK_POINTER)?,
                frame_pointer: word(frame.frame_pointer, 0)?,
            });
        }
        let blob = self.blob(frame.ip).filter(|blob| blob.frame_size > 0)?;
        if was_interrupted {
            (frame.ip >= blob.frame_complete).then_some(())?;
        } else if blob.method.is_some() {
            calls.push(self.frames_of_call(&blob, frame.ip)?);
        }
        let top = frame.stack_pointer.wrapping_add(blob.frame_size);
        Some(StackFrame { ip: word(top, -8)?, stack_pointer: top, frame_pointer: word(top, -16)? })
    }
}
