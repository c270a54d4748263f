//! Works back from a value to what it points into: through the variables that hold it, and the
//! loads, sums, calls and merges that made it.

use std::rc::Rc;

use fsprof_binary::instructions::instruction::MemorySlice;
use fsprof_profile::{Language, Storage};
use rustc_hash::FxHashMap;

use super::FunctionFlow;
use super::pointee::{Pointee, PointerTarget};
use super::term::{Multiple, Term, ValueOrigin};
use super::trace::Binding;
use crate::calls;
use crate::scope::VariableScope;
use crate::source::VariableLocation;
use crate::spread::StridedOffset;
use crate::types::object::{Extent, TypedObject};
use crate::types::spot::TypeEvidence;
use crate::types::{TypeShape, WORD};

const DEEPEST: usize = 80;
const MOST_STEPS: usize = 4000;
const MOST_POINTEES: usize = 256;
/// Compilers know this, and go on with the result in place of the argument.
const RETURN_THEIR_DESTINATION: [&str; 3] = ["memcpy", "memmove", "memset"];

/// What is known of a value, both as a number and as a pointer.
#[derive(Clone, Debug)]
pub struct Meaning {
    number: StridedOffset,
    pub pointees: Vec<Pointee>,
    /// Whether it is a merge that is still being worked out, plus `number`.
    circular: bool,
}

impl Meaning {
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
pub struct Settled {
    meanings: FxHashMap<Multiple, Rc<Meaning>>,
    locals: FxHashMap<(usize, bool), Option<TypedObject>>,
}

/// One question.
pub struct Inference<'a> {
    analysis: &'a FunctionFlow,
    scope: &'a VariableScope<'a>,
    settled: &'a mut Settled,
    /// Meanings that lean on a merge in progress, or that were cut short.
    provisional: FxHashMap<Multiple, Rc<Meaning>>,
    provisos: usize,
    depth: usize,
    steps: usize,
}

impl<'a> Inference<'a> {
    pub fn new(
        analysis: &'a FunctionFlow,
        scope: &'a VariableScope<'a>,
        settled: &'a mut Settled,
    ) -> Self {
        Self {
            analysis,
            scope,
            settled,
            provisional: FxHashMap::default(),
            provisos: 0,
            depth: 0,
            steps: 0,
        }
    }

    pub fn term(&mut self, term: Term, position: usize) -> Meaning {
        self.multiple(term.multiple, position)
            .plus(&Meaning::number(StridedOffset::exactly(term.delta)))
    }

    fn multiple(&mut self, multiple: Multiple, position: usize) -> Meaning {
        self.steps += 1;
        if self.depth > DEEPEST || self.steps > MOST_STEPS {
            self.provisos += 1;
            return Meaning::UNKNOWN;
        }
        self.depth += 1;
        let mut meaning = self.origin(Multiple { factor: 1, ..multiple }, position);
        self.depth -= 1;
        if multiple.factor != 1 {
            let number = if meaning.circular { StridedOffset::ANY } else { meaning.number };
            meaning = Meaning::number(number.times(multiple.factor.into()));
        }
        self.add_variables(multiple, position, &mut meaning.pointees);
        meaning
    }

    fn origin(&mut self, value: Multiple, position: usize) -> Meaning {
        let based_on = |target| Meaning::pointer([Pointee::derived(target)]);
        match self.analysis.symbols.origin(value.symbol) {
            ValueOrigin::Zero => Meaning::number(StridedOffset::exactly(0)),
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
                Meaning::UNKNOWN
            }
        }
    }

    fn once(&mut self, value: Multiple, work: impl FnOnce(&mut Self) -> Meaning) -> Meaning {
        if let Some(known) = self.settled.meanings.get(&value) {
            return Meaning::clone(known);
        }
        if let Some(known) = self.provisional.get(&value) {
            self.provisos += 1;
            return Meaning::clone(known);
        }
        let provisos = self.provisos;
        let meaning = work(self);
        let is_final = self.provisos == provisos || self.depth == 1;
        let memory = if is_final { &mut self.settled.meanings } else { &mut self.provisional };
        memory.insert(value, Rc::new(meaning.clone()));
        meaning
    }

    fn load(&mut self, position: usize, piece: MemorySlice) -> Meaning {
        let Some(reference) = self.analysis.trace.references.get(&(position, piece)) else {
            return Meaning::UNKNOWN;
        };
        let mut meaning = reference.stored.map_or(Meaning::UNKNOWN, |it| self.term(it, position));
        let holders = self.term(reference.address, position).pointees;
        let declared = self.scope.targets(&holders).into_iter().map(PointerTarget::Object);
        meaning.pointees.extend(declared.map(Pointee::derived));
        meaning
    }

    fn result(&mut self, position: usize) -> Meaning {
        let call = &self.analysis.function.instructions[position];
        let callee = calls::callee(self.scope.image, &self.analysis.function, position);
        let first = self.analysis.function.architecture.convention().arguments[0];
        if callee.as_ref().is_some_and(|it| RETURN_THEIR_DESTINATION.contains(&it.name.as_str()))
            && let Some(registers) = self.analysis.trace.calls.get(&position)
        {
            return self.term(registers[first.index()], position);
        }
        let target = callee.and_then(|it| it.target);
        let pointee = || {
            let types = self.scope.types.as_ref()?;
            let ty = types.get(types.source.result(call.end(), target)?)?;
            // C++ returns even a small class through memory, if it has a destructor.
            let in_register = matches!(ty.shape, TypeShape::Pointer(_))
                || (ty.size == WORD && ty.language != Language::Cpp);
            types.follow(
                &in_register.then_some(TypedObject { ty, extent: Extent::Pointee })?,
                StridedOffset::exactly(0),
            )
        };
        Meaning::pointer(pointee().map(PointerTarget::Object).map(Pointee::derived))
    }

    /// An input that comes round from the merge itself only adds a stride. The others must agree.
    fn merge(&mut self, value: Multiple) -> Meaning {
        let itself = Meaning { circular: true, ..Meaning::number(StridedOffset::exactly(0)) };
        self.provisional.insert(value, Rc::new(itself));
        let mut steps = StridedOffset::exactly(0);
        let mut number: Option<StridedOffset> = None;
        let mut pointees: Option<Vec<Pointee>> = None;
        for &(term, position) in self.analysis.trace.inputs.get(&value).into_iter().flatten() {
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
                return Meaning::UNKNOWN;
            }
        }
        let Some(number) = number else {
            return Meaning { circular: true, ..Meaning::number(steps) };
        };
        Meaning { number, ..Meaning::pointer(pointees.unwrap_or_default()) }
            .plus(&Meaning::number(steps))
    }

    fn in_common(&self, ours: &[Pointee], theirs: &[Pointee]) -> Vec<Pointee> {
        let mut common = Vec::new();
        for pointee in ours.iter().filter(|it| it.is_near()) {
            for shared in
                theirs.iter().filter(|it| it.is_near()).filter_map(|it| pointee.or(it, self.scope))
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
        for binding in self.analysis.trace.bindings.get(&value).into_iter().flatten() {
            let live = binding.positions.contains(&position);
            if (live || !binding.crowded)
                && let Some(pointee) = self.bound(binding)
            {
                if live {
                    Pointee { evidence: TypeEvidence::Declared, ..pointee }.join(pointees);
                } else if self.analysis.graph.implies(position, binding.positions.start) {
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
        let local = &self.analysis.locals[binding.local];
        let start = local.bytes.start.cast_signed();
        let object = || {
            let types = self.scope.types.as_ref()?;
            let whole = types.variable(local.variable, Storage::Stack)?;
            match (&local.location, whole.extent.clone()) {
                (VariableLocation::Value(_), _) => {
                    types.follow(&whole, StridedOffset::exactly(start))
                }
                (VariableLocation::Memory(_), Extent::Variable(variable, _)) if binding.crowded => {
                    let bytes = local.bytes.start..local.bytes.end.min(whole.ty.size);
                    Some(TypedObject { extent: Extent::Variable(variable, bytes), ..whole })
                }
                (VariableLocation::Memory(_), _) => (local.bytes == (0..u64::MAX))
                    .then_some(TypedObject { extent: Extent::Pointee, ..whole }),
            }
        };
        let key = (binding.local, binding.crowded);
        let mut object = self.settled.locals.entry(key).or_insert_with(object).clone()?;
        let is_inside = binding.crowded || binding.delta > 0;
        match object.extent {
            Extent::Pointee if is_inside => object.extent = Extent::Part,
            Extent::Elements if binding.crowded => object.extent = Extent::Part,
            _ => {}
        }
        let skipped = if matches!(local.location, VariableLocation::Memory(_)) { start } else { 0 };
        let at = StridedOffset::exactly(skipped.wrapping_sub(binding.delta));
        Some(Pointee { at, ..Pointee::derived(PointerTarget::Object(object)) })
    }
}
