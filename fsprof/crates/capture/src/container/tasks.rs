//! Remembers which container each sampled thread ran in. Only a live process can be asked, and
//! many are gone by the time of the report.

use std::fs;

use fsprof_profile::{Profile, Thread};
use rustc_hash::{FxHashMap, FxHashSet};

use super::id::ContainerId;
use super::lookup::NameLookup;
use super::names::ContainerNames;
use crate::cgroup::{Cgroup, Hierarchy};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ContainerTask {
    container: Option<(ContainerId, Cgroup)>,
    container_pid: Option<u32>,
}

#[derive(Debug, Default)]
pub struct ContainerTasks {
    hierarchy: Option<Hierarchy>,
    /// The container that holds all that is sampled, if one does.
    only_container: Option<(ContainerId, Cgroup)>,
    /// By pid and tid. `None` if the process had gone.
    threads: FxHashMap<(u32, u32), Option<ContainerTask>>,
    noticed: usize,
    lookup: NameLookup,
}

impl ContainerTasks {
    /// `scope` is the cgroup to which sampling is confined.
    pub fn new(scope: Option<&Cgroup>) -> Self {
        let only_container = scope.cloned().and_then(in_container);
        Self { hierarchy: Hierarchy::find().ok(), only_container, ..Self::default() }
    }

    /// Takes the pid and tid of threads that have just been sampled for the first time.
    pub fn notice(&mut self, threads: impl IntoIterator<Item = (u32, u32)>) {
        let mut processes = FxHashMap::default();
        for (pid, tid) in threads {
            let found = processes.entry(pid).or_insert_with(|| self.look_up(pid)).clone();
            let container = found.as_ref().map_or(&self.only_container, |it| &it.container);
            if let Some((id, cgroup)) = container {
                self.lookup.add(id, cgroup);
            }
            let known = self.threads.entry((pid, tid)).or_default();
            *known = reconcile(known.take(), found);
            self.noticed += 1;
        }
        self.lookup.proceed();
    }

    /// How many threads it has been told of.
    pub fn noticed(&self) -> usize {
        self.noticed
    }

    /// Lets go of the others, once it knows more threads than these.
    pub fn keep_only(&mut self, threads: impl ExactSizeIterator<Item = (u32, u32)>) {
        if self.threads.len() > threads.len() {
            let kept: FxHashSet<_> = threads.collect();
            self.threads = self.threads.drain().filter(|(ids, _)| kept.contains(ids)).collect();
        }
    }

    pub fn forget(&mut self) {
        (self.threads, self.noticed) = (FxHashMap::default(), 0);
        self.lookup.start_window();
    }

    /// A copy that knows just these threads.
    #[must_use]
    pub fn of(&self, threads: &[Thread]) -> Self {
        let known = threads.iter().filter_map(|it| self.threads.get_key_value(&(it.pid, it.tid)));
        Self {
            threads: known.map(|(&ids, residence)| (ids, residence.clone())).collect(),
            only_container: self.only_container.clone(),
            ..Self::default()
        }
    }

    /// This asks the container engine for names, so it can take seconds.
    pub fn label(&self, profile: &mut Profile) {
        let mut names = None;
        for thread in &mut profile.threads {
            let residence = self.threads.get(&(thread.pid, thread.tid)).and_then(Option::as_ref);
            let container = residence.map_or(&self.only_container, |known| &known.container);
            thread.container_pid = residence.and_then(|known| known.container_pid);
            thread.container = container.as_ref().map(|(id, cgroup)| {
                names.get_or_insert_with(ContainerNames::read).describe(id, cgroup)
            });
        }
        let is_unnamed =
            profile.threads.iter().flat_map(|it| &it.container).any(|it| it.name.is_none());
        if let Some(engine_error) =
            names.as_ref().and_then(ContainerNames::engine_error).filter(|_| is_unnamed)
        {
            profile.notes.push(format!("Containers are shown by id: {engine_error}."));
        }
    }

    fn look_up(&self, pid: u32) -> Option<ContainerTask> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let pids = pids_by_namespace(&String::from_utf8_lossy(&status));
        let cgroup = self.hierarchy.as_ref().and_then(|hierarchy| hierarchy.of(pid).ok());
        let container = cgroup.and_then(in_container).or_else(|| self.only_container.clone());
        let is_contained = container.is_some() || pids.len() > 1;
        Some(ContainerTask {
            container,
            container_pid: pids.last().copied().filter(|_| is_contained),
        })
    }
}

fn in_container(cgroup: Cgroup) -> Option<(ContainerId, Cgroup)> {
    Some((ContainerId::around_cgroup(cgroup.directory())?, cgroup))
}

/// A profile cannot tell two holders of one pid apart, so what they do not share is unknown.
fn reconcile(
    earlier: Option<ContainerTask>,
    later: Option<ContainerTask>,
) -> Option<ContainerTask> {
    let (Some(earlier), Some(later)) = (&earlier, &later) else { return earlier.or(later) };
    let id = |residence: &ContainerTask| residence.container.as_ref().map(|(id, _)| id.clone());
    Some(ContainerTask {
        container: later.container.clone().filter(|_| id(earlier) == id(later)),
        container_pid: later.container_pid.filter(|&pid| earlier.container_pid == Some(pid)),
    })
}

/// From the text of `/proc/PID/status`; the outermost namespace first.
fn pids_by_namespace(status: &str) -> Vec<u32> {
    let line = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    line.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_pid_in_each_namespace() {
        assert_eq!(pids_by_namespace("Name:\tNSpid: 9\nNSpid:\t4112\t70\t1\n"), [4112, 70, 1]);
    }

    #[test]
    fn holders_of_one_pid_keep_only_what_they_share() {
        let living = |container_pid| Some(ContainerTask { container: None, container_pid });
        for (earlier, later, expected) in [
            (None, living(Some(1)), living(Some(1))),
            (living(Some(1)), None, living(Some(1))),
            (living(Some(1)), living(Some(1)), living(Some(1))),
            (living(Some(1)), living(Some(2)), living(None)),
        ] {
            assert_eq!(reconcile(earlier, later), expected);
        }
    }
}
