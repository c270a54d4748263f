//! What a recipe reads for a language runtime, while the sample is fresh.

use fsprof_common::class_words::HeapShape;
use fsprof_common::recipe::{RecipeStep, slot};

use super::solver::Steps;
use crate::instructions::instruction::Reg;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Probe {
    pub heap: HeapShape,
    /// The size of the word in an object that tells its class.
    pub class_size: u8,
    /// The register that compressed pointers are added to.
    pub heap_base: Option<Reg>,
    /// Whether the addresses of objects stand in the code, and change when those move.
    pub patches_constants: bool,
    /// The last of these gives a word that stands in for the caller. They refer to each other as
    /// if they were a recipe's first.
    pub caller: Vec<RecipeStep>,
}

impl Probe {
    /// Adds the steps for the caller, or none if there is no room for all.
    pub(super) fn find_caller(&self, steps: &mut Steps) -> Option<u8> {
        let (before, mut results) = (steps.0.len(), Vec::new());
        for step in &self.caller {
            let moved = |slot: u8| match slot.checked_sub(slot::FIRST_RESULT) {
                Some(nth) => results[usize::from(nth)],
                None => slot,
            };
            let step = RecipeStep { left: moved(step.left), right: moved(step.right), ..*step };
            let Some(result) = steps.push(step) else {
                steps.0.truncate(before);
                return None;
            };
            results.push(result);
        }
        results.last().copied()
    }

    /// Adds the step that reads the class of the object in slot `object`.
    pub(super) fn find_class(&self, object: u8, steps: &mut Steps) -> Option<u8> {
        let (immediate, load) = (self.heap.class_offset.into(), self.class_size);
        steps.push(RecipeStep {
            left: object,
            right: slot::ZERO,
            immediate,
            load,
            ..RecipeStep::default()
        })
    }
}
