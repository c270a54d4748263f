//! Modules: the code behind executable mappings, opened once however many processes map it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{FileId, Mapping};
use crate::image::Image;

const SMALLEST_PAGE: u64 = 4096;

/// Finds the file behind an executable mapping. It is asked as soon as the mapping is seen.
pub trait Binaries: Send {
    /// Gives the same `Arc` for the same file. An error says why it cannot be used, and the cure.
    fn open(&mut self, pid: u32, mapping: &Mapping) -> Result<Arc<Image>>;

    /// What tells the file behind a shared mapping from all others.
    fn identify(&mut self, _pid: u32, mapping: &Mapping) -> Option<FileId> {
        mapping.file
    }
}

#[cfg(test)]
pub struct NoBinaries;

#[cfg(test)]
impl Binaries for NoBinaries {
    fn open(&mut self, _: u32, _: &Mapping) -> Result<Arc<Image>> {
        anyhow::bail!("there are no files in this test")
    }
}

#[derive(Debug)]
pub struct Module {
    /// Differs between any two modules.
    pub serial: u64,
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    pub image: Result<Arc<Image>, String>,
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for Module {}

/// A module as one process has loaded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub module: Arc<Module>,
    /// What to subtract from the process's addresses to get the image's.
    bias: u64,
    /// Those of all its segments, as the process sees them.
    pub(super) pages: Range<u64>,
}

impl Code {
    pub fn image(&self) -> Option<&Arc<Image>> {
        self.module.image.as_ref().ok()
    }

    /// `address`, in the module's own terms.
    pub fn own_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub(super) fn spans(&self, address: u64) -> bool {
        self.image().is_some_and(|image| image.holds(self.own_address(address)))
    }

    /// Whether the loader can have put anonymous memory at `page`, as it does for `.bss`.
    pub(super) fn has_zero_fill_at(&self, page: u64) -> bool {
        self.pages.contains(&page)
            && self.image().is_some_and(|image| !image.loads_page(self.own_address(page)))
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Image(usize),
    Unreadable(PathBuf),
}

pub struct Modules {
    binaries: Box<dyn Binaries>,
    known: FxHashMap<Identity, Weak<Module>>,
    last_serial: u64,
}

impl Modules {
    pub fn new(binaries: Box<dyn Binaries>) -> Self {
        Self { binaries, known: FxHashMap::default(), last_serial: 0 }
    }

    pub fn load(&mut self, pid: u32, mapping: &Mapping) -> Code {
        let image = self.binaries.open(pid, mapping).map_err(|error| format!("{error:#}"));
        let own_start = image.as_ref().ok().and_then(|image| image.address_of(mapping.file_offset));
        let bias = own_start.map_or(0, |own_start| mapping.start.wrapping_sub(own_start));
        let identity = match &image {
            Ok(image) => Identity::Image(Arc::as_ptr(image).addr()),
            Err(_) => Identity::Unreadable(mapping.path.clone()),
        };
        let pages = match &image {
            Ok(image) if image.is_kernel() => 0..u64::MAX,
            Ok(image) if own_start.is_some() => whole_pages(image.extent(), bias),
            _ => Range::default(),
        };
        let known = self.known.get(&identity).and_then(Weak::upgrade);
        Code { module: known.unwrap_or_else(|| self.add(identity, mapping, image)), bias, pages }
    }

    pub fn identify(&mut self, pid: u32, mapping: &Mapping) -> Option<FileId> {
        self.binaries.identify(pid, mapping)
    }

    /// Those that something still refers to.
    pub fn in_use(&self) -> impl Iterator<Item = Arc<Module>> {
        self.known.values().filter_map(Weak::upgrade)
    }

    fn add(
        &mut self,
        identity: Identity,
        mapping: &Mapping,
        image: Result<Arc<Image>, String>,
    ) -> Arc<Module> {
        if self.known.len() == self.known.capacity() {
            self.known.retain(|_, module| module.strong_count() > 0);
        }
        self.last_serial += 1;
        let opened = image.as_ref().ok();
        let build_id = opened.and_then(|image| image.build_id()).or(mapping.build_id.as_deref());
        let module = Arc::new(Module {
            serial: self.last_serial,
            path: opened.map_or(&*mapping.path, |image| image.path()).to_owned(),
            build_id: build_id.map(<[u8]>::to_vec),
            image,
        });
        self.known.insert(identity, Arc::downgrade(&module));
        module
    }
}

fn whole_pages(extent: Range<u64>, bias: u64) -> Range<u64> {
    let [start, end] = [extent.start, extent.end].map(|address| address.wrapping_add(bias));
    start - start % SMALLEST_PAGE..end.checked_next_multiple_of(SMALLEST_PAGE).unwrap_or(end)
}
