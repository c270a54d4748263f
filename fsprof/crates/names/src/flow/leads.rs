//! Works back from a value to the variables, arguments and loads that it was computed from.

use std::rc::Rc;

use fsprof_binary::instructions::instruction::Reg;

use super::FunctionFlow;
use super::infer::Inference;
use super::term::{Multiple, Term, ValueOrigin};
use crate::strided_offset::StridedOffset;
use crate::type_source::Local;
use crate::typed_image::TypedImage;

const DEEPEST: usize = 12;
const MOST_STEPS: usize = 400;

/// One account of a value: some base, plus an offset.
#[derive(Clone, Debug)]
pub(crate) struct Lead {
    pub base: LeadBase,
    pub at: StridedOffset,
}

#[derive(Clone, Debug)]
pub(crate) enum LeadBase {
    /// What the formula of a local gives.
    Local {
        local: Rc<Local>,
        has_shared_base: bool,
    },
    Image,
    Thread,
    Argument(Reg),
    /// The word at an address that has these leads.
    Loaded(Rc<[Lead]>),
}

impl Lead {
    fn of(base: LeadBase) -> Self {
        Self { base, at: StridedOffset::default() }
    }

    pub(crate) fn plus(&self, offset: StridedOffset) -> Self {
        Self { base: self.base.clone(), at: self.at.plus(offset) }
    }

    /// The same in the terms of the function that has passed the arguments.
    pub(crate) fn passed(&self, argument: &impl Fn(Reg) -> Vec<Self>) -> Vec<Self> {
        match &self.base {
            LeadBase::Argument(reg) => argument(*reg).iter().map(|it| it.plus(self.at)).collect(),
            LeadBase::Loaded(leads) => {
                let leads = leads.iter().flat_map(|lead| lead.passed(argument)).collect();
                vec![Self { base: LeadBase::Loaded(leads), at: self.at }]
            }
            _ => vec![self.clone()],
        }
    }
}

impl FunctionFlow {
    /// Of the address of a memory operand. Those that go furthest back come first.
    pub(crate) fn operand_leads(
        &self,
        typed: &TypedImage<'_>,
        position: usize,
        operand: usize,
    ) -> Vec<Lead> {
        let address = self.reference(position, operand).map(|it| it.address);
        address.map(|it| LeadSearch::new(self, typed).term(it, position)).unwrap_or_default()
    }

    /// The same for a register, when the call at `position` is made.
    pub(crate) fn argument_leads(
        &self,
        typed: &TypedImage<'_>,
        position: usize,
        reg: Reg,
    ) -> Vec<Lead> {
        let value = self.trace.calls.get(&position).map(|registers| registers[reg.index()]);
        value.map(|it| LeadSearch::new(self, typed).term(it, position)).unwrap_or_default()
    }
}

struct LeadSearch<'a> {
    flow: &'a FunctionFlow,
    typed: &'a TypedImage<'a>,
    /// The values that are being worked out.
    open: Vec<Multiple>,
    steps: usize,
}

impl<'a> LeadSearch<'a> {
    fn new(flow: &'a FunctionFlow, typed: &'a TypedImage<'a>) -> Self {
        Self { flow, typed, open: Vec::new(), steps: 0 }
    }

    fn term(&mut self, term: Term, position: usize) -> Vec<Lead> {
        shifted(&self.multiple(term.multiple, position), StridedOffset::exactly(term.delta))
    }

    fn multiple(&mut self, value: Multiple, position: usize) -> Vec<Lead> {
        self.steps += 1;
        let is_lost = self.open.len() > DEEPEST || self.steps > MOST_STEPS;
        if is_lost || value.factor != 1 || self.open.contains(&value) {
            return Vec::new();
        }
        self.open.push(value);
        let mut leads = self.origin(value, position);
        self.open.pop();
        for binding in self.flow.trace.bindings.get(&value).into_iter().flatten() {
            // A place on the stack may hold another variable at other times.
            if binding.positions.contains(&position)
                || !binding.has_shared_base
                    && self.flow.graph.implies(position, binding.positions.start)
            {
                let local = Rc::new(self.flow.locals[binding.local].clone());
                leads.push(Lead {
                    base: LeadBase::Local { local, has_shared_base: binding.has_shared_base },
                    at: StridedOffset::exactly(binding.delta.wrapping_neg()),
                });
            }
        }
        leads
    }

    fn origin(&mut self, value: Multiple, position: usize) -> Vec<Lead> {
        match self.flow.values.origin(value.symbol) {
            ValueOrigin::Image => vec![Lead::of(LeadBase::Image)],
            ValueOrigin::Thread => vec![Lead::of(LeadBase::Thread)],
            ValueOrigin::Argument(reg) => vec![Lead::of(LeadBase::Argument(reg))],
            ValueOrigin::Sum(a, b) => {
                let side = |(base, rest)| {
                    shifted(&self.multiple(base, position), self.number(rest, position))
                };
                [(a, b), (b, a)].map(side).concat()
            }
            ValueOrigin::Load { position, piece } => {
                let Some(reference) = self.flow.trace.references.get(&(position, piece)) else {
                    return Vec::new();
                };
                let mut leads = match reference.stored {
                    Some(stored) => self.term(stored, position),
                    None if reference.on_stack => Vec::from_iter(self.through_vector(position)),
                    None => Vec::new(),
                };
                leads.push(Lead::of(LeadBase::Loaded(
                    self.term(reference.address, position).into(),
                )));
                leads
            }
            ValueOrigin::Merge { .. } => self.merge(value).unwrap_or_default(),
            ValueOrigin::Computed { position, .. } => Vec::from_iter(self.through_vector(position)),
            _ => Vec::new(),
        }
    }

    fn through_vector(&mut self, position: usize) -> Option<Lead> {
        let function = &self.flow.function;
        let block = self.flow.graph.blocks.iter().find(|it| it.positions.contains(&position))?;
        let start = function.instructions[block.positions.start].address;
        let length = function.instructions[position].end() - start;
        let bytes = self.typed.image.bytes_at(start, length.try_into().ok()?)?;
        let (load, offset) = function.architecture.extracted_word(&bytes, start)?;
        let position = function.position(load)?;
        let address = self.flow.reference(position, 0)?.address.plus(offset);
        Some(Lead::of(LeadBase::Loaded(self.term(address, position).into())))
    }

    /// Only if every way in, through any number of merges, has one base. A loop may step on from it.
    fn merge(&mut self, value: Multiple) -> Option<Vec<Lead>> {
        // Each merge, with what is added to it on one way to `value`.
        let (mut merges, mut next) = (vec![(value, 0_i64)], 0);
        let (mut base, mut steps) = (None, StridedOffset::default());
        while let Some(&(merge, added)) = merges.get(next).filter(|_| next < MOST_STEPS) {
            next += 1;
            for &(input, position) in self.flow.trace.inputs.get(&merge)? {
                let input = self.unspilled(input).plus(added);
                let known = merges.iter().find(|it| it.0 == input.multiple).map(|it| it.1);
                match known {
                    Some(added) => steps = steps.stepping(added.abs_diff(input.delta)),
                    None if self.flow.trace.inputs.contains_key(&input.multiple) => {
                        merges.push((input.multiple, input.delta));
                    }
                    None => {
                        let (first, _) = *base.get_or_insert((input, position));
                        steps = steps.stepping(input.from(first)?.unsigned_abs());
                    }
                }
            }
        }
        let (first, position) = base.filter(|_| next == merges.len())?;
        Some(shifted(&self.term(first, position), steps))
    }

    /// What was stored, if the term is loaded from a place on the stack that the function filled.
    fn unspilled(&self, term: Term) -> Term {
        let ValueOrigin::Load { position, piece } = self.flow.values.origin(term.multiple.symbol)
        else {
            return term;
        };
        let stored = self.flow.trace.references.get(&(position, piece)).and_then(|it| it.stored);
        stored.filter(|_| term.multiple.factor == 1).map_or(term, |it| it.plus(term.delta))
    }

    fn number(&self, multiple: Multiple, position: usize) -> StridedOffset {
        let mut cache = self.flow.cache.borrow_mut();
        Inference::new(self.flow, self.typed, &mut cache)
            .term(Term { multiple, delta: 0 }, position)
            .number
    }
}

fn shifted(leads: &[Lead], by: StridedOffset) -> Vec<Lead> {
    leads.iter().map(|lead| lead.plus(by)).collect()
}
