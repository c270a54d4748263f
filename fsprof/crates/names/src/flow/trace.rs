//! Follows values through a whole function, and notes which variable holds which.
//!
//! No type is looked at here: that is left until an access asks.

use std::ops::Range;

use fsprof_binary::instructions::function::DecodedFunction;
use fsprof_binary::instructions::instruction::{Effect, Expr, Flow, MemorySlice, Reg};
use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::interpreter::{AddressTerms, FlowInterpreter, FlowState, RegisterTerms};
use super::term::{Multiple, SymbolicValues, Term, ValueHolder, ValueOrigin};
use crate::type_source::{Local, VariableLocation};

/// Each level of nested loops takes about one.
const MOST_SWEEPS: usize = 40;

/// While the instructions at `positions` run, the formula of a local gives some multiple + `delta`.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub local: usize,
    pub(crate) delta: i64,
    pub(crate) positions: Range<usize>,
    /// Whether the multiple is the base of many objects: the stack, the image or the thread.
    pub(crate) has_shared_base: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryReference {
    pub address: Term,
    pub(crate) on_stack: bool,
    /// What the function itself has put there.
    pub(crate) stored: Option<Term>,
}

#[derive(Default)]
pub(crate) struct FunctionTrace {
    /// By position: every operand, and every half of one that is loaded.
    pub(crate) references: FxHashMap<(usize, MemorySlice), MemoryReference>,
    /// What comes into each merge, and from which position.
    pub(crate) inputs: FxHashMap<Multiple, Vec<(Term, usize)>>,
    pub bindings: FxHashMap<Multiple, Vec<Binding>>,
    /// The registers before each call, or jump out of the function, by its position.
    pub calls: FxHashMap<usize, Box<RegisterTerms>>,
}

struct Tracer<'a> {
    function: &'a DecodedFunction,
    graph: &'a Graph,
    interpreter: FlowInterpreter<'a>,
    /// The state after each block.
    exits: Vec<Option<FlowState>>,
    trace: FunctionTrace,
}

/// `locals` must be sorted by the start of their code. `None` if the values do not settle.
pub(crate) fn trace(
    function: &DecodedFunction,
    graph: &Graph,
    interpreter: FlowInterpreter<'_>,
    locals: &[Local],
) -> Option<(FunctionTrace, SymbolicValues)> {
    let exits = vec![None; graph.blocks.len()];
    let mut tracer =
        Tracer { function, graph, interpreter, exits, trace: FunctionTrace::default() };
    (0..MOST_SWEEPS).find(|_| !tracer.sweep())?;
    tracer.record(locals);
    Some((tracer.trace, tracer.interpreter.values))
}

impl Tracer<'_> {
    /// Runs every block once, and tells whether anything changed.
    fn sweep(&mut self) -> bool {
        let mut changed = false;
        for (index, block) in self.graph.blocks.iter().enumerate() {
            if block.predecessors.is_empty() && self.exits[index].is_some() {
                continue;
            }
            let mut state = self.enter(index);
            for position in block.positions.clone() {
                self.interpreter.run(&mut state, position, &self.function.instructions[position]);
            }
            changed |= self.exits[index].as_ref() != Some(&state);
            self.exits[index] = Some(state);
        }
        changed
    }

    fn enter(&mut self, index: usize) -> FlowState {
        let block = &self.graph.blocks[index];
        let arrived = |&from: &usize| {
            let last = self.graph.blocks[from].positions.clone().last();
            Some((self.exits[from].as_ref()?, last.unwrap_or(block.positions.start)))
        };
        let ways: Vec<_> = block.predecessors.iter().filter_map(arrived).collect();
        let Some(&(first, _)) = ways.first() else {
            return self
                .interpreter
                .start(index, self.function.instructions[block.positions.start].address);
        };
        let mut state = first.clone();
        if ways.len() == 1 {
            return state;
        }
        let mut merge = |place, term: &mut Term, held: &dyn Fn(&FlowState) -> Option<Term>| {
            let inputs = || ways.iter().map(|&(state, position)| Some((held(state)?, position)));
            let differs =
                inputs().try_fold(false, |differs, it| Some(differs || it?.0 != *term))?;
            // A merge is never undone, so that the sweeps come to an end.
            let origin = ValueOrigin::Merge { block: index, place };
            if differs || self.interpreter.values.has(origin) {
                *term = self.interpreter.values.term(origin);
                self.trace.inputs.insert(term.multiple, inputs().flatten().collect());
            }
            Some(())
        };
        for (reg, term) in (0..=u8::MAX).map(Reg).zip(&mut state.registers[..Reg::THREAD.index()]) {
            merge(ValueHolder::Register(reg), term, &|state| Some(state.registers[reg.index()]));
        }
        state.slots.retain_mut(|(slot, term)| {
            merge(ValueHolder::Slot(*slot), term, &|state| state.slot(*slot)).is_some()
        });
        state
    }

    /// Runs the settled function once more, in order of address.
    fn record(&mut self, locals: &[Local]) {
        let mut order: Vec<_> = (0..self.graph.blocks.len()).collect();
        order.retain(|&index| !self.graph.blocks[index].positions.is_empty());
        order.sort_unstable_by_key(|&index| self.graph.blocks[index].positions.start);
        let mut waiting = locals.iter().enumerate().peekable();
        let mut live = Vec::new();
        for index in order {
            let mut state = self.enter(index);
            for position in self.graph.blocks[index].positions.clone() {
                let instruction = &self.function.instructions[position];
                while let Some(local) =
                    waiting.next_if(|(_, it)| it.code.start <= instruction.address)
                {
                    live.push((local, None));
                }
                live.retain(|((_, local), _)| instruction.address < local.code.end);
                for (local, latest) in &mut live {
                    *latest = self.bind(&state, position, *local, *latest);
                }
                let addresses = self.interpreter.addresses(&state, instruction);
                self.note_references(&state, position, &addresses);
                let is_tail_call = matches!(instruction.flow, Flow::Jump(to) if self.function.position(to).is_none());
                if is_tail_call || matches!(instruction.flow, Flow::Call(_)) {
                    self.trace.calls.insert(position, Box::new(state.registers));
                }
                self.interpreter.run(&mut state, position, instruction);
            }
        }
    }

    /// Notes what a local holds at `position`. `latest` is its binding at the position before.
    fn bind(
        &mut self,
        state: &FlowState,
        position: usize,
        (index, local): (usize, &Local),
        latest: Option<(Term, usize)>,
    ) -> Option<(Term, usize)> {
        let (VariableLocation::Value(formula) | VariableLocation::Memory(formula)) =
            &local.location;
        let term =
            self.interpreter.evaluate(state, formula).filter(|term| term.constant().is_none())?;
        let bindings = self.trace.bindings.entry(term.multiple).or_default();
        if let Some((_, at)) = latest.filter(|&(held, _)| held == term) {
            bindings[at].positions.end = position + 1;
            return latest;
        }
        let has_shared_base = self.interpreter.is_on_stack(state, term)
            || term.from(Term::IMAGE).or(term.from(Term::THREAD)).is_some();
        bindings.push(Binding {
            local: index,
            delta: term.delta,
            positions: position..position + 1,
            has_shared_base,
        });
        Some((term, bindings.len() - 1))
    }

    fn note_references(&mut self, state: &FlowState, position: usize, addresses: &AddressTerms) {
        let instruction = &self.function.instructions[position];
        let wholes = (0..=u8::MAX).map(MemorySlice::Whole).take(addresses.len());
        let loaded = instruction.effects.iter().filter_map(|effect| match *effect {
            Effect::Set { value: Expr::Load(piece), .. } => Some(piece),
            _ => None,
        });
        for piece in wholes.chain(loaded) {
            if let Some((index, _, offset)) = instruction.piece(piece)
                && let Some(address) = addresses[index].map(|whole| whole.plus(offset))
            {
                let on_stack = self.interpreter.is_on_stack(state, address);
                let reference = MemoryReference { address, on_stack, stored: state.slot(address) };
                self.trace.references.insert((position, piece), reference);
            }
        }
    }
}
