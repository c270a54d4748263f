//! Asks for a few copies of the stacks of suspected code, and keeps only their return addresses.

use std::time::Instant;

use fsprof_analysis::planner::Suspects;
use fsprof_analysis::tally::Tally;
use fsprof_analysis::unwind::Unwinder;
use fsprof_capture::event::StackCopy;
use fsprof_capture::live::bpf::StackCopies;
use fsprof_common::recipe::RegisterFile;
use fsprof_common::stack_copy::StackHeader;
use fsprof_common::stack_copy::credit::CODE_BYTES;
use fsprof_profile::number::{real, whole};
use fsprof_runtimes::Runtimes;
use rustc_hash::FxHashMap;

use super::recipes::Recipes;
use super::stack_depth::{GaugedCopy, StackDepth};

/// A window starts with so many copies to spend, and never saves up more.
const ADVANCE: f64 = 120.0;
const COPIES_A_SECOND: f64 = 10.0;
/// Each request is for this many copies of each of so many blocks of code.
const COPIES_OF_A_BLOCK: u64 = 4;
const BLOCKS: usize = 16;

pub(crate) struct StackSampler {
    pub(crate) suspects: Suspects,
    unwinder: Unwinder,
    depth: StackDepth,
    budget: f64,
    last_earned: Instant,
    /// Without BPF every sample has a stack. These are the copies still wanted, by block of code.
    wanted: FxHashMap<u64, u64>,
}

impl StackSampler {
    pub(crate) fn new() -> Self {
        let (suspects, unwinder, depth, wanted) = Default::default();
        Self { suspects, unwinder, depth, wanted, budget: ADVANCE, last_earned: Instant::now() }
    }

    /// Between requests, what is left goes to the code that is too cold to have used its share.
    pub(crate) fn request(&mut self, copies: Option<&mut StackCopies>) {
        let elapsed = std::mem::replace(&mut self.last_earned, Instant::now()).elapsed();
        self.budget = (self.budget + elapsed.as_secs_f64() * COPIES_A_SECOND).min(ADVANCE);
        let can_ask = self.budget >= real(StackCopies::MOST_AT_ONCE);
        let code = can_ask.then(|| self.suspects.most_wanted(BLOCKS));
        if let Some(copies) = copies {
            if let Some(code) = code {
                copies.request(code, COPIES_OF_A_BLOCK);
            }
            copies.allow(whole(self.budget.max(0.0).floor()), self.depth.wanted());
        } else if let Some(code) = code {
            self.wanted = code.map(|ip| (ip / CODE_BYTES, COPIES_OF_A_BLOCK)).collect();
        }
    }

    /// Whether to unwind a sample at `ip` that has brought its stack unasked.
    pub(crate) fn accepts(&mut self, ip: u64) -> bool {
        let left =
            self.wanted.get_mut(&(ip / CODE_BYTES)).filter(|it| **it > 0 && self.budget >= 1.0);
        left.map(|left| *left -= 1).is_some()
    }

    /// Gives the stack to each access that the sample's recipe finds.
    pub(crate) fn add_sample(
        &mut self,
        copy: &StackCopy,
        recipes: &mut Recipes,
        runtimes: &Runtimes,
        tally: &mut Tally,
    ) {
        let sample = copy.snapshot();
        self.budget -= 1.0;
        self.suspects.note_copy(sample.ip());
        let Some(recipe) = recipes.for_sample(&sample, None, &tally.spaces) else { return };
        let (pid, memory) = (sample.task.pid, GaugedCopy::new(copy));
        let (process, foreign) = ((&tally.spaces, pid), runtimes.generated_code(pid));
        let (returns, generated) =
            self.unwinder.unwind(process, &sample.registers, &memory, &foreign);
        let outer = generated.map(|it| runtimes.callers(pid, it, it.ip == sample.ip(), &memory));
        let outer = outer.unwrap_or_default();
        let mut file = RegisterFile::new(&sample.registers);
        file.run(&recipe, &memory);
        if !self.depth.learn(&memory) {
            self.budget += 1.0;
            return;
        }
        for operand in recipe.operands() {
            if let Some(sighting) = file.sighting(&recipe, operand, sample.task)
                && sighting.role.has_address()
                && (sighting.caller == 0 || returns.first() == Some(&sighting.caller))
            {
                tally.add_stack(&sighting, &returns, &outer);
            }
        }
    }

    /// The copy was made on the allocator's return, so its own address is the first return address.
    /// Tells whether the block was recorded with a stack.
    pub(crate) fn add_allocation(&mut self, copy: &StackCopy, tally: &mut Tally) -> bool {
        let mut returns = Vec::new();
        if !copy.pieces.is_empty() {
            returns.push(copy.snapshot().ip());
            let StackHeader { task, registers, .. } = &copy.header;
            returns.extend(
                self.unwinder.unwind((&tally.spaces, task.pid), registers, copy, &(0..0)).0,
            );
        }
        tally.add_block(copy.header.task.pid, copy.header.block, &returns)
    }
}
