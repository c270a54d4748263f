//! Containers and pods: from a name to a cgroup, and from a process back to a name.

mod container_tasks;
mod directory;
mod engine;
mod id;
mod kubelet;
mod lookup;
mod memory;
mod select;
mod unix_socket;

pub use self::container_tasks::ContainerTasks;
pub use self::kubelet::PodName;
pub use self::select::{find_container, find_pod};
