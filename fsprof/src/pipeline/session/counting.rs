//! Adds one sample, entry or stack to the tally, and shows it to all that learn from it.

use fsprof_capture::event::StackCopy;
use fsprof_capture::live::bpf::Origin;
use fsprof_common::recipe::{Recipe, RegisterFile};
use fsprof_common::settings::ProcessGeneration;
use fsprof_common::sighting::{Entry, Role, Task};
use fsprof_common::snapshot::Snapshot;

use super::{Session, remaps};
use crate::pipeline::mappings::KnownMappings;

impl Session {
    pub(super) fn is_target(&mut self, Task { pid, generation, .. }: Task) -> bool {
        let is_target = self.members.meet(pid, &mut self.tally);
        if let Some(bpf) = self.bpf.as_mut().filter(|_| !is_target) {
            bpf.ignore(ProcessGeneration { pid, generation });
        }
        is_target
    }

    /// For entries that come from one record of the kernel's ledgers.
    pub(super) fn add_counted(
        &mut self,
        task: Task,
        entries: impl IntoIterator<Item = Entry>,
        origin: Option<Origin>,
    ) {
        if !self.is_target(task) {
            return;
        }
        let is_sure = origin.zip(self.bpf.as_mut()).is_none_or(|(origin, bpf)| {
            self.recipes.confirm(&origin, task.pid, &self.tally.spaces, &mut bpf.recipes)
        });
        for mut entry in entries {
            if is_sure {
                self.add(&entry);
            } else {
                entry.sighting.caller = 0;
                remaps::without_address(entry).inspect(|samples| self.add(samples));
            }
        }
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        let Some(entry) = &mut remaps::unnamed_within(&self.just_loaded, *entry) else { return };
        if entry.sighting.role.is_sample() {
            *self.samples_by_cpu.entry(entry.cpu).or_default() += u64::from(entry.count);
        }
        let is_suspected = self.stack_sampler.suspects.observe(entry, &self.tally);
        let names = self.runtimes.name(entry, is_suspected, &KnownMappings(&self.tally.spaces));
        let (_, code) = self.tally.add_named(entry, &names);
        if let Some(watcher) = &mut self.watcher {
            watcher.observe(entry, code, &self.tally);
        }
    }

    pub(super) fn add_stack(&mut self, copy: &StackCopy) {
        match self.allocations.as_mut().filter(|_| copy.header.block[0] != 0) {
            Some(allocations) if self.stack_sampler.add_allocation(copy, &mut self.tally) => {
                allocations.recorded += 1;
            }
            Some(allocations) => allocations.missed += 1,
            None => self.stack_sampler.add_sample(
                copy,
                &mut self.recipes,
                &self.runtimes,
                &mut self.tally,
            ),
        }
    }

    /// Does for a snapshot what the kernel does for a sample that has its recipe.
    pub(super) fn count(&mut self, snapshot: &Snapshot) {
        if let Some(watcher) = &mut self.watcher {
            if snapshot.watched != 0 {
                return watcher.trapped(snapshot);
            }
            watcher.observe_whole(snapshot, &self.tally);
        }
        let probe = self.runtimes.probe(snapshot, &KnownMappings(&self.tally.spaces));
        let Some(bpf) = &mut self.bpf else { return };
        let recipe = self.recipes.for_timer(snapshot, probe.as_ref(), &self.tally.spaces, bpf);
        let mut file = RegisterFile::new(&snapshot.registers);
        file.run(&recipe, snapshot);
        self.add_operands(&file, &recipe, snapshot);
    }

    /// The same for a sample from a ring.
    pub(super) fn count_late(&mut self, sample: &StackCopy, weight: u64) {
        let snapshot = &Snapshot { weight, ..sample.snapshot() };
        self.watcher.iter_mut().for_each(|watcher| watcher.offer_whole(snapshot, &self.tally));
        let probe = self.runtimes.probe(snapshot, &KnownMappings(&self.tally.spaces));
        let recipe = self.recipes.for_sample(snapshot, probe.as_ref(), &self.tally.spaces);
        let recipe = recipe.unwrap_or_else(|| Recipe::without_address(Role::NoCode));
        let mut file = RegisterFile::new(&snapshot.registers);
        file.run(&recipe, &self.late_memory.at(sample));
        self.add_operands(&file, &recipe, snapshot);
        if self.stack_sampler.accepts(snapshot.ip()) {
            self.add_stack(sample);
        }
    }

    fn add_operands(&mut self, file: &RegisterFile, recipe: &Recipe, sample: &Snapshot) {
        let operands = recipe.operands().iter();
        for sighting in operands.filter_map(|it| file.sighting(recipe, it, sample.task)) {
            self.add(&Entry::single(sighting, sample.time_ns, sample.cpu, sample.weight));
        }
    }
}
