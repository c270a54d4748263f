//! What user space tells the BPF programs before it loads them.

use bytemuck::{Pod, Zeroable};

use crate::class_words::HeapShape;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    /// Processes that started before this time are sampled only if listed. 0 samples them all.
    pub listed_before_ns: u64,
    /// A time slot is `1 << slot_shift` nanoseconds long.
    pub slot_shift: u32,
    /// The inode of fsprof's pid namespace, or 0 if that is the machine's.
    pub pid_namespace: u32,
    /// In the index of the table of recipes.
    pub recipe_buckets: u32,
    pub offsets: Offsets,
}

/// Where members lie in the running kernel's structs, in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Offsets {
    pub task_flags: u32,
    pub task_leader: u32,
    pub task_start_time: u32,
    pub task_exec_id: u32,
    pub task_pid: u32,
    pub task_thread_pointer: u32,
    pub task_memory: u32,
    pub memory_end_of_code: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_namespace: u32,
    pub namespace_inode: u32,
    pub sample_filled: u32,
    pub sample_address: u32,
    pub sample_weight: u32,
    pub sample_source: u32,
    pub sample_period: u32,
}

impl Offsets {
    pub const ABSENT: u32 = u32::MAX;
}

/// Of a process that shares no recipes with others.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct OwnFamily {
    /// Empty unless it has a language runtime.
    pub heap: HeapShape,
    pub family: u32,
    pub padding: u32,
}

/// One address space of one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ProcessGeneration {
    pub pid: u32,
    pub generation: u32,
}
