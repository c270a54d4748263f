//! The directory that a process sees as `/`, and opening files without ever leaving it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

/// Open roots by mount and inode, so that all processes of a container share one descriptor.
static OPEN: Mutex<BTreeMap<(u64, u64), Weak<OwnedFd>>> = Mutex::new(BTreeMap::new());

/// By default, fsprof's own root.
#[derive(Clone, Debug, Default)]
pub struct Root(Option<Arc<OwnedFd>>);

/// Refers to a root without keeping its file system busy.
#[derive(Debug, Default)]
pub struct WeakRoot(Weak<OwnedFd>);

impl WeakRoot {
    /// fsprof's own root, once nothing else holds this one.
    pub fn upgrade(&self) -> Root {
        Root(self.0.upgrade())
    }
}

impl Root {
    pub fn of_process(pid: u32) -> io::Result<Self> {
        Self::at(Path::new(&format!("/proc/{pid}/root")))
    }

    pub fn at(directory: &Path) -> io::Result<Self> {
        Self::default().enter(directory)
    }

    /// A directory of this root, as a root. It stays readable when its mount namespace ends.
    pub fn enter(&self, directory: &Path) -> io::Result<Self> {
        let directory = self.locate(directory, OFlags::DIRECTORY)?;
        let key = identity(&directory)?;
        if key == identity(&Self::default().locate(Path::new("/"), OFlags::DIRECTORY)?)? {
            return Ok(Self::default());
        }
        let mut roots = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        roots.retain(|_, root| root.strong_count() > 0);
        let shared = roots.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| directory.into());
        roots.insert(key, Arc::downgrade(&shared));
        Ok(Self(Some(shared)))
    }

    /// Tries the system call that every root but fsprof's own depends on.
    pub fn probe() -> io::Result<()> {
        let top = Self::default().locate(Path::new("/"), OFlags::DIRECTORY)?;
        Ok(locate_within(&top, Path::new("/"), OFlags::PATH | OFlags::CLOEXEC).map(drop)?)
    }

    pub fn downgrade(&self) -> WeakRoot {
        WeakRoot(self.0.as_ref().map(Arc::downgrade).unwrap_or_default())
    }

    /// Differs between any two roots that are held at the same time.
    pub fn id(&self) -> Option<RawFd> {
        self.0.as_ref().map(AsRawFd::as_raw_fd)
    }

    /// Opens a regular file for reading. Anything else is refused unopened: opening a FIFO would
    /// block, and opening a device can act on it.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let located = self.locate(path, OFlags::empty())?;
        if FileType::from_raw_mode(fs::fstat(&located)?.st_mode) != FileType::RegularFile {
            return Err(io::Error::other("not a regular file"));
        }
        File::open(reopening_path(&located))
    }

    /// The names in a directory.
    pub fn list(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        let located = self.locate(directory, OFlags::DIRECTORY)?;
        let entries = std::fs::read_dir(reopening_path(&located))?;
        entries.map(|entry| Ok(entry?.file_name())).collect()
    }

    /// Where `path` points, if it is a symlink.
    pub fn follow(&self, path: &Path) -> Option<PathBuf> {
        let directory = self.locate(path.parent()?, OFlags::DIRECTORY).ok()?;
        let target = fs::readlinkat(directory, path.file_name()?, Vec::new()).ok()?;
        Some(path.with_file_name(OsString::from_vec(target.into_bytes())))
    }

    /// Of a file of any kind, which is not opened.
    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        File::from(self.locate(path, OFlags::empty())?).metadata()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.locate(path, OFlags::empty()).is_ok()
    }

    fn locate(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        Ok(match &self.0 {
            None => fs::open(path, flags, Mode::empty())?,
            Some(root) => locate_within(root, path, flags).map_err(|error| match error {
                Errno::NOSYS => io::Error::other("openat2 is blocked; see `fsprof doctor`"),
                _ => error.into(),
            })?,
        })
    }
}

fn reopening_path(located: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", located.as_raw_fd())
}

fn locate_within(root: &OwnedFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    // The kernel gives up on `..` if anything was renamed or mounted meanwhile.
    const RETRIES: usize = 8;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let attempt = || fs::openat2(root, path, flags, Mode::empty(), resolve);
    let settled = |result: &_| !matches!(result, Err(Errno::AGAIN));
    std::iter::repeat_with(attempt).take(RETRIES).find(settled).unwrap_or_else(attempt)
}

fn identity(directory: &OwnedFd) -> io::Result<(u64, u64)> {
    let wanted = StatxFlags::MNT_ID | StatxFlags::INO;
    let status = fs::statx(directory, "", AtFlags::EMPTY_PATH, wanted)?;
    Ok((status.stx_mnt_id, status.stx_ino))
}
