//! What strings, dicts, lists and arrays hold. Only strings that are names are ever read.

use std::ops::Range;

use super::CPython;
use super::offsets::LENGTH;
use super::types::Type;
use crate::memory::{LONGEST_NAME, is_pointer, within};

const MOST_ENTRIES: u64 = 4096;
const KEYS_OF_DICT: u64 = 48;
const ITEMS_OF_LIST: u64 = 40;
const STATE_OF_STRING: u64 = 48;
/// A string that is not ASCII has two more words before its text.
const UTF8_CACHE: u64 = 16;

pub(super) struct DictEntry {
    pub(super) key: u64,
    pub(super) value: u64,
    /// Where the value is stored.
    pub(super) place: u64,
}

/// The elements of a list or an array, which lie apart from the object itself.
#[derive(Clone, PartialEq)]
pub(super) struct Buffer {
    pub(super) addresses: Range<u64>,
    pub(super) stride: u64,
    /// Whether it has several dimensions, and its elements are counted through all of them.
    pub(super) is_flattened: bool,
}

impl CPython {
    /// The name of a variable or an attribute. Any other key of a dict is the program's data.
    pub(super) fn identifier(&self, string: u64) -> Option<String> {
        let is_part = |it: char| it.is_alphanumeric() || it == '_';
        self.name(string).filter(|name| !name.is_empty() && name.chars().all(is_part))
    }

    /// The name of a function, a module or a file.
    pub(super) fn name(&self, string: u64) -> Option<String> {
        let text = self.offsets.ascii_text;
        self.type_of(Some(string).filter(|&it| is_pointer(it))?).filter(|it| it.extends("str"))?;
        let bytes: Vec<u8> = self.memory.up_to(string, text + UTF8_CACHE + 4 * LONGEST_NAME)?;
        let state =
            within::<u32>(&bytes, STATE_OF_STRING)? >> if self.offsets.minor == 13 { 2 } else { 8 };
        let (width, is_compact, is_ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
        let length =
            within::<u64>(&bytes, LENGTH).filter(|&it| it <= LONGEST_NAME && is_compact)?;
        let first = if is_ascii { text } else { text + UTF8_CACHE };
        let character = |nth: u64| {
            char::from_u32(match width {
                1 => within::<u8>(&bytes, first + nth)?.into(),
                2 => within::<u16>(&bytes, first + 2 * nth)?.into(),
                _ => within(&bytes, first + 4 * nth)?,
            })
        };
        (0..length).map(character).collect()
    }

    pub(super) fn key_count(&self, keys: u64) -> Option<u64> {
        self.memory.get(keys + 24)
    }

    /// Empty for a dict that keeps its values apart from its keys.
    pub(super) fn dict(&self, dict: u64) -> Vec<DictEntry> {
        let all = self.memory.pointer(dict + KEYS_OF_DICT).and_then(|keys| self.entries(keys));
        all.into_iter().flatten().filter(|entry| is_pointer(entry.value)).collect()
    }

    /// They follow a header and an index. Keys that need not be strings have their hash first.
    pub(super) fn entries(&self, keys: u64) -> Option<Vec<DictEntry>> {
        let header: [u8; 32] = self.memory.get(keys)?;
        let first = keys + 32 + 1_u64.checked_shl(header[9].into()).filter(|&it| it < 1 << 32)?;
        let words = if header[10] == 0 { 3 } else { 2 };
        let count = within::<u64>(&header, 24)?.min(MOST_ENTRIES);
        let all: Vec<u64> = self.memory.array(first, count * words as u64)?;
        let places = (first + 8 * (words as u64 - 1)..).step_by(8 * words);
        let entry = |(row, place): (&[u64], u64)| DictEntry {
            key: row[words - 2],
            value: row[words - 1],
            place,
        };
        Some(all.chunks_exact(words).zip(places).map(entry).collect())
    }

    /// Where the items of a list or a tuple are stored.
    pub(super) fn items(&self, object: u64, kind: &Type) -> Option<Range<u64>> {
        let first = match kind {
            _ if kind.extends("tuple") => object + self.offsets.tuple_items,
            _ if kind.extends("list") => self.memory.pointer(object + ITEMS_OF_LIST)?,
            _ => return None,
        };
        Some(first..first + 8 * u64::from(self.memory.get::<u32>(object + LENGTH)?))
    }

    pub(super) fn buffer(&self, object: u64, kind: &Type) -> Option<Buffer> {
        let word = |offset| self.memory.get::<u64>(object + offset);
        let pointer = |offset| self.memory.pointer(object + offset);
        let row = |first: u64, count: u64, stride: u64| {
            let addresses = first..first.checked_add(count.checked_mul(stride)?)?;
            (stride > 0).then_some(Buffer { addresses, stride, is_flattened: false })
        };
        if kind.extends("list") {
            row(pointer(ITEMS_OF_LIST)?, word(LENGTH)?, 8)
        } else if kind.extends("bytearray") {
            row(pointer(56)?, word(LENGTH)?, 1)
        } else if kind.extends("array.array") {
            row(pointer(40)?, word(LENGTH)?, self.memory.get::<u32>(pointer(56)? + 4)?.into())
        } else if kind.extends("numpy.ndarray") {
            const IS_CONTIGUOUS: u64 = 1;
            const MOST_RANKS: u64 = 64;
            let ranks = word(40).map(|it| it & 0xffff_ffff).filter(|&it| it <= MOST_RANKS)?;
            word(80).filter(|flags| flags & IS_CONTIGUOUS != 0)?;
            let lengths: Vec<u64> = self.memory.array(pointer(48)?, ranks)?;
            let strides: Vec<u64> = self.memory.array(pointer(56)?, ranks)?;
            // The stride of a dimension with one element may be anything.
            let stride = lengths.iter().zip(strides).rfind(|it| *it.0 > 1)?.1;
            let count = lengths.into_iter().try_fold(1, u64::checked_mul)?;
            Some(Buffer { is_flattened: ranks > 1, ..row(pointer(32)?, count, stride)? })
        } else {
            None
        }
    }
}
