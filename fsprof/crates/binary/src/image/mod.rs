//! Images: the code, symbols and debug info of a binary, of the kernel, or of generated code.
//!
//! | Format | What it is |
//! |---|---|
//! | [`ElfImage`] | An executable, a library or the vdso. |
//! | [`KernelImage`] | The running kernel and its modules. |
//! | [`PerfMap`] | The names that a JIT compiler gives its code. |
//!
//! Each is an [`Image`], which is the sum of six traits: [`Segments`], [`Code`], [`CallFrames`],
//! [`Symbols`], [`Linkage`] and [`DebugInfo`]. A function that needs only one takes that one. A
//! new format is a new module that implements them; `perf_map` is the smallest example.
//!
//! Addresses here are the image's own, as its symbols give them. Opening an image is cheap and
//! keeps no descriptor; each index is built when it is first needed.

mod build_id;
mod bytes;
mod elf;
mod file_mapping;
mod kernel;
mod perf_map;
mod root;
mod symbol_table;
mod traits;

pub use self::build_id::BuildId;
pub use self::bytes::SectionReader;
pub use self::elf::ElfImage;
pub use self::elf::debug::debuginfod::{Debuginfod, abandon_downloads};
pub use self::file_mapping::release;
pub use self::kernel::{KernelImage, KernelMemory};
pub use self::perf_map::PerfMap;
pub use self::root::{Root, WeakRoot};
pub use self::traits::Linkage;
pub use self::traits::{
    CallFrames, Code, DebugInfo, Dwarf, FrameRule, GotEntry, Image, ReturnAddress, Segments,
    StackFrame, Symbol, SymbolKind, Symbols, ThreadLocalEntry,
};
