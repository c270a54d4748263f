//! Containers and pods: from a name to a cgroup, and from a process back to a name.

mod engine;
mod id;
mod kubelet;
mod lookup;
mod name_cache;
mod names;
mod select;
mod tasks;
mod unix_socket;

pub use self::kubelet::PodName;
pub use self::select::{find_container, find_pod};
pub use self::tasks::ContainerTasks;
