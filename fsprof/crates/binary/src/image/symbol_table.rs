//! Names of functions and variables, by address.

use std::cmp::Reverse;
use std::ops::Range;

use object::{Object, ObjectSymbol};

use super::bytes::Bytes;
use super::elf::Elf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// As the linker knows it: still mangled.
    pub name: String,
    pub addresses: Range<u64>,
    pub kind: SymbolKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    Data,
}

#[derive(Clone, Debug)]
pub struct TableEntry {
    pub addresses: Range<u64>,
    /// Where the name lies in the table's text.
    name: Range<usize>,
    pub kind: SymbolKind,
}

impl TableEntry {
    /// `name` must be a part of `text`, and not be empty.
    pub fn new(addresses: Range<u64>, name: &[u8], text: &[u8], kind: SymbolKind) -> Option<Self> {
        let start = text.element_offset(name.first()?)?;
        Some(Self { addresses, name: start..start + name.len(), kind })
    }
}

#[derive(Debug, Default)]
pub struct SymbolTable {
    text: Bytes,
    entries: Vec<TableEntry>,
}

impl SymbolTable {
    /// Of aliases, the first that people would know is kept: `malloc`, not `__libc_malloc`.
    pub fn new(text: Bytes, mut entries: Vec<TableEntry>) -> Self {
        entries.retain(|entry| !entry.addresses.is_empty());
        let order = |entry: &TableEntry| (entry.addresses.start, Reverse(entry.addresses.end));
        let is_internal = |entry: &TableEntry| text[entry.name.start] == b'_';
        entries.sort_by(|a, b| {
            order(a).cmp(&order(b)).then_with(|| is_internal(a).cmp(&is_internal(b)))
        });
        entries.dedup_by_key(|entry| entry.addresses.clone());
        entries.shrink_to_fit();
        Self { text, entries }
    }

    pub fn of_elf(elf: &Elf) -> Self {
        Self::of_kinds(elf, |kind| match kind {
            object::SymbolKind::Text => Some(SymbolKind::Function),
            object::SymbolKind::Data => Some(SymbolKind::Data),
            _ => None,
        })
    }

    /// Their addresses are offsets in the image's block of thread-locals.
    pub fn of_thread_locals(elf: &Elf) -> Self {
        Self::of_kinds(elf, |kind| (kind == object::SymbolKind::Tls).then_some(SymbolKind::Data))
    }

    fn of_kinds(elf: &Elf, kind: fn(object::SymbolKind) -> Option<SymbolKind>) -> Self {
        let Ok(object) = elf.object() else {
            return Self::default();
        };
        let symbols = object.dynamic_symbols().chain(object.symbols());
        let entries =
            symbols.filter_map(|it| elf_entry(&it, kind(it.kind())?, &elf.bytes)).collect();
        Self::new(elf.bytes.clone(), entries)
    }

    /// The innermost symbol that holds `address`.
    pub fn at(&self, address: u64) -> Option<Symbol> {
        let entry = self.entry_at(address)?;
        Some(Symbol {
            name: String::from_utf8_lossy(&self.text[entry.name.clone()]).into_owned(),
            addresses: entry.addresses.clone(),
            kind: entry.kind,
        })
    }

    pub fn count(&self, name: &str) -> usize {
        self.entries.iter().filter(|it| &self.text[it.name.clone()] == name.as_bytes()).count()
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.entry_at(address)?;
        (entry.kind == SymbolKind::Function).then(|| entry.addresses.clone())
    }

    fn entry_at(&self, address: u64) -> Option<&TableEntry> {
        const DEEPEST_NESTING: usize = 16;
        let after = self.entries.partition_point(|entry| entry.addresses.start <= address);
        let mut nearest = self.entries[..after].iter().rev().take(DEEPEST_NESTING);
        nearest.find(|entry| entry.addresses.contains(&address))
    }
}

fn elf_entry(symbol: &object::Symbol<'_, '_>, kind: SymbolKind, file: &[u8]) -> Option<TableEntry> {
    symbol.section_index()?;
    let versioned = symbol.name_bytes().ok()?;
    let name = versioned.split(|&byte| byte == b'@').next()?;
    TableEntry::new(
        symbol.address()..symbol.address().checked_add(symbol.size())?,
        name,
        file,
        kind,
    )
}
