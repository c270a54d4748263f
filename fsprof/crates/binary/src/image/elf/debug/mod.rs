//! An ELF file's debug info: finding the files that hold it, and loading them.

pub(crate) mod advice;
pub(crate) mod debuginfod;
pub(crate) mod dwarf;
pub(crate) mod search;
pub(crate) mod split;
