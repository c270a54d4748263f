//! Modules: the code behind executable mappings, opened once however many processes map it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::Result;
use fsprof_binary::image::Image;
use fsprof_capture::event::{Binaries, FileId, Mapping};
use rustc_hash::FxHashMap;

const SMALLEST_PAGE: u64 = 4096;

#[derive(Debug)]
pub struct LoadedModule {
    /// Differs between any two modules.
    pub serial: u64,
    pub path: PathBuf,
    pub(crate) build_id: Option<Vec<u8>>,
    pub image: Result<Arc<dyn Image>, String>,
}

impl PartialEq for LoadedModule {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for LoadedModule {}

/// A module as one process has loaded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedCode {
    pub module: Arc<LoadedModule>,
    /// What to subtract from the process's addresses to get the image's.
    pub bias: u64,
    /// Those of all its segments, as the process sees them.
    pub(super) pages: Range<u64>,
}

impl MappedCode {
    pub fn image(&self) -> Option<&Arc<dyn Image>> {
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
enum ModuleIdentity {
    Image(usize),
    Unreadable(PathBuf),
}

pub(crate) struct Modules {
    binaries: Box<dyn Binaries>,
    known: FxHashMap<ModuleIdentity, Weak<LoadedModule>>,
    last_serial: u64,
}

impl Modules {
    pub(crate) fn new(binaries: Box<dyn Binaries>) -> Self {
        Self { binaries, known: FxHashMap::default(), last_serial: 0 }
    }

    pub(crate) fn load(&mut self, pid: u32, mapping: &Mapping) -> MappedCode {
        let image = self.binaries.open(pid, mapping).map_err(|error| format!("{error:#}"));
        let own_start = image.as_ref().ok().and_then(|image| image.address_of(mapping.file_offset));
        let bias = own_start.map_or(0, |own_start| mapping.start.wrapping_sub(own_start));
        let identity = match &image {
            Ok(image) => ModuleIdentity::Image(Arc::as_ptr(image).addr()),
            Err(_) => ModuleIdentity::Unreadable(mapping.path.clone()),
        };
        let pages = match &image {
            Ok(image) if image.is_kernel() => 0..u64::MAX,
            Ok(image) if own_start.is_some() => whole_pages(image.extent(), bias),
            _ => Range::default(),
        };
        let known = self.known.get(&identity).and_then(Weak::upgrade);
        MappedCode {
            module: known.unwrap_or_else(|| self.add(identity, mapping, image)),
            bias,
            pages,
        }
    }

    pub(crate) fn identify(&mut self, pid: u32, mapping: &Mapping) -> Option<FileId> {
        self.binaries.identify(pid, mapping)
    }

    /// Those that something still refers to.
    pub(crate) fn in_use(&self) -> impl Iterator<Item = Arc<LoadedModule>> {
        self.known.values().filter_map(Weak::upgrade)
    }

    fn add(
        &mut self,
        identity: ModuleIdentity,
        mapping: &Mapping,
        image: Result<Arc<dyn Image>, String>,
    ) -> Arc<LoadedModule> {
        if self.known.len() == self.known.capacity() {
            self.known.retain(|_, module| module.strong_count() > 0);
        }
        self.last_serial += 1;
        let opened = image.as_ref().ok();
        let build_id = opened.and_then(|image| image.build_id()).or(mapping.build_id.as_deref());
        let module = Arc::new(LoadedModule {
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
