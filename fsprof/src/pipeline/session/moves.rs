//! Notices when a thread of the target leaves the cgroup that events are opened on.

use std::collections::BTreeSet;

use fsprof_capture::cgroup::{Cgroup, Hierarchy};
use fsprof_capture::live::procfs;

pub(crate) struct CgroupMoves(Hierarchy);

impl CgroupMoves {
    pub(crate) fn new() -> Option<Self> {
        Hierarchy::find().ok().map(Self)
    }

    pub(crate) fn any_left(&self, cgroup: &Cgroup, tids: &[u32]) -> bool {
        let is_outside = |now: Cgroup| !now.directory().starts_with(cgroup.directory());
        // cgroup v1 shows a thread that is exiting as in the root.
        tids.iter().any(|&tid| self.0.of(tid).is_ok_and(is_outside) && procfs::is_alive(tid))
    }

    /// The narrowest cgroup that now holds these processes, unless that is the whole machine.
    pub(crate) fn enclosing(&self, pids: &BTreeSet<u32>) -> Option<Cgroup> {
        self.0.enclosing(pids.iter().copied().filter(|&pid| procfs::is_alive(pid)))
    }
}
