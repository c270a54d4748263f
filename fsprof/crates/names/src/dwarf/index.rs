//! One pass over a unit, to note where its functions, globals, scopes and records are.

use std::hash::BuildHasher;
use std::ops::Range;

use fsprof_binary::image::SectionReader;
use gimli::{Abbreviation, DebuggingInformationEntry, DwAt, UnitOffset};
use rustc_hash::FxBuildHasher;

use super::location::{StaticLocation, static_location};
use super::ranges::ranges;

type RawEntry = DebuggingInformationEntry<SectionReader>;

#[derive(Default)]
pub(crate) struct UnitIndex {
    /// Sorted by their start.
    functions: Vec<(Range<u64>, UnitOffset)>,
    /// Namespaces and records, each with the offsets of its descendants. Sorted.
    scopes: Vec<NameScope>,
    pub(crate) variables: Vec<(StaticLocation, UnitOffset)>,
    /// The globals that it defines without a location, each with the hash of its symbol's name.
    pub(crate) unlocated: Vec<(u64, UnitOffset)>,
    /// The records that it defines, each with the hash of its name if it has one.
    pub records: Vec<(Option<u64>, UnitOffset)>,
}

struct NameScope {
    entries: Range<usize>,
    parent: Option<usize>,
}

pub(crate) fn hash(name: &[u8]) -> u64 {
    FxBuildHasher.hash_one(name)
}

pub(crate) fn is_record(tag: gimli::DwTag) -> bool {
    matches!(
        tag,
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type
    )
}

impl UnitIndex {
    pub(crate) fn function_at(&self, address: u64) -> Option<UnitOffset> {
        let after = self.functions.partition_point(|(code, _)| code.start <= address);
        let (code, offset) = &self.functions[after.checked_sub(1)?];
        code.contains(&address).then_some(*offset)
    }

    pub(crate) fn parent(&self, entry: UnitOffset) -> Option<UnitOffset> {
        let before = self.scopes.partition_point(|scope| scope.entries.start < entry.0);
        let mut outwards =
            std::iter::successors(before.checked_sub(1), |&at| self.scopes[at].parent);
        let scope = outwards.find(|&at| entry.0 < self.scopes[at].entries.end)?;
        Some(UnitOffset(self.scopes[scope].entries.start))
    }

    /// After an error, the index has the entries that came before it.
    pub(crate) fn scan(&mut self, unit: gimli::UnitRef<'_, SectionReader>) -> gimli::Result<()> {
        let outcome = self.add_entries(unit);
        self.functions.sort_unstable_by_key(|(code, _)| code.start);
        outcome
    }

    /// Reads the attributes of the few entries that matter, and skips the rest.
    fn add_entries(&mut self, unit: gimli::UnitRef<'_, SectionReader>) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        let mut open: Vec<(isize, usize)> = Vec::new();
        let mut entry = RawEntry::null();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else {
                if let Some((_, scope)) = open.pop_if(|&mut (opened, _)| opened + 1 >= depth) {
                    self.scopes[scope].entries.end = offset.0;
                }
                continue;
            };
            let tag = abbreviation.tag();
            if abbreviation.has_children() && (tag == gimli::DW_TAG_namespace || is_record(tag)) {
                let parent = open.last().map(|&(_, scope)| scope);
                open.push((depth, self.scopes.len()));
                self.scopes.push(NameScope { entries: offset.0..usize::MAX, parent });
            }
            let is_global = depth == open.last().map_or(0, |&(opened, _)| opened) + 1;
            if matters(abbreviation) || is_global && is_unlocated(abbreviation) {
                (entry.tag, entry.offset) = (tag, offset);
                entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
                self.add(unit, &entry)?;
            } else {
                entries.skip_attributes(abbreviation.attributes())?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        unit: gimli::UnitRef<'_, SectionReader>,
        entry: &RawEntry,
    ) -> gimli::Result<()> {
        let offset = entry.offset();
        match entry.tag() {
            gimli::DW_TAG_subprogram => {
                self.functions.extend(ranges(unit, entry)?.into_iter().map(|code| (code, offset)));
            }
            gimli::DW_TAG_variable if !entry.has_attr(gimli::DW_AT_location) => {
                let name = entry.attr_value(gimli::DW_AT_linkage_name);
                let name = name.or_else(|| entry.attr_value(gimli::DW_AT_name));
                let name = name.and_then(|name| unit.attr_string(name).ok());
                self.unlocated.extend(name.map(|name| (hash(&name), offset)));
            }
            gimli::DW_TAG_variable => {
                let location =
                    entry.attr(gimli::DW_AT_location).and_then(gimli::Attribute::exprloc_value);
                let fixed = location.and_then(|location| static_location(unit, location));
                self.variables.extend(fixed.map(|fixed| (fixed, offset)));
            }
            _ => {
                let name = entry.attr_value(gimli::DW_AT_name);
                let name = name.and_then(|name| unit.attr_string(name).ok());
                self.records.push((name.map(|name| hash(&name)), offset));
            }
        }
        Ok(())
    }
}

fn is_unlocated(abbreviation: &Abbreviation) -> bool {
    const OTHERS: [DwAt; 3] =
        [gimli::DW_AT_location, gimli::DW_AT_declaration, gimli::DW_AT_const_value];
    abbreviation.tag() == gimli::DW_TAG_variable
        && !abbreviation.attributes().iter().any(|it| OTHERS.contains(&it.name()))
}

fn matters(abbreviation: &Abbreviation) -> bool {
    let find = |name: DwAt| abbreviation.attributes().iter().find(|it| it.name() == name);
    match abbreviation.tag() {
        gimli::DW_TAG_subprogram => {
            find(gimli::DW_AT_low_pc).or(find(gimli::DW_AT_ranges)).is_some()
        }
        gimli::DW_TAG_variable => find(gimli::DW_AT_location).is_some_and(|location| {
            matches!(location.form(), gimli::DW_FORM_exprloc | gimli::DW_FORM_block1)
        }),
        tag => is_record(tag) && find(gimli::DW_AT_declaration).is_none(),
    }
}
