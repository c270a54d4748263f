//! Turns the AUX trace of an Arm SPE recording into samples, and finds the thread behind each.

use std::collections::BTreeSet;

use bytes::{Buf, TryGetError};
use fsprof_common::sighting::{Entry, Task};
use fsprof_profile::Thread;
use fsprof_profile::number::MAX_CPUS;
use rustc_hash::{FxHashMap, FxHashSet};

use super::host::known_cpu;
use super::order::TimeOrder;
use super::sample::{skip, take};
use crate::event::Change;
use crate::perf::TimeConversion;
use crate::spe::{ContextSwitches, CoreFamily, SpeAccess, SpeDecoder, UNKNOWN};

const ARM_SPE: u32 = 4;
/// A cut stops its buffer until perf has emptied it, so each buffer has hardly more than one.
const MOST_CUTS: usize = 1 << 16;
/// Each CPU has a made-up thread for samples that name none. If those were all one thread, every
/// transfer would pass for that thread moving between CPUs.
const FIRST_STAND_IN: u32 = UNKNOWN - 1 - MAX_CPUS;

/// Announces bytes of trace, which follow its record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AuxChunk {
    pub size: u64,
    /// How many bytes its buffer had taken before.
    pub offset: u64,
    pub stream: u32,
    pub tid: u32,
    pub cpu: u32,
}

impl AuxChunk {
    pub(crate) fn parse(mut body: &[u8]) -> Result<Self, TryGetError> {
        let size = body.try_get_u64_le()?;
        let (offset, _reference) = (body.try_get_u64_le()?, body.try_get_u64_le()?);
        let (stream, tid) = (body.try_get_u32_le()?, body.try_get_u32_le()?);
        Ok(Self { size, offset, stream, tid, cpu: known_cpu(Some(body.try_get_u32_le()?)) })
    }
}

#[derive(Debug, Default)]
pub(crate) struct SpeTrace {
    /// That of the first CPU.
    core: CoreFamily,
    cores: FxHashMap<u32, CoreFamily>,
    traced_cpus: FxHashSet<u32>,
    decoders: FxHashMap<u32, SpeDecoder>,
    /// Buffers, and the offsets yet to be read at which the hardware broke off.
    cuts: BTreeSet<(u32, u64)>,
    /// By CPU.
    schedules: FxHashMap<u32, ContextSwitches>,
    /// The thread that the events were opened on, whose process has the samples that name none.
    first_tid: Option<u32>,
    pids: FxHashMap<u32, u32>,
    pub(crate) samples_without_thread: u64,
}

impl SpeTrace {
    /// `None` if `info` announces another kind of trace. Its first version leaves out the `midr`.
    pub(crate) fn from_info(
        mut info: &[u8],
        midr: Option<u64>,
    ) -> Result<Option<Self>, TryGetError> {
        let (kind, _padding) = (info.try_get_u32_le()?, info.try_get_u32_le()?);
        if kind != ARM_SPE {
            return Ok(None);
        }
        let cores = if info.len() > 16 { cores(info)? } else { Vec::new() };
        let core = cores.first().map(|&(_, core)| core).or(midr.map(CoreFamily::of_midr));
        let (core, cores) = (core.unwrap_or_default(), cores.into_iter().collect());
        Ok(Some(Self { core, cores, ..Self::default() }))
    }

    /// `buffer` is the CPU or thread that the trace follows. perf writes this record first.
    pub(crate) fn expect_cut(&mut self, buffer: u32, offset: u64) {
        if self.cuts.len() < MOST_CUTS {
            self.cuts.insert((buffer, offset));
        }
    }

    /// Decodes `bytes`, which lie at the offset of `chunk`. Its size is what remains after them.
    pub(crate) fn feed(
        &mut self,
        chunk: AuxChunk,
        bytes: &[u8],
        clock: Option<TimeConversion>,
        order: &mut TimeOrder,
    ) {
        let core = self.core_of(chunk.cpu);
        self.traced_cpus.insert(chunk.cpu);
        // Streams past the limit can share a decoder, since no record outlasts its stretch.
        let decoder = self.decoders.entry(chunk.stream.min(MAX_CPUS)).or_default();
        let own_tid = (chunk.cpu == Entry::UNKNOWN_CPU).then_some(chunk.tid);
        self.first_tid.get_or_insert(chunk.tid);
        let mut found = |access: SpeAccess| {
            let tid = access.tid.or(own_tid).unwrap_or(UNKNOWN);
            let (sighting, latency) =
                access.sighting(core, Task { pid: UNKNOWN, tid, generation: 0 });
            let time_ns = clock.zip(access.timestamp).map(|(clock, at)| clock.nanoseconds(at));
            // perf gives all CPUs one period, and keeps it.
            order.push_sample(time_ns, sighting, chunk.cpu, latency, 1);
        };
        let buffer = own_tid.unwrap_or(chunk.cpu);
        let due = (buffer, 0)..=(buffer, chunk.offset.saturating_add(bytes.len() as u64));
        let cuts = self.cuts.extract_if(due, |_| true).map(|(_, offset)| offset);
        decoder.feed_with_cuts(
            bytes,
            cuts.filter_map(|it| it.checked_sub(chunk.offset)),
            &mut found,
        );
        if chunk.size == 0 {
            decoder.interrupt();
        }
    }

    /// The core of each CPU that gave some of the trace. perf also lists those without SPE.
    pub(crate) fn cores(&self) -> Vec<CoreFamily> {
        // A trace that follows a thread can be from any of them.
        if self.traced_cpus.contains(&Entry::UNKNOWN_CPU) && !self.cores.is_empty() {
            return self.cores.values().copied().collect();
        }
        self.traced_cpus.iter().map(|&cpu| self.core_of(cpu)).collect()
    }

    pub(crate) fn damaged_records(&self) -> u64 {
        self.decoders.values().map(SpeDecoder::damaged_records).sum()
    }

    pub(crate) fn switch(&mut self, cpu: u32, time_ns: u64, next: Task) {
        if cpu < MAX_CPUS {
            self.schedules.entry(cpu).or_default().switch(time_ns, next);
        }
    }

    pub(crate) fn follow(&mut self, change: &Change) {
        match *change {
            Change::Fork { pid, tid, .. } | Change::Name { pid, tid, .. } => {
                self.pids.insert(tid, pid);
            }
            Change::Exec { pid, .. } => drop(self.pids.insert(pid, pid)),
            Change::Map { .. } | Change::Exit { .. } => {}
        }
    }

    /// Fills in what a sample lacks of its task. Samples must come in order of time.
    pub(crate) fn attribute(&mut self, entry: &mut Entry) {
        let task = &mut entry.sighting.task;
        if task.tid == UNKNOWN {
            let running = self.schedules.get_mut(&entry.cpu).and_then(|schedule| {
                schedule.forget_before(entry.first_ns);
                schedule.running(entry.first_ns)
            });
            self.samples_without_thread += u64::from(running.is_none());
            *task = running.unwrap_or_else(|| self.placeholder_task(entry.cpu));
        } else if task.pid == UNKNOWN {
            task.pid = self.pid_of(task.tid);
        }
    }

    fn core_of(&self, cpu: u32) -> CoreFamily {
        self.cores.get(&cpu).copied().unwrap_or(self.core)
    }

    fn placeholder_task(&self, cpu: u32) -> Task {
        let pid = self.pid_of(self.first_tid.unwrap_or(UNKNOWN));
        Task { pid, tid: FIRST_STAND_IN + cpu.min(MAX_CPUS), generation: 0 }
    }

    fn pid_of(&self, tid: u32) -> u32 {
        self.pids.get(&tid).copied().unwrap_or(tid)
    }
}

/// Keeps the id of a made-up thread out of the profile.
pub(crate) fn clear_placeholder_id(thread: &mut Thread) {
    let name = match thread.tid.checked_sub(FIRST_STAND_IN) {
        Some(cpu @ ..MAX_CPUS) => format!("unknown on CPU {cpu}"),
        Some(_) => "unknown".into(),
        None => return,
    };
    (thread.tid, thread.name) = (UNKNOWN, Some(name));
}

/// The second version of the announcement has a header, then a block for each CPU.
fn cores(mut info: &[u8]) -> Result<Vec<(u32, CoreFamily)>, TryGetError> {
    let mut header = info;
    let (_version, header_words) = (header.try_get_u64_le()?, header.try_get_u64_le()?);
    let (_pmu, cpus) = (header.try_get_u64_le()?, header.try_get_u64_le()?);
    skip(&mut info, header_words, 8)?;
    let block_size = (info.len() as u64).checked_div(cpus).unwrap_or(0);
    let core = |_| {
        let mut block = take(&mut info, block_size)?;
        let (_magic, cpu) = (block.try_get_u64_le()?, block.try_get_u64_le()?);
        let (_values, midr) = (block.try_get_u64_le()?, block.try_get_u64_le()?);
        Ok((u32::try_from(cpu).unwrap_or(UNKNOWN), CoreFamily::of_midr(midr)))
    };
    (0..cpus).map(core).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u64]) -> Vec<u8> {
        words.iter().copied().flat_map(u64::to_le_bytes).collect()
    }

    #[test]
    fn impossible_cpus_and_streams_take_bounded_memory() {
        let (mut trace, mut order) = (SpeTrace::default(), TimeOrder::default());
        for id in MAX_CPUS..MAX_CPUS + 100 {
            trace.switch(id, 1, Task::default());
            trace.feed(AuxChunk { stream: id, ..AuxChunk::default() }, &[], None, &mut order);
        }
        assert_eq!((trace.schedules.len(), trace.decoders.len()), (0, 1));
    }

    #[test]
    fn the_second_version_names_each_cpu() {
        let info = [4, 2, 4, 8, 2, 0, 0, 3, 0x410f_d0c0, 8, 256, 0, 5, 3, 0xc00f_ac40, 8, 256];
        let trace = SpeTrace::from_info(&bytes(&info), None).unwrap().unwrap();
        assert_eq!((trace.core, trace.cores[&5]), (CoreFamily::Arm, CoreFamily::AmpereOne));
    }
}
