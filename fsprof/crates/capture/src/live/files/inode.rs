//! Whether an open file is the one that a mapping names by device and inode.
//!
//! `stat` need not agree with the kernel's record of a mapping. On btrfs it gives each subvolume a
//! device of its own. On overlayfs it makes up both numbers, while a record has those of either the
//! overlay or the layer, depending on the kernel and on whether perf or `/proc` gives it. So fsprof
//! maps the file itself, and sees what the kernel calls that mapping.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as abi;
use rustix::fs::{major, minor};

use crate::event::record::BuildIds;
use crate::event::{Change, FileId, Mapping, record};
use crate::live::procfs;
use crate::perf::{self, Event, EventTarget, Ring};

pub(crate) fn by_stat(file: &Metadata) -> FileId {
    FileId { major: major(file.dev()), minor: minor(file.dev()), inode: file.ino() }
}

/// Asks the source that `like` came from.
pub(crate) fn own_mapping(file: &File, like: &Mapping) -> Option<Mapping> {
    if like.inode_generation.is_some() { from_perf(file) } else { from_proc(file) }
}

fn from_perf(file: &File) -> Option<Mapping> {
    /// Has room for the longest path.
    const RING_BYTES: usize = 8 << 10;
    let mut attributes = perf::attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    attributes.set_disabled(0);
    attributes.set_exclude_kernel(1);
    attributes.set_mmap2(1);
    attributes.set_mmap_data(1);
    let event = Event::open(&attributes, EventTarget::ThisThread, None).ok()?;
    let mut ring = Ring::map(&event, RING_BYTES.max(rustix::param::page_size())).ok()?;
    let (page, mut changes) = (map_a_page(file)?, Vec::new());
    ring.read(|it| changes.extend(record::parse(it, BuildIds::Never).ok().flatten()));
    mapping_of(&page, changes)
}

fn from_proc(file: &File) -> Option<Mapping> {
    let page = map_a_page(file)?;
    mapping_of(&page, procfs::describe(procfs_pid()?))
}

/// fsprof's pid as `/proc` has it.
fn procfs_pid() -> Option<u32> {
    std::fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()
}

fn map_a_page(file: &File) -> Option<MmapRaw> {
    MmapOptions::new().len(1).map_raw_read_only(file).ok()
}

fn mapping_of(page: &MmapRaw, changes: Vec<Change>) -> Option<Mapping> {
    changes.into_iter().find_map(|change| match change {
        Change::Map { mapping, .. } if mapping.start == page.as_ptr().addr() as u64 => {
            Some(mapping)
        }
        _ => None,
    })
}
