//! Which processes are targets, as they fork, exec and end.

use std::collections::BTreeSet;

use fsprof_analysis::address_space::AddressSpaces;
use fsprof_analysis::tally::Tally;
use fsprof_capture::event::Change;
use fsprof_capture::live::{ProcessTree, procfs};
use rustc_hash::FxHashSet;

/// Passes on to the tally the changes of targets, and looks each target up when first met.
pub(crate) struct TargetProcesses {
    /// `None` if all are.
    targets: Option<FxHashSet<u32>>,
    /// Those that are not known to have ended. Empty if all processes are targets.
    running: BTreeSet<u32>,
    /// The children that fsprof had before it started any.
    strangers: Vec<u32>,
    /// Those whose state the tally has in full.
    described: FxHashSet<u32>,
    /// Those that were described before sideband records were lost.
    doubted: FxHashSet<u32>,
    own_pid: u32,
    /// The most recent, for a process that has gone.
    ipc_namespace: u64,
}

impl TargetProcesses {
    pub(crate) fn new(listed: Option<&[u32]>) -> Self {
        Self {
            targets: listed.map(|pids| pids.iter().copied().collect()),
            running: listed.into_iter().flatten().copied().collect(),
            strangers: listed.map(|_| ProcessTree::read().own_children()).unwrap_or_default(),
            described: FxHashSet::default(),
            doubted: FxHashSet::default(),
            own_pid: std::process::id(),
            ipc_namespace: procfs::ipc_namespace(std::process::id()).unwrap_or(0),
        }
    }

    pub(crate) fn add(&mut self, pid: u32) {
        if let Some(targets) = &mut self.targets {
            targets.insert(pid);
            self.running.insert(pid);
        }
    }

    pub(crate) fn running(&self) -> &BTreeSet<u32> {
        &self.running
    }

    /// Asks the kernel, since the record of an exit can be lost.
    pub(crate) fn any_runs(&mut self) -> bool {
        while self.running.first().is_some_and(|&pid| !procfs::is_running(pid)) {
            self.running.pop_first();
        }
        !self.running.is_empty()
    }

    /// Finds the targets whose births or ends went unannounced. A command's orphans are fsprof's.
    pub(crate) fn recount(&mut self) {
        if self.targets.is_none() {
            return;
        }
        let roots = self.running.iter().copied().chain([self.own_pid]);
        for pid in ProcessTree::read().below(roots, &self.strangers) {
            self.add(pid);
        }
        self.running.retain(|&pid| procfs::is_running(pid));
    }

    /// Whether the process is a target. If so, the tally now knows it.
    pub(crate) fn meet(&mut self, pid: u32, tally: &mut Tally) -> bool {
        let is_target = self.includes(pid);
        if is_target && self.described.insert(pid) {
            for change in procfs::describe(pid) {
                self.pass_on(change, tally);
            }
        }
        is_target
    }

    pub(crate) fn apply(&mut self, change: Change, tally: &mut Tally) {
        let is_followed = match change {
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.fork(pid, parent_pid, tally)
            }
            Change::Exec { pid, .. } if self.includes(pid) => {
                self.described.insert(pid);
                true
            }
            Change::Exec { .. } => false,
            Change::Exit { pid, tid } => {
                if pid == tid && self.running.contains(&pid) && !procfs::is_running(pid) {
                    self.running.remove(&pid);
                }
                // Even a process that is in doubt is over when it ends.
                tally.spaces.knows(pid)
            }
            Change::Map { pid, .. } | Change::Fork { pid, .. } | Change::Name { pid, .. } => {
                self.described.contains(&pid)
            }
        };
        if is_followed {
            self.pass_on(change, tally);
        }
    }

    /// After sideband records were lost, every process is looked up anew.
    pub(crate) fn doubt_all(&mut self) {
        self.doubted.extend(self.described.drain());
    }

    /// Lets go of the processes that ended long ago.
    pub(crate) fn prune(&mut self, spaces: &AddressSpaces) {
        let is_gone = |&pid: &u32| !spaces.knows(pid);
        for pid in self.described.extract_if(is_gone).chain(self.doubted.extract_if(is_gone)) {
            self.targets.iter_mut().for_each(|targets| _ = targets.remove(&pid));
        }
    }

    /// Unless listed, fsprof leaves itself out: decoding its own samples would only make more.
    fn includes(&self, pid: u32) -> bool {
        pid != 0 && self.targets.as_ref().map_or(pid != self.own_pid, |it| it.contains(&pid))
    }

    fn fork(&mut self, pid: u32, parent: u32, tally: &mut Tally) -> bool {
        let is_target = self.meet(parent, tally) || parent == self.own_pid && self.includes(pid);
        if is_target {
            self.add(pid);
            self.described.insert(pid);
        } else {
            // The pid may once have been a target's.
            self.targets.iter_mut().for_each(|targets| _ = targets.remove(&pid));
            self.running.remove(&pid);
            self.described.remove(&pid);
        }
        is_target
    }

    fn pass_on(&mut self, mut change: Change, tally: &mut Tally) {
        if let Change::Map { pid, mapping } = &mut change
            && mapping.is_sysv()
        {
            self.ipc_namespace = procfs::ipc_namespace(*pid).unwrap_or(self.ipc_namespace);
            mapping.ipc_namespace = self.ipc_namespace;
        }
        tally.apply(change);
    }
}

#[cfg(test)]
mod tests {
    use fsprof_analysis::address_space::REMEMBERED_EXITS;
    use fsprof_analysis::tally::Limits;
    use fsprof_capture::event::NoBinaries;

    use super::*;

    #[test]
    fn children_that_end_after_lost_records_leave_nothing_behind() {
        // Above the highest pid that Linux gives.
        const PARENT: u32 = 1 << 23;
        let mut tally = Tally::new(64, 1, Limits::live(1), Box::new(NoBinaries));
        let mut members = TargetProcesses::new(Some(&[PARENT]));
        members.apply(Change::Exec { pid: PARENT, name: "parent".into() }, &mut tally);
        for pid in PARENT + 1..PARENT + 2000 {
            let fork = Change::Fork { pid, tid: pid, parent_pid: PARENT, parent_tid: PARENT };
            members.apply(fork, &mut tally);
            members.doubt_all();
            members.apply(Change::Exit { pid, tid: pid }, &mut tally);
            members.prune(&tally.spaces);
        }
        assert_eq!(tally.thread_table.living().collect::<Vec<_>>(), [(PARENT, PARENT)]);
        let kept = [members.targets.unwrap().len(), members.doubted.len()];
        assert_eq!(kept, [1 + REMEMBERED_EXITS; 2]);
    }
}
