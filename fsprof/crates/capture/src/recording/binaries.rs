//! Finds the binaries of a recording by build id. One that has since been rebuilt is never used.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use fsprof_binary::image::{Image, Root};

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
    found: HashMap<BinaryKey, Result<Arc<Image>, String>>,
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

    fn find(&self, pid: u32, mapping: &Mapping) -> Result<Image> {
        let path = &*mapping.path;
        let cure = "give --symfs a directory that holds the recorded build";
        match &mapping.build_id {
            _ if pid == KERNEL_PID => kernel(mapping),
            _ if is_generated(mapping) => Ok(Image::recorded_perf_map(pid, &self.root())),
            // Only a build id can show that what has the name now is the file that lost it.
            Some(id) => self
                .find_build(mapping.former_path(), id)
                .map_err(|error| anyhow!("{error:#}; {cure}")),
            None => open(&self.root(), path, path).map_err(|error| anyhow!("{error:#}; {cure}")),
        }
        .map(|image| image.within(self.root()))
        .with_context(|| format!("no names for {}", path.display()))
    }

    /// If no place has it, the error is about the recorded path.
    fn find_build(&self, path: &Path, id: &[u8]) -> Result<Image> {
        let checked = |image: Result<Image>| image.and_then(|image| check(image, id));
        let at = |root: &Root, file: &Path| checked(open(root, file, path));
        let own = Root::default();
        at(&self.root(), path).or_else(|error| {
            let flat = self.symfs.as_ref().zip(path.file_name());
            (flat.and_then(|(symfs, name)| at(symfs, name.as_ref()).ok()))
                .or_else(|| self.symfs.as_ref().and_then(|_| at(&own, path).ok()))
                .or_else(|| self.cached(id).find_map(|copy| at(&own, &copy).ok()))
                .or_else(|| (path == VDSO).then(|| checked(Image::vdso()).ok())?)
                .or_else(|| checked(Ok(Image::download(id, path)?)).ok())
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
    fn open(&mut self, pid: u32, mapping: &Mapping) -> Result<Arc<Image>> {
        let key = if is_generated(mapping) {
            BinaryKey::GeneratedBy(pid)
        } else {
            BinaryKey::File(mapping.path.clone(), mapping.build_id.clone())
        };
        let found = self.found.get(&key).cloned().unwrap_or_else(|| {
            let found = self.find(pid, mapping).map(Arc::new).map_err(|error| format!("{error:#}"));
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

fn open(root: &Root, file: &Path, recorded_path: &Path) -> Result<Image> {
    Image::open(root.open(file)?, recorded_path)
}

fn check(image: Image, recorded: &[u8]) -> Result<Image> {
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
fn kernel(mapping: &Mapping) -> Result<Image> {
    ensure!(is_kernel_name(&mapping.path), "kernel modules are named only in a live run");
    let running = Image::kernel(crate::live::kernel_memory);
    let running = mapping.build_id.as_ref().and_then(|id| check(running, id).ok());
    let is_unmoved = |kernel: &Image| {
        let start = mapping.file_offset;
        kernel.symbol_at(start).is_some_and(|symbol| symbol.addresses.start == start)
    };
    running.filter(is_unmoved).context(
        "it is not known to be the running kernel; report as root on the machine that was \
         recorded, before it reboots",
    )
}
