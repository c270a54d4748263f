//! Where this kernel keeps the members that the BPF programs read.

use anyhow::{Context, Result};
use fsprof_binary::btf::Btf;
use fsprof_common::settings::Offsets;

/// The member of `thread_struct` that starts with the thread pointer.
const THREAD_POINTER: &str = if cfg!(target_arch = "aarch64") { "uw" } else { "fsbase" };

pub(crate) fn find(btf: &Btf) -> Result<Offsets> {
    let of = |structure, member| {
        let missing =
            || format!("this kernel's {structure} has no {member}: report that, with `uname -r`");
        btf.offset_of(structure, member).with_context(missing)
    };
    let task = |member| of("task_struct", member);
    let sample = |member| of("perf_sample_data", member);
    Ok(Offsets {
        task_flags: task("flags")?,
        task_leader: task("group_leader")?,
        task_start_time: task("start_time")?,
        task_exec_id: task("self_exec_id")?,
        task_pid: task("thread_pid")?,
        task_thread_pointer: task("thread")? + of("thread_struct", THREAD_POINTER)?,
        task_memory: task("mm")?,
        memory_end_of_code: of("mm_struct", "end_code")?,
        pid_level: of("pid", "level")?,
        pid_numbers: of("pid", "numbers")?,
        upid_namespace: of("upid", "ns")?,
        namespace_inode: of("pid_namespace", "ns")? + of("ns_common", "inum")?,
        sample_filled: sample("sample_flags").unwrap_or(Offsets::ABSENT),
        sample_address: sample("addr")?,
        sample_weight: sample("weight")?,
        sample_source: sample("data_src")?,
        sample_period: sample("period")?,
    })
}
