//! Who is running, and whether they are a target.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_current_task};
use fsprof_common::settings::{ProcessGeneration, Settings};
use fsprof_common::sighting::Task;

use crate::maps::{FAMILIES, IGNORED, LISTED};
use crate::memory::member;

/// The kernel nests pid namespaces no deeper.
const DEEPEST_NAMESPACE: u32 = 32;
/// An id, padding, and a pointer to its namespace.
const UPID_SIZE: u32 = 16;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Target {
    pub task: Task,
    /// For the keys of its recipes.
    pub family: u32,
}

pub enum Standing {
    Target(Task),
    /// It was there before the run, and is not listed.
    Stranger,
}

/// The running task, unless it is idle, no target, or outside fsprof's pid namespace.
pub fn target(settings: &Settings) -> Option<Task> {
    match standing(settings)? {
        Standing::Target(task) => Some(task),
        Standing::Stranger => None,
    }
}

/// `None` for any other task.
pub fn standing(settings: &Settings) -> Option<Standing> {
    let offsets = &settings.offsets;
    let current = current();
    let leader = member(current, offsets.task_leader)?;
    let [tid, pid] = if settings.pid_namespace == 0 {
        bytemuck::cast(bpf_get_current_pid_tgid())
    } else {
        let number = number_in_our_namespace(current, settings)?;
        let id = |task| member::<u32>(member(task, offsets.task_pid)?, number);
        [id(current)?, id(leader)?]
    };
    if pid == 0 {
        return None;
    }
    let started: u64 = member(leader, offsets.task_start_time)?;
    let execs: u32 = member(current, offsets.task_exec_id)?;
    let generation = bytemuck::cast::<_, [u32; 2]>(started)[0].wrapping_add(execs);
    let target = Standing::Target(Task { pid, tid, generation });
    if started < settings.listed_before_ns {
        Some(if LISTED.get_ptr(pid).is_some() { target } else { Standing::Stranger })
    } else {
        IGNORED.get_ptr(ProcessGeneration { pid, generation }).is_none().then_some(target)
    }
}

/// Forked processes have their program at one address, and share recipes unless set apart.
pub fn family(settings: &Settings, Task { pid, generation, .. }: Task) -> u32 {
    // SAFETY: any bytes are valid in it, even while it is being replaced.
    if let Some(own) = unsafe { FAMILIES.get(ProcessGeneration { pid, generation }) } {
        return own.family;
    }
    let memory = member(current(), settings.offsets.task_memory).unwrap_or(0);
    member(memory, settings.offsets.memory_end_of_code).unwrap_or(0)
}

/// The base of the running task's thread-local storage.
pub fn thread_pointer(settings: &Settings) -> u64 {
    member(current(), settings.offsets.task_thread_pointer).unwrap_or(0)
}

pub fn current() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task() }
}

/// Where a `struct pid` of this task's process holds the id that fsprof sees. The kernel's helper
/// for this knows only a task's innermost namespace.
fn number_in_our_namespace(task: u64, settings: &Settings) -> Option<u32> {
    let offsets = &settings.offsets;
    let pid = member(task, offsets.task_pid)?;
    let innermost: u32 = member(pid, offsets.pid_level)?;
    for level in 1..=DEEPEST_NAMESPACE {
        if level > innermost {
            break;
        }
        let number = offsets.pid_numbers + level * UPID_SIZE;
        let namespace = member(pid, number + offsets.upid_namespace)?;
        if member::<u32>(namespace, offsets.namespace_inode)? == settings.pid_namespace {
            return Some(number);
        }
    }
    None
}
