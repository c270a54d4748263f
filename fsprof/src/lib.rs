//! fsprof finds the struct fields that threads fight over.
//!
//! The command line is its interface: see `fsprof --help`.

mod analysis;
mod btf;
mod cgroup;
mod cli;
mod code;
mod container;
mod diff;
mod doctor;
mod image;
mod line_size;
mod live;
mod number;
mod perf;
mod profile;
mod recording;
mod render;
mod report;
mod runtime;
mod serve;
mod shared_memory;
mod space;
mod spe;
mod symbols;
mod tally;
mod top;

pub use cli::{command, main};
