//! Where things lie in the interpreter's structures.
//!
//! It publishes some offsets at the start of `_PyRuntime`, in an order that each minor version
//! changes. The others are fixed for a version, and are those of its headers.

use crate::memory::ProcessMemory;
use crate::runtime::Refusal;

pub(super) const TYPE_OF_OBJECT: u8 = 24;
pub(super) const OBJECT_SIZE: u64 = 32;
/// Of a list, a tuple or an array.
pub(super) const LENGTH: u64 = 32;
const COOKIE: &[u8; 8] = b"xdebugpy";
const PUBLISHED_WORDS: u64 = 81;
const LARGEST_OFFSET: u64 = 1 << 20;

pub(super) struct Offsets {
    pub(super) minor: u8,
    pub(super) first_interpreter: u64,
    pub(super) next_interpreter: u64,
    pub(super) first_thread: u64,
    pub(super) modules: u64,
    pub(super) next_thread: u64,
    pub(super) current_frame: u64,
    pub(super) thread_id: u64,
    pub(super) previous_frame: u64,
    pub(super) frame_code: u64,
    pub(super) frame_instruction: u64,
    pub(super) frame_locals: u64,
    pub(super) code_file: u64,
    pub(super) code_name: u64,
    pub(super) code_lines: u64,
    pub(super) code_first_line: u64,
    pub(super) code_local_names: u64,
    pub(super) code_bytes: u64,
    pub(super) tuple_items: u64,
    pub(super) ascii_text: u64,
    /// From 3.14 on each thread runs its own copy of the bytecode: which, and where the copies are.
    pub(super) bytecode_copies: Option<(u64, u64)>,
}

impl Offsets {
    pub(super) fn read(
        memory: &ProcessMemory,
        runtime: u64,
        version: Option<u32>,
    ) -> Result<Self, Refusal> {
        let [_, _, minor, major] = version.ok_or(Refusal::Unknown(None))?.to_le_bytes();
        let unknown = |remark| Refusal::Unknown(Some(format!("{major}.{minor}{remark}")));
        if major != 3 || ![13, 14].contains(&minor) {
            return Err(unknown(""));
        }
        let words: Vec<u64> = memory.array(runtime, PUBLISHED_WORDS).ok_or(Refusal::Starting)?;
        if words[0] != u64::from_le_bytes(*COOKIE) {
            return Err(Refusal::Starting);
        }
        if words[2] != 1 {
            return Err(unknown(" with the GIL"));
        }
        let at = |in_13: usize, in_14: usize| words[if minor == 13 { in_13 } else { in_14 }];
        // A build that traces references has larger objects.
        if at(44, 50) != OBJECT_SIZE || words[3..].iter().take(60).any(|&it| it >= LARGEST_OFFSET) {
            return Err(unknown(" with an unusual layout"));
        }
        Ok(Self {
            minor,
            first_interpreter: at(5, 5),
            next_interpreter: at(8, 8),
            first_thread: at(9, 9),
            modules: at(11, 12),
            next_thread: at(21, 24),
            current_frame: at(23, 26),
            thread_id: at(24, 27),
            previous_frame: at(29, 32),
            frame_code: at(30, 33),
            frame_instruction: at(31, 34),
            frame_locals: at(32, 35),
            code_file: at(35, 40),
            code_name: at(37, 42),
            code_lines: at(38, 43),
            code_first_line: at(39, 44),
            code_local_names: at(41, 46),
            code_bytes: at(43, 48),
            tuple_items: at(51, 57),
            ascii_text: at(70, 80) % LARGEST_OFFSET,
            bytecode_copies: (minor > 13).then(|| (words[38], words[49])),
        })
    }
}
