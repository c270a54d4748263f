//! The mappings of one address space, and the memory behind each.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use fsprof_capture::event::{FileId, Mapping};
use rustc_hash::FxBuildHasher;

use super::MappedCode;
use super::intervals::{Chunk, ChunkPool, IntervalMap, MappedRange};

/// A module's data lies at most this many mappings from its code.
const NEIGHBOURS: usize = 8;

/// Memory with offsets of its own: the kernel's, a shared object's, or some of one address space's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MemoryObject(u64);

impl MemoryObject {
    const SHARED: u64 = 1 << 63;

    /// What one of the kernel's mappings covers, by the serial of its module.
    pub(super) fn kernel(serial: u64) -> Self {
        Self((u64::MAX >> 1) - serial)
    }

    /// The anonymous memory of an address space.
    pub(super) fn private(serial: u64) -> Self {
        Self(serial)
    }

    /// The address space's own copy of a module or a file. Another can take its addresses later.
    fn private_copy(serial: u64, original: u64) -> Self {
        Self(FxBuildHasher.hash_one((serial, original)) & !Self::SHARED)
    }

    /// A hash stands for the identity, so that no table of objects has to be kept and pruned.
    fn behind(mapping: &Mapping, file: Option<FileId>) -> Self {
        let path = file.is_none().then_some(&mapping.path);
        let namespace = mapping.is_sysv().then_some(mapping.ipc_namespace);
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        Self(hasher.hash_one((file, path, namespace)) | Self::SHARED)
    }

    pub(crate) fn is_shared(self) -> bool {
        self.0 & Self::SHARED != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Backing {
    Anonymous,
    /// With a hash of what was mapped where.
    PrivateFile(u64),
    Shared(MemoryObject),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Area {
    pub mapping: Mapping,
    /// Set if the mapping is executable.
    pub code: Option<MappedCode>,
    backing: Backing,
}

impl Area {
    /// `file` is what all processes that share the mapped file know it by.
    pub(super) fn new(mapping: Mapping, code: Option<MappedCode>, file: Option<FileId>) -> Self {
        let backing = match mapping.contents() {
            None => Backing::Anonymous,
            Some(_) if mapping.shared || mapping.is_sysv() => {
                Backing::Shared(MemoryObject::behind(&mapping, file))
            }
            Some(contents) => Backing::PrivateFile(FxBuildHasher.hash_one(contents)),
        };
        Self { mapping, code, backing }
    }

    fn shared_location(&self, address: u64) -> Option<(MemoryObject, u64)> {
        let Backing::Shared(object) = self.backing else { return None };
        Some((object, self.offset_of(address)))
    }

    /// The offset into the mapped file, or into the mapping if there is none.
    pub fn offset_of(&self, address: u64) -> u64 {
        let start = if self.mapping.path.is_absolute() { self.mapping.file_offset } else { 0 };
        start.wrapping_add(address.wrapping_sub(self.mapping.start))
    }

    /// Whether this can be a part of the module whose code is in `text`. After `dlclose`, other
    /// memory can take the place of a module's data and leave its code.
    fn may_belong_to(&self, text: &Self, code: &MappedCode) -> bool {
        match self.backing {
            _ if std::ptr::eq(self, text) => !self.mapping.shared,
            Backing::Anonymous => code.has_zero_fill_at(self.mapping.start),
            Backing::PrivateFile(_) => self.mapping.former_path() == text.mapping.former_path(),
            Backing::Shared(_) => false,
        }
    }
}

pub(crate) type AreaPool = ChunkPool<Arc<Area>>;

/// The kernel does not announce `munmap`, so a mapping stays until another covers it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Areas(IntervalMap<Arc<Area>>);

impl Areas {
    pub(crate) fn insert(&mut self, area: Area, pool: &mut AreaPool) {
        let Mapping { start, end, .. } = area.mapping;
        self.0.insert(MappedRange { start, end, value: Arc::new(area) }, pool);
    }

    pub(crate) fn at(&self, address: u64) -> Option<&Arc<Area>> {
        Some(&self.0.at(address)?.value)
    }

    /// Where the highest mapping ends.
    pub(crate) fn end(&self) -> Option<u64> {
        self.0.end()
    }

    pub(crate) fn has_other_contents_at(&self, mapping: &Mapping) -> bool {
        let mut covered = self.0.overlapping(mapping.start..mapping.end);
        covered.any(|it| it.value.mapping.contents() != mapping.contents())
    }

    /// The code of the module in whose pages `address` lies.
    pub(crate) fn module_around(&self, address: u64) -> Option<&Arc<Area>> {
        self.module_of(self.at(address), address)
    }

    /// `serial` is that of the address space.
    pub(crate) fn locate(&self, serial: u64, address: u64) -> (MemoryObject, u64) {
        let here = self.at(address);
        here.and_then(|area| area.shared_location(address)).unwrap_or_else(|| {
            let code = self.module_of(here, address).and_then(|text| text.code.as_ref());
            let object = match (code, here.map(|area| area.backing)) {
                (Some(code), _) => MemoryObject::private_copy(serial, code.module.serial),
                (None, Some(Backing::PrivateFile(file))) => {
                    MemoryObject::private_copy(serial, file)
                }
                (None, _) => MemoryObject::private(serial),
            };
            (object, address)
        })
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = &Chunk<Arc<Area>>> {
        self.0.chunks()
    }

    fn module_of(&self, here: Option<&Arc<Area>>, address: u64) -> Option<&Arc<Area>> {
        let (below, above) = self.0.around(address);
        let neighbours = below.take(NEIGHBOURS).chain(above.take(NEIGHBOURS));
        neighbours.map(|it| &it.value).find(|text| {
            let code = text.code.as_ref().filter(|code| code.pages.contains(&address));
            code.is_some_and(|code| here.is_none_or(|here| here.may_belong_to(text, code)))
        })
    }
}

/// Where an offset of a shared object lies in `part` of an area, if it does.
pub(crate) fn address_in(
    part: &MappedRange<Arc<Area>>,
    object: MemoryObject,
    offset: u64,
) -> Option<u64> {
    let (found, first) = part.value.shared_location(part.start)?;
    let address = part.start.checked_add(offset.checked_sub(first)?)?;
    (found == object && address < part.end).then_some(address)
}
