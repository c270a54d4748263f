//! What every source gives: samples, and what the kernel tells of processes and their mappings.

pub mod record;
mod stack_copy;

use std::ffi::OsStr;
use std::hash::Hash;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use fsprof_binary::image::Image;
use fsprof_common::sighting::Entry;
use fsprof_profile::DropReason;

pub use self::stack_copy::StackCopy;

/// Return addresses, the innermost first.
pub type CallChain = Arc<Vec<u64>>;

/// A source gives these in order of time.
pub enum CaptureEvent {
    Change(Change),
    /// With the calls that led to it, if the source has them.
    Entry(Entry, Option<CallChain>),
    Lost(DropReason, u64),
}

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

/// Finds the file behind an executable mapping. It is asked as soon as the mapping is seen.
pub trait Binaries: Send {
    /// Gives the same `Arc` for the same file. An error says why it cannot be used, and the cure.
    fn open(&mut self, pid: u32, mapping: &Mapping) -> Result<Arc<dyn Image>>;

    /// What tells the file behind a shared mapping from all others.
    fn identify(&mut self, _pid: u32, mapping: &Mapping) -> Option<FileId> {
        mapping.file
    }
}

/// For events that have no files behind them, as a simulated machine's.
pub struct NoBinaries;

impl Binaries for NoBinaries {
    fn open(&mut self, _: u32, _: &Mapping) -> Result<Arc<dyn Image>> {
        anyhow::bail!("there are no files")
    }
}
