//! Puts probes on the allocators of the target's processes, and of no others.

use std::fs::{self, File};
use std::num::NonZeroU32;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use aya::programs::uprobe::{UProbeAttachLocation, UProbeAttachPoint, UProbeScope};
use fsprof_binary::image::ElfImage;
use fsprof_common::stack_copy::SizeArgument::{self, First, Product, Second, ThirdWithPlace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bpf::Bpf;
use super::procfs;
use crate::event::Change;

/// `new` and Rust's default allocator end in the first six. The others are jemalloc's, as Rust
/// links it, and mimalloc's. `new` itself is never probed: an exception cannot pass a probed return.
const FUNCTIONS: [(&str, SizeArgument); 15] = [
    ("malloc", First),
    ("calloc", Product),
    ("realloc", Second),
    ("aligned_alloc", Second),
    ("memalign", Second),
    ("posix_memalign", ThirdWithPlace),
    ("_rjem_malloc", First),
    ("_rjem_mallocx", First),
    ("_rjem_calloc", Product),
    ("_rjem_realloc", Second),
    ("_rjem_rallocx", Second),
    ("mi_malloc", First),
    ("mi_malloc_aligned", First),
    ("mi_zalloc_aligned", First),
    ("mi_realloc_aligned", Second),
];

/// A command allocates before fsprof could learn which C library it has mapped.
const C_LIBRARIES: [&str; 4] = [
    "/lib/x86_64-linux-gnu/libc.so.6",
    "/lib/aarch64-linux-gnu/libc.so.6",
    "/lib64/libc.so.6",
    "/usr/lib/libc.so.6",
];

/// Each takes a dozen descriptors, and the kernel is slow to remove a probe.
const MOST_PROCESSES: usize = 16;

/// A device and an inode.
type FileKey = (u64, u64);

#[derive(Default)]
pub struct AllocatorProbes {
    functions: FxHashMap<FileKey, Vec<(u64, SizeArgument)>>,
    probed: FxHashMap<u32, FxHashSet<FileKey>>,
}

impl AllocatorProbes {
    /// Fails if the kernel has no uprobes, or refuses their programs.
    pub fn new(bpf: &mut Bpf) -> Result<Self> {
        ensure!(
            Path::new("/sys/bus/event_source/devices/uprobe").exists(),
            "this kernel has no uprobes (CONFIG_UPROBE_EVENTS): leave out --allocations"
        );
        bpf.probe("on_allocate")?;
        bpf.probe("on_allocated")?;
        Ok(Self::default())
    }

    /// Whether any process has had an allocator to probe.
    pub fn found_any(&self) -> bool {
        self.functions.values().any(|functions| !functions.is_empty())
    }

    /// For a process that has yet to run its first instruction.
    pub fn cover_new(&mut self, pid: u32, bpf: &mut Bpf) -> Result<()> {
        let libraries = C_LIBRARIES.iter().filter_map(|path| fs::canonicalize(path).ok());
        self.cover(pid, bpf)?;
        self.attach_all(pid, libraries, bpf)
    }

    /// Probes those files of the process that it has mapped since the last call.
    pub fn cover(&mut self, pid: u32, bpf: &mut Bpf) -> Result<()> {
        let code = procfs::describe(pid).into_iter().filter_map(|change| match change {
            Change::Map { mapping, .. } if mapping.executable && mapping.file.is_some() => {
                Some(PathBuf::from(procfs::map_files_link(pid, &mapping)))
            }
            _ => None,
        });
        self.attach_all(pid, code, bpf)
    }

    fn attach_all(
        &mut self,
        pid: u32,
        paths: impl Iterator<Item = PathBuf>,
        bpf: &mut Bpf,
    ) -> Result<()> {
        ensure!(
            self.probed.len() < MOST_PROCESSES || self.probed.contains_key(&pid),
            "only the first {MOST_PROCESSES} processes are probed: name the one that matters with \
             --pid"
        );
        self.probed.entry(pid).or_default();
        // A process that has just ended has no files any more.
        let mut files = paths.filter_map(|path| File::open(path).ok());
        files.try_for_each(|file| self.attach(pid, &file, bpf))
    }

    fn attach(&mut self, pid: u32, file: &File, bpf: &mut Bpf) -> Result<()> {
        let key = file.metadata().map(|it| (it.dev(), it.ino()))?;
        if !self.probed.entry(pid).or_default().insert(key) {
            return Ok(());
        }
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let functions = self.functions.entry(key).or_insert_with(|| allocators(file, &path));
        let scope = UProbeScope::OneProcess(NonZeroU32::new(pid).context("no process has id 0")?);
        for &(offset, size) in &*functions {
            for name in ["on_allocated", "on_allocate"] {
                let location = UProbeAttachLocation::AbsoluteOffset(offset);
                let point = UProbeAttachPoint { location, cookie: Some(size as u64) };
                let attached = bpf.probe(name)?.attach(point, &path, scope);
                if attached.is_err() && procfs::is_running(pid) {
                    attached.with_context(|| format!("cannot probe the allocator of {pid}"))?;
                }
            }
        }
        Ok(())
    }
}

/// Their offsets in the file, each once.
fn allocators(file: &File, path: &str) -> Vec<(u64, SizeArgument)> {
    let image = file.try_clone().ok().and_then(|file| ElfImage::open(file, path.as_ref()).ok());
    let names = FUNCTIONS.map(|(name, _)| name);
    let mut found = image.map(|image| image.file_offsets_of(&names)).unwrap_or_default();
    found.sort_by_key(|&(_, offset)| offset);
    found.dedup_by_key(|&mut (_, offset)| offset);
    found.into_iter().map(|(name, offset)| (offset, FUNCTIONS[name].1)).collect()
}
