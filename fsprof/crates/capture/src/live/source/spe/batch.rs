//! Turns what one CPU's event published, from being enabled to being disabled, into entries.

use std::ops::RangeInclusive;

use bytes::{Buf, TryGetError};
use fsprof_common::sighting::{Entry, Task};
use fsprof_profile::DropReason;
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;

use crate::live::source::sampler::TraceEvent;
use crate::perf::{AuxBatch, ClockReading, Record};
use crate::spe::{ContextSwitches, CoreFamily, SpeAccess, SpeDecoder, TracePauses, UNKNOWN};

/// What ends each record: the running thread, then the time.
pub(crate) const TRAILER: u32 = abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME;

/// What a batch does not tell by itself.
pub(crate) struct BatchContext {
    pub cpu: u32,
    pub core: CoreFamily,
    pub(crate) clocks: ClockReading,
    /// The operations that each sample stands for.
    pub(crate) period: u64,
    /// When its samples can have been taken, on the clock of entries.
    pub(crate) span_ns: RangeInclusive<u64>,
    /// Finds the process of the thread in a context packet. `None` in a pid namespace of
    /// fsprof's own, where the packet's global id means nothing, or another thread.
    pub(crate) process_of: Option<fn(u32) -> Option<u32>>,
}

/// Visits each sample and each loss, and gives the number of samples that the hardware wrote.
pub(crate) fn decode(
    batch: &AuxBatch<'_>,
    setting: &BatchContext,
    visit: &mut dyn FnMut(TraceEvent),
) -> u64 {
    let mut journal = BatchRecords::default();
    for record in batch.records() {
        if journal.take(&record, visit).is_err() {
            visit(TraceEvent::Lost(DropReason::Sideband, 1));
        }
    }
    let cuts = std::mem::take(&mut journal.cuts);
    let mut threads = journal.into_threads(batch.may_lack_records());

    let (mut decoder, mut samples) = (SpeDecoder::starting_at(batch.position), 0);
    let mut found = |access: SpeAccess| {
        samples += 1;
        match threads.task_of(&access, setting) {
            Some(Task { pid: 0, .. }) => {}
            Some(task) => visit(TraceEvent::Entry(entry(&access, task, setting))),
            None => visit(TraceEvent::Lost(DropReason::NoThread, 1)),
        }
    };
    let cuts = cuts.into_iter().map(|cut| cut.saturating_sub(batch.position));
    decoder.feed_with_cuts(batch.trace, cuts, &mut found);
    decoder.interrupt();
    visit(TraceEvent::Lost(DropReason::Damaged, decoder.damaged_records()));
    samples
}

fn entry(access: &SpeAccess, task: Task, setting: &BatchContext) -> Entry {
    let BatchContext { clocks, span_ns, .. } = setting;
    let time_ns = access.timestamp.map_or(u64::MAX, |ticks| {
        clocks.scheduler.nanoseconds(ticks).saturating_add_signed(clocks.to_monotonic_ns)
    });
    let (sighting, latency) = access.sighting(setting.core, task);
    let time_ns = time_ns.max(*span_ns.start()).min(*span_ns.end());
    Entry::single(sighting, time_ns, setting.cpu, latency).weighed_by(setting.period)
}

/// What the records beside the trace say.
#[derive(Default)]
struct BatchRecords {
    schedule: ContextSwitches,
    /// The event was started, as it is when enabled and when its cgroup gets the CPU.
    start: Option<(u64, Task)>,
    /// Whether the schedule goes back to the first sample.
    has_beginning: bool,
    latest_ns: Option<u64>,
    pauses: TracePauses,
    /// Where in the trace the hardware broke off in the middle of a record.
    cuts: Vec<u64>,
}

impl BatchRecords {
    fn take(
        &mut self,
        record: &Record<'_>,
        visit: &mut dyn FnMut(TraceEvent),
    ) -> Result<(), TryGetError> {
        let (mut body, mut trailer) = record.body.split_at(record.body.len().saturating_sub(16));
        let (pid, tid) = (trailer.try_get_u32_le()?, trailer.try_get_u32_le()?);
        let time_ns = trailer.try_get_u64_le()?;
        // A thread that has ended loses its ids before its last turn.
        let has_ended = pid == UNKNOWN || tid == UNKNOWN;
        let task =
            if has_ended { ContextSwitches::NOBODY } else { Task { pid, tid, generation: 0 } };
        let is_leaving = u32::from(record.misc) & abi::PERF_RECORD_MISC_SWITCH_OUT != 0;
        match record.kind {
            abi::PERF_RECORD_ITRACE_START => {
                self.confirm_start();
                // No sample is older than the first start, however the two clocks round.
                self.has_beginning |= self.latest_ns.is_none();
                self.start = Some((self.latest_ns.map_or(0, |_| time_ns), task));
            }
            abi::PERF_RECORD_SWITCH_CPU_WIDE if is_leaving => self.confirm_start(),
            // A start within a switch names the thread that left, which may be no target.
            abi::PERF_RECORD_SWITCH_CPU_WIDE => {
                self.schedule.switch(self.start.take().map_or(time_ns, |(since, _)| since), task);
            }
            abi::PERF_RECORD_AUX => {
                let (offset, size) = (body.try_get_u64_le()?, body.try_get_u64_le()?);
                let flags = body.try_get_u64_le()?;
                let has = |flag| flags & u64::from(flag) != 0;
                self.cuts
                    .extend(has(abi::PERF_AUX_FLAG_PARTIAL).then_some(offset.saturating_add(size)));
                visit(TraceEvent::Lost(
                    DropReason::RingFull,
                    self.pauses.begins(0, size, flags).into(),
                ));
                visit(TraceEvent::Lost(
                    DropReason::Collision,
                    has(abi::PERF_AUX_FLAG_COLLISION).into(),
                ));
                return Ok(());
            }
            // They are missing from the end of the batch before, which has allowed for that.
            abi::PERF_RECORD_LOST => {
                let (_id, count) = (body.try_get_u64_le()?, body.try_get_u64_le()?);
                visit(TraceEvent::Lost(DropReason::Sideband, count));
                return Ok(());
            }
            _ => return Ok(()),
        }
        self.latest_ns = Some(time_ns);
        Ok(())
    }

    fn confirm_start(&mut self) {
        if let Some((since_ns, task)) = self.start.take() {
            self.schedule.switch(since_ns, task);
        }
    }

    fn into_threads(mut self, may_lack_records: bool) -> RunningThreads {
        self.confirm_start();
        if may_lack_records {
            self.schedule.switch(self.latest_ns.unwrap_or(0), ContextSwitches::NOBODY);
        }
        let pids: FxHashMap<_, _> =
            self.schedule.tasks().map(|it| (it.tid, Some(it.pid))).collect();
        let is_complete = self.has_beginning && !pids.contains_key(&UNKNOWN);
        RunningThreads { schedule: self.schedule, pids, is_complete }
    }
}

struct RunningThreads {
    schedule: ContextSwitches,
    pids: FxHashMap<u32, Option<u32>>,
    /// Whether the schedule has every thread that ran.
    is_complete: bool,
}

impl RunningThreads {
    /// Pid 0 stands for all that is out of sight: an idle CPU, or a thread outside the scope.
    fn task_of(&mut self, access: &SpeAccess, setting: &BatchContext) -> Option<Task> {
        let Some((tid, process_of)) = access.tid.zip(setting.process_of) else {
            return self.schedule.running(setting.clocks.scheduler.nanoseconds(access.timestamp?));
        };
        // The event of a cgroup also sees the end of the switch that brought the cgroup in.
        let look_up = || if self.is_complete || tid == 0 { Some(0) } else { process_of(tid) };
        let pid = (*self.pids.entry(tid).or_insert_with(look_up))?;
        (pid != UNKNOWN).then_some(Task { pid, tid, generation: 0 })
    }
}
