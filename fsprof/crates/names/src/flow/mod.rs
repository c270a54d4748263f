//! Type flow: what the addresses in a function point into, whatever its architecture.
//!
//! `trace` gives every value a symbol and notes the variables that hold it. `infer` then answers
//! for one address at a time, and loads only the types that lie on its way.

mod casts;
mod graph;
mod infer;
mod interpreter;
mod leads;
mod term;
mod trace;

use std::cell::RefCell;
use std::ops::Range;

use fsprof_binary::instructions::function::DecodedFunction;
use fsprof_binary::instructions::instruction::{MemorySlice, Reg};
use fsprof_profile::Language;

use self::graph::Graph;
use self::infer::{Inference, InferenceCache};
use self::interpreter::FlowInterpreter;
pub(crate) use self::leads::{Lead, LeadBase};
use self::term::{SymbolicValues, Term};
use self::trace::{FunctionTrace, MemoryReference};
use super::calls;
use super::pointee::Pointee;
use super::type_source::{Formula, Local, Quantity, VariableLocation};
use super::typed_image::TypedImage;
use super::types::WORD;

/// In bytes. Past this, the states of all blocks would take hundreds of megabytes.
const LONGEST_FUNCTION: usize = 1 << 19;

pub(crate) struct FunctionFlow {
    pub function: DecodedFunction,
    graph: Graph,
    locals: Vec<Local>,
    values: SymbolicValues,
    trace: FunctionTrace,
    cache: RefCell<InferenceCache>,
}

impl FunctionFlow {
    pub(crate) fn new(typed: &TypedImage<'_>, code: &Range<u64>) -> Option<Self> {
        let (image, architecture) = (typed.image, typed.image.architecture()?);
        let length = usize::try_from(code.end.checked_sub(code.start)?).ok();
        let bytes = image.bytes_at(code.start, length.filter(|&it| it <= LONGEST_FUNCTION)?)?;
        let function = DecodedFunction::decode(architecture, &bytes, code.start, |at, up_to| {
            image.bytes_at(at, up_to)
        });
        let source = typed.types.as_ref().map(|types| &types.source);
        let mut locals = source.map(|source| source.locals(code.start)).unwrap_or_default();
        locals.extend(locals.iter().flat_map(contents).collect::<Vec<_>>());
        locals.sort_by_key(|local| local.code.start);
        let language = locals.first().and_then(|it| Some(source?.variable(it.variable)?.language));
        let convention = architecture.convention();
        let is_go = language == Some(Language::Go);
        let results = if is_go { convention.go_results } else { convention.results };
        let diverges = |call: usize| {
            source.is_some_and(|it| it.diverges(function.instructions[call].end()))
                || calls::callee(image, &function, call).is_some_and(|it| {
                    calls::is_noreturn(image, &it) || is_go && calls::leaves_go_function(image, &it)
                })
        };
        let graph = Graph::new(&function, diverges);
        let interpreter = FlowInterpreter::new(image, architecture, results);
        let (trace, values) = trace::trace(&function, &graph, interpreter, &locals)?;
        let mut flow = Self { function, graph, locals, values, trace, cache: RefCell::default() };
        casts::bind(&mut flow, typed, code);
        Some(flow)
    }

    /// What a memory operand of the instruction at `position` points into.
    pub(crate) fn operand(
        &self,
        typed: &TypedImage<'_>,
        position: usize,
        operand: usize,
    ) -> Vec<Pointee> {
        let reference = self.reference(position, operand);
        reference.map(|it| self.pointees(typed, it.address, position)).unwrap_or_default()
    }

    /// Whether a memory operand lies in the function's own frame.
    pub(crate) fn is_on_stack(&self, position: usize, operand: usize) -> bool {
        self.reference(position, operand).is_some_and(|it| it.on_stack)
    }

    /// What a register points into when the call at `position` is made.
    pub(crate) fn argument(
        &self,
        typed: &TypedImage<'_>,
        position: usize,
        reg: Reg,
    ) -> Vec<Pointee> {
        let registers = self.trace.calls.get(&position);
        registers.map(|it| self.pointees(typed, it[reg.index()], position)).unwrap_or_default()
    }

    fn reference(&self, position: usize, operand: usize) -> Option<&MemoryReference> {
        self.trace.references.get(&(position, MemorySlice::Whole(operand.try_into().ok()?)))
    }

    fn pointees(&self, typed: &TypedImage<'_>, value: Term, position: usize) -> Vec<Pointee> {
        Inference::new(self, typed, &mut self.cache.borrow_mut()).term(value, position).pointees
    }
}

/// The first words of a variable in memory, as values. Unoptimized Rust writes a variable's slot
/// for the debugger alone, and goes on with a copy. Two words cover a slice.
fn contents(local: &Local) -> impl Iterator<Item = Local> {
    [0, WORD].into_iter().filter_map(|offset| {
        let VariableLocation::Memory(address) = &local.location else { return None };
        let start = local.bytes.start.checked_add(offset).filter(|&it| it < local.bytes.end)?;
        let constant = address.constant.wrapping_add_unsigned(offset);
        let location =
            VariableLocation::Value(Quantity::Word(Formula { constant, ..address.clone() }).into());
        Some(Local {
            function: local.function,
            variable: local.variable,
            code: local.code.clone(),
            bytes: start..local.bytes.end,
            location,
        })
    })
}
