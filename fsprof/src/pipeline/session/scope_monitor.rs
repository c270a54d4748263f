//! Notices when events have lost their cgroup or their CPUs, and counts the gaps that this leaves.
//!
//! The kernel says nothing when an event's CPU goes offline or its cgroup is removed. The event
//! just never counts again, even if the CPU comes back or the cgroup is made anew.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use fsprof_capture::cgroup::{Cgroup, tids_of};
use fsprof_capture::live::machine;

use super::moves::CgroupMoves;

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// With more threads than this, looks become rarer in proportion.
const THREADS_PER_LOOK: usize = 32;

/// The inodes of what events are opened on. A directory that is made anew gets another.
#[derive(Debug, Default, PartialEq, Eq)]
struct ScopeInodes {
    cpus: Vec<(u32, Option<u64>)>,
    cgroup: Option<u64>,
}

impl ScopeInodes {
    fn under(cgroup: Option<&Cgroup>) -> Option<Self> {
        let inode = |path: &Path| fs::metadata(path).ok().map(|directory| directory.ino());
        let cpus = aya::util::online_cpus().ok()?.into_iter();
        Some(Self {
            // The kernel removes this directory while a CPU is offline.
            cpus: cpus.map(|cpu| (cpu, inode(&machine::directory(cpu).join("topology")))).collect(),
            cgroup: cgroup.and_then(|cgroup| inode(cgroup.directory())),
        })
    }
}

pub(crate) struct ScopeMonitor {
    cgroup: Option<Cgroup>,
    /// Set if the cgroup was chosen only because the targets were in it.
    moves: Option<CgroupMoves>,
    inodes: ScopeInodes,
    looked: Instant,
    /// How many the last look had to check.
    threads: usize,
    /// The last moment at which nothing was being missed, if something is now.
    blind_since: Option<Instant>,
    stoppage: Option<String>,
    gaps: u32,
    blind: Duration,
}

impl ScopeMonitor {
    /// Call this before opening the events, so that no change can slip in between.
    pub(crate) fn new(cgroup: Option<Cgroup>, follows_processes: bool) -> Self {
        Self {
            inodes: ScopeInodes::under(cgroup.as_ref()).unwrap_or_default(),
            cgroup,
            moves: follows_processes.then(CgroupMoves::new).flatten(),
            looked: Instant::now(),
            threads: 0,
            blind_since: None,
            stoppage: None,
            gaps: 0,
            blind: Duration::ZERO,
        }
    }

    pub(crate) fn cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref()
    }

    /// Why nothing is being sampled.
    pub(crate) fn stoppage(&self) -> Option<&str> {
        self.stoppage.as_deref()
    }

    /// Whether the events must be opened anew. If so, [`Self::reopened`] is told how that went.
    pub(crate) fn is_stale(&mut self, targets: &BTreeSet<u32>) -> bool {
        let looks = u32::try_from(self.threads / THREADS_PER_LOOK + 1).unwrap_or(u32::MAX);
        if self.looked.elapsed() < LOOK_EVERY * looks {
            return false;
        }
        let last_look = std::mem::replace(&mut self.looked, Instant::now());
        if let (Some(moves), Some(cgroup)) = (&self.moves, &self.cgroup) {
            let tids: Vec<_> = targets.iter().copied().flat_map(tids_of).collect();
            self.threads = tids.len();
            if moves.any_left(cgroup, &tids) {
                self.cgroup = moves.enclosing(targets);
            }
        }
        let Some(inodes) = ScopeInodes::under(self.cgroup()) else { return false };
        if let Some(cgroup) = self.cgroup().filter(|_| inodes.cgroup.is_none()) {
            self.stoppage = Some(format!("the cgroup {cgroup} is gone; waiting for its return"));
            return false;
        }
        if std::mem::replace(&mut self.inodes, inodes) != self.inodes {
            self.blind_since.get_or_insert(last_look);
        }
        self.blind_since.is_some()
    }

    pub(crate) fn reopened(&mut self, outcome: anyhow::Result<()>) {
        self.stoppage = outcome.err().map(|error| format!("cannot resume sampling: {error:#}"));
        if let Some(since) = self.blind_since.take_if(|_| self.stoppage.is_none()) {
            self.gaps += 1;
            self.blind += since.elapsed();
        }
    }

    /// What a reader must know of this window.
    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let gaps = (self.gaps > 0).then(|| {
            format!(
                "Gaps in sampling: {}, of at most {:.1} s in all. A CPU went offline or came \
                 online, the target moved to another cgroup, or the cgroup was made anew, as \
                 when a container restarts.",
                self.gaps,
                self.blind.as_secs_f64()
            )
        });
        let stop = self.blind_since.zip(self.stoppage()).map(|(since, reason)| {
            format!("The last {:.1} s were not sampled: {reason}.", since.elapsed().as_secs_f64())
        });
        gaps.into_iter().chain(stop)
    }

    pub(crate) fn start_window(&mut self) {
        (self.gaps, self.blind) = (0, Duration::ZERO);
    }
}
