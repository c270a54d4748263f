//! Finds the binaries of a recording by build id. One that has since been rebuilt is never used.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use fsprof_binary::image::{ElfImage, Image, KernelImage, PerfMap, Root, Symbols};

use super::host::is_kernel_name;
use crate::event::{Binaries, KERNEL_PID, Mapping};

/// perf cuts longer build ids to this, and old versions pad shorter ones with zeros.
const RECORDED_ID_SIZE: usize = 20;
const VDSO: &str = "[vdso]";

#[derive(PartialEq, Eq, Hash)]
enum BinaryKey {
    File(PathBuf, Option<Vec<u8>>),
    GeneratedBy(u32),
}

pub struct RecordedBinaries {
    symfs: Option<Root>,
    /// Where `perf record` keeps a copy of each binary that had samples.
    cache: Option<PathBuf>,
    found: HashMap<BinaryKey, Result<Arc<dyn Image>, String>>,
}

impl RecordedBinaries {
    pub fn new(symfs: Option<Root>) -> Self {
        let cache = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".debug")));
        Self { symfs, cache, found: HashMap::new() }
    }

    fn root(&self) -> Root {
        self.symfs.clone().unwrap_or_default()
    }

    fn find(&self, pid: u32, mapping: &Mapping) -> Result<Arc<dyn Image>> {
        let path = &*mapping.path;
        let cure = "give --symfs a directory that holds the recorded build";
        let within_root = |image: ElfImage| Arc::new(image.within(self.root())) as _;
        let with_cure = |error| anyhow!("{error:#}; {cure}");
        match &mapping.build_id {
            _ if pid == KERNEL_PID => kernel(mapping).map(|kernel| Arc::new(kernel) as _),
            _ if is_generated(mapping) => {
                Ok(Arc::new(PerfMap::of_recorded(pid, &self.root())) as _)
            }
            // Only a build id can show that what has the name now is the file that lost it.
            Some(id) => {
                self.find_build(mapping.former_path(), id).map(within_root).map_err(with_cure)
            }
            None => open(&self.root(), path, path).map(within_root).map_err(with_cure),
        }
        .with_context(|| format!("no names for {}", path.display()))
    }

    /// If no place has it, the error is about the recorded path.
    fn find_build(&self, path: &Path, id: &[u8]) -> Result<ElfImage> {
        let checked = |image: Result<ElfImage>| image.and_then(|image| check(image, id));
        let at = |root: &Root, file: &Path| checked(open(root, file, path));
        let own = Root::default();
        at(&self.root(), path).or_else(|error| {
            let flat = self.symfs.as_ref().zip(path.file_name());
            (flat.and_then(|(symfs, name)| at(symfs, name.as_ref()).ok()))
                .or_else(|| self.symfs.as_ref().and_then(|_| at(&own, path).ok()))
                .or_else(|| self.cached(id).find_map(|copy| at(&own, &copy).ok()))
                .or_else(|| (path == VDSO).then(|| checked(ElfImage::vdso()).ok())?)
                .or_else(|| checked(Ok(ElfImage::download(id, path)?)).ok())
                .ok_or(error)
        })
    }

    /// Before 4.8 the entry of a build was the file itself, and since then it is a folder.
    fn cached(&self, id: &[u8]) -> impl Iterator<Item = PathBuf> {
        let entry = self.cache.as_ref().zip(id.split_first()).map(|(cache, (first, rest))| {
            cache.join(format!(".build-id/{first:02x}/{}", hex::encode(rest)))
        });
        entry.into_iter().flat_map(|entry| [entry.join("elf"), entry.join("vdso"), entry])
    }
}

impl Binaries for RecordedBinaries {
    fn open(&mut self, pid: u32, mapping: &Mapping) -> Result<Arc<dyn Image>> {
        let key = if is_generated(mapping) {
            BinaryKey::GeneratedBy(pid)
        } else {
            BinaryKey::File(mapping.path.clone(), mapping.build_id.clone())
        };
        let found = self.found.get(&key).cloned().unwrap_or_else(|| {
            let found = self.find(pid, mapping).map_err(|error| format!("{error:#}"));
            self.found.insert(key, found.clone());
            found
        });
        found.map_err(anyhow::Error::msg)
    }
}

fn is_generated(mapping: &Mapping) -> bool {
    let name = mapping.path.to_string_lossy();
    name.is_empty()
        || ["[anon:", "/memfd:", "/dev/zero"].iter().any(|start| name.starts_with(start))
}

fn open(root: &Root, file: &Path, recorded_path: &Path) -> Result<ElfImage> {
    ElfImage::open(root.open(file)?, recorded_path)
}

fn check<I: Image>(image: I, recorded: &[u8]) -> Result<I> {
    let found = image.build_id().unwrap_or_default();
    ensure!(
        as_recorded(found) == as_recorded(recorded),
        "its build id is {}, and the recording's is {}",
        if found.is_empty() { "missing".into() } else { hex::encode(found) },
        hex::encode(recorded)
    );
    Ok(image)
}

fn as_recorded(id: &[u8]) -> [u8; RECORDED_ID_SIZE] {
    std::array::from_fn(|index| id.get(index).copied().unwrap_or(0))
}

/// The kernel moves at every boot, and its mapping gives the address of one symbol.
fn kernel(mapping: &Mapping) -> Result<KernelImage> {
    ensure!(is_kernel_name(&mapping.path), "kernel modules are named only in a live run");
    let running = KernelImage::new(crate::live::kernel_memory);
    let running = mapping.build_id.as_ref().and_then(|id| check(running, id).ok());
    let is_unmoved = |kernel: &KernelImage| {
        let start = mapping.file_offset;
        kernel.symbol_at(start).is_some_and(|symbol| symbol.addresses.start == start)
    };
    running.filter(is_unmoved).context(
        "it is not known to be the running kernel; report as root on the machine that was \
         recorded, before it reboots",
    )
}
