//! Finds the cgroup of a process, of a set of processes, or of a path that the user gave.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::directory::Cgroup;
use super::mount::{Mount, Version};

/// The mounted hierarchy that holds the `perf_event` controller.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    version: Version,
    mount: Mount,
    /// The directory of the cgroup namespace's root, if the mount shows cgroups above it.
    namespace_root: Option<PathBuf>,
}

impl Hierarchy {
    pub fn find() -> Result<Self> {
        let memberships = read("/proc/self/cgroup")?;
        let version = Version::of_controller(&memberships);
        let mount = Mount::widest(&read("/proc/self/mountinfo")?, version).context(
            "no cgroup file system with the perf_event controller is mounted: run `mount -t \
             cgroup2 none /sys/fs/cgroup`, or in a container mount the host's /sys/fs/cgroup",
        )?;
        let namespace_root = version
            .path_in(&memberships)
            .and_then(|own_path| find_namespace_root(&mount, own_path, std::process::id()));
        Ok(Self { version, mount, namespace_root })
    }

    pub fn version_name(&self) -> &'static str {
        match self.version {
            Version::V1 => "v1",
            Version::V2 => "v2",
        }
    }

    /// The widest cgroup in view.
    pub fn top(&self) -> Cgroup {
        Cgroup { directory: self.mount.point.clone() }
    }

    /// The cgroup of a process, or of a thread given its tid.
    pub fn of(&self, pid: u32) -> Result<Cgroup> {
        let memberships = read(&format!("/proc/{pid}/cgroup"))?;
        let path = self.version.path_in(&memberships);
        path.and_then(|path| self.locate(path)).with_context(|| {
            format!(
                "the cgroup of process {pid} is outside {}: mount the host's /sys/fs/cgroup",
                self.top()
            )
        })
    }

    /// The narrowest cgroup that holds every thread of these processes. `None` if that is the
    /// root, or cannot be told.
    pub fn enclosing(&self, pids: impl IntoIterator<Item = u32>) -> Option<Cgroup> {
        let mut cgroups = Vec::new();
        for pid in pids {
            match self.of(pid) {
                Ok(cgroup) => cgroups.push(cgroup),
                Err(_) if Path::new(&format!("/proc/{pid}")).exists() => return None,
                Err(_) => continue,
            }
            // Threads can be placed apart from their process, and can end while they are listed.
            cgroups.extend(tids_of(pid).filter_map(|tid| self.of(tid).ok()));
        }
        common_ancestor(&cgroups).filter(|cgroup| !cgroup.is_root())
    }

    /// Takes a path in the cgroup file system, or a path or whole line of `/proc/PID/cgroup`.
    pub fn resolve(&self, given: &Path) -> Result<Cgroup> {
        let line = given.to_str().filter(|text| text.starts_with(|c: char| c.is_ascii_digit()));
        let path = line.and_then(|line| line.splitn(3, ':').nth(2)).map_or(given, Path::new);
        let readings = [
            fs::canonicalize(path).ok(),
            self.locate(&Path::new("/").join(path)).map(|cgroup| cgroup.directory),
            Some(follow(&self.mount.point, path)),
        ];
        if let Some(directory) = readings.into_iter().flatten().find(|path| self.holds(path)) {
            return Ok(Cgroup { directory });
        }
        let (given, top) = (given.display(), self.top());
        if path.join("cgroup.procs").exists() {
            bail!("{given} is in a hierarchy that perf events cannot follow: use one under {top}");
        }
        bail!("there is no cgroup {given}: give a directory under {top}, or see /proc/PID/cgroup")
    }

    /// Turns a path as the kernel prints it into a directory.
    fn locate(&self, path: &Path) -> Option<Cgroup> {
        let directory = match &self.namespace_root {
            Some(root) => follow(root, path),
            None => follow(&self.mount.point, path.strip_prefix(&self.mount.root).ok()?),
        };
        directory.starts_with(&self.mount.point).then_some(Cgroup { directory })
    }

    fn holds(&self, directory: &Path) -> bool {
        let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
        directory.is_dir() && device(directory) == device(&self.mount.point)
    }
}

fn read(path: &str) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn tids_of(pid: u32) -> impl Iterator<Item = u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    tasks.filter_map(|task| task.file_name().to_str()?.parse().ok())
}

/// The kernel hides the names that lead down to the namespace's root, so look for the directory
/// at that depth under which this process is listed.
fn find_namespace_root(mount: &Mount, own_path: &Path, own_pid: u32) -> Option<PathBuf> {
    let levels = Some(mount.levels_above_namespace()).filter(|&levels| levels > 0)?;
    let top = vec![Cgroup { directory: mount.point.clone() }];
    (0..levels)
        .fold(top, |level, _| level.iter().flat_map(Cgroup::children).collect())
        .into_iter()
        .map(|candidate| candidate.directory)
        .find(|root| Cgroup { directory: follow(root, own_path) }.own_pids().contains(&own_pid))
}

/// Walks `path` from `start`, without asking the file system.
fn follow(start: &Path, path: &Path) -> PathBuf {
    let mut reached = start.to_owned();
    for part in path.components() {
        match part {
            Component::Normal(name) => reached.push(name),
            Component::ParentDir => _ = reached.pop(),
            _ => {}
        }
    }
    reached
}

fn common_ancestor(cgroups: &[Cgroup]) -> Option<Cgroup> {
    let mut ancestors = cgroups.first()?.directory.ancestors();
    let shared = ancestors.find(|path| cgroups.iter().all(|c| c.directory.starts_with(path)))?;
    Some(Cgroup { directory: shared.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hierarchy(point: &Path, root: &str, namespace_root: Option<&str>) -> Hierarchy {
        let mount = Mount { point: point.into(), root: root.into() };
        Hierarchy { version: Version::V2, mount, namespace_root: namespace_root.map(Into::into) }
    }

    fn tree(cgroups: &[(&str, &str)]) -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        for (path, pids) in cgroups {
            fs::create_dir_all(top.path().join(path)).unwrap();
            fs::write(top.path().join(path).join("cgroup.procs"), pids).unwrap();
        }
        top
    }

    #[test]
    fn locates_paths_from_any_namespace() {
        for (mount_root, namespace_root, path, expected) in [
            ("/", None, "/a/b", Some("/cg/a/b")),
            ("/", None, "/../neighbour", None),
            ("/docker/x", None, "/docker/x/a", Some("/cg/a")),
            ("/docker/x", None, "/docker/y", None),
            ("/../..", Some("/cg/pods/me"), "/", Some("/cg/pods/me")),
            ("/../..", Some("/cg/pods/me"), "/../you", Some("/cg/pods/you")),
            ("/../..", Some("/cg/pods/me"), "/../../system", Some("/cg/system")),
            ("/../..", Some("/cg/pods/me"), "/../../../above", None),
            ("/../..", None, "/../you", None),
        ] {
            let found = hierarchy(Path::new("/cg"), mount_root, namespace_root)
                .locate(Path::new(path))
                .map(|cgroup| cgroup.to_string());
            assert_eq!(found.as_deref(), expected, "{path} under {mount_root}");
        }
    }

    #[test]
    fn finds_the_namespace_root_by_its_own_pid() {
        let top = tree(&[("pods/you/init", "8\n"), ("pods/me/init", "0\n7\n")]);
        let mount = Mount { point: top.path().into(), root: "/../..".into() };
        let root = find_namespace_root(&mount, Path::new("/init"), 7);
        assert_eq!(root, Some(top.path().join("pods/me")));
    }

    #[test]
    fn resolves_every_spelling_of_a_path() {
        let top = tree(&[("a.slice/b", "5\n"), ("a.slice/b/c", "3\n0\n5\n")]);
        let hierarchy = hierarchy(top.path(), "/", None);
        let directory = top.path().join("a.slice/b");
        for given in [directory.to_str().unwrap(), "/a.slice/b", "a.slice/b/", "0::/a.slice/b"] {
            let cgroup = hierarchy.resolve(Path::new(given));
            assert_eq!(cgroup.as_ref().unwrap().directory(), directory, "{given}");
            assert_eq!(cgroup.unwrap().pids(), [3, 5]);
        }
        let error = hierarchy.resolve(Path::new("/absent")).unwrap_err();
        assert!(error.to_string().starts_with("there is no cgroup /absent"), "{error}");
    }

    #[test]
    fn ancestors_end_at_whole_names() {
        let cgroups = ["/cg/a/web", "/cg/a/web2/x"].map(|path| Cgroup { directory: path.into() });
        assert_eq!(common_ancestor(&cgroups).unwrap().directory(), Path::new("/cg/a"));
        assert_eq!(common_ancestor(&[]), None);
    }
}
