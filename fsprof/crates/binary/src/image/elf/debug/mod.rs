//! An ELF file's debug info: finding the files that hold it, and loading them.

pub mod advice;
pub mod debuginfod;
pub mod dwarf;
pub mod search;
pub mod split;
