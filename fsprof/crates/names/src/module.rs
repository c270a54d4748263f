//! Answers for one module: its functions, its instructions, and what those point into.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::slice;

use fsprof_binary::image::{GotEntry, Image};
use fsprof_binary::instructions::instruction::{Flow, Instruction, MemoryOperand, Reg};
use fsprof_profile::Frame;
use rustc_hash::FxHashSet;

use super::calls::{self, LOOKAHEAD_BYTES};
use super::demangle::demangle;
use super::flow::{FunctionFlow, Lead};
use super::pointee::Pointee;
use super::typed_image::TypedImage;
use super::types::Types;

/// Libraries implement these under other names, and pass their arguments on unchanged.
const FORWARDING_FAMILIES: [&str; 5] = ["mem", "str", "pthread_", "sem_", "atomic_"];

/// Of code whose analysis is kept.
const RECENT_BYTES: u64 = 32 << 10;
const MOST_SCANNED_BYTES: usize = 8 << 20;

pub(crate) struct ModuleNames<'i> {
    pub typed: TypedImage<'i>,
    /// The latest last. An analysis is large, and questions come in order of address or of a stack.
    recent: RefCell<VecDeque<AnalysedCode>>,
    /// The entries of functions that some jump leads to. `None` if the code is too large to search.
    jump_targets: OnceCell<Option<FxHashSet<u64>>>,
}

type AnalysedCode = (Range<u64>, Option<Rc<FunctionFlow>>);

/// A memory operand, and what the code says of it.
pub(crate) struct NamedOperand {
    pub operand: MemoryOperand,
    pub(crate) pointees: Vec<Pointee>,
    pub(crate) on_stack: bool,
}

/// A call, and what a register points into when it is made.
pub(crate) struct Argument {
    pub(crate) pointees: Vec<Pointee>,
    /// Whether the call is known to go to the callee with no tail call in between.
    pub(crate) certain: bool,
}

impl<'i> ModuleNames<'i> {
    pub(crate) fn new(image: &'i dyn Image) -> Self {
        Self {
            typed: TypedImage::new(image),
            recent: RefCell::default(),
            jump_targets: OnceCell::new(),
        }
    }

    pub(crate) fn frames(&self, address: u64) -> Vec<Frame> {
        let types = self.typed.types.as_ref();
        let mut frames = types.map(|types| types.source.frames(address)).unwrap_or_default();
        if frames.last().is_none_or(|outermost| outermost.function.is_none())
            && let Some(symbol) = self.typed.image.symbol_at(address)
        {
            let outermost = frames.pop().unwrap_or_default();
            frames.push(Frame { function: Some(demangle(&symbol.name)), ..outermost });
        }
        frames
    }

    pub(crate) fn instruction(&self, address: u64) -> Option<String> {
        let image = self.typed.image;
        image.architecture()?.disassemble(&image.bytes_at(address, LOOKAHEAD_BYTES)?, address)
    }

    /// The memory operands of the instruction at `address`.
    pub(crate) fn operands(&self, address: u64) -> Option<Vec<NamedOperand>> {
        let flow = self.flow_at(address)?;
        let position = flow.function.position(address)?;
        let describe = |(index, &operand)| {
            let mut pointees = flow.operand(&self.typed, position, index);
            pointees.retain(Pointee::is_near);
            NamedOperand { operand, pointees, on_stack: flow.is_on_stack(position, index) }
        };
        Some(
            flow.function.instructions[position]
                .operands
                .iter()
                .enumerate()
                .map(describe)
                .collect(),
        )
    }

    /// What the call whose last byte is at `call` passes in `reg` to the function of `callee` that
    /// holds `inside`. `None` if the call goes elsewhere first.
    pub(crate) fn argument(
        &self,
        call: u64,
        reg: Reg,
        callee: &Self,
        inside: u64,
    ) -> Option<Argument> {
        let (flow, position) = self.call_ending_at(call)?;
        let instructions = &flow.function.instructions;
        let certain = self.goes_to(&instructions[position], callee, inside)?;
        Some(Argument { pointees: flow.argument(&self.typed, position, reg), certain })
    }

    /// The function of another module that the call whose last byte is at `call` goes to.
    pub(crate) fn imported_callee(&self, call: u64) -> Option<String> {
        let (flow, position) = self.call_ending_at(call)?;
        let callee = calls::callee(self.typed.image, &flow.function, position)?;
        (!callee.name.is_empty()).then(|| demangle(&callee.name))
    }

    pub(crate) fn operand_leads(&self, address: u64, operand: usize) -> Option<Vec<Lead>> {
        let flow = self.flow_at(address)?;
        Some(flow.operand_leads(&self.typed, flow.function.position(address)?, operand))
    }

    /// Like [`Self::argument`], but it also follows a function that ends by jumping to the callee.
    pub(crate) fn argument_leads(
        &self,
        call: u64,
        reg: Reg,
        callee: &Self,
        inside: u64,
    ) -> Option<Vec<Lead>> {
        let (flow, position) = self.call_ending_at(call)?;
        let instructions = &flow.function.instructions;
        let passed = |reg| flow.argument_leads(&self.typed, position, reg);
        if let Some(is_certain) = self.goes_to(&instructions[position], callee, inside) {
            // An indirect call may have gone to a function that then jumped to the callee.
            return (is_certain || !callee.is_jumped_to(inside)).then(|| passed(reg));
        }
        let Flow::Call(Some(target)) = instructions[position].flow else { return None };
        let between = self.flow_at(target)?;
        let mut jumps = (between.function.instructions.iter().enumerate()).filter(|(_, it)| {
            matches!(it.flow, Flow::Jump(to) if between.function.position(to).is_none())
                && self.goes_to(it, callee, inside).is_some()
        });
        let (jump, _) = jumps.next().filter(|_| jumps.next().is_none())?;
        let leads = between.argument_leads(&self.typed, jump, reg);
        Some(leads.iter().flat_map(|lead| lead.passed(&passed)).collect())
    }

    /// Whether another function of the module may end by jumping to the one that holds `inside`.
    fn is_jumped_to(&self, inside: u64) -> bool {
        let image = self.typed.image;
        let Some(function) = image.function_at(inside) else { return true };
        let targets = self.jump_targets.get_or_init(|| {
            let start = image.start_of_bytes_at(inside)?;
            let bytes = image
                .bytes_at(start, MOST_SCANNED_BYTES)
                .filter(|it| it.len() < MOST_SCANNED_BYTES)?;
            // A Go function jumps to its own entry once its stack has grown.
            let is_tail_call = |&(from, to): &(u64, u64)| {
                image.function_at(to).is_some_and(|it| it.start == to && !it.contains(&from))
            };
            let jumps = image.architecture()?.jumps(&bytes, start);
            Some(jumps.into_iter().filter(is_tail_call).map(|(_, to)| to).collect())
        });
        targets.as_ref().is_none_or(|targets| targets.contains(&function.start))
    }

    /// Whether a call or jump certainly goes to the function of `callee` that holds `inside`.
    /// `None` if it certainly does not.
    fn goes_to(&self, call: &Instruction, callee: &Self, inside: u64) -> Option<bool> {
        let entry = callee.typed.image.function_at(inside)?.start;
        let is_entry = |target| std::ptr::eq(self, callee) && target == Some(entry);
        let leads_there =
            |link: GotEntry| is_entry(link.target) || callee.is_called(entry, &link.name);
        let image = self.typed.image;
        match call.flow {
            Flow::Call(Some(target)) | Flow::Jump(target) => (is_entry(Some(target))
                || calls::plt_target(image, target).is_some_and(leads_there))
            .then_some(true),
            Flow::Call(None) => Some(
                calls::got_entry_read_by(image, slice::from_ref(call)).is_some_and(leads_there),
            ),
            _ => None,
        }
    }

    /// Why names are missing, each with its cure.
    pub(crate) fn notes(&self) -> Vec<String> {
        let image = self.typed.image;
        let mut notes = Vec::from_iter(image.warning());
        if notes.is_empty() {
            notes.extend(self.typed.types.as_ref().and_then(Types::damage).map(|damage| {
                let path = image.path().display();
                format!("the debug info of {path} is damaged ({damage}), so names are missing: build or install it again")
            }));
        }
        notes
    }

    /// The function that holds the call whose last byte is at `call`, and its position there.
    fn call_ending_at(&self, call: u64) -> Option<(Rc<FunctionFlow>, usize)> {
        let flow = self.flow_at(call)?;
        let instructions = &flow.function.instructions;
        let position =
            instructions.binary_search_by_key(&call.wrapping_add(1), Instruction::end).ok()?;
        Some((flow, position))
    }

    fn flow_at(&self, address: u64) -> Option<Rc<FunctionFlow>> {
        let mut recent = self.recent.borrow_mut();
        if let Some((_, flow)) = recent.iter().find(|(code, _)| code.contains(&address)) {
            return flow.clone();
        }
        let code = self.typed.image.function_at(address)?;
        let length = |code: &Range<u64>| code.end.saturating_sub(code.start);
        while recent.iter().map(|it| length(&it.0)).sum::<u64>() + length(&code) > RECENT_BYTES
            && recent.pop_front().is_some()
        {}
        let flow = FunctionFlow::new(&self.typed, &code).map(Rc::new);
        recent.push_back((code, flow.clone()));
        flow
    }

    fn is_called(&self, entry: u64, name: &str) -> bool {
        let name = name.trim_start_matches('_');
        let own = self.typed.image.symbol_at(entry).map(|symbol| symbol.name);
        let own = own.as_deref().map(|own| own.trim_start_matches('_'));
        let related =
            |family: &&str| name.starts_with(family) && own.is_none_or(|it| it.contains(family));
        own == Some(name) || FORWARDING_FAMILIES.iter().any(related)
    }
}
