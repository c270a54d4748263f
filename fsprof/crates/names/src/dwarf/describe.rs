//! Turns the entry of a type into its description.

use fsprof_profile::{Bits, Language, Library};
use gimli::{AttributeValue, Operation};

use super::entry::DebugEntry;
use super::fortran;
use super::index::is_record;
use crate::type_source::{DISCRIMINANT, Field, RecordType, TypeDescription, TypeForm, TypeId};
use crate::types::{ANONYMOUS, WORD};

/// Of pointers and qualifiers in one name.
const LONGEST_CHAIN: usize = 16;

pub(crate) fn describe(entry: &DebugEntry<'_>) -> Option<TypeDescription> {
    let target = || type_of(entry);
    let mut size = entry.number(gimli::DW_AT_byte_size);
    let (name, form) = match entry.tag() {
        _ if entry.raw.has_attr(gimli::DW_AT_signature) => {
            (None, TypeForm::Alias(TypeId(entry.reference(gimli::DW_AT_signature)?.0)))
        }
        gimli::DW_TAG_pointer_type
        | gimli::DW_TAG_reference_type
        | gimli::DW_TAG_rvalue_reference_type => {
            size = size.or(Some(WORD));
            (name(entry, 0), TypeForm::Pointer(target()))
        }
        gimli::DW_TAG_typedef if !is_in_class(entry) => {
            (name(entry, 0), TypeForm::Alias(target()?))
        }
        tag if is_alias(tag) => (None, TypeForm::Alias(target()?)),
        gimli::DW_TAG_array_type if entry.unit.language == Language::Fortran => {
            let element = name(&entry.follow(gimli::DW_AT_type)?, 0).unwrap_or_default();
            return fortran::describe_array(entry, &element);
        }
        gimli::DW_TAG_array_type => {
            let first_indexes = Vec::new();
            (None, TypeForm::Array { element: target()?, lengths: lengths(entry), first_indexes })
        }
        tag if is_record(tag) && !entry.flag(gimli::DW_AT_declaration) => {
            (name(entry, 0), TypeForm::Record(record(entry)))
        }
        _ => (name(entry, 0), TypeForm::Scalar),
    };
    let declaration = entry.declaration().filter(|_| entry.unit.language != Language::Fortran);
    let library = match (&form, &declaration) {
        (TypeForm::Record(_), Some(declaration)) => Library::of_file(&declaration.file),
        (TypeForm::Record(_), None) => name.as_deref().and_then(|name| library(entry, name)),
        _ => None,
    };
    Some(TypeDescription {
        name,
        qualified: qualified(entry, 0),
        size,
        alignment: entry.number(gimli::DW_AT_alignment),
        language: entry.unit.language,
        declaration,
        library,
        form,
    })
}

/// Rust and Go give a type no file. But the unit that uses a crate's type lists files of that crate.
fn library(record: &DebugEntry<'_>, name: &str) -> Option<Library> {
    Library::of_name(name).or_else(|| {
        let (own_crate, _) =
            name.split_once("::").filter(|_| record.unit.language == Language::Rust)?;
        let is_it =
            |it: &&Library| it.name.as_ref().is_some_and(|it| it.replace('-', "_") == own_crate);
        record.unit.lines.libraries().iter().find(is_it).cloned()
    })
}

pub(crate) fn is_alias(tag: gimli::DwTag) -> bool {
    matches!(
        tag,
        gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type
            | gimli::DW_TAG_template_alias
    )
}

fn type_of(entry: &DebugEntry<'_>) -> Option<TypeId> {
    entry.reference(gimli::DW_AT_type).map(|id| TypeId(id.0))
}

/// Typedefs such as `value_type` say less than what they stand for.
fn is_in_class(typedef: &DebugEntry<'_>) -> bool {
    typedef.unit.language == Language::Cpp && typedef.parent().is_some_and(|it| is_record(it.tag()))
}

fn name(entry: &DebugEntry<'_>, depth: usize) -> Option<String> {
    let target = || match entry.follow(gimli::DW_AT_type) {
        Some(target) if depth < LONGEST_CHAIN => name(&target, depth + 1),
        Some(_) => None,
        None => Some("void".to_owned()),
    };
    let pointer = |sign: &str| {
        let target = target().unwrap_or_else(|| format!("struct {ANONYMOUS}"));
        Some(format!("{target}{}{sign}", if target.ends_with('*') { "" } else { " " }))
    };
    let own = entry.qualified_name();
    let keyword = |keyword: &str| match entry.unit.language {
        Language::C => Some(format!("{keyword} {}", own.as_ref()?)),
        _ => own.clone(),
    };
    match entry.tag() {
        gimli::DW_TAG_structure_type => keyword("struct"),
        gimli::DW_TAG_union_type => keyword("union"),
        gimli::DW_TAG_enumeration_type => keyword("enum"),
        gimli::DW_TAG_typedef if is_in_class(entry) => target(),
        _ if own.is_some() => own,
        gimli::DW_TAG_pointer_type => pointer("*"),
        gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => pointer("&"),
        gimli::DW_TAG_array_type => Some(format!("{}[]", target()?)),
        gimli::DW_TAG_subroutine_type => Some(format!("{} ()", target()?)),
        tag if is_alias(tag) => target(),
        _ => None,
    }
}

/// The name with its qualifiers. `None` if it has none, or if they belong inside a declarator.
fn qualified(entry: &DebugEntry<'_>, depth: usize) -> Option<String> {
    let word = match entry.tag() {
        _ if depth >= LONGEST_CHAIN => return None,
        gimli::DW_TAG_const_type => "const",
        gimli::DW_TAG_volatile_type => "volatile",
        gimli::DW_TAG_atomic_type => "_Atomic",
        gimli::DW_TAG_pointer_type => "*",
        _ => return None,
    };
    let target = entry.follow(gimli::DW_AT_type);
    let inner = target.and_then(|target| qualified(&target, depth + 1));
    let inner = inner.or_else(|| (word != "*").then(|| name(entry, depth))?)?;
    let is_pointer = inner.rsplit('>').next().is_some_and(|end| end.contains('*'));
    match word {
        _ if inner.contains("()") || inner.contains("[]") => None,
        _ if inner.ends_with('*') => Some(format!("{inner}{word}")),
        _ if is_pointer || word == "*" => Some(format!("{inner} {word}")),
        _ => Some(format!("{word} {inner}")),
    }
}

fn lengths(array: &DebugEntry<'_>) -> Vec<Option<u64>> {
    let length = |rank: &DebugEntry<'_>| {
        let from_bounds = || {
            let lowest = rank.number(gimli::DW_AT_lower_bound).unwrap_or(0);
            rank.number(gimli::DW_AT_upper_bound)?.wrapping_add(1).checked_sub(lowest)
        };
        rank.number(gimli::DW_AT_count).or_else(from_bounds)
    };
    let ranks = array.children();
    ranks.iter().filter(|rank| rank.tag() == gimli::DW_TAG_subrange_type).map(length).collect()
}

fn record(entry: &DebugEntry<'_>) -> RecordType<TypeId> {
    let overlapping = entry.tag() == gimli::DW_TAG_union_type;
    let mut record = RecordType { overlapping, fields: Vec::new(), argument: None };
    for child in entry.children() {
        match child.tag() {
            gimli::DW_TAG_member | gimli::DW_TAG_inheritance => record.fields.extend(field(&child)),
            gimli::DW_TAG_template_type_parameter if record.argument.is_none() => {
                record.argument = type_of(&child);
            }
            gimli::DW_TAG_variant_part => {
                record.overlapping = true;
                record.fields.extend(variants(&child));
            }
            _ => {}
        }
    }
    record
}

/// A Rust enum's discriminant, and a field for each variant.
fn variants(part: &DebugEntry<'_>) -> Vec<Field<TypeId>> {
    let fields = |child: &DebugEntry<'_>| match child.tag() {
        gimli::DW_TAG_variant => child.children().iter().find_map(field),
        _ => Some(Field { name: Some(DISCRIMINANT.to_owned()), ..field(child)? }),
    };
    part.children().iter().filter_map(fields).collect()
}

fn field(member: &DebugEntry<'_>) -> Option<Field<TypeId>> {
    if member.flag(gimli::DW_AT_declaration) {
        return None;
    }
    let (offset, bits) = place(member)?;
    let mut name = member.text(gimli::DW_AT_name);
    if let Some(name) = name.as_mut().filter(|_| member.unit.language == Language::Rust)
        && let Some(position) = name.strip_prefix("__").and_then(|it| it.parse::<u32>().ok())
    {
        *name = position.to_string();
    }
    let base_class = member.tag() == gimli::DW_TAG_inheritance;
    Some(Field {
        name,
        ty: type_of(member)?,
        offset,
        alignment: member.number(gimli::DW_AT_alignment),
        bits,
        base_class,
        // gfortran gives a type and its components the last line of their module.
        declaration: member.declaration().filter(|_| member.unit.language != Language::Fortran),
    })
}

/// `None` for a virtual base, which has no fixed place.
fn place(member: &DebugEntry<'_>) -> Option<(u64, Option<Bits>)> {
    let offset = match member.raw.attr_value(gimli::DW_AT_data_member_location) {
        None => 0,
        Some(AttributeValue::Exprloc(mut expression)) => {
            match Operation::parse(&mut expression.0, member.unit.raw.encoding()).ok()? {
                Operation::PlusConstant { value } => value,
                _ => return None,
            }
        }
        Some(constant) => constant.udata_value()?,
    };
    let Some(count) = member.number(gimli::DW_AT_bit_size) else { return Some((offset, None)) };
    let within = match member.raw.attr_value(gimli::DW_AT_bit_offset) {
        // The older form counts from the highest bit of a storage unit, and can be negative.
        Some(from_top) => {
            let from_top =
                from_top.udata_value().or(from_top.sdata_value().map(i64::cast_unsigned))?;
            let unit_bits = member.number(gimli::DW_AT_byte_size)?.wrapping_mul(8);
            unit_bits.wrapping_sub(from_top).wrapping_sub(count)
        }
        None => member.number(gimli::DW_AT_data_bit_offset).unwrap_or(0),
    };
    let bit = offset.wrapping_mul(8).wrapping_add(within);
    Some((bit / 8, Some(Bits { first: (bit % 8) as u8, count: count.try_into().ok()? })))
}
