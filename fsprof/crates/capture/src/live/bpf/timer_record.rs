//! Equal timer samples as a ledger holds them, and the sightings that their recipe makes of that.

use std::sync::Arc;

use fsprof_common::recipe::{RecipeOperand, RegisterFile};
use fsprof_common::recipe_table::RecipeKey;
use fsprof_common::sighting::Entry;
use smallvec::SmallVec;

/// What a recipe was made from. The kernel knows only its key, which other code can have too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub key: RecipeKey,
    pub ip: u64,
    /// The serial of the module, and its bias.
    pub code: [u64; 2],
    pub digest: u64,
}

/// The part of a recipe that stays in user space.
pub(super) struct Interpretation {
    pub origin: Origin,
    pub outputs: SmallVec<[u8; 16]>,
    pub operands: Box<[RecipeOperand]>,
    pub caller: u8,
    pub tag_bits: u8,
}

pub struct TimerRecord {
    /// Its sighting has only the task.
    pub counts: Entry,
    pub(super) values: SmallVec<[u64; 4]>,
    pub(super) recipe: Arc<Interpretation>,
}

impl TimerRecord {
    pub fn origin(&self) -> Origin {
        self.recipe.origin
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let Interpretation { origin, outputs, operands, caller, tag_bits } = &*self.recipe;
        let file = RegisterFile::restored(origin.ip, outputs, &self.values);
        operands.iter().filter_map(move |operand| {
            let sighting =
                file.sighting_with(*caller, *tag_bits, operand, self.counts.sighting.task)?;
            Some(Entry { sighting, ..self.counts })
        })
    }
}
