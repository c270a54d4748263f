//! Live profiling. A [`Session`] opens a `source` on a `scope`, and drains what `bpf` has counted
//! and what the `sideband` tells into a tally. The timer also needs `recipes`, and `watch` to see
//! lines change hands, and `caches` for what that costs.

mod bpf;
mod caches;
mod files;
mod kernel_modules;
mod machine;
pub mod probe;
pub(crate) mod procfs;
mod recipes;
mod scope;
mod session;
mod sideband;
mod sleepers;
mod source;
mod target;
mod tree;
#[cfg(test)]
mod truth;
mod wake;
pub(crate) mod watch;

pub use self::bpf::kernel_memory;
pub use self::scope::{Denied, check_descriptors};
pub use self::session::{Options, Session, Unnamed};
pub use self::source::Rate;
pub use self::target::{SHARE_PIDS, Target};
pub use self::tree::Tree;
