//! The table of functions that Go's runtime needs for itself, and that stripping therefore leaves.
//!
//! Go writes no `.eh_frame`, so nothing else tells where the functions of a stripped program start.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};
use object::{Object, ObjectSection};

use super::elf::Elf;
use super::symbol_table::{Entry, SymbolKind, SymbolTable};

/// The second is that of a position-independent program.
const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// Since Go 1.18 and 1.20.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

/// Offsets are from its start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    magic: u32,
    unused: [u8; 3],
    pointer_size: u8,
    count: usize,
    files: usize,
    code_start: u64,
    names: usize,
    tables_of_lines: [usize; 3],
    functions: usize,
}

/// Empty unless the file has such a table.
pub fn functions(elf: &Elf) -> SymbolTable {
    SymbolTable::new(elf.bytes.clone(), entries(elf).unwrap_or_default())
}

fn entries(elf: &Elf) -> Option<Vec<Entry>> {
    let object = elf.object().ok()?;
    let table = SECTIONS.iter().find_map(|name| object.section_by_name(name))?.data().ok()?;
    let header: Header = read(table, 0)?;
    // Some linkers leave the start to the loader, and Go's code need not come first in `.text`.
    if !MAGICS.contains(&header.magic) || header.pointer_size != 8 || header.code_start == 0 {
        return None;
    }
    let (names, functions) = (table.get(header.names..)?, table.get(header.functions..)?);
    let entry = |index: usize| {
        // A row gives a start and a record. The next row's start ends the function.
        let [start, record, end]: [u32; 3] = read(functions, index * 8)?;
        let [_, name]: [u32; 2] = read(functions, record as usize)?;
        let name = CStr::from_bytes_until_nul(names.get(name as usize..)?).ok()?.to_bytes();
        let address = |offset: u32| header.code_start.checked_add(offset.into());
        Entry::new(address(start)?..address(end)?, name, &elf.bytes, SymbolKind::Function)
    };
    Some((0..header.count.min(functions.len() / 8)).filter_map(entry).collect())
}

fn read<T: Pod>(bytes: &[u8], offset: usize) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes.get(offset..)?.get(..size_of::<T>())?).ok()
}
