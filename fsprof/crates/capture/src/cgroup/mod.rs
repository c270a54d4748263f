//! Control groups: the scope to which the kernel can confine a perf event.

mod directory;
mod hierarchy;
mod mount;

pub use self::directory::Cgroup;
pub use self::hierarchy::{Hierarchy, tids_of};
