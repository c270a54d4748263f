//! What the kernel tells of processes and their mappings, live or in a recording.

use std::ffi::OsStr;
use std::hash::Hash;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Which file or memory object is behind a mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// A path, a name such as `[heap]`, or empty for anonymous memory.
    pub path: PathBuf,
    pub file: Option<FileId>,
    /// Tells apart the files that have had one inode number. Only the kernel's records give it.
    pub inode_generation: Option<u64>,
    /// When it was made, on the clock of [`crate::perf::now_ns`], if a live run saw that.
    pub made_ns: Option<NonZeroU64>,
    /// Recordings can give this in place of `file`.
    pub build_id: Option<Vec<u8>>,
    pub executable: bool,
    pub writable: bool,
    pub shared: bool,
    /// Tells apart SysV segments, whose ids repeat across IPC namespaces. 0 if unknown.
    pub ipc_namespace: u64,
}

impl Mapping {
    /// The path without the mark that the kernel adds once the file has lost it.
    pub fn former_path(&self) -> &Path {
        let path = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
    }

    /// Equal for two mappings that put the same thing at any address that both cover, as before and
    /// after `mprotect`. `None` for anonymous memory.
    pub fn contents(&self) -> Option<impl Eq + Hash> {
        let place = self.start.wrapping_sub(self.file_offset);
        (self.file.is_some() || self.path.is_absolute())
            .then(|| (self.file, self.former_path().as_os_str(), place, self.shared))
    }

    pub fn is_sysv(&self) -> bool {
        self.path.as_os_str().as_encoded_bytes().starts_with(b"/SYSV")
    }
}

/// The pid under which the kernel's own mappings are announced.
pub const KERNEL_PID: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Replaces whatever the process had at those addresses.
    Map {
        pid: u32,
        mapping: Mapping,
    },
    /// A new thread, and a new process if `pid` is not `parent_pid`.
    Fork {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    Exec {
        pid: u32,
        name: String,
    },
    Name {
        pid: u32,
        tid: u32,
        name: String,
    },
    Exit {
        pid: u32,
        tid: u32,
    },
}
