//! Reads binaries: ELF files, their debug files, the running kernel, and the instructions in them.
//!
//! | Module | Job |
//! |---|---|
//! | [`image`] | Opens a binary, the kernel or generated code, and finds its symbols and debug info. |
//! | [`btf`] | Reads the kernel's own type information. |
//! | [`instructions`] | Decodes x86-64 and A64 into one form, and compiles the recipes by which a timer sample gets its addresses. |
//!
//! It knows no process and no profile, and depends on no other stage.

#![expect(clippy::missing_errors_doc, reason = "each error says its own cause and cure")]
#![expect(clippy::must_use_candidate, reason = "only fsprof's own crates call this one")]

pub mod btf;
pub mod image;
pub mod instructions;
pub mod shared_memory;
