//! Live sampling. A `source` opens events on a `scope`. `bpf` counts their samples in the kernel,
//! and the `sideband` tells of mappings and threads. `caches` and `wait_sampler` measure what no
//! sample shows.

pub mod allocators;
pub mod bpf;
pub mod caches;
pub mod files;
pub mod kernel_modules;
pub mod machine;
mod process_tree;
pub mod procfs;
pub mod scope;
pub mod sideband;
pub mod source;
pub mod stack_timer;
pub mod target;
pub mod wait_sampler;

pub use self::bpf::kernel_memory;
pub use self::process_tree::ProcessTree;
pub use self::scope::{MissingPrivilege, check_descriptors};
pub use self::source::Rate;
pub use self::target::{SHARE_PIDS, Target};
