//! The programs for PEBS and IBS samples, which bring their address, source and latency along.

use aya_ebpf::helpers::bpf_get_current_task;
use aya_ebpf::helpers::generated::bpf_get_current_ancestor_cgroup_id;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use fsprof_common::data_src::DataSource;
use fsprof_common::settings::Offsets;

use crate::diagnostic::{self, Reason};
use crate::ledger::LedgerWriter;
use crate::maps::{self, CGROUP, Workspace};
use crate::memory::member;
use crate::{arch, log, task};

/// Behind the context lie pointers to the registers, then to the sample.
const SAMPLE_POINTER: u32 = 8;
const DEEPEST_CGROUP: i32 = 32;

/// The bits of `sample_type` that also say which fields the driver has filled in.
const ADDRESS: u64 = 1 << 3;
const DATA_SRC: u64 = 1 << 15;
const WEIGHT: u64 = 1 << 14 | 1 << 24;

#[perf_event]
pub fn on_hardware(context: PerfEventContext) -> u32 {
    sample(&context, false);
    log::flush(&context);
    0
}

/// For an event that sees every task. It is apart, since older kernels lack its helper.
#[perf_event]
pub fn on_hardware_in_cgroup(context: PerfEventContext) -> u32 {
    if CGROUP.get(0).is_some_and(|&id| is_within(id)) {
        sample(&context, false);
    }
    log::flush(&context);
    0
}

/// For an event that counts only stores.
#[perf_event]
pub fn on_hardware_store(context: PerfEventContext) -> u32 {
    sample(&context, true);
    log::flush(&context);
    0
}

// Its frame and that of the log do not both fit in the 512 bytes of a BPF stack.
#[inline(never)]
fn sample(context: &PerfEventContext, is_store: bool) -> Option<()> {
    let settings = maps::settings();
    let offsets = &settings.offsets;
    let sample: u64 = member(context.ctx.addr() as u64, SAMPLE_POINTER)?;
    // A kernel that tells which fields are filled in may leave garbage in the others.
    let tells = offsets.sample_filled != Offsets::ABSENT;
    let filled = if tells { member(sample, offsets.sample_filled)? } else { u64::MAX };
    let field = |bits, offset| if filled & bits == 0 { Some(0) } else { member(sample, offset) };

    let source = DataSource(field(DATA_SRC, offsets.sample_source)?);
    let source = if is_store { source.of_store_event() } else { source };
    if !source.is_access() {
        return None;
    }
    let task = task::target(settings)?;
    if runs_guest(offsets)? {
        diagnostic::note(Reason::Guest, 0);
        return None;
    }
    let address = field(ADDRESS, offsets.sample_address)?;
    if address == 0 {
        diagnostic::note(Reason::NoHardwareAddress, 0);
    }
    let sighting = source.sighting(task, arch::ip(context), address);
    // The upper half holds other latencies.
    let latency = field(WEIGHT, offsets.sample_weight)? & 0xffff_ffff;
    let period: u64 = member(sample, offsets.sample_period)?;

    let mut writer = LedgerWriter::take(settings)?;
    (writer.moment.weight, writer.moment.period) = (source.latency(latency), period.max(1));
    // SAFETY: this is such a program.
    let Workspace { outcome, index, .. } = unsafe { maps::workspace() }?;
    outcome.set_to_hardware(&sighting);
    writer.count(index, task, outcome);
    Some(())
}

/// IBS cannot exclude a virtual machine, whose addresses mean nothing in the task that runs it.
fn runs_guest(offsets: &Offsets) -> Option<bool> {
    // KVM sets it before it enters a guest, and clears it once pending interrupts are handled.
    const PF_VCPU: u32 = 1;
    // SAFETY: the helper has no preconditions.
    let flags: u32 = member(unsafe { bpf_get_current_task() }, offsets.task_flags)?;
    Some(flags & PF_VCPU != 0)
}

/// Whether the running task is in or below a cgroup, whose depth a cgroup namespace can hide.
fn is_within(cgroup_id: u64) -> bool {
    // SAFETY: the helper gives 0 for a level that does not exist.
    let ancestor = |level| unsafe { bpf_get_current_ancestor_cgroup_id(level) };
    (0..DEEPEST_CGROUP).map(ancestor).take_while(|&id| id != 0).any(|id| id == cgroup_id)
}
