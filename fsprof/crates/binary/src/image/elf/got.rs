//! The global offset table: what the dynamic linker will put in each of its slots.

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::file::Elf;
use crate::image::traits::{GotEntry, ThreadLocalEntry};

/// By the address of the slot.
pub(crate) fn entries(elf: &Elf) -> Option<FxHashMap<u64, GotEntry>> {
    let object = elf.object().ok()?;
    let tables = [".got", ".got.plt"].into_iter().filter_map(|name| object.section_by_name(name));
    let tables: Vec<_> =
        tables.map(|it| it.address()..it.address().saturating_add(it.size())).collect();
    let mut entries = prefilled(elf, &object).unwrap_or_default();
    let (Some(symbols), Some(relocations)) =
        (object.dynamic_symbol_table(), object.dynamic_relocations())
    else {
        return Some(entries);
    };
    let word_at = |address| {
        let offset = usize::try_from(elf.file_offset_of(address)?).ok()?;
        Some(u64::from_le_bytes(*elf.bytes.get(offset..)?.first_chunk()?))
    };
    let entry = |(slot, relocation): (u64, object::Relocation)| {
        let (addend, kind) =
            (relocation.addend().cast_unsigned(), thread_local_kind(relocation.flags()));
        let entry = if let RelocationTarget::Symbol(index) = relocation.target() {
            let symbol = symbols.symbol_by_index(index).ok()?;
            let is_here = symbol.is_definition() && symbol.kind() != object::SymbolKind::Tls;
            let offset = symbol.section_index().map(|_| symbol.address().wrapping_add(addend));
            GotEntry {
                name: symbol.name().ok()?.to_owned(),
                target: is_here.then(|| symbol.address()),
                thread_local: kind.zip(offset),
            }
        } else if let Some(kind) = kind {
            // The linker has written the offset into the second word of an index.
            let offset = if kind == ThreadLocalEntry::Index {
                word_at(slot.checked_add(8)?)?
            } else {
                addend
            };
            GotEntry { thread_local: Some((kind, offset)), ..GotEntry::default() }
        } else {
            is_relative(relocation.flags()).then_some(())?;
            GotEntry { target: Some(addend), ..GotEntry::default() }
        };
        Some((slot, entry))
    };
    let in_table = |(slot, _): &(u64, _)| tables.iter().any(|table| table.contains(slot));
    entries.extend(relocations.filter(in_table).filter_map(entry));
    Some(entries)
}

/// The slots that the linker has filled in an executable that cannot move. A64 code goes through
/// them for the globals of other files, and no relocation is left to tell.
fn prefilled(elf: &Elf, object: &object::File<'_>) -> Option<FxHashMap<u64, GotEntry>> {
    let extent = Some(elf.extent()).filter(|extent| extent.start > 0)?;
    let table = object.section_by_name(".got")?;
    let targets = table.data().ok()?.as_chunks().0.iter().map(|&slot| u64::from_le_bytes(slot));
    let slots = (table.address()..u64::MAX).step_by(8).zip(targets);
    let entry = |(slot, target)| (slot, GotEntry { target: Some(target), ..GotEntry::default() });
    Some(slots.filter(|(_, target)| extent.contains(target)).map(entry).collect())
}

pub(crate) fn is_relative(flags: object::RelocationFlags) -> bool {
    use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE};
    matches!(flags, object::RelocationFlags::Elf { r_type: R_X86_64_RELATIVE | R_AARCH64_RELATIVE })
}

fn thread_local_kind(flags: object::RelocationFlags) -> Option<ThreadLocalEntry> {
    use object::elf;
    let object::RelocationFlags::Elf { r_type } = flags else { return None };
    match r_type {
        elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL => Some(ThreadLocalEntry::Distance),
        elf::R_X86_64_TLSDESC | elf::R_AARCH64_TLSDESC => Some(ThreadLocalEntry::Descriptor),
        elf::R_X86_64_DTPMOD64 | elf::R_AARCH64_TLS_DTPMOD => Some(ThreadLocalEntry::Index),
        _ => None,
    }
}
