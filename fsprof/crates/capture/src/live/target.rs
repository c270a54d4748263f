//! What to profile.

use anyhow::{Context, Result, ensure};

use super::process_tree::ProcessTree;
use super::procfs;
use crate::cgroup::{Cgroup, Hierarchy};

pub const SHARE_PIDS: &str = "run fsprof in the host's pid namespace, with `--pid host` for Docker or `hostPID: true` in a pod";

#[derive(Clone, Debug)]
pub enum Target {
    Machine,
    /// With all their descendants.
    Processes(Vec<u32>),
    /// A child that is started after sampling has begun.
    Command,
    Cgroup(Cgroup),
}

impl Target {
    /// Checks that the processes exist. A thread's id stands for its process.
    pub fn processes(ids: &[u32]) -> Result<Self> {
        let process_of = |&id: &u32| {
            procfs::process_of(id).with_context(|| {
                format!("there is no process {id}: look its id up with `pgrep` or `ps`")
            })
        };
        let mut pids = ids.iter().map(process_of).collect::<Result<Vec<_>>>()?;
        pids.sort_unstable();
        pids.dedup();
        Ok(Self::Processes(pids))
    }

    /// Fails if fsprof's pid namespace hides all of the cgroup, and gives a note if it hides some.
    pub fn check_visible(&self) -> Result<Option<String>> {
        let Some(cgroup) = self.as_cgroup() else { return Ok(None) };
        let hidden = if procfs::own_pid_namespace()? == 0 { 0 } else { cgroup.hidden_processes() };
        if hidden == 0 {
            return Ok(None);
        }
        ensure!(
            cgroup.pids().iter().any(|&pid| pid != std::process::id()),
            "the processes of {cgroup} are outside fsprof's pid namespace: {SHARE_PIDS}"
        );
        Ok(Some(format!(
            "Processes outside fsprof's pid namespace were not profiled ({hidden} at the start): \
             {SHARE_PIDS}."
        )))
    }

    pub fn as_cgroup(&self) -> Option<&Cgroup> {
        match self {
            Self::Cgroup(cgroup) => Some(cgroup),
            _ => None,
        }
    }

    /// The narrowest cgroup that holds the target, unless that is the whole machine.
    pub fn cgroup(&self) -> Option<Cgroup> {
        match self {
            Self::Machine => None,
            Self::Processes(pids) => Hierarchy::find().ok()?.enclosing(with_descendants(pids)),
            Self::Command => Hierarchy::find().ok()?.enclosing([std::process::id()]),
            Self::Cgroup(cgroup) => Some(cgroup.clone()),
        }
    }

    /// The processes that the user named, unless all that the events see are targets.
    pub fn listed(&self) -> Option<&[u32]> {
        match self {
            Self::Machine | Self::Cgroup(_) => None,
            Self::Processes(pids) => Some(pids),
            Self::Command => Some(&[]),
        }
    }
}

/// These processes, and those of their descendants that run.
pub fn with_descendants(pids: &[u32]) -> Vec<u32> {
    let tree = ProcessTree::read();
    let descendants = tree.below(pids.iter().copied(), &tree.own_children()).into_iter();
    pids.iter().copied().chain(descendants.filter(|&pid| procfs::is_running(pid))).collect()
}
