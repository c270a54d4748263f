//! Which field a pointer and an offset select, and where a pointer in an object leads.

use std::rc::Rc;

use fsprof_profile::{Array, Language, Storage};

use super::field_match::{FieldMatch, TypeEvidence};
use super::field_path::{FieldPath, PathStep, field_paths, prefer};
use super::layout::written;
use super::object::{Extent, NamedVariable, TypedObject};
use super::{Type, TypeShape, Types, WORD, library};
use crate::strided_offset::StridedOffset;
use crate::type_source::VariableId;

impl Types<'_> {
    pub(crate) fn variable(&self, id: VariableId, storage: Storage) -> Option<TypedObject> {
        let mut declared = self.source.variable(id)?;
        if storage == Storage::Stack {
            declared.name = declared.name.and_then(|it| it.rsplit("::").next().map(str::to_owned));
        } else if storage == Storage::ThreadLocal {
            declared.name = declared.name.map(|it| library::thread_local_name(&it).to_owned());
        }
        let ty = self.get(declared.ty)?;
        let variable =
            Rc::new(NamedVariable { id, declared, storage, size: ty.size, written: written(&ty) });
        Some(TypedObject { extent: Extent::Variable(variable, 0..ty.size), ty })
    }

    /// What an access of `size` bytes at `at` from the start of `object` touches.
    pub(crate) fn match_field(
        &self,
        object: &TypedObject,
        at: StridedOffset,
        size: u64,
        evidence: TypeEvidence,
    ) -> Option<FieldMatch> {
        self.guess_field(object, at, size, evidence)
            .filter(|it| it.evidence != TypeEvidence::Conjectured)
    }

    /// The same, but it may be a conjecture, which something else must confirm.
    pub(crate) fn guess_field(
        &self,
        object: &TypedObject,
        at: StridedOffset,
        size: u64,
        evidence: TypeEvidence,
    ) -> Option<FieldMatch> {
        let (paths, array, evidence) = self.reach(object, at, size, evidence)?;
        let variable = match &object.extent {
            Extent::Variable(variable, _) => Some((Rc::clone(variable), at)),
            _ => None,
        };
        Some(FieldMatch::skip_wrappers(paths, array, variable, evidence))
    }

    /// The way to `size` bytes at `at`, and whether that is in one of a row of such objects.
    pub(crate) fn path_to(
        &self,
        object: &TypedObject,
        at: StridedOffset,
        size: u64,
    ) -> Option<(FieldPath, bool)> {
        let (mut paths, array, evidence) = self.reach(object, at, size, TypeEvidence::Derived)?;
        let is_pointer = |it: &FieldPath| matches!(it.end.ty.shape, TypeShape::Pointer(_));
        prefer(&mut paths, |path| size == WORD && is_pointer(path));
        (evidence != TypeEvidence::Conjectured).then(|| (paths.swap_remove(0), array.is_some()))
    }

    /// What the word at `at` in `object` points to.
    pub(crate) fn follow(&self, object: &TypedObject, at: StridedOffset) -> Option<TypedObject> {
        let reached = self.reach(object, at, WORD, TypeEvidence::Derived);
        let (paths, ..) =
            reached.filter(|&(.., evidence)| evidence != TypeEvidence::Conjectured)?;
        let is_pointer =
            |it: &&FieldPath| it.fits(WORD) && matches!(it.end.ty.shape, TypeShape::Pointer(_));
        let mut targets = paths.iter().filter(is_pointer).map(|path| self.target(path));
        let first = targets.next()??;
        targets.all(|other| other.is_some_and(|other| other.ty.is(&first.ty))).then_some(first)
    }

    fn target(&self, path: &FieldPath) -> Option<TypedObject> {
        let TypeShape::Pointer(declared) = path.end.ty.shape else { return None };
        let erased = path.levels().find_map(|level| library::erased_element(&level.ty));
        let to_row = |step: &PathStep| {
            step.field_name().is_some_and(|name| library::leads_to_elements(&step.from.ty, name))
        };
        let extent = if path.steps.iter().any(to_row) { Extent::Elements } else { Extent::Pointee };
        let (target, extent) = erased.or(declared.map(|target| (target, extent)))?;
        let ty = self.get(target).filter(|ty| ty.size > 0 || ty.open_ended)?;
        Some(TypedObject { extent: if ty.open_ended { Extent::Pointee } else { extent }, ty })
    }

    fn reach(
        &self,
        object: &TypedObject,
        at: StridedOffset,
        size: u64,
        evidence: TypeEvidence,
    ) -> Option<(Vec<FieldPath>, Option<Array>, TypeEvidence)> {
        let ty = &object.ty;
        let some = |at| Some(field_paths(ty, at, size)).filter(|paths| !paths.is_empty());
        if let Extent::Variable(_, bytes) = &object.extent {
            let inside = u64::try_from(at.offset).is_ok_and(|offset| bytes.contains(&offset));
            return Some((inside.then(|| some(at))??, None, evidence));
        }
        let plausible = |paths: &Vec<FieldPath>| is_plausible(ty, &paths[0], size, &object.extent);
        let stepping = !at.is_exact() && at.stride.is_multiple_of(ty.size);
        let known_row = match object.extent {
            Extent::Buckets if !stepping && (at.offset >= 0 || !at.is_exact()) => return None,
            Extent::Elements | Extent::Buckets => true,
            _ => false,
        };
        if !known_row && let Some(paths) = some(at).filter(plausible) {
            return Some((paths, None, evidence));
        }
        let offset = at.offset.checked_rem_euclid(ty.size.cast_signed())?;
        let within = StridedOffset { offset, stride: if stepping { 0 } else { at.stride } };
        let paths = some(within).filter(plausible)?;
        let array = Some(Array { stride: ty.size, length: None });
        if known_row || (stepping && offset == at.offset) {
            return Some((paths, array, evidence));
        }
        if matches!(object.extent, Extent::Part) || evidence == TypeEvidence::Implied {
            return None;
        }
        // Code also reaches past an object after a cast, or to what was allocated behind it.
        let is_cast_freely = !matches!(ty.language, Language::Rust | Language::Go);
        let trusted = !ty.is_record()
            || (paths[0].fits(size)
                && within.is_exact()
                && (stepping || at.offset > 0)
                && !self.source.may_be_header(ty.id));
        let is_doubtful = ty.is_record() && is_cast_freely && !stepping;
        let evidence =
            if is_doubtful { TypeEvidence::Conjectured } else { TypeEvidence::Extrapolated };
        trusted.then_some((paths, array, evidence))
    }
}

/// Pointers to scalars are cast freely, so one counts only if the access is of its size.
fn is_plausible(ty: &Type, path: &FieldPath, size: u64, extent: &Extent) -> bool {
    const NARROWEST_VECTOR: u64 = 16;
    if !path.steps.is_empty() || ty.is_record() {
        return !path.ends_in_padding();
    }
    let several = matches!(extent, Extent::Elements) || (size >= NARROWEST_VECTOR && ty.size > 1);
    path.fits(size) || (several && path.end.at.offset == 0)
}
