//! Answers for one module: its functions, its instructions, and what those point into.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use fsprof_binary::image::{GotEntry, Image};
use fsprof_binary::instructions::instruction::{Flow, Instruction, MemoryOperand, Reg};
use fsprof_profile::Frame;

use super::calls::{self, LOOKAHEAD_BYTES};
use super::demangle::demangle;
use super::flow::FunctionFlow;
use super::pointee::Pointee;
use super::typed_image::TypedImage;
use super::types::Types;

/// Libraries implement these under other names, and pass their arguments on unchanged.
const FORWARDING_FAMILIES: [&str; 5] = ["mem", "str", "pthread_", "sem_", "atomic_"];

pub(crate) struct ModuleNames<'i> {
    pub typed: TypedImage<'i>,
    /// An analysis is large, and questions come in order of address.
    latest: RefCell<(Range<u64>, Option<Rc<FunctionFlow>>)>,
}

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
        Self { typed: TypedImage::new(image), latest: RefCell::default() }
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
        let flow = self.flow_at(call)?;
        let instructions = &flow.function.instructions;
        let position =
            instructions.binary_search_by_key(&call.wrapping_add(1), Instruction::end).ok()?;
        let entry = callee.typed.image.function_at(inside)?.start;
        let is_entry = |target| std::ptr::eq(self, callee) && target == Some(entry);
        let leads_there =
            |link: GotEntry| is_entry(link.target) || callee.is_called(entry, &link.name);
        let image = self.typed.image;
        let certain = match instructions[position].flow {
            Flow::Call(Some(target)) => (is_entry(Some(target))
                || calls::plt_target(image, target).is_some_and(leads_there))
            .then_some(true)?,
            Flow::Call(None) => calls::got_entry_read_by(image, &instructions[position..=position])
                .is_some_and(leads_there),
            _ => return None,
        };
        Some(Argument { pointees: flow.argument(&self.typed, position, reg), certain })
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

    fn flow_at(&self, address: u64) -> Option<Rc<FunctionFlow>> {
        let mut latest = self.latest.borrow_mut();
        if !latest.0.contains(&address) {
            let code = self.typed.image.function_at(address)?;
            latest.1 = None;
            *latest = (code.clone(), FunctionFlow::new(&self.typed, &code).map(Rc::new));
        }
        latest.1.clone()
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
