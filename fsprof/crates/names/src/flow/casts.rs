//! Finds the variable that a `void *` parameter was cast to, if the compiler gave that no place.
//!
//! gcc and clang both do so in a thread's function that does little but loop. The variable is still
//! declared, and counts if its type explains every use of the parameter and nothing else does.

use fsprof_binary::instructions::instruction::{MemorySlice, Reg};
use fsprof_profile::Storage;

use super::FunctionFlow;
use super::term::{Multiple, ValueOrigin};
use super::trace::{Binding, MemoryReference};
use crate::pointee::{Pointee, PointerTarget};
use crate::strided_offset::StridedOffset;
use crate::type_source::{
    Local, Quantity, Signature, UnlocatedVariable, VariableId, VariableLocation,
};
use crate::typed_image::TypedImage;
use crate::types::field_match::{FieldMatch, TypeEvidence};
use crate::types::object::TypedObject;
use crate::types::{TypeShape, Types};

/// A larger function has a prologue, and then its variables have places.
const MOST_REFERENCES: usize = 256;
const LONGEST_CHAIN: usize = 4;

/// A memory operand outside the stack.
struct HeapOperand {
    /// Its instruction's position, and which part of that it is.
    key: (usize, MemorySlice),
    reference: MemoryReference,
    size: u64,
    pointees: Vec<Pointee>,
}

impl HeapOperand {
    /// Its distance from what the caller passes in `reg`. A number has a stride of 1.
    fn offset_from(&self, reg: Reg) -> Option<StridedOffset> {
        let passed =
            |it: &&Pointee| matches!(it.target, PointerTarget::Argument(other) if other == reg);
        self.pointees.iter().filter(passed).map(|it| it.at).find(|at| at.stride != 1)
    }
}

/// Binds each such variable to its parameter's value.
pub(crate) fn bind(
    flow: &mut FunctionFlow,
    typed: &TypedImage<'_>,
    code: &std::ops::Range<u64>,
) -> Option<()> {
    let types = typed.types.as_ref()?;
    let references = &flow.trace.references;
    let is_halved = |&(position, piece): &(usize, MemorySlice)| {
        piece == MemorySlice::FIRST && references.contains_key(&(position, MemorySlice::LowHalf))
    };
    let outside = references.iter().filter(|(key, it)| !it.on_stack && !is_halved(key));
    (outside.clone().count() <= MOST_REFERENCES).then_some(())?;
    let registers = untyped_parameters(flow, types, &types.source.signature(code.start)?);
    registers.first()?;
    let unlocated = Some(types.source.unlocated(code.start)).filter(|it| !it.is_empty())?;
    let operand = |(&key, &reference): (&(usize, MemorySlice), &MemoryReference)| {
        let (_, operand, _) = flow.function.instructions[key.0].piece(key.1)?;
        let pointees = flow.pointees(typed, reference.address, key.0);
        Some(HeapOperand { key, reference, size: operand.size.max(1).into(), pointees })
    };
    let operands: Vec<_> = outside.filter_map(operand).collect();
    let cast = |reg| {
        Some((
            reg,
            CastQuery { flow, typed, types, operands: &operands, reg }.variable(&unlocated)?,
        ))
    };
    let casts: Vec<_> = registers.into_iter().filter_map(cast).collect();
    for &(reg, variable) in &casts {
        // One variable cannot hold two parameters.
        if casts.iter().filter(|other| other.1 == variable).count() == 1 {
            let location = VariableLocation::Value(Quantity::AtEntry(reg).into());
            let local = flow.locals.len();
            // The variable's own file tells whose function it is in.
            let (function, code) = (variable.0, code.clone());
            flow.locals.push(Local { function, variable, code, bytes: 0..u64::MAX, location });
            let value = flow.values.term(ValueOrigin::Argument(reg)).multiple;
            let binding = Binding { local, delta: 0, positions: 0..0, has_shared_base: false };
            flow.trace.bindings.entry(value).or_default().push(binding);
        }
    }
    flow.cache.take();
    Some(())
}

/// The registers in which a `void *` is passed.
fn untyped_parameters(flow: &FunctionFlow, types: &Types<'_>, signature: &Signature) -> Vec<Reg> {
    let is_untyped = |&&parameter: &&VariableId| {
        let ty = types.source.variable(parameter).and_then(|it| types.get(it.ty));
        ty.is_some_and(|ty| matches!(ty.shape, TypeShape::Pointer(None)))
    };
    let register = |&parameter: &VariableId| {
        let holds = |it: &Binding| it.delta == 0 && flow.locals[it.local].variable == parameter;
        let placed = flow.trace.bindings.iter().find_map(|(value, bindings)| {
            let ValueOrigin::Argument(reg) = flow.values.origin(value.symbol) else {
                return None;
            };
            bindings.iter().any(holds).then_some(reg)
        });
        // Optimizers drop parameters, and a record is returned through a hidden one.
        placed.or_else(|| {
            let in_memory = |id| types.get(id).is_none_or(|ty| ty.is_record());
            let is_first =
                signature.parameters.len() == 1 && !signature.result.is_some_and(in_memory);
            let arguments = flow.function.architecture.convention().arguments;
            arguments.first().copied().filter(|_| is_first)
        })
    };
    signature.parameters.iter().filter(is_untyped).filter_map(register).collect()
}

/// The question of what one parameter was cast to.
struct CastQuery<'a> {
    flow: &'a FunctionFlow,
    typed: &'a TypedImage<'a>,
    types: &'a Types<'a>,
    operands: &'a [HeapOperand],
    reg: Reg,
}

impl CastQuery<'_> {
    fn uses(&self) -> impl Iterator<Item = (&HeapOperand, StridedOffset)> {
        self.operands.iter().filter_map(|operand| Some((operand, operand.offset_from(self.reg)?)))
    }

    /// Of those that fit, the one whose type holds all the others.
    fn variable(&self, unlocated: &[UnlocatedVariable]) -> Option<VariableId> {
        let fitting = |candidate: &UnlocatedVariable| {
            let in_scope = |(operand, _): (&HeapOperand, _)| {
                let address = self.flow.function.instructions[operand.key.0].address;
                candidate.scope.iter().any(|code| code.contains(&address))
            };
            self.uses().any(in_scope).then_some(())?;
            let pointer = self.types.variable(candidate.variable, Storage::Stack)?;
            matches!(pointer.ty.shape, TypeShape::Pointer(_)).then_some(())?;
            let object = self.types.follow(&pointer, StridedOffset::exactly(0))?;
            let matches = self.uses().map(|(operand, at)| self.fit(&object, operand, at));
            let matches: Vec<_> = matches.collect::<Option<_>>()?;
            Some((candidate.variable, object, matches))
        };
        let fitting: Vec<_> = unlocated.iter().filter_map(fitting).collect();
        let (variable, object, _) = fitting.iter().find(|(.., outer)| {
            let holds =
                |inner: &[FieldMatch]| outer.iter().zip(inner).all(|(a, b)| a.encloses(&b.level));
            fitting.iter().all(|(.., inner)| holds(inner))
        })?;
        (!self.operands.iter().any(|operand| self.is_rival(object, operand))).then_some(*variable)
    }

    /// The field that `operand` would take, if it takes one whole and agrees with all else.
    fn fit(
        &self,
        object: &TypedObject,
        operand: &HeapOperand,
        at: StridedOffset,
    ) -> Option<FieldMatch> {
        let matched = self.types.match_field(object, at, operand.size, TypeEvidence::Implied)?;
        let is_followed = self.operands.iter().any(|other| {
            self.loaded_by(other.reference.address.multiple).is_some_and(|it| it.key == operand.key)
        });
        let known = self.typed.match_fields(&operand.pointees, operand.size);
        let fits = matched.paths.iter().any(|path| {
            path.suits(operand.size)
                && (!is_followed || matches!(path.end.ty.shape, TypeShape::Pointer(_)))
        });
        let agrees = known.iter().all(|it| !it.level.ty.is_record() || matched.encloses(&it.level));
        (fits && agrees).then_some(matched)
    }

    /// Whether the variable could as well be the pointer that `operand` goes through.
    fn is_rival(&self, object: &TypedObject, operand: &HeapOperand) -> bool {
        let address = operand.reference.address;
        if operand.offset_from(self.reg).is_some()
            || self.is_reached_from_parameter(address.multiple, 0)
        {
            return false;
        }
        let known = self.typed.match_fields(&operand.pointees, operand.size);
        if known.is_empty() {
            return self.fit(object, operand, StridedOffset::exactly(address.delta)).is_some();
        }
        let levels = known.iter().flat_map(|matched| matched.paths[0].levels());
        object.ty.is_record() && levels.into_iter().any(|level| level.ty.is(&object.ty))
    }

    /// Whether `value` was reached by following pointers from the parameter.
    fn is_reached_from_parameter(&self, value: Multiple, depth: usize) -> bool {
        let further =
            |value| depth < LONGEST_CHAIN && self.is_reached_from_parameter(value, depth + 1);
        if let ValueOrigin::Sum(a, b) = self.flow.values.origin(value.symbol) {
            return further(a) || further(b);
        }
        self.loaded_by(value).is_some_and(|load| {
            load.offset_from(self.reg).is_some() || further(load.reference.address.multiple)
        })
    }

    fn loaded_by(&self, value: Multiple) -> Option<&HeapOperand> {
        let ValueOrigin::Load { position, piece } = self.flow.values.origin(value.symbol) else {
            return None;
        };
        self.operands.iter().find(|it| value.factor == 1 && it.key == (position, piece))
    }
}
