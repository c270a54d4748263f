//! Python's threads, and the function and line that one runs.

use std::cell::RefCell;
use std::rc::Rc;

use fsprof_common::recipe::{Operator, RecipeStep, slot};
use fsprof_profile::{Frame, Frames};
use rustc_hash::FxHashMap;

use super::CPython;
use super::offsets::LENGTH;

const MOST_INTERPRETERS: usize = 16;
const MOST_THREADS: usize = 4096;
/// The C library's record of a thread and its thread-locals lie this close to the thread pointer.
const NEAR_THREAD_POINTER: u64 = 4096;
/// A probe gives one word: the code object without its three low bits, and above that the offset
/// of the instruction.
const OFFSET_BIT: u8 = 44;
const TEXT_OF_BYTES: u64 = 48;

pub(super) struct Code {
    name: String,
    file: Option<String>,
    /// Where in the bytecode each stretch ends, and its line.
    lines: Vec<(u64, Option<u32>)>,
    frames: RefCell<FxHashMap<Option<u32>, Frames>>,
}

impl CPython {
    pub(super) fn interpreters(&self) -> impl Iterator<Item = u64> {
        let first = self.memory.pointer(self.runtime + self.offsets.first_interpreter);
        let next = |&it: &u64| self.memory.pointer(it + self.offsets.next_interpreter);
        std::iter::successors(first, next).take(MOST_INTERPRETERS)
    }

    /// The state of each.
    pub(super) fn threads(&self) -> impl Iterator<Item = u64> {
        let of_interpreter = |interpreter: u64| {
            let first = self.memory.pointer(interpreter + self.offsets.first_thread);
            std::iter::successors(first, |&it| self.memory.pointer(it + self.offsets.next_thread))
        };
        self.interpreters().flat_map(of_interpreter).take(MOST_THREADS)
    }

    /// Steps that give the word for [`Self::running_frame`].
    pub(super) fn running_code_steps(&self, thread_pointer: u64) -> Option<Vec<RecipeStep>> {
        let (offsets, mut steps) = (&self.offsets, Vec::new());
        let mut push = |step: RecipeStep| {
            steps.push(step);
            slot::FIRST_RESULT + u8::try_from(steps.len() - 1).unwrap_or(0)
        };
        let sum = |left, right, shift, offset: u64| RecipeStep {
            left,
            right,
            shift,
            immediate: offset.cast_signed(),
            ..RecipeStep::default()
        };
        let load = |from, offset| RecipeStep { load: 8, ..sum(from, slot::ZERO, 0, offset) };
        let thread = push(load(slot::THREAD, self.state_from(thread_pointer)?));
        let frame = push(load(thread, offsets.current_frame));
        let tagged = push(load(frame, offsets.frame_code));
        let code =
            push(RecipeStep { operator: Operator::ShiftRight, ..sum(tagged, slot::ZERO, 0, 3) });
        let first = match offsets.bytecode_copies {
            None => push(sum(slot::ZERO, code, 3, offsets.code_bytes)),
            Some((index, copies)) => {
                let index = push(RecipeStep { load: 4, ..load(frame, index) });
                let copies = push(RecipeStep { load: 8, ..sum(slot::ZERO, code, 3, copies) });
                push(RecipeStep { load: 8, ..sum(copies, index, 3, 8) })
            }
        };
        let instruction = push(load(frame, offsets.frame_instruction));
        let offset =
            push(RecipeStep { operator: Operator::Subtract, ..sum(instruction, first, 0, 0) });
        push(sum(code, offset, OFFSET_BIT, 0));
        Some(steps)
    }

    /// How far from its thread pointer each thread keeps its state. No symbol tells, so it is
    /// searched for.
    fn state_from(&self, thread_pointer: u64) -> Option<u64> {
        let is_own = |state: &u64| {
            let id = self.memory.pointer(state + self.offsets.thread_id);
            id.is_some_and(|id| id.abs_diff(thread_pointer) < NEAR_THREAD_POINTER)
        };
        let state = self.threads().find(is_own)?;
        let mut distances =
            (0..NEAR_THREAD_POINTER).step_by(8).flat_map(|it| [it, it.wrapping_neg()]);
        distances.find(|&it| self.memory.get(thread_pointer.wrapping_add(it)) == Some(state))
    }

    pub(super) fn running_frame(&self, word: u64) -> Option<Frames> {
        let (code, offset) =
            (self.code((word & ((1 << OFFSET_BIT) - 1)) << 3)?, word >> OFFSET_BIT);
        let line = code.lines.get(code.lines.partition_point(|it| it.0 <= offset))?.1;
        let frame =
            || [Frame { function: Some(code.name.clone()), file: code.file.clone(), line }].into();
        Some(code.frames.borrow_mut().entry(line).or_insert_with(frame).clone())
    }

    /// `None` if no code object starts at that address.
    fn code(&self, address: u64) -> Option<Rc<Code>> {
        let offsets = &self.offsets;
        let stamp = || {
            let parts = [offsets.code_name, offsets.code_lines];
            parts
                .map(|offset| self.memory.get::<u64>(address + offset))
                .into_iter()
                .collect::<Option<Vec<_>>>()
        };
        let load = || {
            self.type_of(address).filter(|it| it.extends("code"))?;
            let table = self.memory.pointer(address + offsets.code_lines)?;
            let table =
                self.memory.array(table + TEXT_OF_BYTES, self.memory.get(table + LENGTH)?)?;
            Some(Rc::new(Code {
                name: self.code_name(address)?,
                file: self.memory.pointer(address + offsets.code_file).and_then(|it| self.name(it)),
                lines: lines(&table, self.memory.get(address + offsets.code_first_line)?),
                frames: RefCell::default(),
            }))
        };
        self.codes.get(&self.memory, address, stamp, load)
    }

    pub(super) fn code_name(&self, code: u64) -> Option<String> {
        self.name(self.memory.pointer(code + self.offsets.code_name)?)
    }
}

/// Each entry of a table of locations starts with a byte whose high bit is set. That has the
/// entry's form, and how many instructions it covers.
fn lines(table: &[u8], mut line: u32) -> Vec<(u64, Option<u32>)> {
    const NO_LOCATION: u8 = 15;
    let mut end = 0;
    let stretch = |entry: &[u8]| {
        let form = entry[0] >> 3 & 0xf;
        end += 2 * (u64::from(entry[0] & 7) + 1);
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed(&entry[1..]),
            _ => 0,
        });
        (end, (form != NO_LOCATION).then_some(line))
    };
    table.chunk_by(|_, next| next & 0x80 == 0).map(stretch).collect()
}

/// Six bits in each byte, the lowest first. The lowest bit of all is the sign.
fn signed(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|it| it & 0x40 == 0).map_or(0, |last| last + 1).min(5);
    let folded = bytes[..length].iter().rfold(0, |sum, it| sum << 6 | i32::from(it & 0x3f));
    if folded & 1 == 0 { folded >> 1 } else { -(folded >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_location_gives_its_line() {
        // The same line, the next, none, 100 lines on, and one back.
        let table = [0x80, 0, 0xd9, 4, 9, 0xf8, 0xe8, 0x48, 3, 0xf0, 3, 0, 1, 1];
        let wanted = [(2, Some(7)), (6, Some(8)), (8, None), (10, Some(108)), (12, Some(107))];
        assert_eq!(lines(&table, 7), wanted);
    }
}
