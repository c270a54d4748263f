//! The table of functions that Go's runtime needs for itself, and that stripping therefore leaves.
//!
//! Go writes no `.eh_frame`, so nothing else tells where the functions of a stripped program start.
//!
//! The table is found as the runtime finds it, through its `moduledata`. The table's own section
//! does not survive every linker, and since Go 1.26 its header lacks the start of the code.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};
use object::{Object, ObjectSection};

use super::file::Elf;
use super::got::is_relative;
use crate::image::symbol_table::{SymbolTable, TableEntry};
use crate::image::traits::SymbolKind;

/// Where `moduledata` is since Go 1.26, and where it was before.
const MODULE_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];
/// Since Go 1.18 and 1.20.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

/// The start of `runtime.moduledata`. A slice is an address, a length and a capacity.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ModuleData {
    header: u64,
    names: [u64; 3],
    other_slices: [[u64; 3]; 5],
    search_table_and_bounds: [u64; 3],
    code_start: u64,
}

/// `runtime.pcHeader`. Offsets are from its start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct GoTableHeader {
    magic: u32,
    unused: [u8; 3],
    pointer_size: u8,
    count: usize,
    files_and_code_start: [usize; 2],
    names: usize,
    tables_of_lines: [usize; 3],
    functions: usize,
}

/// Empty unless the file has such a table.
pub(crate) fn functions(elf: &Elf) -> SymbolTable {
    SymbolTable::new(elf.bytes.clone(), entries(elf).unwrap_or_default())
}

fn entries(elf: &Elf) -> Option<Vec<TableEntry>> {
    let data = loaded_data(elf)?;
    let mut modules = (0..data.len()).step_by(8).map_while(|at| read::<ModuleData>(&data, at));
    let (code_start, (header, table)) =
        modules.find_map(|module| Some((module.code_start, table_of(elf, &module)?)))?;
    let (names, functions) = (table.get(header.names..)?, table.get(header.functions..)?);
    let entry = |index: usize| {
        // A row gives a start and a record. The next row's start ends the function.
        let [start, record, end]: [u32; 3] = read(functions, index * 8)?;
        let [_, name]: [u32; 2] = read(functions, record as usize)?;
        let name = CStr::from_bytes_until_nul(names.get(name as usize..)?).ok()?.to_bytes();
        let address = |offset: u32| code_start.checked_add(offset.into());
        TableEntry::new(address(start)?..address(end)?, name, &elf.bytes, SymbolKind::Function)
    };
    Some((0..header.count.min(functions.len() / 8)).filter_map(entry).collect())
}

/// `None` unless `module` is one: it leads to a header, and agrees with that on where the names are.
fn table_of<'a>(elf: &'a Elf, module: &ModuleData) -> Option<(GoTableHeader, &'a [u8])> {
    let table = elf.bytes.get(usize::try_from(elf.file_offset_of(module.header)?).ok()?..)?;
    let header: GoTableHeader = read(table, 0)?;
    let agrees = module.names[0].checked_sub(module.header) == Some(header.names as u64);
    (MAGICS.contains(&header.magic) && header.pointer_size == 8 && agrees)
        .then_some((header, table))
}

/// The section that holds `moduledata`, with the addresses that some linkers leave to the loader.
fn loaded_data(elf: &Elf) -> Option<Vec<u8>> {
    let object = elf.object().ok()?;
    let section = MODULE_SECTIONS.iter().find_map(|name| object.section_by_name(name))?;
    let mut data = section.data().ok()?.to_vec();
    let relocations = object.dynamic_relocations().into_iter().flatten();
    for (address, relocation) in relocations.filter(|(_, it)| is_relative(it.flags())) {
        let offset = address.checked_sub(section.address()).and_then(|it| usize::try_from(it).ok());
        if let Some(word) = offset.and_then(|offset| data.get_mut(offset..)?.first_chunk_mut()) {
            *word = relocation.addend().to_le_bytes();
        }
    }
    Some(data)
}

fn read<T: Pod>(bytes: &[u8], offset: usize) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes.get(offset..)?.get(..size_of::<T>())?).ok()
}
