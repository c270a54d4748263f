//! Loads the BPF programs, and holds the maps that user space reaches by system call.

mod ledgers;
mod offsets;
#[cfg(test)]
mod scale;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Array, HashMap, Map, MapData, RingBuf};
use aya::programs::PerfEvent;
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use bytemuck::NoUninit;
use fsprof_common::recipe::{Recipe, RecipeKey};
use fsprof_common::settings::{Incarnation, Settings};
use fsprof_common::snapshot::Snapshot;

use self::ledgers::Ledgers;
use super::scope::Denied;
use super::{machine, procfs};
use crate::btf::Btf;

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/aarch64.o");

const MOST_IGNORED: u32 = 4096;

/// A value that crosses into a map.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Plain<T>(T);

// SAFETY: it has no padding, and values of this type are only ever written to the kernel.
unsafe impl<T: NoUninit> aya::Pod for Plain<T> {}

/// What the maps must have room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// The entries in each of a CPU's two ledgers.
    pub ledger: u32,
    pub recipes: u32,
    pub snapshot_bytes: u32,
}

impl Sizes {
    /// Room for a drain that comes about a second late.
    pub fn new(cpus: usize, rate_hz: u32) -> Self {
        let cpus = u32::try_from(cpus).unwrap_or(u32::MAX);
        let snapshot = u32::try_from(size_of::<Snapshot>()).unwrap_or(u32::MAX);
        Self {
            ledger: rate_hz.saturating_mul(6).clamp(2048, u16::MAX.into()),
            recipes: cpus.saturating_mul(512).clamp(8192, 65_536),
            snapshot_bytes: cpus
                .saturating_mul(rate_hz)
                .saturating_mul(snapshot)
                .clamp(1 << 20, 1 << 25)
                .next_power_of_two(),
        }
    }
}

pub struct Bpf {
    pub ledgers: Ledgers,
    pub sizes: Sizes,
    object: Ebpf,
    /// Programs that are loaded later refer to the ledgers by these descriptors.
    _ledger_maps: [MapData; 2],
    recipes: HashMap<MapData, Plain<RecipeKey>, Plain<Recipe>>,
    ignored: HashMap<MapData, Plain<Incarnation>, u8>,
    snapshots: RingBuf<MapData>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Bpf {
    /// Of the processes that started before the time in `listed`, only those in it are sampled.
    pub fn load(sizes: Sizes, slot_shift: u32, listed: Option<(&[u32], u64)>) -> Result<Self> {
        let settings = Settings {
            listed_before_ns: listed.map_or(0, |(_, before_ns)| before_ns),
            slot_shift,
            capacity: sizes.ledger,
            pid_namespace: procfs::own_pid_namespace()?,
            offsets: offsets::find(&Btf::running()?)?,
        };
        let (cpus, listed) = (machine::possible_cpus()?, listed.unwrap_or_default().0);
        let mut object = EbpfLoader::new()
            .btf(None)
            .override_global("SETTINGS", &Plain(settings), true)
            .map_max_entries("CONTROLS", cpus)
            .map_max_entries("ENTRIES", cpus * 2 * sizes.ledger)
            .map_max_entries("RECIPES", sizes.recipes)
            .map_max_entries("SNAPSHOTS", sizes.snapshot_bytes)
            .map_max_entries("LISTED", u32::try_from(listed.len())?.max(1))
            .map_max_entries("IGNORED", MOST_IGNORED)
            .load(OBJECT)
            .map_err(explain)?;
        let mut targets: HashMap<_, u32, u8> =
            object.map_mut("LISTED").context("no LISTED")?.try_into()?;
        listed.iter().try_for_each(|pid| targets.insert(pid, 1, 0))?;
        let logger =
            log::log_enabled!(log::Level::Debug).then(|| EbpfLogger::init(&mut object).ok());
        let mut take =
            |name| object.take_map(name).with_context(|| format!("the BPF object has no {name}"));
        let (Map::Array(controls), Map::Array(entries)) = (take("CONTROLS")?, take("ENTRIES")?)
        else {
            anyhow::bail!("the BPF object's ledgers are not arrays");
        };
        Ok(Self {
            ledgers: Ledgers::map(controls.fd().as_fd(), entries.fd().as_fd(), cpus, sizes.ledger)?,
            sizes,
            recipes: take("RECIPES")?.try_into()?,
            ignored: take("IGNORED")?.try_into()?,
            snapshots: take("SNAPSHOTS")?.try_into()?,
            logger: logger.flatten(),
            object,
            _ledger_maps: [controls, entries],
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
            program.load().map_err(explain)?;
        }
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Has the hardware program keep only the samples of a v2 cgroup and those below it.
    pub fn confine(&mut self, cgroup_id: u64) -> Result<()> {
        let map = self.object.map_mut("CGROUP").context("the BPF object has no CGROUP")?;
        Ok(Array::try_from(map)?.set(0, cgroup_id, 0)?)
    }

    /// If this fails, the samples keep coming as snapshots, and none is lost.
    pub fn install(&mut self, key: RecipeKey, recipe: &Recipe) {
        let _ = self.recipes.insert(Plain(key), Plain(*recipe), 0);
    }

    /// The kernel may have dropped the recipe already, to make room.
    pub fn withdraw(&mut self, key: RecipeKey) {
        let _ = self.recipes.remove(&Plain(key));
    }

    /// Spares the kernel the counting of a process whose samples user space would discard.
    pub fn ignore(&mut self, process: Incarnation) {
        let _ = self.ignored.insert(Plain(process), 1, 0);
    }

    /// Visits the snapshots that have arrived, and gives their size in bytes.
    pub fn read_snapshots(&mut self, mut visit: impl FnMut(Snapshot)) -> usize {
        let mut bytes = 0;
        while let Some(item) = self.snapshots.next() {
            bytes += item.len();
            Snapshot::from_prefix(&item).into_iter().for_each(&mut visit);
        }
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        bytes
    }
}

/// Leaves the verifier's log, which can be megabytes, to `-v`.
fn explain(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    log::debug!("{error:#}");
    match error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) if cause.raw_os_error() == Some(libc::EPERM) => {
            anyhow!(Denied("load BPF programs"))
        }
        Some(cause) => anyhow!(
            "the kernel refused fsprof's BPF program: {cause}. It needs Linux 6.1 or later, and no \
             confidentiality lockdown; run `fsprof doctor`, or add -v for the kernel's reason"
        ),
        None => anyhow!("cannot load fsprof's BPF program: add -v for the reason, and report it"),
    }
}
