//! Where output goes: standard output, a stream, or a file that is replaced whole or not at all.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use fsprof_report::render::terminal::Screen;
use rustix::fs::{Access, PROC_SUPER_MAGIC};
use tempfile::NamedTempFile;

use super::sudo_user::SudoUser;

const PRIVATE: u32 = 0o600;

pub(crate) enum Sink {
    Stdout,
    /// A FIFO, a device or an inherited descriptor, none of which can be replaced.
    Stream(File, PathBuf),
    /// A regular file. Symbolic links have been followed.
    File(PathBuf, NewFile),
}

/// Who gets a file that did not exist, and who may read it.
#[derive(Clone, Copy)]
pub(crate) struct NewFile {
    owner: Option<SudoUser>,
    /// Before the umask.
    mode: u32,
}

impl Sink {
    /// Fails if `path` cannot be written, and leaves nothing on disk. `None` and `-` stand for
    /// standard output.
    pub(crate) fn open(path: Option<&Path>, owner: Option<SudoUser>) -> Result<Self> {
        match path.filter(|&path| path != "-") {
            Some(path) => Self::at(path, owner).map_err(|error| explain(path, &error)),
            None => Ok(Self::Stdout),
        }
    }

    fn at(path: &Path, owner: Option<SudoUser>) -> io::Result<Self> {
        // The kernel follows the links first, so that its checks for loops and planted links apply.
        let existing = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other?),
        };
        if existing.as_ref().is_some_and(is_stdout) {
            return Ok(Self::Stdout);
        }
        let target = follow_links(path);
        if target.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(ErrorKind::IsADirectory.into());
        }
        if let Some(existing) = existing {
            if !existing.is_file() || is_in_proc(&target) {
                return Ok(Self::Stream(File::options().append(true).open(path)?, path.into()));
            }
            rustix::fs::access(&target, Access::WRITE_OK)?;
        }
        draft_beside(&target, PRIVATE)?;
        Ok(Self::File(target, NewFile { owner, mode: 0o666 }))
    }

    /// Has a new file readable by its owner alone, since it holds what others could not see.
    pub(crate) fn keep_private(&mut self) {
        if let Self::File(_, new) = self {
            new.mode = PRIVATE;
        }
    }

    /// `None` for standard output.
    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::Stdout => None,
            Self::Stream(_, path) | Self::File(path, _) => Some(path),
        }
    }

    /// The file whose contents a write would replace, if it has any.
    pub(crate) fn occupied(&self) -> Option<&Path> {
        let Self::File(path, _) = self else { return None };
        fs::metadata(path).is_ok_and(|file| file.len() > 0).then_some(path)
    }

    /// Whether a write would change this regular file, under whatever name.
    pub(crate) fn overwrites(&self, file: &Metadata) -> bool {
        let is_same = |own: Metadata| (own.dev(), own.ino()) == (file.dev(), file.ino());
        file.is_file()
            && match self.path() {
                Some(path) => fs::metadata(path).is_ok_and(is_same),
                None => is_stdout(file),
            }
    }

    pub(crate) fn screen(&self) -> Screen {
        match self {
            Self::Stdout => Screen::of_stdout(),
            Self::Stream(..) | Self::File(..) => Screen::PLAIN,
        }
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => {
                let mut stdout = io::stdout().lock();
                let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
                written.map_err(|error| explain(Path::new("standard output"), &error))
            }
            Self::Stream(file, path) => {
                { file }.write_all(bytes).map_err(|error| explain(path, &error))
            }
            Self::File(path, new) => {
                replace(path, *new, bytes).map_err(|error| explain(path, &error))
            }
        }
    }
}

fn replace(path: &Path, new: NewFile, bytes: &[u8]) -> io::Result<()> {
    let old = fs::metadata(path);
    let draft = draft_beside(path, if old.is_ok() { PRIVATE } else { new.mode })?;
    let mut file = draft.as_file();
    if let Ok(old) = old {
        // Only root may give a file away; for anyone else the new file is rightly theirs.
        let _ = fchown(file, Some(old.uid()), Some(old.gid()));
        file.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    } else if let Some(SudoUser { uid, gid }) = new.owner {
        // Some file systems have no owners, and the report is worth more than its owner.
        let _ = fchown(file, Some(uid.as_raw()), Some(gid.as_raw()));
    }
    file.write_all(bytes)?;
    file.sync_all()?;
    let Err(failure) = draft.persist(path) else { return Ok(()) };
    let (_, kept) = failure.file.keep()?;
    Err(io::Error::other(format!("{}, so it was left in {}", failure.error, kept.display())))
}

fn draft_beside(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    // `make_in` leaves the umask in charge of permissions, and the draft's name out of errors.
    let create = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
    tempfile::Builder::new().prefix(".fsprof-").make_in(folder(path), create)
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|&parent| parent != "").unwrap_or(Path::new("."))
}

/// Stops at a link under /proc, which stands for an open file and not for its path.
fn follow_links(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let next = |link: &PathBuf| {
        fs::read_link(link).ok().filter(|_| !is_in_proc(link)).map(|to| folder(link).join(to))
    };
    std::iter::successors(Some(path.into()), next).take(MAX_LINKS).last().unwrap_or_default()
}

fn is_in_proc(path: &Path) -> bool {
    rustix::fs::statfs(folder(path)).is_ok_and(|system| system.f_type == PROC_SUPER_MAGIC)
}

fn is_stdout(file: &Metadata) -> bool {
    rustix::fs::fstat(io::stdout())
        .is_ok_and(|stdout| (stdout.st_dev, stdout.st_ino) == (file.dev(), file.ino()))
}

fn explain(path: &Path, error: &io::Error) -> anyhow::Error {
    let cure = match error.kind() {
        ErrorKind::NotFound => "create its directory, or give -o another path",
        ErrorKind::IsADirectory => "give -o the name of a file",
        ErrorKind::BrokenPipe => "its reader left early; save the output with -o FILE",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "make room, or give -o another path",
        _ => "give -o a path that you can write to",
    };
    anyhow!("cannot write to {}: {error}; {cure}", path.display())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::symlink;

    use super::*;

    fn write(path: &Path, text: &str) {
        Sink::open(Some(path), None).unwrap().write(text.as_bytes()).unwrap();
    }

    #[test]
    fn opening_leaves_no_trace() {
        let folder = tempfile::tempdir().unwrap();
        let _sink = Sink::open(Some(&folder.path().join("new")), None).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }

    #[test]
    fn a_replaced_file_keeps_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report");
        fs::write(&path, "a longer, older report").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        write(&path, "new");
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_link_stays_a_link_even_if_it_dangles() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("target", &link).unwrap();
        for text in ["first", "second"] {
            write(&link, text);
            assert!(link.is_symlink());
            assert_eq!(fs::read_to_string(folder.path().join("target")).unwrap(), text);
        }
    }

    #[test]
    fn an_inherited_descriptor_is_appended_to() {
        let mut log = NamedTempFile::new().unwrap();
        log.write_all(b"before ").unwrap();
        write(Path::new(&format!("/dev/fd/{}", log.as_raw_fd())), "after");
        assert_eq!(fs::read_to_string(log.path()).unwrap(), "before after");
    }

    #[test]
    fn a_fifo_is_written_through() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| write(&fifo, "through"));
            assert_eq!(fs::read_to_string(&fifo).unwrap(), "through");
        });
    }

    #[test]
    fn unwritable_paths_are_refused_with_a_cure() {
        let folder = tempfile::tempdir().unwrap();
        symlink("loop", folder.path().join("loop")).unwrap();
        for (name, cure) in [
            ("missing/report", "create its directory"),
            (".", "the name of a file"),
            ("missing/", "the name of a file"),
            ("loop", "a path that you can write to"),
        ] {
            let error = Sink::open(Some(&folder.path().join(name)), None).err().unwrap();
            assert!(error.to_string().contains(cure), "{name}: {error}");
        }
    }
}
