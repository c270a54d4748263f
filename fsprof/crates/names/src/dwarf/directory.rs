//! Finds the unit that has some code, global or definition, while parsing as little as possible.

use std::cell::OnceCell;
use std::ops::Range;

use fsprof_binary::image::SectionReader;
use fsprof_profile::Language;
use gimli::{AttributeValue, DebugInfoOffset, Section};

use super::index::UnitIndex;
use super::ranges::ranges;
use super::units::{Units, language};

/// Each table is made when it is first needed, and gives offsets in `.debug_info`.
#[derive(Default)]
pub(crate) struct UnitDirectory {
    listed_code: OnceCell<Vec<(Range<u64>, usize)>>,
    roots: OnceCell<Roots>,
    written_addresses: OnceCell<Vec<(u64, usize)>>,
    tabled_addresses: OnceCell<Vec<(u64, usize)>>,
    classes: OnceCell<Vec<(u64, usize)>>,
}

/// What the first entry of every unit says.
#[derive(Default)]
struct Roots {
    code: Vec<(Range<u64>, usize)>,
    /// Where each unit's part of `.debug_addr` starts.
    address_tables: Vec<(usize, usize)>,
    cpp: Vec<usize>,
}

impl UnitDirectory {
    /// The start of the unit that has the code at `address`.
    pub(crate) fn code(&self, units: &Units<'_>, address: u64) -> Option<usize> {
        let find = |table: &[(Range<u64>, usize)]| {
            let after = table.partition_point(|(code, _)| code.start <= address);
            let (code, unit) = &table[after.checked_sub(1)?];
            code.contains(&address).then_some(*unit)
        };
        find(self.listed_code.get_or_init(|| listed_code(units)))
            .or_else(|| find(&self.roots(units).code))
    }

    /// Offsets within the units that may define a global at `address`.
    ///
    /// No index of globals is in common use. But a global's location is its address, so a search
    /// for bytes finds it far faster than parsing would, and a false hit only costs time.
    pub(crate) fn global(&self, units: &Units<'_>, address: u64, image: &Range<u64>) -> Vec<usize> {
        let tabled = self.tabled_addresses.get_or_init(|| self.tabled_addresses(units));
        let found = matching(tabled, address);
        if !found.is_empty() {
            return found;
        }
        matching(self.written_addresses.get_or_init(|| written_addresses(units, image)), address)
    }

    /// The starts of the C++ units that define a class whose name has this hash.
    pub(crate) fn class(&self, units: &Units<'_>, hash: u64) -> Vec<usize> {
        let scan = |&start: &usize| {
            let (dwarf, mut index) = (&units.main.dwarf, UnitIndex::default());
            let unit = dwarf.unit_header(DebugInfoOffset(start)).and_then(|it| dwarf.unit(it));
            if let Some(unit) = units.check(unit) {
                units.check(index.scan(unit.unit_ref(dwarf)));
                units.note_paged_in(unit.header.unit_length());
            }
            index.records.into_iter().filter_map(move |(hash, _)| Some((hash?, start)))
        };
        let list = || sorted(self.roots(units).cpp.iter().flat_map(scan).collect());
        matching(self.classes.get_or_init(list), hash)
    }

    fn roots(&self, units: &Units<'_>) -> &Roots {
        self.roots.get_or_init(|| {
            let mut roots = Roots::default();
            for &start in units.starts(&units.main) {
                units.check(roots.add(units, start));
                units.note_paged_in(0);
            }
            roots.code.sort_unstable_by_key(|(code, _)| code.start);
            roots.address_tables.sort_unstable();
            roots
        })
    }

    fn tabled_addresses(&self, units: &Units<'_>) -> Vec<(u64, usize)> {
        let table: &SectionReader = units.main.dwarf.debug_addr.reader();
        if table.is_empty() {
            return Vec::new();
        }
        let parts = &self.roots(units).address_tables;
        let ends = parts.iter().skip(1).map(|&(start, _)| start).chain([table.len()]);
        let addresses = parts.iter().zip(ends).flat_map(|(&(start, unit), end)| {
            let (words, _) = table.get(start..end).unwrap_or_default().as_chunks();
            words.iter().map(move |&word| (u64::from_le_bytes(word), unit))
        });
        sorted(addresses.collect())
    }
}

impl Roots {
    fn add(&mut self, units: &Units<'_>, start: usize) -> gimli::Result<()> {
        let dwarf = &units.main.dwarf;
        let unit = dwarf.unit(dwarf.unit_header(DebugInfoOffset(start))?)?;
        let root = unit.entry(unit.header.root_offset())?;
        self.code
            .extend(ranges(unit.unit_ref(dwarf), &root)?.into_iter().map(|code| (code, start)));
        if root.has_attr(gimli::DW_AT_addr_base) || root.has_attr(gimli::DW_AT_GNU_addr_base) {
            self.address_tables.push((unit.addr_base.0, start));
        }
        if let Some(AttributeValue::Language(code)) = root.attr_value(gimli::DW_AT_language)
            && language(code) == Language::Cpp
        {
            self.cpp.push(start);
        }
        Ok(())
    }
}

/// `.debug_aranges`, which only some compilers write.
fn listed_code(units: &Units<'_>) -> Vec<(Range<u64>, usize)> {
    let mut code = Vec::new();
    let mut headers = units.main.dwarf.debug_aranges.headers();
    while let Ok(Some(header)) = headers.next() {
        let mut entries = header.entries();
        while let Ok(Some(entry)) = entries.next() {
            let gimli::Range { begin, end } = entry.range();
            if begin > 1 && begin < end {
                code.push((begin..end, header.debug_info_offset().0));
            }
        }
    }
    code.sort_unstable_by_key(|(code, _)| code.start);
    code
}

fn written_addresses(units: &Units<'_>, image: &Range<u64>) -> Vec<(u64, usize)> {
    const PART: usize = 1 << 20;
    const NINE_BYTES_OF_ADDRESS: [u8; 2] = [9, gimli::DW_OP_addr.0];
    let section: &[u8] = units.main.dwarf.debug_info.reader();
    let address_after = |at: usize| {
        let address = u64::from_le_bytes(*section.get(at + 2..)?.first_chunk()?);
        image.contains(&address).then_some((address, at))
    };
    let search = |start: usize| {
        units.note_paged_in(PART);
        let part = &section[start..section.len().min(start + PART + 1)];
        memchr::memmem::find_iter(part, &NINE_BYTES_OF_ADDRESS).map(move |at| start + at)
    };
    sorted((0..section.len()).step_by(PART).flat_map(search).filter_map(address_after).collect())
}

fn sorted(mut table: Vec<(u64, usize)>) -> Vec<(u64, usize)> {
    table.sort_unstable();
    table
}

fn matching(table: &[(u64, usize)], key: u64) -> Vec<usize> {
    const MOST_CANDIDATES: usize = 64;
    let from = table[table.partition_point(|&(other, _)| other < key)..].iter();
    from.take_while(|&&(other, _)| other == key).take(MOST_CANDIDATES).map(|&(_, it)| it).collect()
}
