//! Works back from a value to what it points into: through the variables that hold it, and the
//! loads, sums, calls and merges that made it.

use std::rc::Rc;

use fsprof_binary::instructions::instruction::MemorySlice;
use fsprof_profile::{Language, Storage};
use rustc_hash::FxHashMap;

use super::FunctionFlow;
use super::term::{Multiple, Term, ValueOrigin};
use super::trace::Binding;
use crate::calls;
use crate::pointee::{Pointee, PointerTarget};
use crate::strided_offset::StridedOffset;
use crate::type_source::VariableLocation;
use crate::typed_image::TypedImage;
use crate::types::field_match::TypeEvidence;
use crate::types::object::{Extent, TypedObject};
use crate::types::{TypeShape, WORD};

const DEEPEST: usize = 80;
const MOST_STEPS: usize = 4000;
const MOST_POINTEES: usize = 256;
/// Compilers know this, and go on with the result in place of the argument.
const RETURN_THEIR_DESTINATION: [&str; 3] = ["memcpy", "memmove", "memset"];

/// What is known of a value, both as a number and as a pointer.
#[derive(Clone, Debug)]
pub(crate) struct InferredValue {
    pub(super) number: StridedOffset,
    pub(crate) pointees: Vec<Pointee>,
    /// Whether it is a merge that is still being worked out, plus `number`.
    circular: bool,
}

impl InferredValue {
    const UNKNOWN: Self = Self::number(StridedOffset::ANY);

    const fn number(number: StridedOffset) -> Self {
        Self { number, pointees: Vec::new(), circular: false }
    }

    fn pointer(pointees: impl IntoIterator<Item = Pointee>) -> Self {
        Self { pointees: pointees.into_iter().take(MOST_POINTEES).collect(), ..Self::UNKNOWN }
    }

    /// Either side may be the pointer. The wrong reading gets a stride of 1, and then fits nothing.
    fn plus(&self, other: &Self) -> Self {
        let ours = self.pointees.iter().map(|pointee| pointee.plus(other.number));
        let theirs = other.pointees.iter().map(|pointee| pointee.plus(self.number));
        let (number, circular) = (self.number.plus(other.number), self.circular || other.circular);
        Self { number, circular, ..Self::pointer(ours.chain(theirs)) }
    }
}

/// What earlier questions about a function have settled.
#[derive(Default)]
pub(crate) struct InferenceCache {
    values: FxHashMap<Multiple, Rc<InferredValue>>,
    locals: FxHashMap<(usize, bool), Option<TypedObject>>,
}

/// One question.
pub(crate) struct Inference<'a> {
    flow: &'a FunctionFlow,
    typed: &'a TypedImage<'a>,
    cache: &'a mut InferenceCache,
    /// Meanings that lean on a merge in progress, or that were cut short.
    provisional: FxHashMap<Multiple, Rc<InferredValue>>,
    provisional_uses: usize,
    depth: usize,
    steps: usize,
}

impl<'a> Inference<'a> {
    pub(crate) fn new(
        flow: &'a FunctionFlow,
        typed: &'a TypedImage<'a>,
        cache: &'a mut InferenceCache,
    ) -> Self {
        Self {
            flow,
            typed,
            cache,
            provisional: FxHashMap::default(),
            provisional_uses: 0,
            depth: 0,
            steps: 0,
        }
    }

    pub(crate) fn term(&mut self, term: Term, position: usize) -> InferredValue {
        self.multiple(term.multiple, position)
            .plus(&InferredValue::number(StridedOffset::exactly(term.delta)))
    }

    fn multiple(&mut self, multiple: Multiple, position: usize) -> InferredValue {
        self.steps += 1;
        if self.depth > DEEPEST || self.steps > MOST_STEPS {
            self.provisional_uses += 1;
            return InferredValue::UNKNOWN;
        }
        self.depth += 1;
        let mut inferred = self.origin(Multiple { factor: 1, ..multiple }, position);
        self.depth -= 1;
        if multiple.factor != 1 {
            let number = if inferred.circular { StridedOffset::ANY } else { inferred.number };
            inferred = InferredValue::number(number.times(multiple.factor.into()));
        }
        self.add_variables(multiple, position, &mut inferred.pointees);
        inferred
    }

    fn origin(&mut self, value: Multiple, position: usize) -> InferredValue {
        let based_on = |target| InferredValue::pointer([Pointee::derived(target)]);
        match self.flow.values.origin(value.symbol) {
            ValueOrigin::Zero => InferredValue::number(StridedOffset::exactly(0)),
            ValueOrigin::Image => based_on(PointerTarget::Image),
            ValueOrigin::Thread => based_on(PointerTarget::Thread),
            ValueOrigin::Argument(reg) => based_on(PointerTarget::Argument(reg)),
            ValueOrigin::Sum(a, b) => self.multiple(a, position).plus(&self.multiple(b, position)),
            ValueOrigin::Load { position, piece } => {
                self.once(value, |it| it.load(position, piece))
            }
            ValueOrigin::Result(position) => self.once(value, |it| it.result(position)),
            ValueOrigin::Merge { .. } => self.once(value, |it| it.merge(value)),
            ValueOrigin::Frame | ValueOrigin::Computed { .. } | ValueOrigin::Found { .. } => {
                InferredValue::UNKNOWN
            }
        }
    }

    fn once(
        &mut self,
        value: Multiple,
        work: impl FnOnce(&mut Self) -> InferredValue,
    ) -> InferredValue {
        if let Some(known) = self.cache.values.get(&value) {
            return InferredValue::clone(known);
        }
        if let Some(known) = self.provisional.get(&value) {
            self.provisional_uses += 1;
            return InferredValue::clone(known);
        }
        let provisional_uses = self.provisional_uses;
        let inferred = work(self);
        let is_final = self.provisional_uses == provisional_uses || self.depth == 1;
        let memory = if is_final { &mut self.cache.values } else { &mut self.provisional };
        memory.insert(value, Rc::new(inferred.clone()));
        inferred
    }

    fn load(&mut self, position: usize, piece: MemorySlice) -> InferredValue {
        let Some(reference) = self.flow.trace.references.get(&(position, piece)) else {
            return InferredValue::UNKNOWN;
        };
        let mut inferred =
            reference.stored.map_or(InferredValue::UNKNOWN, |it| self.term(it, position));
        let holders = self.term(reference.address, position).pointees;
        let declared = self.typed.targets(&holders).into_iter().map(PointerTarget::Object);
        inferred.pointees.extend(declared.map(Pointee::derived));
        inferred
    }

    fn result(&mut self, position: usize) -> InferredValue {
        let call = &self.flow.function.instructions[position];
        let callee = calls::callee(self.typed.image, &self.flow.function, position);
        let first = self.flow.function.architecture.convention().arguments[0];
        if callee.as_ref().is_some_and(|it| RETURN_THEIR_DESTINATION.contains(&it.name.as_str()))
            && let Some(registers) = self.flow.trace.calls.get(&position)
        {
            return self.term(registers[first.index()], position);
        }
        let target = callee.and_then(|it| it.target);
        let pointee = || {
            let types = self.typed.types.as_ref()?;
            let ty = types.get(types.source.result(call.end(), target)?)?;
            // C++ returns even a small class through memory, if it has a destructor.
            let in_register = matches!(ty.shape, TypeShape::Pointer(_))
                || (ty.size == WORD && ty.language != Language::Cpp);
            types.follow(
                &in_register.then_some(TypedObject { ty, extent: Extent::Pointee })?,
                StridedOffset::exactly(0),
            )
        };
        InferredValue::pointer(pointee().map(PointerTarget::Object).map(Pointee::derived))
    }

    /// An input that comes round from the merge itself only adds a stride. The others must agree.
    fn merge(&mut self, value: Multiple) -> InferredValue {
        let itself =
            InferredValue { circular: true, ..InferredValue::number(StridedOffset::exactly(0)) };
        self.provisional.insert(value, Rc::new(itself));
        let mut steps = StridedOffset::exactly(0);
        let mut number: Option<StridedOffset> = None;
        let mut pointees: Option<Vec<Pointee>> = None;
        for &(term, position) in self.flow.trace.inputs.get(&value).into_iter().flatten() {
            let input = self.term(term, position);
            if input.circular {
                steps = steps.or(input.number);
                continue;
            }
            number = Some(number.map_or(input.number, |number| number.or(input.number)));
            // A null pointer is one of any type.
            if term.constant().is_none() {
                pointees = Some(match pointees {
                    Some(so_far) => self.in_common(&so_far, &input.pointees),
                    None => input.pointees,
                });
            }
            if pointees.as_ref().is_some_and(Vec::is_empty)
                && number.is_some_and(|it| it.stride == 1)
            {
                return InferredValue::UNKNOWN;
            }
        }
        let Some(number) = number else {
            return InferredValue { circular: true, ..InferredValue::number(steps) };
        };
        InferredValue { number, ..InferredValue::pointer(pointees.unwrap_or_default()) }
            .plus(&InferredValue::number(steps))
    }

    fn in_common(&self, ours: &[Pointee], theirs: &[Pointee]) -> Vec<Pointee> {
        let resolve = |pointee: &Pointee| self.typed.resolve(pointee);
        let mut common = Vec::new();
        for pointee in ours.iter().filter(|it| it.is_near()) {
            for shared in
                theirs.iter().filter(|it| it.is_near()).filter_map(|it| pointee.or(it, resolve))
            {
                shared.join(&mut common);
            }
        }
        common
    }

    /// A variable says what a value is wherever it holds it, and wherever that is certain to have
    /// been so. Other paths may cast the value to something else, so they count only if nothing
    /// else is known and they all agree. A place on the stack counts only while in scope.
    fn add_variables(&mut self, value: Multiple, position: usize, pointees: &mut Vec<Pointee>) {
        let mut elsewhere = Vec::new();
        for binding in self.flow.trace.bindings.get(&value).into_iter().flatten() {
            let live = binding.positions.contains(&position);
            if (live || !binding.has_shared_base)
                && let Some(pointee) = self.bound(binding)
            {
                if live {
                    Pointee { evidence: TypeEvidence::Declared, ..pointee }.join(pointees);
                } else if self.flow.graph.implies(position, binding.positions.start) {
                    Pointee { evidence: TypeEvidence::Implied, ..pointee }.join(pointees);
                } else if pointee.is_in_record() {
                    pointee.join(&mut elsewhere);
                }
            }
        }
        if elsewhere.len() == 1 && !pointees.iter().any(Pointee::is_in_record) {
            pointees.append(&mut elsewhere);
        }
    }

    fn bound(&mut self, binding: &Binding) -> Option<Pointee> {
        let local = &self.flow.locals[binding.local];
        let start = local.bytes.start.cast_signed();
        let object = || {
            let types = self.typed.types.as_ref()?;
            let whole = types.variable(local.variable, Storage::Stack)?;
            match (&local.location, whole.extent.clone()) {
                (VariableLocation::Value(_), _) => {
                    types.follow(&whole, StridedOffset::exactly(start))
                }
                (VariableLocation::Memory(_), Extent::Variable(variable, _))
                    if binding.has_shared_base =>
                {
                    let bytes = local.bytes.start..local.bytes.end.min(whole.ty.size);
                    Some(TypedObject { extent: Extent::Variable(variable, bytes), ..whole })
                }
                (VariableLocation::Memory(_), _) => (local.bytes == (0..u64::MAX))
                    .then_some(TypedObject { extent: Extent::Pointee, ..whole }),
            }
        };
        let key = (binding.local, binding.has_shared_base);
        let mut object = self.cache.locals.entry(key).or_insert_with(object).clone()?;
        let is_inside = binding.has_shared_base || binding.delta > 0;
        match object.extent {
            Extent::Pointee if is_inside => object.extent = Extent::Part,
            Extent::Elements if binding.has_shared_base => object.extent = Extent::Part,
            _ => {}
        }
        let skipped = if matches!(local.location, VariableLocation::Memory(_)) { start } else { 0 };
        let at = StridedOffset::exactly(skipped.wrapping_sub(binding.delta));
        Some(Pointee { at, ..Pointee::derived(PointerTarget::Object(object)) })
    }
}
