//! Finds the records that others begin with. C and C++ cast pointers between those.

use rustc_hash::{FxHashMap, FxHashSet};

use super::describe::is_alias;
use super::entry::DebugEntry;
use super::units::{Unit, Units};

const LONGEST_ALIAS_CHAIN: usize = 16;

/// How the records of one unit begin.
#[derive(Default)]
pub(crate) struct RecordPrefixes {
    /// The names of the types that are a first member or a base.
    embedded: FxHashSet<String>,
    /// For each name of a first member, the size of the largest record that has it.
    largest: FxHashMap<String, u64>,
}

impl RecordPrefixes {
    pub(crate) fn of(units: &Units<'_>, unit: &Unit) -> Self {
        let mut prefixes = Self::default();
        let records = unit.index(units).records.iter();
        for record in records.filter_map(|&(_, offset)| DebugEntry::read(units, unit.id(offset))) {
            let Some(first) = first_member(&record) else { continue };
            prefixes.embedded.extend(type_name(&first));
            if let Some(name) = first.text(gimli::DW_AT_name) {
                let largest = prefixes.largest.entry(name).or_default();
                *largest = record.number(gimli::DW_AT_byte_size).unwrap_or(0).max(*largest);
            }
        }
        prefixes
    }

    pub(crate) fn include(&self, record: &DebugEntry<'_>) -> bool {
        let embedded = record.text(gimli::DW_AT_name).is_some_and(|it| self.embedded.contains(&it));
        let first = first_member(record).and_then(|first| first.text(gimli::DW_AT_name));
        let largest = first.and_then(|name| self.largest.get(&name).copied());
        embedded || largest > record.number(gimli::DW_AT_byte_size)
    }
}

fn first_member<'u>(record: &DebugEntry<'u>) -> Option<DebugEntry<'u>> {
    let is_member = |child: &DebugEntry<'_>| {
        matches!(child.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
            && !child.flag(gimli::DW_AT_declaration)
    };
    record.children().into_iter().find(is_member)
}

fn type_name(member: &DebugEntry<'_>) -> Option<String> {
    let target = |entry: &DebugEntry<'_>| entry.reference(gimli::DW_AT_type);
    let read = |entry: &DebugEntry<'_>| DebugEntry::read(member.units, target(entry)?);
    let mut chain = std::iter::successors(read(member), read).take(LONGEST_ALIAS_CHAIN);
    chain.find(|entry| !is_alias(entry.tag()))?.text(gimli::DW_AT_name)
}
