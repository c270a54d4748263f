//! Names the objects and code of language runtimes, from the memory of the running process.
//!
//! A collector moves objects and a JIT compiler replaces code, so this cannot wait for the end of
//! the run. A [`Probe`] has each recipe read the class of an object within the sample itself. All
//! else is read at the next drain, and is used only if it cannot have changed meanwhile.
//!
//! | Module | Job |
//! |---|---|
//! | `runtime` | What each runtime can be asked. `hotspot` and `cpython` answer. |
//! | `memory`, `cache` | Read the target, within a budget, and keep what stays the same. |
//! | `witness` | Decides whether what memory holds now is what a sample saw. |
//! | `class`, `catalog` | Describe objects, and write their names into a profile. |

#![expect(clippy::must_use_candidate, reason = "only fsprof's own crates call this one")]

mod cache;
mod catalog;
mod class;
mod cpython;
mod hotspot;
mod memory;
mod process;
mod runtime;
#[cfg(test)]
mod tests;
mod witness;

use std::ops::Range;

use fsprof_binary::image::StackFrame;
use fsprof_binary::instructions::recipe::Probe;
use fsprof_common::is_kernel;
use fsprof_common::recipe::TargetMemory;
use fsprof_common::sighting::{Entry, Task};
use fsprof_common::snapshot::Snapshot;
use fsprof_profile::{Frames, Profile, RuntimeNames};
use rustc_hash::FxHashMap;

use self::catalog::Catalog;
use self::process::Process;
pub use self::process::{LoadedImage, Mappings, is_runtime};

/// Each takes a descriptor. Any further one goes by its addresses.
const MOST_PROCESSES: usize = 256;

/// The runtimes of all sampled processes.
#[derive(Default)]
pub struct Runtimes {
    /// By pid, with its generation. `None` for a process that has no runtime.
    processes: FxHashMap<u32, (u32, Option<Box<Process>>)>,
    with_runtime: usize,
    catalog: Catalog,
    now_ns: u64,
}

impl Runtimes {
    /// Begins a drain. Samples from before `now_ns` follow.
    pub fn advance(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        let all = self.processes.values_mut().filter_map(|it| it.1.as_mut());
        all.for_each(|process| process.advance(now_ns));
    }

    /// For a process that has just mapped a runtime.
    pub fn reconsider(&mut self, pid: u32) {
        if self.processes.get(&pid).is_some_and(|it| it.1.is_none()) {
            self.processes.remove(&pid);
        }
    }

    /// What the recipe for this sample must read besides its addresses.
    pub fn probe(&mut self, sample: &Snapshot, mappings: &impl Mappings) -> Option<Probe> {
        let ip = Some(sample.ip()).filter(|&ip| !is_kernel(ip))?;
        self.meet(sample.task, mappings);
        self.processes.get_mut(&sample.task.pid)?.1.as_mut()?.runtime(ip, mappings)?.probe(sample)
    }

    /// Takes out of `entry` what only its runtime can read. More is found out about an access that
    /// `is_suspected` of contention.
    pub fn name(
        &mut self,
        entry: &mut Entry,
        is_suspected: bool,
        mappings: &impl Mappings,
    ) -> RuntimeNames {
        let task = entry.sighting.task;
        self.meet(task, mappings);
        let process = self.processes.get_mut(&task.pid).and_then(|it| it.1.as_mut());
        let names =
            process.and_then(|it| it.name(entry, is_suspected, mappings, &mut self.catalog));
        names.unwrap_or_default()
    }

    /// The addresses of the code whose frames only [`Self::callers`] can walk.
    pub fn generated_code(&self, pid: u32) -> Range<u64> {
        let process = self.processes.get(&pid).and_then(|it| it.1.as_ref()?.attached());
        process.map(runtime::Runtime::generated_code).unwrap_or_default()
    }

    /// The calls from `frame` outwards. Compiled code that `was_interrupted` is in no call.
    pub fn callers(
        &self,
        pid: u32,
        frame: StackFrame,
        was_interrupted: bool,
        stack: &dyn TargetMemory,
    ) -> Vec<Frames> {
        let process = self.processes.get(&pid).and_then(|it| it.1.as_ref()?.attached());
        process.map(|it| it.callers(frame, was_interrupted, stack)).unwrap_or_default()
    }

    /// Puts names in place of the tags that [`Self::name`] gave, and says what is not known.
    pub fn describe(&self, profile: &mut Profile) {
        self.catalog.describe(profile);
        for process in self.processes.values().filter_map(|it| it.1.as_ref()) {
            process.describe(profile);
        }
    }

    /// Forgets all tags, and the processes that `is_alive` denies.
    pub fn start_window(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.catalog = Catalog::default();
        self.processes.retain(|&pid, _| is_alive(pid));
        self.with_runtime = self.processes.values().filter(|it| it.1.is_some()).count();
    }

    fn meet(&mut self, Task { pid, generation, .. }: Task, mappings: &impl Mappings) {
        if self.processes.get(&pid).is_some_and(|it| it.0 == generation) {
            return;
        }
        if self.processes.len() == self.processes.capacity() {
            self.processes.retain(|&pid, it| it.1.is_some() || mappings.knows(pid));
        }
        if self.with_runtime >= MOST_PROCESSES {
            self.processes.retain(|_, it| it.1.as_ref().is_none_or(|it| it.is_alive()));
            self.with_runtime = self.processes.values().filter(|it| it.1.is_some()).count();
        }
        let process = Process::find(pid, mappings, self.now_ns);
        let process = process.filter(|_| self.with_runtime < MOST_PROCESSES).map(Box::new);
        self.with_runtime += usize::from(process.is_some());
        self.processes.insert(pid, (generation, process));
    }
}
