//! One debugging information entry, with what it inherits from others.

use std::ops::Range;
use std::rc::Rc;

use fsprof_binary::image::SectionReader;
use fsprof_profile::{Declaration, Language};
use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset};

use super::ranges::ranges;
use super::units::{EntryId, Unit, Units};

/// An inlined copy refers to its abstract entry, which refers to a declaration; LTO adds a link.
const LONGEST_INHERITANCE: usize = 8;

#[derive(Clone)]
pub(crate) struct DebugEntry<'u> {
    pub(crate) units: &'u Units<'u>,
    pub unit: Rc<Unit>,
    pub raw: DebuggingInformationEntry<SectionReader>,
}

impl<'u> DebugEntry<'u> {
    pub(crate) fn read(units: &'u Units<'u>, id: EntryId) -> Option<Self> {
        let (unit, offset) = units.locate(id)?;
        Some(Self { units, raw: units.check(unit.raw.entry(offset))?, unit })
    }

    pub(crate) fn id(&self) -> EntryId {
        self.unit.id(self.raw.offset())
    }

    pub(crate) fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub(crate) fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr(name)?.udata_value()
    }

    pub(crate) fn flag(&self, name: DwAt) -> bool {
        self.raw.attr_value(name) == Some(AttributeValue::Flag(true))
    }

    pub(crate) fn text(&self, name: DwAt) -> Option<String> {
        let text = self.unit.get().attr_string(self.raw.attr_value(name)?).ok()?;
        Some(String::from_utf8_lossy(&text).into_owned())
    }

    pub(crate) fn reference(&self, name: DwAt) -> Option<EntryId> {
        self.units.resolve(&self.unit, &self.raw.attr_value(name)?)
    }

    pub(crate) fn follow(&self, name: DwAt) -> Option<Self> {
        Self::read(self.units, self.reference(name)?)
    }

    /// The first answer that this entry, or one that it completes, has to `query`.
    pub(crate) fn inherited<T>(&self, query: impl Fn(&Self) -> Option<T>) -> Option<T> {
        let origin = |entry: &Self| {
            let origin = entry.follow(gimli::DW_AT_abstract_origin);
            origin.or_else(|| entry.follow(gimli::DW_AT_specification))
        };
        query(self).or_else(|| {
            let mut entry = origin(self)?;
            for _ in 0..LONGEST_INHERITANCE {
                if let Some(answer) = query(&entry) {
                    return Some(answer);
                }
                entry = origin(&entry)?;
            }
            self.units.check(Err("an entry is its own origin"))
        })
    }

    pub(crate) fn type_id(&self) -> Option<EntryId> {
        self.inherited(|entry| entry.reference(gimli::DW_AT_type))
    }

    pub(crate) fn declaration(&self) -> Option<Declaration> {
        let line = self.inherited(|entry| entry.number(gimli::DW_AT_decl_line))?;
        let file = self.inherited(|entry| entry.file(gimli::DW_AT_decl_file))?;
        Some(Declaration { file, line: u32::try_from(line).ok().filter(|&line| line > 0)? })
    }

    pub(crate) fn file(&self, name: DwAt) -> Option<String> {
        let AttributeValue::FileIndex(index) = self.raw.attr_value(name)? else { return None };
        self.unit.lines.path(index)
    }

    /// The namespace or type that declares it.
    pub(crate) fn parent(&self) -> Option<Self> {
        let offset = self.unit.index(self.units).parent(self.raw.offset())?;
        Self::read(self.units, self.unit.id(offset))
    }

    /// With its namespaces and classes, in the languages that have them.
    pub(crate) fn qualified_name(&self) -> Option<String> {
        const DEEPEST: usize = 32;
        self.inherited(|entry| {
            let mut parts = vec![entry.text(gimli::DW_AT_name)?];
            if matches!(entry.unit.language, Language::Cpp | Language::Rust) {
                // A definition outside its class names its scope through its declaration.
                let declared = entry.follow(gimli::DW_AT_specification);
                let parent = declared.as_ref().unwrap_or(entry).parent();
                let scopes = std::iter::successors(parent, Self::parent).take(DEEPEST);
                parts.extend(scopes.filter_map(|scope| scope.text(gimli::DW_AT_name)));
            }
            parts.reverse();
            Some(parts.join("::"))
        })
    }

    pub(crate) fn ranges(&self) -> Vec<Range<u64>> {
        self.units.check(ranges(self.unit.get(), &self.raw)).unwrap_or_default()
    }

    pub(crate) fn children(&self) -> Vec<Self> {
        let read = |offset: UnitOffset| {
            let mut tree = self.unit.raw.entries_tree(Some(offset))?;
            let mut children = tree.root()?.children();
            let mut found = Vec::new();
            while let Some(child) = children.next()? {
                if child.entry().tag() != gimli::DW_TAG_subprogram {
                    found.push(self.beside(child.entry().clone()));
                }
            }
            gimli::Result::Ok(found)
        };
        self.units.check(read(self.raw.offset())).unwrap_or_default()
    }

    /// Another entry of the same unit.
    pub(crate) fn beside(&self, raw: DebuggingInformationEntry<SectionReader>) -> Self {
        Self { units: self.units, unit: Rc::clone(&self.unit), raw }
    }
}
