//! Everything that the programs share with user space, which sets the sizes given here as 1.

use core::hint::black_box;

use aya_ebpf::Global;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use fsprof_common::KERNEL_BUFFER_BYTES;
use fsprof_common::ledger::{Control, LedgerIndex, Outcome};
use fsprof_common::recipe::RegisterFile;
use fsprof_common::recipe_table::Cell;
use fsprof_common::settings::{OwnFamily, ProcessGeneration, Settings};
use fsprof_common::snapshot_delta::Encoder;
use fsprof_common::stack_copy::{PIECES_OF_A_SAMPLE, credit};

use crate::recent_tasks::RecentTasks;
use crate::stack::StackCopy;

#[unsafe(no_mangle)]
// SAFETY: `Settings` is `Zeroable`.
static SETTINGS: Global<Settings> = Global::new(unsafe { core::mem::zeroed() });

/// A copy would take time, and a fifth of the stack.
pub fn settings() -> &'static Settings {
    // SAFETY: a `Global` is transparent, and is not written once the programs are loaded.
    unsafe { &*black_box(&raw const SETTINGS).cast() }
}

/// The id of the cgroup whose samples `on_hardware_in_cgroup` keeps.
#[map]
pub static CGROUP: Array<u64> = Array::with_max_entries(1, 0);

/// One for each CPU.
#[map]
pub static CONTROLS: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Two ledgers for each CPU that is sampled, where its control says.
#[map]
pub static LEDGERS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// What does not fit on a BPF stack, or outlasts a sample.
#[repr(C)]
pub struct Workspace {
    pub tasks: RecentTasks,
    pub file: RegisterFile,
    pub outcome: Outcome,
    pub index: LedgerIndex,
    pub snapshots: Encoder,
}

#[map]
static WORKSPACE: PerCpuArray<Workspace> = PerCpuArray::with_max_entries(1, 0);

/// This CPU's.
///
/// # Safety
///
/// Only the program of a perf event may call it, and only once. The kernel runs one of those at a
/// time on each CPU.
pub unsafe fn workspace() -> Option<&'static mut Workspace> {
    // SAFETY: any bytes are valid in it, and the caller has the only reference.
    WORKSPACE.get_ptr_mut(0).map(|it| unsafe { &mut *it })
}

/// Where the copy of a sample's stack waits until its size is known.
#[map]
pub static STACK_COPY: PerCpuArray<StackCopy<PIECES_OF_A_SAMPLE>> =
    PerCpuArray::with_max_entries(1, 0);

#[map]
pub static RECIPES: Array<Cell> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static SNAPSHOTS: RingBuf = RingBuf::with_byte_size(1, 0);

/// Of the processes that generate code or have a language runtime.
#[map]
pub static FAMILIES: LruHashMap<ProcessGeneration, OwnFamily> = LruHashMap::with_max_entries(1, 0);

/// Its words are those of `credit`.
#[map]
pub static CREDITS: Array<u64> = Array::with_max_entries(credit::WORDS, BPF_F_MMAPABLE);

#[map]
pub static STACKS: RingBuf = RingBuf::with_byte_size(1, 0);

/// By thread: the size that an allocator has been asked for, and where it will put the address.
#[map]
pub static ALLOCATING: LruHashMap<u64, [u64; 2]> = LruHashMap::with_max_entries(1, 0);

/// Where `read_kernel` puts what it has read.
#[map]
pub static KERNEL_BUFFER: Array<[u8; KERNEL_BUFFER_BYTES]> =
    Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The targets among the processes that were there at the start, by pid.
#[map]
pub static LISTED: HashMap<u32, u8> = HashMap::with_max_entries(1, 0);

/// Other processes that user space has found to be no targets.
#[map]
pub static IGNORED: LruHashMap<ProcessGeneration, u8> = LruHashMap::with_max_entries(1, 0);
