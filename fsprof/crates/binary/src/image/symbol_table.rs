//! A table of symbols, sorted by address, for any format to fill.

use std::cmp::Reverse;
use std::ops::Range;

use super::bytes::Bytes;
use super::traits::{Symbol, SymbolKind};

#[derive(Clone, Debug)]
pub(crate) struct TableEntry {
    pub addresses: Range<u64>,
    /// Where the name lies in the table's text.
    name: Range<usize>,
    pub kind: SymbolKind,
}

impl TableEntry {
    /// `name` must be a part of `text`, and not be empty.
    pub(crate) fn new(
        addresses: Range<u64>,
        name: &[u8],
        text: &[u8],
        kind: SymbolKind,
    ) -> Option<Self> {
        let start = text.element_offset(name.first()?)?;
        Some(Self { addresses, name: start..start + name.len(), kind })
    }
}

#[derive(Debug, Default)]
pub(crate) struct SymbolTable {
    text: Bytes,
    entries: Vec<TableEntry>,
}

impl SymbolTable {
    /// Of aliases, the first that people would know is kept: `malloc`, not `__libc_malloc`.
    pub(crate) fn new(text: Bytes, mut entries: Vec<TableEntry>) -> Self {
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

    /// The innermost symbol that holds `address`.
    pub(crate) fn at(&self, address: u64) -> Option<Symbol> {
        let entry = self.entry_at(address)?;
        Some(Symbol {
            name: String::from_utf8_lossy(&self.text[entry.name.clone()]).into_owned(),
            addresses: entry.addresses.clone(),
            kind: entry.kind,
        })
    }

    pub(crate) fn count(&self, name: &str) -> usize {
        self.entries.iter().filter(|it| &self.text[it.name.clone()] == name.as_bytes()).count()
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<Range<u64>> {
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
