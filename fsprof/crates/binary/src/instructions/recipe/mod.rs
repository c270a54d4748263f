//! Compiles recipes: how to get, from the registers at one instruction, the address of every
//! memory operand that surely ran just before it or surely runs next.

mod algebra;
mod interpreter;
mod path;
mod probe;
mod solver;
#[cfg(test)]
mod tests;
mod trace;

use fsprof_common::recipe::{self, MOST_OPERANDS, Recipe, slot};
use fsprof_common::sighting::Role;

use self::path::IncomingPath;
pub use self::probe::Probe;
use self::solver::{SolvedValue, Steps};
use self::trace::{OperandUse, PathTrace};
use super::Convention;
use super::function::DecodedFunction;
use super::instruction::{Base, MemoryOperand, Reg, StallPoint, Sum};

/// Where a function's return address is, at one of its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnSlot {
    InMemory(Sum),
    In(Reg),
}

/// The sampled instruction.
pub struct SampleContext<'a> {
    pub function: &'a DecodedFunction,
    pub position: usize,
    pub link: Option<ReturnSlot>,
    /// Whether the frame pointer register is in use as one.
    pub has_frame_pointer: bool,
    pub probe: Option<&'a Probe>,
}

impl SampleContext<'_> {
    fn ip(&self) -> u64 {
        self.function.instructions[self.position].address
    }

    fn convention(&self) -> &'static Convention {
        self.function.architecture.convention()
    }

    fn is_in_frame(&self, operand: &MemoryOperand) -> bool {
        let architecture = self.function.architecture;
        matches!(operand.address, Some(Sum { base: Base::Reg(reg), index: None, .. })
            if reg == architecture.stack_pointer()
                || self.has_frame_pointer && reg == architecture.frame_pointer())
    }
}

/// The recipe for timer samples.
pub fn for_timer(context: &SampleContext<'_>) -> Recipe {
    let SampleContext { function, position, .. } = *context;
    let is_repeating = function.instructions[position].timing == StallPoint::Repeated;
    // A string instruction may be part of the way through, with registers that no path explains.
    let past = if is_repeating { Vec::new() } else { path::certain_past(function, position) };
    let certain = PathTrace::new(context, &past);
    let mut writer = RecipeWriter::new(context);
    if is_repeating {
        writer.blame(&certain, certain.coming(position));
    } else if let Some(pasts) = path::possible_pasts(function, position) {
        writer.blame_among(&certain, &pasts);
    } else {
        writer.no_address(Role::NoAddress);
    }
    writer.find_caller(&certain);
    for bystander in certain.nearest_first() {
        let repeated = function.instructions[bystander.position].timing == StallPoint::Repeated;
        if !repeated && !context.is_in_frame(&bystander.operand) {
            writer.add(&certain, bystander, Role::Bystander);
        }
    }
    writer.finish()
}

/// The recipe for the traps of watchpoints. It blames the access that was trapped.
pub fn for_trap(context: &SampleContext<'_>) -> Recipe {
    let SampleContext { function, position, .. } = *context;
    let mut writer = RecipeWriter::new(context);
    let accesses = |at: usize| !function.instructions[at].operands.is_empty();
    let is_repeating = function.instructions[position].timing == StallPoint::Repeated;
    let is_coming = is_repeating || context.convention().traps_before_access;
    let previous = position.checked_sub(1).filter(|&at| accesses(at) && !is_coming);
    let past = previous.map(|at| [vec![at], path::certain_past(function, at)].concat());
    let trace = PathTrace::new(context, &past.unwrap_or_default());
    if is_coming {
        writer.blame(&trace, trace.coming(position));
    } else {
        writer.blame(&trace, trace.past(0));
    }
    writer.find_caller(&trace);
    writer.finish()
}

struct RecipeWriter<'a> {
    context: &'a SampleContext<'a>,
    steps: Steps,
    operands: Vec<recipe::RecipeOperand>,
    caller: Option<u8>,
}

impl<'a> RecipeWriter<'a> {
    fn new(context: &'a SampleContext<'a>) -> Self {
        Self { context, steps: Steps::default(), operands: Vec::new(), caller: None }
    }

    fn blame_among(&mut self, certain: &PathTrace, pasts: &[IncomingPath]) {
        if let [only] = pasts {
            return self.blame(certain, only.culprit.and_then(|index| certain.past(index)));
        }
        // At the head of a loop, the access that stalled is also one that is about to run again.
        let again = pasts
            .iter()
            .filter_map(IncomingPath::culprit_position)
            .find_map(|at| certain.coming(at));
        if again.is_some() {
            return self.blame(certain, again);
        }
        let SampleContext { function, position, .. } = *self.context;
        let ends_body =
            |past: &&IncomingPath| past.positions.first().is_some_and(|at| at + 1 == position);
        if let [body] = pasts.iter().filter(ends_body).collect::<Vec<_>>()[..]
            && body
                .culprit_position()
                .is_some_and(|at| path::is_in_loop_body(function, at, position))
        {
            let trace = PathTrace::new(self.context, &body.positions);
            return self.blame(&trace, body.culprit.and_then(|index| trace.past(index)));
        }
        let traces: Vec<_> = pasts
            .iter()
            .filter_map(|past| Some((past.culprit?, PathTrace::new(self.context, &past.positions))))
            .collect();
        let suspects: Vec<_> = traces
            .iter()
            .filter_map(|(culprit, trace)| Some((trace, trace.past(*culprit)?)))
            .collect();
        if let Some(&(trace, first)) = suspects.first().filter(|_| suspects.len() == pasts.len()) {
            let expected = self.operand(trace, first, Role::Blamed);
            if suspects
                .iter()
                .all(|&(trace, used)| self.operand(trace, used, Role::Blamed) == expected)
            {
                return self.blame(trace, Some(first));
            }
        }
        self.suspect(&suspects);
    }

    fn suspect(&mut self, suspects: &[(&PathTrace, &OperandUse)]) {
        let is_located =
            |&(trace, used): &(&PathTrace, &OperandUse)| trace.solver.can_locate(used.address);
        self.no_address(match suspects {
            [] => Role::NoOperand,
            _ if suspects.iter().all(is_located) => Role::AfterJoin,
            _ => Role::NoAddress,
        });
        for &(trace, used) in suspects {
            if !self.context.is_in_frame(&used.operand) {
                self.add(trace, used, Role::Suspect);
            }
        }
    }

    fn blame(&mut self, trace: &PathTrace, culprit: Option<&OperandUse>) {
        let Some(used) = culprit else {
            return self.no_address(Role::NoOperand);
        };
        let operand = self.operand(trace, used, Role::Blamed);
        self.push(trace, used, operand);
    }

    fn no_address(&mut self, role: Role) {
        self.operands.push(Recipe::without_address(role).operands[0]);
    }

    fn add(&mut self, trace: &PathTrace, used: &OperandUse, role: Role) {
        if self.operands.len() == MOST_OPERANDS {
            return;
        }
        let operand = self.operand(trace, used, role);
        let same = |other: &recipe::RecipeOperand| {
            recipe::RecipeOperand { role, object: 0, class: 0, ..*other } == operand
                && (other.role != Role::Suspect || role == Role::Suspect)
        };
        if operand.slot != slot::NOTHING && !self.operands.iter().any(same) {
            self.push(trace, used, operand);
        }
    }

    fn push(&mut self, trace: &PathTrace, used: &OperandUse, mut operand: recipe::RecipeOperand) {
        let class = |probe: &Probe| {
            let start = trace.solver.locate(trace.object_of(used, probe)?, &mut self.steps)?;
            let object = self.steps.slot_of(start)?;
            Some((object, probe.find_class(object, &mut self.steps)?))
        };
        let has_object = operand.slot != slot::NOTHING && !self.context.is_in_frame(&used.operand);
        let probe = self.context.probe.filter(|_| has_object);
        (operand.object, operand.class) = probe.and_then(class).unwrap_or_default();
        self.operands.push(operand);
    }

    fn operand(
        &mut self,
        trace: &PathTrace,
        used: &OperandUse,
        role: Role,
    ) -> recipe::RecipeOperand {
        let function = self.context.function;
        let ip = function.instructions[used.position].address;
        let located = trace.solver.locate(used.address, &mut self.steps);
        let (slot, displacement) =
            located.and_then(|it| self.displaced(it)).unwrap_or((slot::NOTHING, 0));
        recipe::RecipeOperand {
            displacement,
            distance: ip.wrapping_sub(self.context.ip()).cast_signed().try_into().unwrap_or(0),
            size: used.operand.size,
            slot,
            role,
            usage: used.operand.usage,
            ..recipe::RecipeOperand::default()
        }
    }

    fn displaced(&mut self, value: SolvedValue) -> Option<(u8, i32)> {
        match value.offset.try_into() {
            Ok(displacement) => Some((value.slot, displacement)),
            Err(_) => Some((self.steps.slot_of(value)?, 0)),
        }
    }

    fn find_caller(&mut self, trace: &PathTrace) {
        if let Some(probe) = self.context.probe {
            self.caller = probe.find_caller(&mut self.steps);
            return;
        }
        let located = trace.caller.and_then(|caller| trace.solver.locate(caller, &mut self.steps));
        self.caller = located.and_then(|located| self.steps.slot_of(located));
    }

    fn finish(self) -> Recipe {
        let mut recipe = Recipe {
            step_count: self.steps.0.len().try_into().unwrap_or(0),
            operand_count: self.operands.len().try_into().unwrap_or(0),
            caller: self.caller.unwrap_or(slot::NOTHING),
            tag_bits: self.context.convention().tag_bits,
            ..Recipe::default()
        };
        recipe.steps[..self.steps.0.len()].copy_from_slice(&self.steps.0);
        recipe.operands[..self.operands.len()].copy_from_slice(&self.operands);
        recipe
    }
}
