//! Address spaces: which process has what mapped where, followed through time.

mod areas;
mod intervals;
mod module;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use fsprof_capture::event::{Binaries, Change, KERNEL_PID, Mapping};
use fsprof_common::is_kernel;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::areas::Area;
pub(crate) use self::areas::MemoryObject;
use self::areas::{AreaPool, Areas};
pub(crate) use self::module::LoadedModule;
pub use self::module::MappedCode;
use self::module::Modules;

/// A task is still sampled while it exits, so the latest ones that ended are remembered.
pub const REMEMBERED_EXITS: usize = 512;

#[derive(Default)]
struct Process {
    /// Differs between any two address spaces.
    serial: u64,
    /// Shared with the parent until either changes it.
    areas: Arc<Areas>,
    threads: FxHashSet<u32>,
}

pub struct AddressSpaces {
    processes: FxHashMap<u32, Process>,
    ended: VecDeque<(u32, u64)>,
    /// How many of those had ended by the last [`Self::forget_ended`].
    ended_earlier: usize,
    last_serial: u64,
    modules: Modules,
    pool: AreaPool,
}

impl AddressSpaces {
    pub fn new(binaries: Box<dyn Binaries>) -> Self {
        Self {
            processes: FxHashMap::default(),
            ended: VecDeque::new(),
            ended_earlier: 0,
            last_serial: u32::MAX.into(),
            modules: Modules::new(binaries),
            pool: AreaPool::default(),
        }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Map { pid, mapping } => self.map(pid, mapping),
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                let areas = self.processes.get(&parent_pid).map(|parent| parent.areas.clone());
                self.start(pid, areas.unwrap_or_default());
            }
            Change::Exec { pid, .. } => self.start(pid, Arc::default()),
            Change::Fork { pid, tid, .. } | Change::Name { pid, tid, .. } => {
                self.process(pid).threads.insert(tid);
            }
            Change::Exit { pid, tid } => self.end_thread(pid, tid),
        }
    }

    /// Lets go of the processes that had ended by the previous call, and so of their files.
    pub fn forget_ended(&mut self) {
        while self.ended_earlier > 0 {
            self.forget_oldest();
        }
        self.ended_earlier = self.ended.len();
    }

    /// Whether anything is known of the process, which may have just ended.
    pub fn knows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Of the modules that are still in use. No other serial will be seen again.
    pub fn module_serials(&self) -> FxHashSet<u64> {
        self.modules.in_use().map(|module| module.serial).collect()
    }

    /// Whether all its mappings lie below 4 GiB, which the stack of a 64-bit process does not.
    pub fn is_32_bit(&self, pid: u32) -> bool {
        self.processes.get(&pid).and_then(|it| it.areas.end()).is_some_and(|end| end <= 1 << 32)
    }

    pub fn area(&self, pid: u32, address: u64) -> Option<&Arc<Area>> {
        self.owner(pid, address)?.areas.at(address)
    }

    pub fn code(&self, pid: u32, ip: u64) -> Option<&MappedCode> {
        self.area(pid, ip)?.code.as_ref()
    }

    /// Every executable mapping of the process.
    pub fn all_code(&self, pid: u32) -> impl Iterator<Item = &MappedCode> {
        let chunks = self.processes.get(&pid).into_iter().flat_map(|it| it.areas.chunks());
        chunks.flat_map(|chunk| chunk.iter()).filter_map(|part| part.value.code.as_ref())
    }

    /// The code of the module among whose loaded segments `address` lies.
    pub(crate) fn module_of_data(&self, pid: u32, address: u64) -> Option<&Arc<Area>> {
        let text = self.owner(pid, address)?.areas.module_around(address)?;
        text.code.as_ref()?.spans(address).then_some(text)
    }

    /// Whether `mapping` would change what some address of the process refers to.
    pub fn would_replace(&self, pid: u32, mapping: &Mapping) -> bool {
        self.processes.get(&pid).is_some_and(|it| it.areas.has_other_contents_at(mapping))
    }

    /// The memory that `address` refers to, and the offset into it. Two accesses meet if and only
    /// if both are equal.
    pub(crate) fn locate(&self, pid: u32, address: u64) -> (MemoryObject, u64) {
        if is_kernel(address) {
            // A kernel module can take the pages of another that has gone.
            let code = self.code(pid, address & !0xfff);
            return (MemoryObject::kernel(code.map_or(0, |code| code.module.serial)), address);
        }
        let Some(process) = self.processes.get(&pid) else {
            return (MemoryObject::private(pid.into()), address);
        };
        process.areas.locate(process.serial, address)
    }

    /// The distinct addresses at which running processes have mapped an offset of a shared object.
    pub(crate) fn addresses_of(
        &self,
        object: MemoryObject,
        offset: u64,
    ) -> impl Iterator<Item = u64> {
        let (mut searched, mut seen) = (FxHashSet::default(), FxHashSet::default());
        let all = object.is_shared().then(|| self.processes.values()).into_iter().flatten();
        let running = all.filter(|process| !process.threads.is_empty());
        running
            .flat_map(|process| process.areas.chunks())
            .filter(move |chunk| searched.insert(Arc::as_ptr(chunk)))
            .flat_map(|chunk| chunk.iter())
            .filter_map(move |part| areas::address_in(part, object, offset))
            .filter(move |&it| seen.insert(it))
    }

    fn map(&mut self, pid: u32, mapping: Mapping) {
        let code = mapping.executable.then(|| self.modules.load(pid, &mapping));
        let file = if mapping.shared { self.modules.identify(pid, &mapping) } else { mapping.file };
        // These serve only to find the file, and would keep equal areas from being shared.
        let mapping = Mapping { inode_generation: None, made_ns: None, ..mapping };
        let mut pool = std::mem::take(&mut self.pool);
        let areas = Arc::make_mut(&mut self.process(pid).areas);
        areas.insert(Area::new(mapping, code, file), &mut pool);
        self.pool = pool;
    }

    fn owner(&self, pid: u32, address: u64) -> Option<&Process> {
        self.processes.get(&if is_kernel(address) { KERNEL_PID } else { pid })
    }

    fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_insert_with(|| {
            self.last_serial += 1;
            Process { serial: self.last_serial, ..Process::default() }
        })
    }

    fn start(&mut self, pid: u32, areas: Arc<Areas>) {
        self.processes.remove(&pid);
        let process = self.process(pid);
        process.areas = areas;
        process.threads.insert(pid);
    }

    fn end_thread(&mut self, pid: u32, tid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            // Of a process whose start was missed, only mappings may be known, and no thread.
            process.threads.remove(&tid);
            self.ended.extend(process.threads.is_empty().then_some((pid, process.serial)));
        }
        if self.ended.len() > REMEMBERED_EXITS {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        self.ended_earlier = self.ended_earlier.saturating_sub(1);
        if let Some((pid, serial)) = self.ended.pop_front()
            && self
                .processes
                .get(&pid)
                .is_some_and(|it| it.serial == serial && it.threads.is_empty())
        {
            self.processes.remove(&pid);
        }
    }
}
