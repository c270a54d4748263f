//! Objects: which place a pointer and an offset select, and where a pointer in one leads.

use std::mem::discriminant;
use std::ops::Range;
use std::rc::Rc;

use fsprof_profile::{Array, Language, Storage, Written};

use super::layout::written;
use super::route::{Route, RouteStep, routes};
use super::spot::{TypeEvidence, TypeOffset};
use super::{Type, TypeShape, Types, WORD, library};
use crate::source::{DeclaredVariable, VariableId};
use crate::spread::StridedOffset;

/// Memory of a known type.
#[derive(Clone, Debug)]
pub struct TypedObject {
    pub ty: Rc<Type>,
    pub extent: Extent,
}

#[derive(Clone, Debug)]
pub enum Extent {
    /// These bytes of a variable.
    Variable(Rc<NamedVariable>, Range<u64>),
    /// What a pointer leads to: one value, or perhaps one of a row.
    Pointee,
    /// One of a row.
    Elements,
    /// One of a row that grows downwards. The bytes from the pointer on are something else.
    Buckets,
    /// A part of something larger, so that what lies beside it may be anything.
    Part,
}

#[derive(Debug)]
pub struct NamedVariable {
    id: VariableId,
    pub declared: DeclaredVariable,
    pub storage: Storage,
    pub size: u64,
    pub written: Option<Written>,
}

impl TypedObject {
    /// The same variable, given that its symbol takes `size` bytes. An initializer can give it a
    /// flexible array, and an optimizer can shrink it to something that is no longer its type.
    pub fn filling(self, size: u64) -> Option<Self> {
        let Extent::Variable(variable, _) = self.extent else { return None };
        (size >= self.ty.size)
            .then_some(Self { extent: Extent::Variable(variable, 0..size), ..self })
    }

    pub fn is(&self, other: &Self) -> bool {
        match (&self.extent, &other.extent) {
            (Extent::Variable(a, ours), Extent::Variable(b, theirs)) => {
                a.id == b.id && ours == theirs
            }
            (a, b) => discriminant(a) == discriminant(b) && self.ty.is(&other.ty),
        }
    }
}

impl Types<'_> {
    pub fn variable(&self, id: VariableId, storage: Storage) -> Option<TypedObject> {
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
    pub fn spot(
        &self,
        object: &TypedObject,
        at: StridedOffset,
        size: u64,
        evidence: TypeEvidence,
    ) -> Option<TypeOffset> {
        self.guess(object, at, size, evidence).filter(|it| it.evidence != TypeEvidence::Conjectured)
    }

    /// The same, but it may be a conjecture, which something else must confirm.
    pub fn guess(
        &self,
        object: &TypedObject,
        at: StridedOffset,
        size: u64,
        evidence: TypeEvidence,
    ) -> Option<TypeOffset> {
        let (routes, array, evidence) = self.reach(object, at, size, evidence)?;
        let variable = match &object.extent {
            Extent::Variable(variable, _) => Some((Rc::clone(variable), at)),
            _ => None,
        };
        Some(TypeOffset::peel(routes, array, variable, evidence))
    }

    /// What the word at `at` in `object` points to.
    pub fn follow(&self, object: &TypedObject, at: StridedOffset) -> Option<TypedObject> {
        let reached = self.reach(object, at, WORD, TypeEvidence::Derived);
        let (routes, ..) =
            reached.filter(|&(.., evidence)| evidence != TypeEvidence::Conjectured)?;
        let is_pointer =
            |it: &&Route| it.fits(WORD) && matches!(it.end.ty.shape, TypeShape::Pointer(_));
        let mut targets = routes.iter().filter(is_pointer).map(|route| self.target(route));
        let first = targets.next()??;
        targets.all(|other| other.is_some_and(|other| other.ty.is(&first.ty))).then_some(first)
    }

    fn target(&self, route: &Route) -> Option<TypedObject> {
        let TypeShape::Pointer(declared) = route.end.ty.shape else { return None };
        let erased = route.levels().find_map(|level| library::erased_element(&level.ty));
        let to_row = |step: &RouteStep| {
            step.field_name().is_some_and(|name| library::leads_to_elements(&step.from.ty, name))
        };
        let extent =
            if route.steps.iter().any(to_row) { Extent::Elements } else { Extent::Pointee };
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
    ) -> Option<(Vec<Route>, Option<Array>, TypeEvidence)> {
        let ty = &object.ty;
        let some = |at| Some(routes(ty, at, size)).filter(|routes| !routes.is_empty());
        if let Extent::Variable(_, bytes) = &object.extent {
            let inside = u64::try_from(at.offset).is_ok_and(|offset| bytes.contains(&offset));
            return Some((inside.then(|| some(at))??, None, evidence));
        }
        let plausible = |routes: &Vec<Route>| is_plausible(ty, &routes[0], size, &object.extent);
        let stepping = !at.is_exact() && at.stride.is_multiple_of(ty.size);
        let known_row = match object.extent {
            Extent::Buckets if !stepping && (at.offset >= 0 || !at.is_exact()) => return None,
            Extent::Elements | Extent::Buckets => true,
            _ => false,
        };
        if !known_row && let Some(routes) = some(at).filter(plausible) {
            return Some((routes, None, evidence));
        }
        let offset = at.offset.checked_rem_euclid(ty.size.cast_signed())?;
        let within = StridedOffset { offset, stride: if stepping { 0 } else { at.stride } };
        let routes = some(within).filter(plausible)?;
        let array = Some(Array { stride: ty.size, length: None });
        if known_row || (stepping && offset == at.offset) {
            return Some((routes, array, evidence));
        }
        if matches!(object.extent, Extent::Part) || evidence == TypeEvidence::Implied {
            return None;
        }
        // Code also reaches past an object after a cast, or to what was allocated behind it.
        let is_cast_freely = !matches!(ty.language, Language::Rust | Language::Go);
        let trusted = !ty.is_record()
            || (routes[0].fits(size)
                && within.is_exact()
                && (stepping || at.offset > 0)
                && !self.source.may_be_header(ty.id));
        let is_doubtful = ty.is_record() && is_cast_freely && !stepping;
        let evidence =
            if is_doubtful { TypeEvidence::Conjectured } else { TypeEvidence::Extrapolated };
        trusted.then_some((routes, array, evidence))
    }
}

/// Pointers to scalars are cast freely, so one counts only if the access is of its size.
fn is_plausible(ty: &Type, route: &Route, size: u64, extent: &Extent) -> bool {
    const NARROWEST_VECTOR: u64 = 16;
    if !route.steps.is_empty() || ty.is_record() {
        return !route.ends_in_padding();
    }
    let several = matches!(extent, Extent::Elements) || (size >= NARROWEST_VECTOR && ty.size > 1);
    route.fits(size) || (several && route.end.at.offset == 0)
}
