//! fsprof finds the struct fields that threads fight over.
//!
//! The command line is its interface: see `fsprof --help`. The stages are the crates in
//! `crates/`, and `pipeline` joins them.

mod cli;
mod doctor;
mod pipeline;
mod runtime;
mod serve;
mod top;

pub use cli::{command, main};
