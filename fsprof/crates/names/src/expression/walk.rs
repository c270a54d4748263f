//! Follows an access's address back along one stack, to the variables that it was reached from.
//!
//! It reads the code of each frame and no memory of the program, so it needs only return addresses.

use fsprof_profile::{Declaration, Expression, Library, Storage};

use super::spelling::Spelling;
use crate::flow::{Lead, LeadBase};
use crate::module::ModuleNames;
use crate::pointee::{Pointee, PointerTarget, TypedPlace};
use crate::strided_offset::StridedOffset;
use crate::type_source::{Local, VariableLocation};
use crate::types::field_path::{FieldPath, field_paths};
use crate::types::object::{Extent, TypedObject};
use crate::types::{TypeShape, Types, WORD};

/// A longer chain tells less than the variable that holds its end.
const MOST_POINTERS: usize = 3;
const MOST_STEPS: usize = 4000;

/// A module, and the address in it of an access or a call.
pub(crate) type StackFrame<'a> = (&'a ModuleNames<'a>, u64);

/// A value, as a place in an object that has a name.
#[derive(Clone)]
struct Reached<'a> {
    spelling: Spelling,
    /// `None` behind a pointer whose type does not say what it leads to.
    place: Option<TypedPlace>,
    types: &'a Types<'a>,
    /// Of the variable, counted outwards from the access.
    frame: usize,
    is_global: bool,
}

pub(crate) struct Walk<'a> {
    frames: &'a [StackFrame<'a>],
    steps: usize,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(frames: &'a [StackFrame<'a>]) -> Self {
        Self { frames, steps: 0 }
    }

    /// For `size` bytes, `skipped` bytes into an operand. If the access is known to be in a struct,
    /// the expression must pass through `record`. Also gives its merit, which is higher the more it tells.
    pub(crate) fn expression(
        mut self,
        operand: usize,
        [skipped, size]: [u64; 2],
        record: Option<&str>,
    ) -> Option<(Merit, Expression)> {
        let &(module, address) = self.frames.first()?;
        let leads = module.operand_leads(address, operand)?;
        let finish = |Reached { mut spelling, place, types, frame, is_global }| {
            let is_typed = place.is_some();
            if let Some((object, at)) = place {
                let at = at.plus(StridedOffset::exactly(skipped.cast_signed()));
                if let Some((path, is_in_row)) = types.path_to(&object, at, size) {
                    // A library may reach its own record through one of its parts.
                    let agrees = record.is_none_or(|name| {
                        passes(&path, name) || path.levels().any(|it| it.ty.library.is_some())
                    });
                    agrees.then(|| spelling.descend(&path, is_in_row))?;
                } else {
                    let (index, path) = later_element(&object, at, size, record?)?;
                    spelling.index(Some(index));
                    spelling.descend(&path, false);
                }
            }
            let merit = (is_typed, !spelling.starts_at_self(), is_global, frame);
            spelling.is_own.then(|| (merit, spelling.finish()))
        };
        // The first of equals goes furthest back.
        self.all(0, &leads).into_iter().filter_map(finish).rev().max_by_key(|it| it.0)
    }

    fn all(&mut self, frame: usize, leads: &[Lead]) -> Vec<Reached<'a>> {
        leads.iter().flat_map(|lead| self.one(frame, lead)).collect()
    }

    fn one(&mut self, frame: usize, lead: &Lead) -> Vec<Reached<'a>> {
        self.steps += 1;
        let (module, inside) = self.frames[frame];
        let found = match &lead.base {
            _ if self.steps > MOST_STEPS => Vec::new(),
            LeadBase::Image => {
                return Vec::from_iter(global(module, PointerTarget::Image, lead.at, frame));
            }
            LeadBase::Thread => {
                return Vec::from_iter(global(module, PointerTarget::Thread, lead.at, frame));
            }
            LeadBase::Local { local, has_shared_base } => {
                Vec::from_iter(variable(module, local, *has_shared_base, frame))
            }
            LeadBase::Argument(reg) => {
                let caller = self.frames.get(frame + 1);
                let leads =
                    caller.and_then(|(it, call)| it.argument_leads(*call, *reg, module, inside));
                leads.map(|leads| self.all(frame + 1, &leads)).unwrap_or_default()
            }
            LeadBase::Loaded(leads) => {
                self.all(frame, leads).into_iter().filter_map(Reached::load).collect()
            }
        };
        found.into_iter().filter_map(|it| it.plus(lead.at)).collect()
    }
}

/// Whether it is typed to its end, starts at more than `this`, and at a global; then its frame.
pub(crate) type Merit = (bool, bool, bool, usize);

impl Reached<'_> {
    /// A sum can be read with either side as its pointer. The wrong one moves by single bytes.
    fn plus(mut self, offset: StridedOffset) -> Option<Self> {
        match &mut self.place {
            Some((_, at)) => *at = at.plus(offset),
            None if offset.stride == 1 => return None,
            None => {}
        }
        Some(self)
    }

    /// What the word here points to.
    fn load(mut self) -> Option<Self> {
        let Some((object, at)) = self.place.take() else { return Some(self) };
        let (path, is_in_row) = self.types.path_to(&object, at, WORD)?;
        (path.fits(WORD) && matches!(path.end.ty.shape, TypeShape::Pointer(_))).then_some(())?;
        self.spelling.descend(&path, is_in_row);
        self.spelling.follow(&path.end.ty);
        self.place = self.types.follow(&object, at).map(|it| (it, StridedOffset::default()));
        (self.spelling.pointers <= MOST_POINTERS).then_some(self)
    }
}

fn passes(path: &FieldPath, record: &str) -> bool {
    path.levels().any(|level| level.ty.name == record)
}

/// A constant offset past a C struct is an element of an array if it leads to the known `record`.
fn later_element(
    object: &TypedObject,
    at: StridedOffset,
    size: u64,
    record: &str,
) -> Option<(i64, FieldPath)> {
    let stride = object.ty.size.cast_signed();
    (matches!(object.extent, Extent::Pointee) && at.is_exact() && at.offset > 0).then_some(())?;
    let within = StridedOffset::exactly(at.offset.checked_rem(stride)?);
    let path = field_paths(&object.ty, within, size).into_iter().find(|it| passes(it, record))?;
    Some((at.offset / stride, path))
}

fn global<'a>(
    module: &'a ModuleNames<'a>,
    target: PointerTarget,
    at: StridedOffset,
    frame: usize,
) -> Option<Reached<'a>> {
    let place = module.typed.resolve(&Pointee { at, ..Pointee::derived(target) })?;
    let Extent::Variable(variable, _) = &place.0.extent else { return None };
    let (name, declaration) = (variable.declared.name.as_deref()?, &variable.declared.declaration);
    let library = declaration
        .as_ref()
        .map_or_else(|| Library::of_name(name), |it| Library::of_file(&it.file));
    let is_own = library.is_none() && !is_system(module);
    let spelling =
        Spelling::variable(name, declaration.clone(), variable.declared.language, is_own);
    Some(Reached {
        spelling,
        place: Some(place),
        types: module.typed.types.as_ref()?,
        frame,
        is_global: true,
    })
}

fn variable<'a>(
    module: &'a ModuleNames<'a>,
    local: &Local,
    has_shared_base: bool,
    frame: usize,
) -> Option<Reached<'a>> {
    let types = module.typed.types.as_ref()?;
    let whole = types.variable(local.variable, Storage::Stack)?;
    let Extent::Variable(variable, _) = whole.extent.clone() else { return None };
    let function = types.source.function_of(local);
    // Go gives a variable no file.
    let in_function = || Some(Declaration { file: function.file.clone()?, line: function.line? });
    let declaration = variable.declared.declaration.clone().or_else(in_function);
    let is_own = function.library().is_none() && !is_system(module);
    let spelling = Spelling::variable(
        variable.declared.name.as_deref()?,
        declaration,
        variable.declared.language,
        is_own,
    );
    let start = StridedOffset::exactly(local.bytes.start.cast_signed());
    let reached =
        |object| Reached { spelling, place: Some((object, start)), types, frame, is_global: false };
    match local.location {
        VariableLocation::Value(_) => reached(whole).load(),
        VariableLocation::Memory(_) if has_shared_base || local.bytes.end < u64::MAX => {
            let bytes = local.bytes.start..local.bytes.end.min(whole.ty.size);
            Some(reached(TypedObject { extent: Extent::Variable(variable, bytes), ..whole }))
        }
        // It may be an array whose length is known only at run time.
        VariableLocation::Memory(_) if whole.ty.open_ended => {
            Some(reached(TypedObject { extent: Extent::Part, ..whole }))
        }
        VariableLocation::Memory(_) => Some(reached(whole)),
    }
}

fn is_system(module: &ModuleNames<'_>) -> bool {
    module.typed.image.path().to_str().is_some_and(Library::is_system_module)
}
