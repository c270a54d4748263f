//! One cgroup, as its directory shows it: its processes, and the cgroups below it.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// One cgroup of the hierarchy that holds the `perf_event` controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cgroup {
    pub(super) directory: PathBuf,
}

impl Cgroup {
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The descriptor that `perf_event_open` takes with `PERF_FLAG_PID_CGROUP`.
    pub fn open(&self) -> Result<File> {
        File::open(&self.directory).with_context(|| format!("cannot open the cgroup {self}"))
    }

    /// The processes in it and below it that fsprof's pid namespace shows, in ascending order.
    pub fn pids(&self) -> Vec<u32> {
        let mut pids: Vec<u32> = self.subtree().iter().flat_map(Self::own_pids).collect();
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    /// How many processes in it and below it fsprof's pid namespace hides. cgroup v1 does not tell.
    pub(crate) fn hidden_processes(&self) -> usize {
        self.subtree().iter().flat_map(Self::own_entries).filter(|&pid| pid == 0).count()
    }

    /// Whether any process is in it or below it. False once it has been removed.
    pub fn is_populated(&self) -> bool {
        match fs::read_to_string(self.directory.join("cgroup.events")) {
            Ok(events) => events.lines().any(|line| line == "populated 1"),
            Err(_) => !self.pids().is_empty(),
        }
    }

    /// Itself, then all its descendants, each after its parent.
    pub(crate) fn subtree(&self) -> Vec<Self> {
        let mut found = vec![self.clone()];
        let mut visited = 0;
        while let Some(parent) = found.get(visited) {
            found.extend(parent.children());
            visited += 1;
        }
        found
    }

    /// Whether it holds the whole machine. The top of a container's view does not.
    pub fn is_root(&self) -> bool {
        let has = |file: &str| self.directory.join(file).exists();
        has("release_agent") || (has("cgroup.controllers") && !has("cgroup.events"))
    }

    // A cgroup can be removed at any moment, and then it has no children and no processes.
    pub(super) fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| Self { directory: entry.path() })
            .collect()
    }

    pub(super) fn own_pids(&self) -> Vec<u32> {
        self.own_entries().into_iter().filter(|&pid| pid != 0).collect()
    }

    /// A process of another pid namespace is listed as 0.
    fn own_entries(&self) -> Vec<u32> {
        let list = fs::read_to_string(self.directory.join("cgroup.procs")).unwrap_or_default();
        list.lines().filter_map(|line| line.parse().ok()).collect()
    }
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.directory.display().fmt(f)
    }
}
