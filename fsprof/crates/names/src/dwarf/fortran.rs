//! Fortran's arrays: counted from 1, with the first index fastest, and often behind a descriptor.

use fsprof_profile::Language;
use gimli::{AttributeValue, Operation};

use super::entry::DebugEntry;
use crate::type_source::{ELEMENTS, Field, RecordType, TypeDescription, TypeForm, TypeId};
use crate::types::WORD;

/// DWARF has no type for a descriptor's pointer, so it gets the array's id with this bit set.
const POINTER: u64 = 1 << 63;
/// gfortran's descriptor: five words, and then three for each rank.
const DESCRIPTOR_WORDS: [u64; 2] = [5, 3];

pub(crate) fn array_of_pointer(id: TypeId) -> Option<TypeId> {
    (id.0 & POINTER != 0).then_some(TypeId(id.0 & !POINTER))
}

pub(crate) fn describe_pointer(array: &DebugEntry<'_>) -> Option<TypeDescription> {
    Some(TypeDescription {
        name: Some("type(c_ptr)".into()),
        size: Some(WORD),
        language: Language::Fortran,
        form: TypeForm::Pointer(Some(TypeId(array.reference(gimli::DW_AT_type)?.0))),
        ..TypeDescription::default()
    })
}

pub(crate) fn describe_array(
    array: &DebugEntry<'_>,
    element_name: &str,
) -> Option<TypeDescription> {
    let mut ranks = array.children();
    ranks.retain(|rank| rank.tag() == gimli::DW_TAG_subrange_type);
    let plain = TypeDescription { language: Language::Fortran, ..TypeDescription::default() };
    if array.raw.has_attr(gimli::DW_AT_data_location) {
        let [fixed, each] = DESCRIPTOR_WORDS;
        let pointer = Field {
            name: Some(ELEMENTS.into()),
            ty: TypeId(array.id().0 | POINTER),
            offset: starts_with_pointer(array).then_some(0)?,
            alignment: None,
            bits: None,
            base_class: false,
            declaration: None,
        };
        let record = RecordType { overlapping: false, fields: vec![pointer], argument: None };
        return Some(TypeDescription {
            name: Some(format!("{element_name}({})", vec![":"; ranks.len()].join(","))),
            size: Some((fixed + each * ranks.len() as u64) * WORD),
            form: TypeForm::Record(record),
            ..plain
        });
    }
    let known: Option<Vec<_>> = ranks.iter().rev().map(bounds).collect();
    // If a bound is known only at run time, so is every index.
    let (first_indexes, lengths) = match known {
        Some(bounds) => bounds.into_iter().map(|(first, length)| (first, Some(length))).unzip(),
        None => (Vec::new(), vec![None]),
    };
    let element = TypeId(array.reference(gimli::DW_AT_type)?.0);
    Some(TypeDescription { form: TypeForm::Array { element, lengths, first_indexes }, ..plain })
}

/// The first index, and the length.
fn bounds(rank: &DebugEntry<'_>) -> Option<(i64, u64)> {
    let bound = |value: AttributeValue<_>| {
        value.udata_value().map(u64::cast_signed).or_else(|| value.sdata_value())
    };
    let first = rank.raw.attr_value(gimli::DW_AT_lower_bound).map_or(Some(1), bound)?;
    let by_last = || {
        let last = bound(rank.raw.attr_value(gimli::DW_AT_upper_bound)?)?;
        last.checked_sub(first)?.checked_add(1)?.try_into().ok()
    };
    Some((first, rank.number(gimli::DW_AT_count).or_else(by_last)?))
}

fn starts_with_pointer(array: &DebugEntry<'_>) -> bool {
    let location =
        array.raw.attr(gimli::DW_AT_data_location).and_then(gimli::Attribute::exprloc_value);
    location.is_some_and(|location| {
        let mut operations = location.operations(array.unit.raw.encoding());
        let operations = [(); 3].map(|()| operations.next().ok().flatten());
        matches!(
            operations,
            [Some(Operation::PushObjectAddress), Some(Operation::Deref { .. }), None]
        )
    })
}
