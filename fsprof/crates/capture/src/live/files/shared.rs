//! Identifies the file behind a shared mapping by `stat`.
//!
//! The kernel's own numbers would not do. They are equal for a file and its copy in a btrfs
//! snapshot, and on overlayfs some kernels give perf other ones than `/proc`.

use std::fs;
use std::path::PathBuf;

use fsprof_binary::image::Root;
use rustc_hash::FxHashMap;

use super::inode;
use crate::event::{FileId, Mapping};
use crate::live::procfs::map_files_link;

const MOST_REMEMBERED: usize = 1024;
/// Memory that is in no file system of the user's.
const INTERNAL: [&str; 4] = ["/SYSV", "/memfd:", "/dev/zero", "/anon_hugepage"];

#[derive(Default)]
pub(crate) struct SharedFiles {
    /// The latest process to map each, and the answer for it.
    latest: FxHashMap<(FileId, PathBuf), (u32, FileId)>,
}

impl SharedFiles {
    pub(crate) fn identify(&mut self, pid: u32, mapping: &Mapping) -> Option<FileId> {
        let (announced, path) = (mapping.file?, mapping.former_path());
        let is_internal =
            |start: &&str| path.as_os_str().as_encoded_bytes().starts_with(start.as_bytes());
        if path.is_relative() || INTERNAL.iter().any(is_internal) {
            return Some(announced);
        }
        if self.latest.len() >= MOST_REMEMBERED {
            self.latest.clear();
        }
        let latest = self.latest.entry((announced, path.into())).or_insert((0, announced));
        if latest.0 != pid {
            // A process that has gone most likely had the file of the one before it.
            *latest = (pid, look_up(pid, mapping, announced).unwrap_or(latest.1));
        }
        Some(latest.1)
    }
}

fn look_up(pid: u32, mapping: &Mapping, announced: FileId) -> Option<FileId> {
    let (link, path) = (map_files_link(pid, mapping), mapping.former_path());
    let by_link = || {
        // Some kernels announce only the part of a path that lies within an overlay.
        fs::read_link(&link)
            .ok()
            .filter(|now| now.ends_with(mapping.path.strip_prefix("/").unwrap_or(path)))?;
        let found = inode::by_stat(&fs::metadata(&link).ok()?);
        // On one device, another inode is another file that has taken the name and the address.
        ((found.major, found.minor) != (announced.major, announced.minor) || found == announced)
            .then_some(found)
    };
    let by_name = || {
        let root = Root::of_process(pid).unwrap_or_default();
        Some(inode::by_stat(&root.metadata(path).ok()?)).filter(|it| it.inode == announced.inode)
    };
    by_link().or_else(by_name)
}
