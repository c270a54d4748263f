//! Loads the BPF programs, and holds their maps.

mod ledgers;
mod offsets;
mod recipe_table;
mod refusal;
mod sizes;
mod snapshots;
mod stacks;
#[cfg(test)]
mod tests;
mod timer_record;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::{io, panic, thread};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Array, HashMap, Map, MapData};
use aya::programs::{PerfEvent, RawTracePoint, UProbe};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use fsprof_binary::btf::Btf;
use fsprof_binary::image::KernelMemory;
use fsprof_common::ledger::HARDWARE;
use fsprof_common::recipe_table::CELLS_PER_BUCKET;
use fsprof_common::settings::{OwnFamily, ProcessGeneration, Settings};
use fsprof_common::sighting::Entry;
use fsprof_common::snapshot::Snapshot;

pub use self::ledgers::{Ledgers, hardware_entry};
pub use self::recipe_table::RecipeTable;
pub use self::refusal::Unusable;
use self::refusal::{LockedMemory, explain};
pub use self::sizes::Sizes;
pub(crate) use self::sizes::ring_bytes;
use self::snapshots::Snapshots;
pub use self::stacks::StackCopies;
pub use self::timer_record::{Origin, TimerRecord};
use super::{machine, procfs};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/aarch64.o");

const MOST_IGNORED: u32 = 4096;
const MOST_FAMILIES: u32 = 1024;

/// What a ledger holds.
pub enum Counted {
    Timer(TimerRecord),
    Hardware(Entry),
}

pub struct Bpf {
    pub ledgers: Ledgers,
    pub stacks: StackCopies,
    pub recipes: RecipeTable,
    object: Ebpf,
    /// Programs that are loaded later refer to the mapped arrays by these descriptors.
    _arrays: [MapData; 3],
    ignored: HashMap<MapData, u64, u8>,
    families: HashMap<MapData, u64, [u8; size_of::<OwnFamily>()]>,
    snapshots: Snapshots,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Bpf {
    /// Of the processes that started before the time in `listed`, only those in it are sampled.
    pub fn load(sizes: Sizes, slot_shift: u32, listed: Option<(&[u32], u64)>) -> Result<Self> {
        let logger = log::log_enabled!(log::Level::Debug).then(log::logger);
        Self::load_with_logger(sizes, slot_shift, listed, logger)
    }

    /// Without a logger, the programs run none of their code for diagnostics.
    fn load_with_logger(
        sizes: Sizes,
        slot_shift: u32,
        listed: Option<(&[u32], u64)>,
        logger: Option<&'static dyn log::Log>,
    ) -> Result<Self> {
        // Unasked, the loader parses the kernel's BTF too.
        let (offsets, mut loader) = thread::scope(|scope| {
            let find = || offsets::find(&Btf::running()?);
            let (offsets, loader) =
                (thread::Builder::new().spawn_scoped(scope, find)?, EbpfLoader::new());
            io::Result::Ok((offsets.join().unwrap_or_else(|it| panic::resume_unwind(it)), loader))
        })
        .context("cannot start a thread: raise the limit on processes")?;
        let settings = Settings {
            listed_before_ns: listed.map_or(0, |(_, before_ns)| before_ns),
            slot_shift,
            recipe_buckets: sizes.recipe_cells / CELLS_PER_BUCKET,
            pid_namespace: procfs::own_pid_namespace()?,
            offsets: offsets.map_err(|error| {
                log::debug!("{error:#}");
                anyhow!(Unusable::WithoutBtf)
            })?,
        };
        let (cpus, listed) = (machine::possible_cpus()?, listed.unwrap_or_default().0);
        let (words, is_verbose) = (sizes.ledger_words(cpus), u8::from(logger.is_some()));
        let _allowance = LockedMemory::unlimited();
        let mut object = loader
            .btf(None)
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .override_global("VERBOSE", &is_verbose, true)
            .map_max_entries("CONTROLS", cpus)
            .map_max_entries("LEDGERS", words)
            .map_max_entries("RECIPES", sizes.recipe_cells)
            .map_max_entries("SNAPSHOTS", sizes.snapshot_bytes)
            .map_max_entries("STACKS", sizes.stack_bytes)
            .map_max_entries("ALLOCATING", sizes.allocating)
            .map_max_entries("LISTED", u32::try_from(listed.len())?.max(1))
            .map_max_entries("IGNORED", MOST_IGNORED)
            .map_max_entries("FAMILIES", MOST_FAMILIES)
            .load(OBJECT)
            .map_err(explain)?;
        let mut targets: HashMap<_, u32, u8> =
            object.map_mut("LISTED").context("no LISTED")?.try_into()?;
        listed.iter().try_for_each(|pid| targets.insert(pid, 1, 0))?;
        let logger = logger.map(|to| EbpfLogger::init_with_logger(&mut object, to)).transpose()?;
        let mut take =
            |name| object.take_map(name).with_context(|| format!("the BPF object has no {name}"));
        let mut array = |name| match take(name)? {
            Map::Array(array) => Ok(array),
            _ => Err(anyhow!("the BPF object's {name} is no array")),
        };
        let (controls, ledgers) = (array("CONTROLS")?, array("LEDGERS")?);
        let (recipes, credits) = (array("RECIPES")?, array("CREDITS")?);
        Ok(Self {
            ledgers: Ledgers::map(controls.fd().as_fd(), ledgers.fd().as_fd(), cpus, words)?,
            stacks: StackCopies::new(credits, take("STACKS")?.try_into()?)?,
            recipes: RecipeTable::map(recipes.fd().as_fd(), sizes.recipe_cells)?,
            ignored: take("IGNORED")?.try_into()?,
            families: take("FAMILIES")?.try_into()?,
            snapshots: Snapshots::new(take("SNAPSHOTS")?.try_into()?),
            logger,
            object,
            _arrays: [controls, ledgers, recipes],
        })
    }

    /// Has the kernel verify a program, unless it already has.
    pub fn program(&mut self, name: &str) -> Result<OwnedFd> {
        let program = self
            .object
            .program_mut(name)
            .with_context(|| format!("the BPF object has no {name}"))?;
        let program: &mut PerfEvent = program.try_into()?;
        if program.fd().is_err() {
            let _allowance = LockedMemory::unlimited();
            program.load().map_err(explain)?;
        }
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// The same for a probe. What it is attached to stays so for as long as the programs live.
    pub(crate) fn probe(&mut self, name: &str) -> Result<&mut UProbe> {
        let program = self.object.program_mut(name);
        let probe: &mut UProbe =
            program.with_context(|| format!("the BPF object has no {name}"))?.try_into()?;
        if probe.fd().is_err() {
            let _allowance = LockedMemory::unlimited();
            probe.load().map_err(explain)?;
        }
        Ok(probe)
    }

    /// Gives the reader of the kernel's code, once. It does not keep the other maps alive.
    pub fn kernel_memory(&mut self) -> Result<Arc<KernelMemory>> {
        let Some(Map::Array(buffer)) = self.object.take_map("KERNEL_BUFFER") else {
            anyhow::bail!("the BPF object has no KERNEL_BUFFER");
        };
        let program =
            self.object.program_mut("read_kernel").context("the BPF object has no read_kernel")?;
        let program: &mut RawTracePoint = program.try_into()?;
        let _allowance = LockedMemory::unlimited();
        program.load().map_err(explain)?;
        let program = program.fd()?.as_fd().try_clone_to_owned()?;
        KernelMemory::new(program, buffer.fd().as_fd()).map(Arc::new).map_err(explain)
    }

    /// Has the hardware program keep only the samples of a v2 cgroup and those below it.
    pub(crate) fn restrict_to_cgroup(&mut self, cgroup_id: u64) -> Result<()> {
        let map = self.object.map_mut("CGROUP").context("the BPF object has no CGROUP")?;
        Ok(Array::try_from(map)?.set(0, cgroup_id, 0)?)
    }

    /// Visits what the ledgers hold, and gives its size in bytes.
    pub fn drain(&mut self, mut visit: impl FnMut(Counted)) -> usize {
        let bytes = self.ledgers.drain(|record| {
            visit(if record.source == HARDWARE {
                Counted::Hardware(hardware_entry(record)?)
            } else {
                Counted::Timer(self.recipes.interpret(&record)?)
            });
            Some(())
        });
        self.recipes.forget_unlinked();
        bytes
    }

    /// Spares the kernel the counting of a process whose samples user space would discard.
    pub fn ignore(&mut self, process: ProcessGeneration) {
        // If this fails, user space goes on discarding them.
        let _ = self.ignored.insert(bytemuck::cast::<_, u64>(process), 1, 0);
    }

    /// Gives a process recipes of its own. Its snapshots bring the classes in its heap along.
    pub fn set_apart(&mut self, process: ProcessGeneration, own: OwnFamily) {
        // If this fails, its samples keep coming as snapshots, without classes.
        let _ = self.families.insert(
            bytemuck::cast::<_, u64>(process),
            bytemuck::cast::<_, [u8; _]>(own),
            0,
        );
    }

    /// Visits the snapshots that have arrived, and gives their size in bytes.
    pub fn read_snapshots(&mut self, visit: impl FnMut(&Snapshot)) -> usize {
        let bytes = self.snapshots.read(visit);
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        bytes
    }
}

/// The reader of the kernel's code, where no live run has loaded the programs.
pub fn kernel_memory() -> Result<Arc<KernelMemory>> {
    Bpf::load(Sizes::new(1, 1), 0, None)?.kernel_memory()
}
