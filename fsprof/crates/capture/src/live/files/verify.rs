//! Whether a file that was found for a mapping holds what the process has mapped.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use fsprof_binary::image::{ElfImage, Image, Segments};
use rustc_hash::FxHashMap;

use super::inode;
use crate::event::{FileId, Mapping};
use crate::perf;

const MOST_REMEMBERED: usize = 4096;

/// A file by `stat`, the time of its last change, and whether perf or `/proc` was asked about it.
type CheckKey = (FileId, (i64, i64), bool);

#[derive(Default)]
pub(crate) struct Verifier {
    /// The inode and its generation. Asking takes far longer than a process takes to start.
    answers: FxHashMap<CheckKey, (Option<FileId>, Option<u64>)>,
}

impl Verifier {
    pub(crate) fn accepts(&mut self, pid: u32, mapping: &Mapping, file: &File) -> bool {
        let Ok(status) = file.metadata() else { return false };
        match is_in_memory(pid, mapping, file) {
            Some(false) => false,
            Some(true) if mapping.file.is_some_and(|it| it.inode == status.ino()) => true,
            _ => self.has_the_inode(mapping, file, &status) && !is_newer(&status, mapping),
        }
    }

    fn has_the_inode(&mut self, mapping: &Mapping, file: &File, status: &Metadata) -> bool {
        let id = inode::by_stat(status);
        if mapping.file == Some(id) {
            return true;
        }
        let question =
            (id, (status.ctime(), status.ctime_nsec()), mapping.inode_generation.is_some());
        let wanted = (mapping.file, mapping.inode_generation);
        if self.answers.get(&question) == Some(&wanted) {
            return true;
        }
        let Some(own) = inode::own_mapping(file, mapping) else {
            // As when locked memory has run out. Only btrfs and overlayfs have other devices.
            return has_versions(file) && mapping.file.is_some_and(|it| it.inode == id.inode);
        };
        if self.answers.len() >= MOST_REMEMBERED {
            self.answers.clear();
        }
        self.answers.insert(question, (own.file, own.inode_generation));
        (own.file, own.inode_generation) == wanted
    }
}

/// Whether it was written or created after the mapping. A library can be unloaded and overwritten,
/// or deleted and its inode number given to the next, before fsprof hears of it.
fn is_newer(status: &Metadata, mapping: &Mapping) -> bool {
    let Some(made_ns) = mapping.made_ns else { return false };
    let age = Duration::from_nanos(perf::now_ns().saturating_sub(made_ns.get()));
    // Read last, so that being preempted in between cannot make an older file seem newer.
    let now = SystemTime::now();
    // A time in the future comes from another machine's clock, and says nothing.
    let is_since = |time| now.duration_since(time).is_ok_and(|ago| ago < age);
    status.modified().is_ok_and(is_since) || status.created().is_ok_and(is_since)
}

/// Whether one inode number can stand for different contents at the same time: in the snapshots of
/// btrfs, and in overlayfs, where a process keeps the lower file after a write has copied it up.
fn has_versions(file: &File) -> bool {
    let kinds = [libc::BTRFS_SUPER_MAGIC, libc::OVERLAYFS_SUPER_MAGIC].map(i128::from);
    rustix::fs::fstatfs(file).is_ok_and(|system| kinds.contains(&system.f_type.into()))
}

/// Whether the process has this build loaded. `None` if the inode number settles that, or if the
/// mapping is one from a record, which the process may have replaced since.
fn is_in_memory(pid: u32, mapping: &Mapping, file: &File) -> Option<bool> {
    if mapping.made_ns.is_some() || !has_versions(file) {
        return None;
    }
    let image = ElfImage::open(file.try_clone().ok()?, &mapping.path).ok()?;
    let header = mapping.start.wrapping_sub(image.address_of(mapping.file_offset)?);
    let header = header.wrapping_add(image.address_of(0)?);
    let (mut stored, mut loaded) = ([0; 4096], [0; 4096]);
    let length = file.read_at(&mut stored, 0).ok()?;
    File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut loaded, header).ok()?;
    Some(is_same_build(&stored[..length], &loaded, image.build_id()))
}

/// Compares the first pages of two files, but not their code, which can have breakpoints in it.
fn is_same_build(stored: &[u8], loaded: &[u8], build_id: Option<&[u8]>) -> bool {
    /// It says where the last part of the file starts, which moves with almost any change.
    const ELF_HEADER: usize = 64;
    let id = build_id.and_then(|id| memchr::memmem::find(stored, id).map(|at| at..at + id.len()));
    [0..ELF_HEADER, id.unwrap_or_default()]
        .into_iter()
        .all(|it| stored.get(it.clone()) == loaded.get(it))
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;

    fn file_and_its_mapping() -> (File, Mapping) {
        let file = tempfile::tempfile().unwrap();
        let id = Some(inode::by_stat(&file.metadata().unwrap()));
        (file, Mapping { file: id, made_ns: NonZeroU64::new(perf::now_ns()), ..Mapping::default() })
    }

    #[test]
    fn a_file_that_was_written_after_it_was_mapped_is_refused() {
        let (file, mapping) = file_and_its_mapping();
        assert!(Verifier::default().accepts(0, &mapping, &file));
        file.set_modified(SystemTime::now() + Duration::from_hours(1)).unwrap();
        assert!(Verifier::default().accepts(0, &mapping, &file));

        let (file, mapping) = file_and_its_mapping();
        std::thread::sleep(Duration::from_millis(100));
        file.set_modified(SystemTime::now()).unwrap();
        assert!(!Verifier::default().accepts(0, &mapping, &file));
    }

    #[test]
    fn the_same_inode_number_on_another_device_is_another_file() {
        let (file, mapping) = file_and_its_mapping();
        let elsewhere = mapping.file.map(|it| FileId { major: it.major + 1, ..it });
        assert!(!Verifier::default().accepts(0, &Mapping { file: elsewhere, ..mapping }, &file));
    }
}
