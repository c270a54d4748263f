//! Notices when a target process leaves the cgroup that events are opened on.

use std::collections::BTreeSet;

use fsprof_capture::cgroup::{Cgroup, Hierarchy};
use fsprof_capture::live::procfs;

pub struct CgroupMoves(Hierarchy);

impl CgroupMoves {
    pub fn new() -> Option<Self> {
        Hierarchy::find().ok().map(Self)
    }

    pub fn any_left(&self, cgroup: &Cgroup, pids: &BTreeSet<u32>) -> bool {
        let is_outside = |now: Cgroup| !now.directory().starts_with(cgroup.directory());
        // cgroup v1 shows a process that is exiting as in the root.
        pids.iter().any(|&pid| self.0.of(pid).is_ok_and(is_outside) && procfs::is_alive(pid))
    }

    /// The narrowest cgroup that now holds these processes, unless that is the whole machine.
    pub fn enclosing(&self, pids: &BTreeSet<u32>) -> Option<Cgroup> {
        self.0.enclosing(pids.iter().copied().filter(|&pid| procfs::is_alive(pid)))
    }
}
