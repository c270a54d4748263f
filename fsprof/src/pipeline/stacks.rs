//! Asks for a few copies of the stacks of suspected code, and keeps only their return addresses.

use std::time::Instant;

use fsprof_analysis::planner::Suspects;
use fsprof_analysis::tally::Tally;
use fsprof_analysis::unwind::Unwinder;
use fsprof_capture::event::StackCopy;
use fsprof_capture::live::bpf::StackCopies;
use fsprof_common::recipe::RegisterFile;
use fsprof_profile::number::{real, whole};

use super::recipes::Recipes;

/// A window starts with so many copies to spend, and never saves up more.
const ADVANCE: f64 = 120.0;
const COPIES_A_SECOND: f64 = 10.0;
/// Each request is for this many copies of each of so many blocks of code.
const COPIES_OF_A_BLOCK: u64 = 4;
const BLOCKS: usize = 16;

pub(crate) struct StackSampler {
    pub(crate) suspects: Suspects,
    unwinder: Unwinder,
    budget: f64,
    last_earned: Instant,
}

impl StackSampler {
    pub(crate) fn new() -> Self {
        let (suspects, unwinder) = Default::default();
        Self { suspects, unwinder, budget: ADVANCE, last_earned: Instant::now() }
    }

    /// Between requests, what is left goes to the code that is too cold to have used its share.
    pub(crate) fn request(&mut self, copies: &mut StackCopies) {
        let elapsed = std::mem::replace(&mut self.last_earned, Instant::now()).elapsed();
        self.budget = (self.budget + elapsed.as_secs_f64() * COPIES_A_SECOND).min(ADVANCE);
        if self.budget >= real(StackCopies::MOST_AT_ONCE) {
            copies.request(self.suspects.most_wanted(BLOCKS), COPIES_OF_A_BLOCK);
        }
        copies.allow(whole(self.budget.max(0.0).floor()));
    }

    /// Gives the stack to each access that the sample's recipe finds.
    pub(crate) fn add_sample(
        &mut self,
        copy: &StackCopy,
        recipes: &mut Recipes,
        tally: &mut Tally,
    ) {
        let sample = copy.snapshot();
        self.budget -= 1.0;
        self.suspects.note_copy(sample.ip());
        let Some(recipe) = recipes.for_stack(&sample, &tally.spaces) else { return };
        let returns = self.unwind(copy, tally);
        let mut file = RegisterFile::new(&sample.registers);
        file.run(&recipe, copy);
        for operand in recipe.operands() {
            if let Some(sighting) = file.sighting(&recipe, operand, sample.task)
                && sighting.role.has_address()
                && (sighting.caller == 0 || returns.first() == Some(&sighting.caller))
            {
                tally.add_stack(&sighting, &returns);
            }
        }
    }

    /// The copy was made on the allocator's return, so its own address is the first return address.
    /// Tells whether the block was recorded with a stack.
    pub(crate) fn add_allocation(&mut self, copy: &StackCopy, tally: &mut Tally) -> bool {
        let mut returns = Vec::new();
        if !copy.pieces.is_empty() {
            returns.push(copy.snapshot().ip());
            returns.extend(self.unwind(copy, tally));
        }
        tally.add_block(copy.header.task.pid, copy.header.block, &returns)
    }

    fn unwind(&mut self, copy: &StackCopy, tally: &Tally) -> Vec<u64> {
        self.unwinder.unwind((&tally.spaces, copy.header.task.pid), &copy.header.registers, copy)
    }
}
