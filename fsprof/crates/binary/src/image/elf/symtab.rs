//! Reads `.symtab` and `.dynsym`.

use object::{Object, ObjectSymbol};

use super::file::Elf;
use crate::image::symbol_table::{SymbolTable, TableEntry};
use crate::image::traits::SymbolKind;

pub(crate) fn functions_and_data(elf: &Elf) -> SymbolTable {
    table(elf, |kind| match kind {
        object::SymbolKind::Text => Some(SymbolKind::Function),
        object::SymbolKind::Data => Some(SymbolKind::Data),
        _ => None,
    })
}

/// Their addresses are offsets in the image's block of thread-locals.
pub(crate) fn thread_locals(elf: &Elf) -> SymbolTable {
    table(elf, |kind| (kind == object::SymbolKind::Tls).then_some(SymbolKind::Data))
}

/// The address of each function that has one of these names, with the index of that name.
pub(crate) fn functions_named(elf: &Elf, names: &[&str]) -> Vec<(usize, u64)> {
    let Ok(object) = elf.object() else { return Vec::new() };
    let named = |symbol: object::Symbol<'_, '_>| {
        (symbol.is_definition() && symbol.kind() == object::SymbolKind::Text).then_some(())?;
        let name = symbol.name().ok()?;
        Some((names.iter().position(|&it| it == name)?, symbol.address()))
    };
    object.dynamic_symbols().chain(object.symbols()).filter_map(named).collect()
}

pub(crate) fn export(elf: &Elf, name: &str) -> Option<u64> {
    let object = elf.object().ok()?;
    let mut symbols = object.dynamic_symbols().filter(ObjectSymbol::is_definition);
    Some(symbols.find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()))?.address())
}

fn table(elf: &Elf, kind: fn(object::SymbolKind) -> Option<SymbolKind>) -> SymbolTable {
    let Ok(object) = elf.object() else {
        return SymbolTable::default();
    };
    let symbols = object.dynamic_symbols().chain(object.symbols());
    let entries = symbols.filter_map(|it| entry(&it, kind(it.kind())?, &elf.bytes)).collect();
    SymbolTable::new(elf.bytes.clone(), entries)
}

fn entry(symbol: &object::Symbol<'_, '_>, kind: SymbolKind, file: &[u8]) -> Option<TableEntry> {
    symbol.section_index()?;
    let name = symbol.name_bytes().ok()?.split(|&byte| byte == b'@').next()?;
    let addresses = symbol.address()..symbol.address().checked_add(symbol.size())?;
    TableEntry::new(addresses, name, file, kind)
}
