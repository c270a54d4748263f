//! Finds, in `/proc`, the processes that descend from others.

use std::collections::BTreeMap;
use std::iter::successors;

use rustc_hash::FxHashSet;

use super::procfs;

/// Who is whose child, at one moment.
pub struct ProcessTree {
    parents: BTreeMap<u32, u32>,
    children: BTreeMap<u32, Vec<u32>>,
    own_pid: u32,
}

impl ProcessTree {
    pub fn read() -> Self {
        Self::new(procfs::parents().collect(), std::process::id())
    }

    fn new(parents: BTreeMap<u32, u32>, own_pid: u32) -> Self {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for (&child, &parent) in &parents {
            children.entry(parent).or_default().push(child);
        }
        Self { parents, children, own_pid }
    }

    /// A shell hands fsprof children that are not its command's, such as the `tee` of `2> >(tee)`.
    pub fn own_children(&self) -> Vec<u32> {
        self.children.get(&self.own_pid).cloned().unwrap_or_default()
    }

    /// All that descends from `roots` but not from `strangers`, parents first. fsprof and what
    /// started it are left out: those wait for the run to end.
    pub fn below(&self, roots: impl IntoIterator<Item = u32>, strangers: &[u32]) -> Vec<u32> {
        let mut found: Vec<_> = roots.into_iter().collect();
        let mut seen: FxHashSet<_> = found.iter().chain(strangers).copied().collect();
        let (root_count, mut next) = (found.len(), 0);
        while let Some(parent) = found.get(next) {
            let children = self.children.get(parent).into_iter().flatten();
            found.extend(children.filter(|&&child| seen.insert(child)));
            next += 1;
        }
        // Pids that were reused while `/proc` was read can form a loop.
        let lineage = successors(Some(self.own_pid), |pid| self.parents.get(pid).copied());
        let lineage: Vec<_> = lineage.take(self.parents.len()).collect();
        found.into_iter().skip(root_count).filter(|pid| !lineage.contains(pid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 1 started a server (2) and a shell (5), which runs fsprof (7) through sudo (6).
    fn machine() -> ProcessTree {
        let parents = [(2, 1), (3, 9), (9, 2), (5, 1), (6, 5), (7, 6), (8, 5), (10, 7), (11, 10)];
        ProcessTree::new(parents.into_iter().chain([(12, 7)]).collect(), 7)
    }

    #[test]
    fn descendants_come_once_and_after_their_parents() {
        assert_eq!(machine().below([2], &[]), [9, 3]);
        assert_eq!(machine().below([2, 9], &[]), [3]);
    }

    #[test]
    fn fsprof_and_what_waits_for_it_are_no_descendants() {
        assert_eq!(machine().below([5], &machine().own_children()), [8]);
    }

    #[test]
    fn strangers_take_their_children_with_them() {
        assert_eq!(machine().below([7], &[10]), [12]);
    }

    #[test]
    fn a_running_child_is_found() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let found = ProcessTree::read().own_children();
        assert!(procfs::is_running(child.id()));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(found.contains(&child.id()) && !procfs::is_running(child.id()), "{found:?}");
    }
}
