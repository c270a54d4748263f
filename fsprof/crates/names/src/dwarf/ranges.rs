//! The addresses that an entry's code takes.

use std::ops::Range;

use fsprof_binary::image::SectionReader;
use gimli::DebuggingInformationEntry;

/// Without what the linker has discarded.
pub(crate) fn ranges(
    unit: gimli::UnitRef<'_, SectionReader>,
    entry: &DebuggingInformationEntry<SectionReader>,
) -> gimli::Result<Vec<Range<u64>>> {
    let (mut list, mut found) = (unit.die_ranges(entry)?, Vec::new());
    while let Some(range) = list.next()? {
        if range.begin > 1 && range.begin < range.end {
            found.push(range.begin..range.end);
        }
    }
    Ok(found)
}
