//! Writes the table in which the timer's program finds its recipes, and keeps the rest of each.
//!
//! Recipes are written one after another, round and round. Those that are soon to be overwritten
//! are unlinked, and a hot one is back after its next sample.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering;

use bytemuck::cast;
use fsprof_binary::shared_memory::SharedMemory;
use fsprof_common::ledger::{MOST_VALUES, Record};
use fsprof_common::recipe::{Recipe, RecipeOperand, RegisterFile, slot};
use fsprof_common::recipe_table::{
    Bucket, CELLS_PER_BUCKET, Cell, FIRST_STEP, RecipeHeader, RecipeKey, RecipeOutputs,
};
use fsprof_common::sighting::Entry;
use smallvec::SmallVec;

/// Ids run from 1 to this, and then start again.
const IDS: u64 = u32::MAX as u64;

/// What a recipe was made from. The kernel knows only its key, which other code can have too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub key: RecipeKey,
    pub ip: u64,
    /// The serial of the module, and its bias.
    pub code: [u64; 2],
    pub digest: u64,
}

struct Installed {
    origin: Origin,
    /// The cells that had been used before it, in all rounds.
    start: u64,
    outputs: SmallVec<[u8; MOST_VALUES]>,
    operands: Box<[RecipeOperand]>,
    caller: u8,
    tag_bits: u8,
}

pub struct RecipeTable {
    cells: SharedMemory,
    buckets: u32,
    /// The cells after the buckets.
    room: u32,
    used: u64,
    /// The oldest first.
    installed: VecDeque<Installed>,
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

    /// If a ledger cannot hold its values, its samples keep coming as snapshots.
    pub fn install(&mut self, origin: Origin, recipe: &Recipe) {
        let mut outputs: SmallVec<[u8; MOST_VALUES]> = recipe.outputs().collect();
        outputs.sort_unstable();
        outputs.dedup();
        let mut listed = RecipeOutputs::default();
        let Some(slots) = listed.slots.get_mut(..outputs.len()) else {
            self.failures += 1;
            return;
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
        for (position, cell) in
            (position..).zip([cast(header), cast(listed)].into_iter().chain(steps))
        {
            self.set(position, cell);
        }
        self.change_bucket(origin.key, |bucket| bucket.with(origin.key, position));
        let (operands, Recipe { caller, tag_bits, .. }) = (recipe.operands().into(), *recipe);
        self.installed.push_back(Installed { origin, start, outputs, operands, caller, tag_bits });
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

    /// Visits the sightings that a record stands for. `None` if it is of no recipe.
    pub(super) fn expand(
        &self,
        record: &Record<'_>,
        mut visit: impl FnMut(Entry, Origin),
    ) -> Option<()> {
        let index = (u64::from(record.source) + IDS - u64::from(self.id_of(0))) % IDS;
        let recipe = self.installed.get(usize::try_from(index).ok()?)?;
        (recipe.outputs.len() == record.values.len()).then_some(())?;
        let file = RegisterFile::restored(recipe.origin.ip, &recipe.outputs, record.values);
        let task = record.counts.sighting.task;
        for operand in &recipe.operands {
            if let Some(sighting) =
                file.sighting_with(recipe.caller, recipe.tag_bits, operand, task)
            {
                visit(Entry { sighting, ..record.counts }, recipe.origin);
            }
        }
        Some(())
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
        while let Some(&Installed { origin, start, .. }) = self.installed.get(self.unlinked)
            && self.used - start > room - room / 4
        {
            self.change_bucket(origin.key, |bucket| bucket.without(self.position(start)));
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
    use fsprof_common::sighting::Role;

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
        let mut recipe = Recipe { step_count: 3, ..Recipe::without_address(Role::Blamed) };
        (recipe.operands[0].slot, recipe.operands[0].displacement) = (3, 8);
        recipe
    }

    fn id(table: &RecipeTable, ip: u64) -> Option<u32> {
        Some(cast::<_, RecipeHeader>(table.get(table.find(origin(ip).key)?)).id)
    }

    /// The instruction and the address.
    fn seen(table: &RecipeTable, source: u32, values: &[u64]) -> Option<[u64; 2]> {
        let (record, mut seen) = (Record { source, values, counts: Entry::default() }, None);
        table.expand(&record, |it, _| seen = Some([it.sighting.ip, it.sighting.address]))?;
        seen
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
            (operand.slot, operand.object, operand.class) = (slot, slot, slot + 16);
        }
        table.install(origin(0), &recipe);
        assert_eq!((id(&table, 0), table.new_failures(), table.new_failures()), (None, 1, 0));
        Ok(())
    }
}
