//! Opens the files that running processes have mapped, whatever has become of their names.

mod inode;
mod shared;
mod verify;

use std::fs::{File, Metadata};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use fsprof_binary::image::{ElfImage, Image, KernelImage, KernelMemory, PerfMap, Root, WeakRoot};
use rustc_hash::FxHashMap;

use self::shared::SharedFiles;
use self::verify::Verifier;
use super::bpf::kernel_memory;
use super::procfs::map_files_link;
use crate::event::{Binaries, FileId, KERNEL_PID, Mapping};

#[derive(PartialEq, Eq, Hash)]
enum FileIdentity {
    /// Each root has debug files of its own, and must be let go when its processes have ended.
    File {
        root: Option<RawFd>,
        device: u64,
        inode: u64,
        size: u64,
        modified: (i64, i64),
    },
    Vdso,
    Generated {
        pid: u32,
    },
}

impl FileIdentity {
    fn of_file(file: &Metadata, root: &Root) -> Self {
        Self::File {
            root: root.id(),
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
        }
    }
}

#[derive(Default)]
pub struct ProcessBinaries {
    images: FxHashMap<FileIdentity, Weak<dyn Image>>,
    /// A process that has gone most likely had the root of the one before it.
    last_root: WeakRoot,
    kernel_memory: Option<Arc<KernelMemory>>,
    verifier: Verifier,
    shared: SharedFiles,
}

impl Binaries for ProcessBinaries {
    fn open(&mut self, pid: u32, mapping: &Mapping) -> Result<Arc<dyn Image>> {
        if pid == KERNEL_PID {
            let loaded = self.kernel_memory.clone();
            let memory = || loaded.map_or_else(kernel_memory, Ok);
            // Each mapping has the modules of its own time.
            return Ok(Arc::new(KernelImage::new(memory)));
        }
        if mapping.path == Path::new("[vdso]") {
            // Only a 32-bit process has it this low, and that is another library than fsprof's own.
            ensure!(mapping.end > 1 << 32, "the vdso of a 32-bit process is not read");
            return self.image(FileIdentity::Vdso, ElfImage::vdso);
        }
        ensure!(
            mapping.path != Path::new("[uprobes]"),
            "code in [uprobes] has no names: the kernel runs copies of probed instructions there"
        );
        let root = Root::of_process(pid).unwrap_or_else(|_| self.last_root.upgrade());
        self.last_root = root.downgrade();
        if is_generated(mapping) {
            return self
                .image(FileIdentity::Generated { pid }, || Ok(PerfMap::of_running(pid, &root)));
        }
        let (file, path, root) = find(pid, mapping, root, &mut self.verifier).with_context(|| {
            format!(
                "{} was gone, replaced or unreadable when fsprof looked: keep it in place, and run as root",
                mapping.former_path().display()
            )
        })?;
        let identity = FileIdentity::of_file(&file.metadata()?, &root);
        self.image(identity, || Ok(ElfImage::open(file, &path)?.within(root)))
    }

    fn identify(&mut self, pid: u32, mapping: &Mapping) -> Option<FileId> {
        self.shared.identify(pid, mapping)
    }
}

impl ProcessBinaries {
    /// Without `kernel_memory`, the BPF object is loaded once more to read the kernel's code.
    pub fn new(kernel_memory: Option<Arc<KernelMemory>>) -> Self {
        Self { kernel_memory, ..Self::default() }
    }

    fn image<I: Image + 'static>(
        &mut self,
        identity: FileIdentity,
        open: impl FnOnce() -> Result<I>,
    ) -> Result<Arc<dyn Image>> {
        if let Some(image) = self.images.get(&identity).and_then(Weak::upgrade) {
            return Ok(image);
        }
        if self.images.len() == self.images.capacity() {
            self.images.retain(|_, image| image.strong_count() > 0);
        }
        let image: Arc<dyn Image> = Arc::new(open()?);
        self.images.insert(identity, Arc::downgrade(&image));
        Ok(image)
    }
}

/// Whether the code was written at run time, as by a JIT compiler.
fn is_generated(mapping: &Mapping) -> bool {
    mapping.file.is_none() || mapping.shared
}

/// The mapped file, with its path and the root to which that path belongs.
fn find(
    pid: u32,
    mapping: &Mapping,
    root: Root,
    verifier: &mut Verifier,
) -> Option<(File, PathBuf, Root)> {
    let mut by_name = |root: &Root, path: &Path| {
        root.open(path).ok().filter(|file| verifier.accepts(pid, mapping, file))
    };
    let path = mapping.former_path();
    if let Some(file) = by_name(&root, path) {
        return Some((file, path.into(), root));
    }
    let inner = within_chroot(pid, path).unwrap_or_else(|| path.into());
    if let Some(file) = by_name(&root, &inner) {
        return Some((file, inner, root));
    }
    let links = [map_files_link(pid, mapping), format!("/proc/{pid}/exe")];
    let linked = links.iter().find_map(|link| by_name(&Root::default(), link.as_ref()));
    match (linked, by_name(&Root::default(), path)) {
        // It was mapped before the process changed its root, or that root was a wrong guess.
        (mapped, Some(file)) => Some((mapped.unwrap_or(file), path.into(), Root::default())),
        (mapped, None) => Some((mapped?, inner, root)),
    }
}

/// `/proc/PID/maps` gives paths as they are from outside a chroot.
fn within_chroot(pid: u32, path: &Path) -> Option<PathBuf> {
    let chroot = std::fs::read_link(format!("/proc/{pid}/root")).ok()?;
    Some(Path::new("/").join(path.strip_prefix(chroot).ok()?))
}
