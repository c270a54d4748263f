//! Notices the kernel modules that are loaded during a run. No perf record announces them, and one
//! often takes the addresses of another that has gone.

use std::fs::{self, DirEntry};
use std::ops::Range;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use fsprof_common::is_kernel;
use rustc_hash::FxHashSet;

use crate::event::{Change, KERNEL_PID, Mapping};

/// Counts the kernel's announcements, of modules too. It is far cheaper to read than their list.
const UEVENTS: &str = "/sys/kernel/uevent_seqnum";

pub struct KernelModules {
    directory: PathBuf,
    /// The inodes of their directories. A module that is loaded again gets another.
    known: FxHashSet<u64>,
    uevents: Option<String>,
}

impl KernelModules {
    pub fn loaded_now() -> Self {
        Self::listed_in(Path::new("/sys/module"))
    }

    fn listed_in(directory: &Path) -> Self {
        let known = entries(directory).map(|module| module.ino()).collect();
        Self { directory: directory.into(), known, uevents: None }
    }

    /// Addresses that include all the modules that have been loaded since it last gave any.
    pub fn newly_loaded(&mut self) -> Option<Range<u64>> {
        let before = std::mem::replace(&mut self.uevents, read(Path::new(UEVENTS)));
        (before != self.uevents).then(|| self.rescan())?
    }

    fn rescan(&mut self) -> Option<Range<u64>> {
        let before = std::mem::take(&mut self.known);
        let mut new = Vec::new();
        for module in entries(&self.directory) {
            if before.contains(&module.ino()) {
                self.known.insert(module.ino());
            } else if read(&module.path().join("initstate")).as_deref() == Some("live") {
                self.known.insert(module.ino());
                new.extend(addresses(&module.path()));
            }
        }
        new.into_iter().reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
    }
}

/// Has these addresses named by the kernel's symbols as they are from now on.
pub fn kernel_mapping(Range { start, end }: Range<u64>) -> Change {
    let path = "[kernel]".into();
    let mapping = Mapping { start, end, path, executable: true, ..Mapping::default() };
    Change::Map { pid: KERNEL_PID, mapping }
}

/// Its code and its data can lie far apart, and only the size of the whole is known.
fn addresses(module: &Path) -> Option<Range<u64>> {
    let size = read(&module.join("coresize"))?.parse().ok()?;
    let start = |section: DirEntry| {
        u64::from_str_radix(read(&section.path())?.strip_prefix("0x")?, 16).ok()
    };
    let starts: Vec<_> = entries(&module.join("sections"))
        .filter_map(start)
        .filter(|&start| is_kernel(start))
        .collect();
    Some(*starts.iter().min()?..starts.iter().max()?.saturating_add(size))
}

fn entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const AREA: u64 = 0xffff_ffff_c000_0000;

    fn load(directory: &Path, state: &str, text: u64, data: u64) -> std::io::Result<()> {
        fs::create_dir_all(directory.join("sections"))?;
        fs::write(directory.join("initstate"), format!("{state}\n"))?;
        fs::write(directory.join("coresize"), "8192\n")?;
        fs::write(directory.join("sections/.text"), format!("{text:#018x}\n"))?;
        fs::write(directory.join("sections/.bss"), format!("{data:#018x}\n"))
    }

    #[test]
    fn each_loading_is_told_once_when_it_is_complete() -> std::io::Result<()> {
        let sysfs = tempfile::tempdir()?;
        let (old, tun) = (sysfs.path().join("old"), sysfs.path().join("tun"));
        load(&old, "live", AREA, AREA + 0x1000)?;
        let mut modules = KernelModules::listed_in(sysfs.path());
        load(&tun, "coming", AREA + 0x9000, AREA + 0x4000)?;
        assert_eq!(modules.rescan(), None);

        load(&tun, "live", AREA + 0x9000, AREA + 0x4000)?;
        assert_eq!(
            [modules.rescan(), modules.rescan()],
            [Some(AREA + 0x4000..AREA + 0xb000), None]
        );

        // Moved away, since a file system would use the inode of a removed directory again.
        fs::rename(&old, tun.join("gone"))?;
        load(&old, "live", AREA, AREA + 0x1000)?;
        load(&sysfs.path().join("hidden"), "live", 0, 0)?;
        assert_eq!(modules.rescan(), Some(AREA..AREA + 0x3000));
        Ok(())
    }
}
