//! Opens units one by one, in the image's own DWARF, a dwz file and split files.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use fsprof_binary::image::{DebugInfo, Dwarf, SectionReader, release};
use fsprof_profile::Language;
use gimli::{
    AttributeValue, DebugInfoOffset, DebugTypeSignature, Section, SectionId, UnitHeader,
    UnitOffset, UnitType,
};
use rustc_hash::FxHashMap;

use super::index::UnitIndex;
use super::lines::LineTables;

/// An entry of an open unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EntryId(pub u64);

pub(crate) struct DwarfFile {
    pub dwarf: Arc<Dwarf>,
    starts: OnceCell<Vec<usize>>,
    type_units: OnceCell<FxHashMap<DebugTypeSignature, (UnitHeader<SectionReader>, UnitOffset)>>,
    open: RefCell<FxHashMap<(SectionId, usize), Option<usize>>>,
}

pub(crate) struct Unit {
    slot: usize,
    pub file: Rc<DwarfFile>,
    pub raw: gimli::Unit<SectionReader>,
    pub(crate) language: Language,
    /// Those of its skeleton, for a split unit.
    pub lines: Rc<LineTables>,
    index: OnceCell<UnitIndex>,
}

pub(crate) struct Units<'i> {
    image: &'i dyn DebugInfo,
    pub main: Rc<DwarfFile>,
    supplement: Option<Rc<DwarfFile>>,
    open: RefCell<Vec<Rc<Unit>>>,
    damage: OnceCell<String>,
    /// About how many bytes of the file have been paged in since it was last released.
    paged_in: Cell<usize>,
}

impl Unit {
    pub(crate) fn id(&self, offset: UnitOffset) -> EntryId {
        EntryId(((self.slot as u64) << 32) | (offset.0 as u64 & u64::from(u32::MAX)))
    }

    pub(crate) fn get(&self) -> gimli::UnitRef<'_, SectionReader> {
        self.raw.unit_ref(&self.file.dwarf)
    }

    pub(crate) fn index(&self, units: &Units<'_>) -> &UnitIndex {
        self.index.get_or_init(|| {
            let mut index = UnitIndex::default();
            units.check(index.scan(self.get()));
            units.note_paged_in(self.raw.header.unit_length());
            index
        })
    }
}

impl DwarfFile {
    fn new(dwarf: &Arc<Dwarf>) -> Rc<Self> {
        let (starts, type_units, open) = Default::default();
        Rc::new(Self { dwarf: Arc::clone(dwarf), starts, type_units, open })
    }
}

impl<'i> Units<'i> {
    pub(crate) fn new(image: &'i dyn DebugInfo, dwarf: &Arc<Dwarf>) -> Self {
        let (main, supplement) = (DwarfFile::new(dwarf), dwarf.sup.as_ref().map(DwarfFile::new));
        Self {
            image,
            main,
            supplement,
            open: RefCell::default(),
            damage: OnceCell::new(),
            paged_in: Cell::new(0),
        }
    }

    /// Remembers the first error.
    pub(crate) fn check<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.inspect_err(|error| _ = self.damage.get_or_init(|| error.to_string())).ok()
    }

    pub(crate) fn damage(&self) -> Option<&String> {
        self.damage.get()
    }

    /// Counts a visit to `bytes` of the file. Mapped pages add to the memory that fsprof is seen
    /// to use, so they are let go from time to time.
    pub(crate) fn note_paged_in(&self, bytes: usize) {
        const MAPPED_AROUND_A_FAULT: usize = 64 << 10;
        const MOST_PAGED_IN: usize = 8 << 20;
        self.paged_in.update(|so_far| so_far.saturating_add(bytes.max(MAPPED_AROUND_A_FAULT)));
        if self.paged_in.get() > MOST_PAGED_IN {
            release(self.main.dwarf.debug_info.reader());
            self.paged_in.set(0);
        }
    }

    pub(crate) fn locate(&self, id: EntryId) -> Option<(Rc<Unit>, UnitOffset)> {
        let unit = Rc::clone(self.open.borrow().get(usize::try_from(id.0 >> 32).ok()?)?);
        Some((unit, UnitOffset(usize::try_from(id.0 & u64::from(u32::MAX)).ok()?)))
    }

    /// The offset of each unit in the file's `.debug_info`.
    pub(crate) fn starts<'f>(&self, file: &'f DwarfFile) -> &'f [usize] {
        let headers = || self.headers(file.dwarf.units());
        file.starts.get_or_init(|| headers().map(|header| header.offset().0).collect())
    }

    /// The unit that starts at `offset`; for a skeleton, its split unit.
    pub(crate) fn at(&self, file: &Rc<DwarfFile>, offset: usize) -> Option<Rc<Unit>> {
        let header = self.check(file.dwarf.unit_header(DebugInfoOffset(offset)))?;
        self.open(file, header)
    }

    pub(crate) fn holding(&self, file: &Rc<DwarfFile>, offset: usize) -> Option<Rc<Unit>> {
        let starts = self.starts(file);
        self.at(file, starts[starts.partition_point(|&start| start <= offset).checked_sub(1)?])
    }

    /// The entry that an attribute of `unit` refers to.
    pub(crate) fn resolve(
        &self,
        unit: &Unit,
        value: &AttributeValue<SectionReader>,
    ) -> Option<EntryId> {
        let in_file = |file, offset: DebugInfoOffset| {
            let unit = self.holding(file, offset.0)?;
            Some(unit.id(offset.to_unit_offset(&unit.raw.header)?))
        };
        match *value {
            AttributeValue::UnitRef(offset) => Some(unit.id(offset)),
            AttributeValue::DebugInfoRef(offset) => in_file(&unit.file, offset),
            AttributeValue::DebugInfoRefSup(offset) => in_file(self.supplement.as_ref()?, offset),
            AttributeValue::DebugTypesRef(signature) => self.signed(&unit.file, signature),
            _ => None,
        }
    }

    fn signed(&self, file: &Rc<DwarfFile>, signature: DebugTypeSignature) -> Option<EntryId> {
        let list = || {
            let mut old_style = file.dwarf.type_units();
            let old_style = std::iter::from_fn(|| self.check(old_style.next())?);
            let signed = |header: UnitHeader<SectionReader>| match header.type_() {
                UnitType::Type { type_signature, type_offset }
                | UnitType::SplitType { type_signature, type_offset } => {
                    Some((type_signature, (header, type_offset)))
                }
                _ => None,
            };
            self.headers(file.dwarf.units()).chain(old_style).filter_map(signed).collect()
        };
        let (header, offset) = file.type_units.get_or_init(list).get(&signature)?;
        Some(self.open(file, header.clone())?.id(*offset))
    }

    fn headers(
        &self,
        mut headers: gimli::DebugInfoUnitHeadersIter<SectionReader>,
    ) -> impl Iterator<Item = UnitHeader<SectionReader>> {
        std::iter::from_fn(move || self.check(headers.next())?).inspect(|_| self.note_paged_in(0))
    }

    fn open(&self, file: &Rc<DwarfFile>, header: UnitHeader<SectionReader>) -> Option<Rc<Unit>> {
        let key = (header.section(), header.offset().0);
        let known = file.open.borrow().get(&key).copied();
        let slot = known.unwrap_or_else(|| self.parse(file, header));
        file.open.borrow_mut().insert(key, slot);
        self.open.borrow().get(slot?).cloned()
    }

    fn parse(&self, file: &Rc<DwarfFile>, header: UnitHeader<SectionReader>) -> Option<usize> {
        let mut raw = self.check(file.dwarf.unit(header))?;
        let lines = Rc::new(LineTables::take_from(&file.dwarf, &mut raw));
        let split = if Rc::ptr_eq(file, &self.main) { self.split(&raw) } else { None };
        let (file, raw) = split.unwrap_or_else(|| (Rc::clone(file), raw));
        let root = self.check(raw.entry(raw.header.root_offset()))?;
        let mut open = self.open.borrow_mut();
        let language = match root.attr_value(gimli::DW_AT_language) {
            Some(AttributeValue::Language(code)) => language(code),
            // A unit that dwz has factored out is opened on behalf of one that does say.
            _ => open.last().map_or(Language::Unknown, |unit| unit.language),
        };
        let slot = open.len();
        open.push(Rc::new(Unit { slot, file, raw, language, lines, index: OnceCell::new() }));
        Some(slot)
    }

    fn split(
        &self,
        skeleton: &gimli::Unit<SectionReader>,
    ) -> Option<(Rc<DwarfFile>, gimli::Unit<SectionReader>)> {
        skeleton.dwo_id?;
        let file = DwarfFile::new(&self.image.split_dwarf(skeleton)?);
        let units = self.headers(file.dwarf.units());
        let mut units = units.filter_map(|header| self.check(file.dwarf.unit(header)));
        let mut raw = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
        raw.copy_relocated_attributes(skeleton);
        drop(units);
        Some((file, raw))
    }
}

pub(crate) fn language(code: gimli::DwLang) -> Language {
    match code {
        gimli::DW_LANG_C89
        | gimli::DW_LANG_C
        | gimli::DW_LANG_C99
        | gimli::DW_LANG_C11
        | gimli::DW_LANG_C17 => Language::C,
        gimli::DW_LANG_C_plus_plus
        | gimli::DW_LANG_C_plus_plus_03
        | gimli::DW_LANG_C_plus_plus_11
        | gimli::DW_LANG_C_plus_plus_14
        | gimli::DW_LANG_C_plus_plus_17
        | gimli::DW_LANG_C_plus_plus_20 => Language::Cpp,
        gimli::DW_LANG_Rust => Language::Rust,
        gimli::DW_LANG_Go => Language::Go,
        gimli::DW_LANG_Fortran77
        | gimli::DW_LANG_Fortran90
        | gimli::DW_LANG_Fortran95
        | gimli::DW_LANG_Fortran03
        | gimli::DW_LANG_Fortran08 => Language::Fortran,
        _ => Language::Unknown,
    }
}
