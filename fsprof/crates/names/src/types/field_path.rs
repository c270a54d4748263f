//! Field paths, such as `stats.hits[2]`: the ways from a type down to the bytes at an offset.

use std::fmt::Write;
use std::rc::Rc;

use fsprof_profile::Language;

use super::library::{LibraryRole, is_content, is_lock_state, is_private, tuple_position};
use super::{Type, TypeShape};
use crate::strided_offset::StridedOffset;
use crate::type_source::{DISCRIMINANT, Field};

/// Unions of unions multiply the paths. Past this many steps none is given.
const MOST_STEPS: usize = 4096;
const MOST_ALTERNATIVES: usize = 3;

#[derive(Clone, Debug)]
pub(crate) struct FieldPath {
    pub steps: Vec<PathStep>,
    /// A scalar or a pointer; or a record, if the offset lies in its padding.
    pub end: PathLevel,
}

/// A type that the path passes through, and where in it the path leads.
#[derive(Clone, Debug)]
pub(crate) struct PathLevel {
    pub(crate) ty: Rc<Type>,
    pub at: StridedOffset,
}

#[derive(Clone, Debug)]
pub(crate) struct PathStep {
    pub from: PathLevel,
    pub(crate) selector: Selector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    Field(usize),
    /// With its index, unless that varies.
    Element(Option<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathStyle {
    Full,
    /// Without the insides of wrappers.
    Folded,
}

impl PathLevel {
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.at.offset == other.at.offset && self.ty.is(&other.ty)
    }
}

impl PathStep {
    pub(crate) fn field(&self) -> Option<&Field<Rc<Type>>> {
        match self.selector {
            Selector::Field(index) => self.from.ty.fields().get(index),
            Selector::Element(_) => None,
        }
    }

    /// The index of the element as the source has it, if it is known.
    pub(crate) fn index(&self) -> Option<i64> {
        match (self.selector, &self.from.ty.shape) {
            // Fortran gives an array whose bounds vary no first index here.
            (_, TypeShape::Array { length: None, .. })
                if self.from.ty.language == Language::Fortran =>
            {
                None
            }
            (Selector::Element(nth), TypeShape::Array { first_index, .. }) => {
                first_index.checked_add_unsigned(nth?)
            }
            _ => None,
        }
    }

    /// The field as the user's code would name it. A tuple's elements are `get<0>` and so on.
    pub(crate) fn spoken_name(&self) -> Option<String> {
        let name = self.field_name()?;
        Some(tuple_position(&self.from.ty).map_or_else(|| name.into(), |it| format!("get<{it}>")))
    }

    pub(crate) fn field_name(&self) -> Option<&str> {
        self.field()?.name.as_deref()
    }
}

impl FieldPath {
    /// The outermost first.
    pub(crate) fn levels(&self) -> impl Iterator<Item = &PathLevel> {
        self.steps.iter().map(|step| &step.from).chain([&self.end])
    }

    pub(crate) fn ends_in_padding(&self) -> bool {
        self.end.ty.is_record()
    }

    /// Whether an access of `size` bytes takes the scalar at the end, whole and alone.
    pub(crate) fn fits(&self, size: u64) -> bool {
        self.end.at.offset == 0 && self.end.ty.size == size && !self.ends_in_padding()
    }

    /// Whether an access of `size` bytes is one that code for the field at the end would make.
    pub(crate) fn suits(&self, size: u64) -> bool {
        const NARROWEST_VECTOR: u64 = 16;
        let is_bits =
            self.steps.last().and_then(PathStep::field).is_some_and(|it| it.bits.is_some());
        let is_several = size >= NARROWEST_VECTOR && self.end.at.offset == 0;
        !self.ends_in_padding() && (self.fits(size) || is_bits || is_several)
    }

    /// Whether it leads to the start of a scalar that a pointer to `scalar` may well point to.
    pub(crate) fn ends_in(&self, scalar: &Type) -> bool {
        self.fits(scalar.size) && self.end.ty.kind() == scalar.kind()
    }

    /// The steps as far as the last into a library's type from one of the user's. A path that is in
    /// a library's type throughout stays whole, since nothing else tells its fields apart.
    fn known_to_user(&self) -> &[PathStep] {
        let is_open = |step: &PathStep| {
            let ty = &step.from.ty;
            ty.role != LibraryRole::Plain
                || ty.name.starts_with("std::pair<")
                || ty.name.contains("tuple<")
                || step.field().is_none_or(|it| it.base_class || is_content(it))
                || tuple_position(ty).is_some()
        };
        let is_own = |step: &PathStep| step.from.ty.is_record() && step.from.ty.library.is_none();
        let Some(last_own) = self.steps.iter().rposition(is_own) else { return &self.steps };
        let open = self.steps[last_own + 1..].iter().take_while(|it| is_open(it)).count();
        &self.steps[..=last_own + open]
    }

    fn words(&self, style: PathStyle) -> Vec<String> {
        let is_internal = |step: &PathStep| {
            let ty = &step.from.ty;
            ty.role == LibraryRole::Opaque
                || step.field_name().is_some_and(|it| is_lock_state(ty, it) || is_private(ty, it))
        };
        let known = if style == PathStyle::Full { &self.steps } else { self.known_to_user() };
        let steps = known.iter().take_while(|it| style == PathStyle::Full || !is_internal(it));
        let word = |step: &PathStep| match step.selector {
            _ if style == PathStyle::Folded && is_unspoken(step) => None,
            Selector::Field(_) if style == PathStyle::Folded => {
                Some(format!(".{}", step.spoken_name()?))
            }
            Selector::Field(_) => Some(format!(".{}", step.field_name()?)),
            Selector::Element(_) => Some(step.index().map_or("[]".into(), |it| format!("[{it}]"))),
        };
        steps.filter_map(word).collect()
    }
}

/// Whether the step only leads to the content of a wrapper, or of a container's node.
fn is_unspoken(step: &PathStep) -> bool {
    let role = step.from.ty.role;
    role == LibraryRole::Transparent
        || role == LibraryRole::Counted && step.field_name() == Some("_M_storage")
}

/// The paths that an access of `size` bytes may take. There are several through a union, or to
/// bit fields that share their bytes.
pub(crate) fn field_paths(ty: &Rc<Type>, at: StridedOffset, size: u64) -> Vec<FieldPath> {
    let mut search = PathSearch { size, steps: Vec::new(), found: Vec::new(), taken: 0 };
    search.descend(PathLevel { ty: Rc::clone(ty), at }, true);
    let mut found = if search.taken > MOST_STEPS { Vec::new() } else { search.found };
    prefer(&mut found, |path| !path.ends_in_padding());
    prefer(&mut found, |path| path.fits(size));
    prefer(&mut found, |path| path.steps.iter().all(|it| it.field_name() != Some(DISCRIMINANT)));
    found
}

/// Keeps the items that pass the test, if any does.
pub(crate) fn prefer<T>(items: &mut Vec<T>, test: impl Fn(&T) -> bool) {
    if items.iter().any(&test) {
        items.retain(test);
    }
}

/// The part that all paths share, then their alternatives if those are few: `value.{a|b}`.
pub(crate) fn path_text(paths: &[FieldPath], style: PathStyle) -> Option<String> {
    let mut all: Vec<_> = paths.iter().map(|path| path.words(style)).collect();
    all.dedup();
    let first = all.first()?;
    let agreed = |&at: &usize| all.iter().all(|words| words.get(at) == first.get(at));
    let shared = (0..first.len()).take_while(agreed).count();
    let mut text = first[..shared].concat();
    let mut next: Vec<_> = all.iter().filter_map(|words| words.get(shared)).collect();
    next.dedup();
    if next.len() > 1 && (next.len() <= MOST_ALTERNATIVES || shared == 0) {
        let names: Vec<_> = next.iter().map(|word| word.trim_start_matches('.')).collect();
        let more = if names.len() > MOST_ALTERNATIVES { "|…" } else { "" };
        write!(text, ".{{{}{more}}}", names[..names.len().min(MOST_ALTERNATIVES)].join("|"))
            .ok()?;
    }
    Some(text.trim_start_matches('.').to_owned()).filter(|text| !text.is_empty())
}

struct PathSearch {
    size: u64,
    steps: Vec<PathStep>,
    found: Vec<FieldPath>,
    taken: usize,
}

impl PathSearch {
    /// `last` says that nothing follows the type, so that an array at its end may run on.
    fn descend(&mut self, level: PathLevel, last: bool) {
        self.taken += 1;
        let open = last && level.ty.open_ended;
        let Ok(offset) = u64::try_from(level.at.offset) else { return };
        if self.taken > MOST_STEPS || (!open && offset.max(level.at.stride) >= level.ty.size) {
            return;
        }
        let found_before = self.found.len();
        match &level.ty.shape {
            TypeShape::Array { element, .. } => return self.enter_element(&level, element, offset),
            TypeShape::Record(record) => {
                for (index, field) in record.fields.iter().enumerate() {
                    let last = open && (record.overlapping || index + 1 == record.fields.len());
                    self.enter_field(&level, (index, field), offset, last);
                }
            }
            TypeShape::Scalar | TypeShape::Pointer(_) => {}
        }
        if self.found.len() == found_before && level.at.is_exact() && offset < level.ty.size {
            self.found.push(FieldPath { steps: self.steps.clone(), end: level });
        }
    }

    fn enter_element(&mut self, array: &PathLevel, element: &Rc<Type>, offset: u64) {
        let Some(index) = offset.checked_div(element.size) else { return };
        let stride = if array.at.stride.is_multiple_of(element.size) { 0 } else { array.at.stride };
        let at = StridedOffset { offset: (offset % element.size).cast_signed(), stride };
        let selector = Selector::Element(array.at.is_exact().then_some(index));
        self.enter(array, selector, PathLevel { ty: Rc::clone(element), at }, false);
    }

    fn enter_field(
        &mut self,
        record: &PathLevel,
        field: (usize, &Field<Rc<Type>>),
        offset: u64,
        last: bool,
    ) {
        let (index, field) = field;
        let within = if field.bits.is_some() {
            let touched = field.offset < offset + self.size && offset < field.offset + field.size();
            touched.then_some(0)
        } else {
            offset.checked_sub(field.offset).filter(|&within| last || within < field.ty.size)
        };
        if let Some(within) = within {
            let at = StridedOffset { offset: within.cast_signed(), ..record.at };
            self.enter(
                record,
                Selector::Field(index),
                PathLevel { ty: Rc::clone(&field.ty), at },
                last,
            );
        }
    }

    fn enter(&mut self, from: &PathLevel, selector: Selector, to: PathLevel, last: bool) {
        self.steps.push(PathStep { from: from.clone(), selector });
        self.descend(to, last);
        self.steps.pop();
    }
}
