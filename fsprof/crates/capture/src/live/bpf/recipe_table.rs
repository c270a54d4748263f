//! Writes the table in which the timer's program finds its recipes, and keeps the rest of each.
//!
//! Recipes are written one after another, round and round. Those that are soon to be overwritten
//! are unlinked, and a hot one is back after its next sample.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::cast;
use fsprof_binary::shared_memory::SharedMemory;
use fsprof_common::ledger::Record;
use fsprof_common::recipe::{Recipe, slot};
use fsprof_common::recipe_table::{
    Bucket, CELLS_PER_BUCKET, Cell, FIRST_STEP, RecipeHeader, RecipeKey, RecipeOutputs,
};
use smallvec::SmallVec;

use super::timer_record::{Interpretation, Origin, TimerRecord};

/// Ids run from 1 to this, and then start again.
const IDS: u64 = u32::MAX as u64;

pub struct RecipeTable {
    cells: SharedMemory,
    buckets: u32,
    /// The cells after the buckets.
    room: u32,
    used: u64,
    /// The oldest first, each after the cells that had been used before it, in all rounds.
    installed: VecDeque<(u64, Arc<Interpretation>)>,
    /// So many of those are unlinked, but a ledger may still refer to them.
    unlinked: usize,
    forgotten: u64,
    failures: u64,
}

impl RecipeTable {
    /// `cells` is a power of two.
    pub(super) fn map(table: BorrowedFd<'_>, cells: u32) -> io::Result<Self> {
        let buckets = cells / CELLS_PER_BUCKET;
        Ok(Self {
            cells: SharedMemory::map(table, 0, cells as usize * size_of::<Cell>())?,
            buckets,
            room: cells - buckets,
            used: 0,
            installed: VecDeque::new(),
            unlinked: 0,
            forgotten: 0,
            failures: 0,
        })
    }

    pub fn has(&self, key: RecipeKey) -> bool {
        self.find(key).is_some()
    }

    /// `None` if a ledger cannot hold its values.
    pub fn install(&mut self, origin: Origin, recipe: &Recipe) -> Option<()> {
        let mut outputs: SmallVec<[u8; 16]> = recipe.outputs().collect();
        outputs.sort_unstable();
        outputs.dedup();
        let mut listed = RecipeOutputs::default();
        let Some(slots) = listed.slots.get_mut(..outputs.len()) else {
            self.failures += 1;
            return None;
        };
        slots.copy_from_slice(&outputs);
        let reads_thread = recipe.steps().iter().any(|step| step.reads(slot::THREAD));
        listed.uses_thread = u8::from(reads_thread || outputs.contains(&slot::THREAD));
        let header = RecipeHeader {
            key: origin.key,
            id: self.id_of(self.installed.len()),
            step_count: recipe.step_count,
            output_count: outputs.len().try_into().unwrap_or(u8::MAX),
            tag_bits: recipe.tag_bits,
            role: recipe.operands[0].role as u8,
        };
        let start = self.make_room(FIRST_STEP + u32::from(recipe.step_count));
        let (position, steps) = (self.position(start), recipe.steps().iter().copied().map(cast));
        for (position, cell) in (position..)
            .zip([cast(header)].into_iter().chain(cast::<_, [Cell; 2]>(listed)).chain(steps))
        {
            self.set(position, cell);
        }
        self.change_bucket(origin.key, |bucket| bucket.with(origin.key, position));
        let (operands, Recipe { caller, tag_bits, .. }) = (recipe.operands().into(), *recipe);
        let rest = Interpretation { origin, outputs, operands, caller, tag_bits };
        self.installed.push_back((start, rest.into()));
        Some(())
    }

    pub fn withdraw(&mut self, key: RecipeKey) {
        if let Some(position) = self.find(key) {
            self.change_bucket(key, |bucket| bucket.without(position));
        }
    }

    /// How many recipes could not be installed since the last call.
    pub fn new_failures(&mut self) -> u64 {
        std::mem::take(&mut self.failures)
    }

    /// `None` if it is of no recipe.
    pub(super) fn interpret(&self, record: &Record<'_>) -> Option<TimerRecord> {
        let index = (u64::from(record.source) + IDS - u64::from(self.id_of(0))) % IDS;
        let (_, recipe) = self.installed.get(usize::try_from(index).ok()?)?;
        (recipe.outputs.len() == record.values.len()).then(|| TimerRecord {
            counts: record.counts,
            values: record.values.into(),
            recipe: Arc::clone(recipe),
        })
    }

    /// For after a drain.
    pub(super) fn forget_unlinked(&mut self) {
        self.forgotten += self.installed.drain(..std::mem::take(&mut self.unlinked)).len() as u64;
    }

    /// Gives the start of so many cells in a row.
    fn make_room(&mut self, cells: u32) -> u64 {
        let (room, cells) = (u64::from(self.room), u64::from(cells));
        let fits = self.used % room + cells <= room;
        let start = if fits { self.used } else { self.used.next_multiple_of(room) };
        self.used = start + cells;
        // A program that has just found a recipe is done long before a quarter has been written.
        while let Some((start, old)) = self.installed.get(self.unlinked)
            && self.used - start > room - room / 4
        {
            self.change_bucket(old.origin.key, |bucket| bucket.without(self.position(*start)));
            self.unlinked += 1;
        }
        start
    }

    fn id_of(&self, index: usize) -> u32 {
        u32::try_from((self.forgotten + index as u64) % IDS + 1).unwrap_or(u32::MAX)
    }

    fn position(&self, start: u64) -> u32 {
        self.buckets + u32::try_from(start % u64::from(self.room)).unwrap_or(0)
    }

    fn find(&self, key: RecipeKey) -> Option<u32> {
        let bucket: Bucket = cast(self.get(key.bucket(self.buckets)));
        bucket.position(key).filter(|&it| cast::<_, RecipeHeader>(self.get(it)).key == key)
    }

    fn change_bucket(&self, key: RecipeKey, change: impl FnOnce(Bucket) -> Bucket) {
        let position = key.bucket(self.buckets);
        self.set(position, cast(change(cast(self.get(position)))));
    }

    fn get(&self, position: u32) -> Cell {
        let start = position as usize * size_of::<Cell>();
        [start, start + 8].map(|offset| self.cells.word(offset).load(Ordering::Relaxed))
    }

    fn set(&self, position: u32, cell: Cell) {
        let start = position as usize * size_of::<Cell>();
        for (offset, word) in [start, start + 8].into_iter().zip(cell) {
            self.cells.word(offset).store(word, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use anyhow::Result;
    use fsprof_common::recipe::MOST_OPERANDS;
    use fsprof_common::sighting::{Entry, Role};

    use super::*;

    const CELLS: u32 = 1024;

    fn table() -> Result<RecipeTable> {
        let file = tempfile::tempfile()?;
        file.set_len(u64::from(CELLS) * 16)?;
        Ok(RecipeTable::map(file.as_fd(), CELLS)?)
    }

    fn origin(ip: u64) -> Origin {
        Origin { key: RecipeKey::new(1, ip, [0; 2]), ip, code: [0; 2], digest: 0 }
    }

    /// It blames 8 bytes past register 3.
    fn recipe() -> Recipe {
        let mut recipe = Recipe { step_count: 2, ..Recipe::without_address(Role::Blamed) };
        (recipe.operands[0].slot, recipe.operands[0].displacement) = (3, 8);
        recipe
    }

    fn id(table: &RecipeTable, ip: u64) -> Option<u32> {
        Some(cast::<_, RecipeHeader>(table.get(table.find(origin(ip).key)?)).id)
    }

    /// The instruction and the address.
    fn seen(table: &RecipeTable, source: u32, values: &[u64]) -> Option<[u64; 2]> {
        let record = table.interpret(&Record { source, values, counts: Entry::default() })?;
        record.entries().map(|it| [it.sighting.ip, it.sighting.address]).next()
    }

    #[test]
    fn a_recipe_that_has_made_way_is_understood_until_the_next_drain() -> Result<()> {
        let mut table = table()?;
        table.forgotten = IDS - 100;
        let install = |ip| {
            table.install(origin(ip), &recipe());
            id(&table, ip).unwrap()
        };
        let ids: Vec<_> = (0..1000).map(install).collect();
        assert!(!ids.contains(&0) && (0..850).all(|ip| !table.has(origin(ip).key)));
        assert!((900..1000).filter(|&ip| id(&table, ip).is_some()).count() > 95);
        assert!((0..).zip(&ids).all(|(ip, &id)| seen(&table, id, &[64]) == Some([ip, 72])));
        table.forget_unlinked();
        let after = [(0, &[64][..]), (999, &[64]), (999, &[])];
        assert_eq!(after.map(|(at, it)| seen(&table, ids[at], it)), [None, Some([999, 72]), None]);
        table.withdraw(origin(999).key);
        assert_eq!([id(&table, 998), id(&table, 999)], [Some(ids[998]), None]);
        Ok(())
    }

    #[test]
    fn a_recipe_with_too_many_values_is_counted_and_left_out() -> Result<()> {
        let (mut table, mut recipe) = (table()?, recipe());
        recipe.operand_count = MOST_OPERANDS.try_into()?;
        for (operand, slot) in recipe.operands.iter_mut().zip(1..) {
            (operand.slot, operand.object, operand.class) = (slot, slot + 12, slot + 40);
        }
        table.install(origin(0), &recipe);
        assert_eq!((id(&table, 0), table.new_failures(), table.new_failures()), (None, 1, 0));
        Ok(())
    }
}
