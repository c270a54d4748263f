//! What a value may point into, and what two such beliefs have in common.

use std::mem::discriminant;

use fsprof_binary::instructions::instruction::Reg;

use crate::strided_offset::StridedOffset;
use crate::types::field_match::TypeEvidence;
use crate::types::field_path::{FieldPath, PathLevel, Selector, field_paths};
use crate::types::object::{Extent, TypedObject};

#[derive(Clone, Debug)]
pub(crate) struct Pointee {
    pub target: PointerTarget,
    /// From the start of the target.
    pub at: StridedOffset,
    pub(crate) evidence: TypeEvidence,
}

#[derive(Clone, Debug)]
pub(crate) enum PointerTarget {
    Object(TypedObject),
    Image,
    /// The thread's own storage.
    Thread,
    /// Whatever the caller has passed in this register.
    Argument(Reg),
}

impl Pointee {
    pub(crate) fn derived(target: PointerTarget) -> Self {
        Self { target, at: StridedOffset::default(), evidence: TypeEvidence::Derived }
    }

    pub(crate) fn plus(&self, offset: StridedOffset) -> Self {
        Self { at: self.at.plus(offset), ..self.clone() }
    }

    pub(crate) fn is_in_record(&self) -> bool {
        matches!(&self.target, PointerTarget::Object(object) if object.ty.is_record())
    }

    /// Every variable of a frame is some distance from any pointer into that frame. This tells
    /// the ones that the pointer is in, or just past.
    pub(crate) fn is_near(&self) -> bool {
        match &self.target {
            PointerTarget::Object(TypedObject { extent: Extent::Variable(_, bytes), .. }) => {
                (bytes.start..=bytes.end).contains(&self.at.offset.cast_unsigned())
            }
            PointerTarget::Object(TypedObject { extent: Extent::Part, ty }) => {
                self.at.offset >= 0 && (ty.open_ended || self.at.offset.cast_unsigned() <= ty.size)
            }
            _ => true,
        }
    }

    /// Adds it to `list`, or improves the evidence of its like that is there.
    pub(crate) fn join(self, list: &mut Vec<Self>) {
        let alike = |other: &&mut Self| {
            other.at == self.at
                && matches!((&other.target, &self.target), (PointerTarget::Object(a), PointerTarget::Object(b)) if a.is(b))
        };
        match list.iter_mut().find(alike) {
            Some(known) => known.evidence = known.evidence.min(self.evidence),
            None => list.push(self),
        }
    }

    /// What is true of a value that is either of the two. `resolve` finds the object of each.
    pub(crate) fn or(
        &self,
        other: &Self,
        resolve: impl Fn(&Self) -> Option<TypedPlace>,
    ) -> Option<Self> {
        let same_base = match (&self.target, &other.target) {
            (PointerTarget::Argument(a), PointerTarget::Argument(b)) => a == b,
            (PointerTarget::Object(_), _) => false,
            (a, b) => discriminant(a) == discriminant(b),
        };
        if same_base && self.at == other.at {
            return Some(self.clone());
        }
        let (a, b) = (resolve(self)?, resolve(other)?);
        let (object, at) = in_same_type(&a, &b).or_else(|| in_common_part(&a, &b))?;
        Some(Self { at, ..Self::derived(PointerTarget::Object(object)) })
    }
}

/// An object, and an offset in it.
pub(crate) type TypedPlace = (TypedObject, StridedOffset);

/// The same field, though perhaps of different elements.
fn in_same_type((a, a_at): &TypedPlace, (b, b_at): &TypedPlace) -> Option<TypedPlace> {
    let fields = |at| {
        let steps = first_path(a, at)?.steps.into_iter().map(|step| step.selector);
        Some(steps.filter(|selector| matches!(selector, Selector::Field(_))).collect::<Vec<_>>())
    };
    let whole_elements_apart = a_at.offset.abs_diff(b_at.offset).is_multiple_of(a.ty.size);
    let same_field = || fields(*a_at).is_some_and(|ours| Some(ours) == fields(*b_at));
    if !a.ty.is(&b.ty) || !(whole_elements_apart || same_field()) {
        return None;
    }
    let extent = if a.is(b) { a.extent.clone() } else { Extent::Pointee };
    Some((TypedObject { ty: a.ty.clone(), extent }, a_at.or(*b_at)))
}

/// The outermost type that both places lie in.
fn in_common_part((a, a_at): &TypedPlace, (b, b_at): &TypedPlace) -> Option<TypedPlace> {
    let (ours, theirs) = (first_path(a, *a_at)?, first_path(b, *b_at)?);
    let shared = |level: &&PathLevel| theirs.levels().any(|it| it.is(level) && it.at == level.at);
    let level = ours.levels().filter(|level| level.ty.is_record()).find(shared)?;
    Some((TypedObject { ty: level.ty.clone(), extent: Extent::Part }, level.at))
}

fn first_path(object: &TypedObject, mut at: StridedOffset) -> Option<FieldPath> {
    if at.stride.is_multiple_of(object.ty.size) {
        at.stride = 0;
    }
    field_paths(&object.ty, at, 1).into_iter().next()
}
