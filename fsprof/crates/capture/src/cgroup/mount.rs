//! Reads the kernel's two accounts of cgroups: `mountinfo` and `/proc/PID/cgroup`.
//!
//! Both give paths from the root of the reader's cgroup namespace, so a path that lies outside it
//! starts with `/..`.

use std::path::{Component, Path, PathBuf};

use procfs::process::MountInfo;

const CONTROLLER: &str = "perf_event";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

impl Version {
    /// The kernel moves the controller out of v2 when a v1 hierarchy takes it.
    pub(crate) fn of_controller(memberships: &str) -> Self {
        if Self::V1.path_in(memberships).is_some() { Self::V1 } else { Self::V2 }
    }

    /// Picks this version's path from the text of a `/proc/PID/cgroup`.
    pub(crate) fn path_in(self, memberships: &str) -> Option<&Path> {
        memberships.lines().find_map(|line| {
            let (_, rest) = line.split_once(':')?;
            let (controllers, path) = rest.split_once(':')?;
            let is_ours = match self {
                Self::V1 => controllers.split(',').any(|name| name == CONTROLLER),
                Self::V2 => controllers.is_empty(),
            };
            is_ours.then(|| Path::new(path.strip_suffix(" (deleted)").unwrap_or(path)))
        })
    }

    fn is_mounted_by(self, mount: &MountInfo) -> bool {
        match self {
            Self::V1 => mount.fs_type == "cgroup" && mount.super_options.contains_key(CONTROLLER),
            Self::V2 => mount.fs_type == "cgroup2",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mount {
    pub(crate) point: PathBuf,
    /// The cgroup that appears at `point`.
    pub root: PathBuf,
}

impl Mount {
    /// The mount that shows the most of the hierarchy.
    pub(crate) fn widest(mountinfo: &str, version: Version) -> Option<Self> {
        mountinfo
            .lines()
            .filter_map(|line| MountInfo::from_line(line).ok())
            .filter(|mount| version.is_mounted_by(mount))
            .map(|mount| Self {
                point: unescape(&mount.mount_point.to_string_lossy()),
                root: unescape(&mount.root),
            })
            .min_by_key(|mount| (depth(&mount.root), mount.point.components().count()))
    }

    /// How many levels lie between the mount point and the namespace's root below it.
    pub(crate) fn levels_above_namespace(&self) -> usize {
        let climbs_only = !self.root.components().any(|part| matches!(part, Component::Normal(_)));
        if climbs_only { depth(&self.root).unsigned_abs() } else { 0 }
    }
}

fn depth(path: &Path) -> isize {
    let step = |part| match part {
        Component::Normal(_) => 1,
        Component::ParentDir => -1,
        _ => 0,
    };
    path.components().map(step).sum()
}

/// `mountinfo` writes these characters in octal. The backslash must come last.
fn unescape(field: &str) -> PathBuf {
    [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")]
        .iter()
        .fold(field.to_owned(), |text, (code, plain)| text.replace(code, plain))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HYBRID: &str = "4:memory:/a\n1:name=systemd:/b\n0::/c:d\n";
    const LEGACY: &str = "5:cpu,perf_event:/docker/e\n0::/f\n";

    #[test]
    fn follows_the_controller() {
        for (memberships, version, path) in [
            (HYBRID, Version::V2, "/c:d"),
            (LEGACY, Version::V1, "/docker/e"),
            ("0::/gone (deleted)\n", Version::V2, "/gone"),
        ] {
            assert_eq!(Version::of_controller(memberships), version);
            assert_eq!(version.path_in(memberships), Some(Path::new(path)));
        }
    }

    #[test]
    fn takes_the_mount_that_shows_the_most() {
        let mountinfo = "\
1 0 0:1 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu
2 0 0:2 /a\\134x2db /sys/fs/cgroup/perf_event rw - cgroup cgroup rw,perf_event
3 0 0:3 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
4 0 0:3 /../.. /the\\040host rw - cgroup2 cgroup2 rw";
        let v1 = Mount::widest(mountinfo, Version::V1).unwrap();
        assert_eq!((v1.root.to_str(), v1.levels_above_namespace()), (Some("/a\\x2db"), 0));
        let v2 = Mount::widest(mountinfo, Version::V2).unwrap();
        assert_eq!((v2.point.to_str(), v2.levels_above_namespace()), (Some("/the host"), 2));
        assert_eq!(Mount::widest("", Version::V2), None);
    }
}
