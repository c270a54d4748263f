//! Finds the variable that a `void *` parameter was cast to, if the compiler gave that no place.
//!
//! gcc and clang both do so in a thread's function that does little but loop. The variable is still
//! declared, and counts if its type explains every use of the parameter and nothing else does.

use fsprof_binary::instructions::instruction::{MemorySlice, Reg};
use fsprof_profile::Storage;

use super::FunctionFlow;
use super::pointee::{Pointee, PointerTarget};
use super::term::{Multiple, ValueOrigin};
use super::trace::{Binding, Reference};
use crate::scope::VariableScope;
use crate::source::{Local, Quantity, Signature, Unplaced, VariableId, VariableLocation};
use crate::spread::StridedOffset;
use crate::types::object::TypedObject;
use crate::types::spot::{TypeEvidence, TypeOffset};
use crate::types::{TypeShape, Types};

/// A larger function has a prologue, and then its variables have places.
const MOST_REFERENCES: usize = 256;
const LONGEST_CHAIN: usize = 4;

/// A memory operand outside the stack.
struct HeapOperand {
    /// Its instruction's position, and which part of that it is.
    key: (usize, MemorySlice),
    reference: Reference,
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
pub fn bind(
    analysis: &mut FunctionFlow,
    scope: &VariableScope<'_>,
    code: &std::ops::Range<u64>,
) -> Option<()> {
    let types = scope.types.as_ref()?;
    let references = &analysis.trace.references;
    let is_halved = |&(position, piece): &(usize, MemorySlice)| {
        piece == MemorySlice::FIRST && references.contains_key(&(position, MemorySlice::LowHalf))
    };
    let outside = references.iter().filter(|(key, it)| !it.on_stack && !is_halved(key));
    (outside.clone().count() <= MOST_REFERENCES).then_some(())?;
    let registers = untyped_parameters(analysis, types, &types.source.signature(code.start)?);
    registers.first()?;
    let unplaced = Some(types.source.unplaced(code.start)).filter(|it| !it.is_empty())?;
    let touch = |(&key, &reference): (&(usize, MemorySlice), &Reference)| {
        let (_, operand, _) = analysis.function.instructions[key.0].piece(key.1)?;
        let pointees = analysis.pointees(scope, reference.address, key.0);
        Some(HeapOperand { key, reference, size: operand.size.max(1).into(), pointees })
    };
    let touches: Vec<_> = outside.filter_map(touch).collect();
    let cast = |reg| {
        Some((
            reg,
            CastQuery { analysis, scope, types, touches: &touches, reg }.variable(&unplaced)?,
        ))
    };
    let casts: Vec<_> = registers.into_iter().filter_map(cast).collect();
    for &(reg, variable) in &casts {
        // One variable cannot hold two parameters.
        if casts.iter().filter(|other| other.1 == variable).count() == 1 {
            let location = VariableLocation::Value(Quantity::AtEntry(reg).into());
            let local = analysis.locals.len();
            analysis.locals.push(Local {
                variable,
                code: code.clone(),
                bytes: 0..u64::MAX,
                location,
            });
            let value = analysis.symbols.term(ValueOrigin::Argument(reg)).multiple;
            let binding = Binding { local, delta: 0, positions: 0..0, crowded: false };
            analysis.trace.bindings.entry(value).or_default().push(binding);
        }
    }
    analysis.settled.take();
    Some(())
}

/// The registers in which a `void *` is passed.
fn untyped_parameters(
    analysis: &FunctionFlow,
    types: &Types<'_>,
    signature: &Signature,
) -> Vec<Reg> {
    let is_untyped = |&&parameter: &&VariableId| {
        let ty = types.source.variable(parameter).and_then(|it| types.get(it.ty));
        ty.is_some_and(|ty| matches!(ty.shape, TypeShape::Pointer(None)))
    };
    let register = |&parameter: &VariableId| {
        let holds = |it: &Binding| it.delta == 0 && analysis.locals[it.local].variable == parameter;
        let placed = analysis.trace.bindings.iter().find_map(|(value, bindings)| {
            let ValueOrigin::Argument(reg) = analysis.symbols.origin(value.symbol) else {
                return None;
            };
            bindings.iter().any(holds).then_some(reg)
        });
        // Optimizers drop parameters, and a record is returned through a hidden one.
        placed.or_else(|| {
            let in_memory = |id| types.get(id).is_none_or(|ty| ty.is_record());
            let is_first =
                signature.parameters.len() == 1 && !signature.result.is_some_and(in_memory);
            let arguments = analysis.function.architecture.convention().arguments;
            arguments.first().copied().filter(|_| is_first)
        })
    };
    signature.parameters.iter().filter(is_untyped).filter_map(register).collect()
}

/// The question of what one parameter was cast to.
struct CastQuery<'a> {
    analysis: &'a FunctionFlow,
    scope: &'a VariableScope<'a>,
    types: &'a Types<'a>,
    touches: &'a [HeapOperand],
    reg: Reg,
}

impl CastQuery<'_> {
    fn uses(&self) -> impl Iterator<Item = (&HeapOperand, StridedOffset)> {
        self.touches.iter().filter_map(|touch| Some((touch, touch.offset_from(self.reg)?)))
    }

    /// Of those that fit, the one whose type holds all the others.
    fn variable(&self, unplaced: &[Unplaced]) -> Option<VariableId> {
        let fitting = |candidate: &Unplaced| {
            let in_scope = |(touch, _): (&HeapOperand, _)| {
                let address = self.analysis.function.instructions[touch.key.0].address;
                candidate.scope.iter().any(|code| code.contains(&address))
            };
            self.uses().any(in_scope).then_some(())?;
            let pointer = self.types.variable(candidate.variable, Storage::Stack)?;
            matches!(pointer.ty.shape, TypeShape::Pointer(_)).then_some(())?;
            let object = self.types.follow(&pointer, StridedOffset::exactly(0))?;
            let spots = self.uses().map(|(touch, at)| self.fit(&object, touch, at));
            let spots: Vec<_> = spots.collect::<Option<_>>()?;
            Some((candidate.variable, object, spots))
        };
        let fitting: Vec<_> = unplaced.iter().filter_map(fitting).collect();
        let (variable, object, _) = fitting.iter().find(|(.., outer)| {
            let holds =
                |inner: &[TypeOffset]| outer.iter().zip(inner).all(|(a, b)| a.encloses(&b.level));
            fitting.iter().all(|(.., inner)| holds(inner))
        })?;
        (!self.touches.iter().any(|touch| self.is_rival(object, touch))).then_some(*variable)
    }

    /// The field that `touch` would take, if it takes one whole and agrees with what else is known.
    fn fit(
        &self,
        object: &TypedObject,
        touch: &HeapOperand,
        at: StridedOffset,
    ) -> Option<TypeOffset> {
        let spot = self.types.spot(object, at, touch.size, TypeEvidence::Implied)?;
        let is_followed = self.touches.iter().any(|other| {
            self.loaded_by(other.reference.address.multiple).is_some_and(|it| it.key == touch.key)
        });
        let known = self.scope.spots(&touch.pointees, touch.size);
        let fits = spot.routes.iter().any(|route| {
            route.suits(touch.size)
                && (!is_followed || matches!(route.end.ty.shape, TypeShape::Pointer(_)))
        });
        let agrees = known.iter().all(|it| !it.level.ty.is_record() || spot.encloses(&it.level));
        (fits && agrees).then_some(spot)
    }

    /// Whether the variable could as well be the pointer that `touch` goes through.
    fn is_rival(&self, object: &TypedObject, touch: &HeapOperand) -> bool {
        let address = touch.reference.address;
        if touch.offset_from(self.reg).is_some() || self.hangs_off(address.multiple, 0) {
            return false;
        }
        let known = self.scope.spots(&touch.pointees, touch.size);
        if known.is_empty() {
            return self.fit(object, touch, StridedOffset::exactly(address.delta)).is_some();
        }
        let levels = known.iter().flat_map(|spot| spot.routes[0].levels());
        object.ty.is_record() && levels.into_iter().any(|level| level.ty.is(&object.ty))
    }

    /// Whether `value` was reached by following pointers from the parameter.
    fn hangs_off(&self, value: Multiple, depth: usize) -> bool {
        let further = |value| depth < LONGEST_CHAIN && self.hangs_off(value, depth + 1);
        if let ValueOrigin::Sum(a, b) = self.analysis.symbols.origin(value.symbol) {
            return further(a) || further(b);
        }
        self.loaded_by(value).is_some_and(|load| {
            load.offset_from(self.reg).is_some() || further(load.reference.address.multiple)
        })
    }

    fn loaded_by(&self, value: Multiple) -> Option<&HeapOperand> {
        let ValueOrigin::Load { position, piece } = self.analysis.symbols.origin(value.symbol)
        else {
            return None;
        };
        self.touches.iter().find(|it| value.factor == 1 && it.key == (position, piece))
    }
}
