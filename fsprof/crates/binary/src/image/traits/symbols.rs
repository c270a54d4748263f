//! The names of an image's functions and variables.

use std::ops::Range;

/// It may have to find the debug file first, and so to wait for a server.
pub trait Symbols {
    fn symbol_at(&self, address: u64) -> Option<Symbol>;

    /// The address of a symbol that other modules can link to. It looks for no debug file.
    fn export(&self, _name: &str) -> Option<u64> {
        None
    }

    /// The thread-local at `offset` in the image's block, unless another has the same name.
    fn thread_local_at(&self, _offset: u64) -> Option<Symbol> {
        None
    }
}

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
