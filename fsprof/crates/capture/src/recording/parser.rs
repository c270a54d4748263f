//! Gives each record its meaning: a sample, a change, a loss, or a fact about the recording.

use anyhow::{Result, ensure};
use bytes::Buf;
use fsprof_common::counter::Counter;
use fsprof_common::sighting::{Role, Sighting, Task};
use perf_event_open_sys::bindings as perf;

use super::chains::CallChains;
use super::event::{RecordedEvent, RecordedEvents};
use super::host::{Feature, RecordedHost, known_cpu};
use super::order::{OrderedEvent, TimeOrder};
use super::records::kind;
use super::sample::{self, SampleId, take};
use super::spe_trace::SpeTrace;
use crate::event::{Change, record};
use crate::perf::{Record, TimeConversion};
use crate::spe::{TracePauses, UNKNOWN};

/// In cycles. No load takes a third of a second, and one such would hide every other cost.
const MAX_LATENCY: u64 = 1 << 30;
/// A day of cycles between two samples, and five years of them in a recording.
const MAX_WEIGHT: u64 = 1 << 48;
const MAX_TOTAL_WEIGHT: u64 = 1 << 59;
/// Marks the samples that `perf record --filter` left out on purpose.
const FILTERED: u16 = 1 << 15;
/// More than any machine can lose in one recording.
const MAX_LOST: u64 = 1 << 48;

/// What went missing while perf was recording, or could not be read now.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DropCounts {
    overrun: u64,
    lost_samples: u64,
    pub(crate) throttled: u64,
    pub(crate) collisions: u64,
    pub(crate) unreadable_records: u64,
    pub(crate) impossible_latencies: u64,
    pub(crate) from_guests: u64,
}

impl DropCounts {
    /// Since 6.1 perf repeats the kernel's count of overruns as a count of lost samples.
    pub(crate) fn lost(&self) -> u64 {
        self.overrun.max(self.lost_samples)
    }
}

#[derive(Debug, Default)]
pub(crate) struct RecordParser {
    pub events: RecordedEvents,
    pub host: RecordedHost,
    pub order: TimeOrder,
    pub(crate) chains: CallChains,
    pub trace: Option<SpeTrace>,
    pub clock: Option<TimeConversion>,
    pub losses: DropCounts,
    pub(crate) pauses: TracePauses,
    /// Of all samples so far.
    pub weight: u64,
}

impl RecordParser {
    /// A record that makes no sense is counted, and costs no other.
    #[inline]
    pub(crate) fn parse(&mut self, record: Record<'_>) {
        let understood = if record.kind == perf::PERF_RECORD_SAMPLE {
            self.parse_sample(record).is_some()
        } else {
            self.parse_other(record).is_ok()
        };
        self.losses.unreadable_records += u64::from(!understood);
    }

    /// Hands over what is due, completed with what is known by now.
    pub(crate) fn release(&mut self, mut deliver: impl FnMut(OrderedEvent)) {
        self.order.release(|mut item| {
            if let OrderedEvent::Change(Change::Map { mapping, .. }) = &mut item {
                self.host.exchange_build_id(mapping);
            }
            match (&mut self.trace, &mut item) {
                (Some(trace), OrderedEvent::Change(change)) => trace.follow(change),
                (Some(trace), OrderedEvent::Sample(entry, _)) => trace.attribute(entry),
                (None, _) => {}
            }
            deliver(item);
        });
    }

    #[inline]
    fn parse_sample(&mut self, Record { misc, body, .. }: Record<'_>) -> Option<()> {
        let sample = self.events.of_sample(body)?.sample(body)?;
        let SampleId { task, time_ns, cpu } = sample.origin;
        let task = task.unwrap_or(Task { pid: UNKNOWN, tid: UNKNOWN, generation: 0 });
        let mut sighting = sample.source.sighting(task, sample.ip, sample.address);
        let (mut latency, mut period) =
            (sample.source.latency(sample.weight), sample.period.unwrap_or(1).max(1));
        if is_from_guest(misc) {
            // Its addresses mean nothing on the host, and its time is not the host's to lose.
            let class = sighting.class.with_if(Counter::Unmapped, sighting.role == Role::Blamed);
            sighting = Sighting { task, class, role: Role::NoOperand, ..Sighting::default() };
            period = 0;
            self.losses.from_guests += 1;
        }
        let weight = latency.saturating_mul(period);
        if latency > MAX_LATENCY || weight > MAX_WEIGHT.min(MAX_TOTAL_WEIGHT - self.weight) {
            self.losses.impossible_latencies += 1;
            latency = 0;
        }
        self.weight += latency * period;
        self.order.push_sample(time_ns, sighting, known_cpu(cpu), latency, period);
        if sighting.role == Role::Blamed && !sample.chain.is_empty() {
            self.order.push_chain(self.chains.intern(sample.chain));
        }
        Some(())
    }

    fn parse_other(&mut self, record: Record<'_>) -> Result<()> {
        let mut body = record.body;
        match record.kind {
            // A trace is written when its buffer fills, which can be many rounds later.
            kind::FINISHED_ROUND if self.trace.is_none() => self.order.end_round(),
            kind::ATTRIBUTES => {
                let size = body.get(4..).unwrap_or_default().try_get_u32_le()?;
                self.events.add(RecordedEvent::parse(take(&mut body, size.into())?), body)?;
            }
            kind::FEATURE => {
                if let Some(feature) = Feature::from_number(body.try_get_u64_le()?) {
                    self.host.read_feature(feature, body)?;
                }
            }
            kind::BUILD_ID => self.host.read_build_id(record.misc, body)?,
            kind::AUXTRACE_INFO => self.trace = SpeTrace::from_info(body, self.host.midr())?,
            kind::TIME_CONVERSION => self.clock = Some(TimeConversion::parse(body)?),
            perf::PERF_RECORD_SWITCH
            | perf::PERF_RECORD_SWITCH_CPU_WIDE
            | perf::PERF_RECORD_ITRACE_START => self.parse_switch(record)?,
            _ => {
                let origin = self.origin(body);
                self.parse_loss(record, origin)?;
                self.parse_change(record, origin.time_ns)?;
            }
        }
        Ok(())
    }

    fn parse_loss(
        &mut self,
        Record { kind, misc, mut body }: Record<'_>,
        origin: SampleId,
    ) -> Result<()> {
        let DropCounts { overrun, lost_samples, throttled, collisions, .. } = &mut self.losses;
        let mut word = |skipped| take(&mut body, skipped).and_then(|_| body.try_get_u64_le());
        let (counter, count) = match kind {
            perf::PERF_RECORD_LOST => (overrun, word(8)?),
            perf::PERF_RECORD_LOST_SAMPLES if misc & FILTERED == 0 => (lost_samples, word(0)?),
            perf::PERF_RECORD_AUX => {
                let (offset, size, flags) = (word(0)?, word(0)?, word(0)?);
                let has = |flag| flags & u64::from(flag) != 0;
                *collisions += u64::from(has(perf::PERF_AUX_FLAG_COLLISION));
                let buffer = origin.cpu.or(origin.task.map(|it| it.tid)).unwrap_or(UNKNOWN);
                if let Some(trace) =
                    self.trace.as_mut().filter(|_| has(perf::PERF_AUX_FLAG_PARTIAL))
                {
                    trace.expect_cut(buffer, offset.saturating_add(size));
                }
                (overrun, self.pauses.begins(buffer, size, flags).into())
            }
            perf::PERF_RECORD_THROTTLE => (throttled, 1),
            _ => return Ok(()),
        };
        ensure!(counter.saturating_add(count) <= MAX_LOST, "too many lost samples");
        *counter += count;
        Ok(())
    }

    fn parse_change(
        &mut self,
        Record { kind, misc, body }: Record<'_>,
        time_ns: Option<u64>,
    ) -> Result<()> {
        let change = match record::parse(Record { kind, misc, body }, self.events.build_ids())? {
            // A process that was already running has its own mappings listed, not its parent's.
            Some(Change::Fork { pid, tid, .. })
                if pid == tid && u32::from(misc) & perf::PERF_RECORD_MISC_FORK_EXEC != 0 =>
            {
                return Ok(());
            }
            Some(change) if !is_from_guest(misc) => change,
            _ => return Ok(()),
        };
        self.order.push_change(time_ns, change);
        Ok(())
    }

    fn parse_switch(&mut self, Record { kind, misc, mut body }: Record<'_>) -> Result<()> {
        let origin = self.origin(body);
        let leaving = u32::from(misc) & perf::PERF_RECORD_MISC_SWITCH_OUT != 0;
        let next = match (kind, leaving) {
            (perf::PERF_RECORD_ITRACE_START, _) | (perf::PERF_RECORD_SWITCH_CPU_WIDE, true) => {
                Some(sample::task(&mut body)?)
            }
            (_, leaving) => origin.task.filter(|_| !leaving),
        };
        if let (Some(trace), Some(cpu), Some(time_ns), Some(next)) =
            (&mut self.trace, origin.cpu, origin.time_ns, next)
        {
            trace.switch(cpu, time_ns, next);
        }
        Ok(())
    }

    fn origin(&self, body: &[u8]) -> SampleId {
        let layout = self.events.layout_of_other(body);
        layout.and_then(|layout| layout.trailer(body).ok()).unwrap_or_default()
    }
}

fn is_from_guest(misc: u16) -> bool {
    matches!(
        u32::from(misc) & perf::PERF_RECORD_MISC_CPUMODE_MASK,
        perf::PERF_RECORD_MISC_GUEST_KERNEL | perf::PERF_RECORD_MISC_GUEST_USER
    )
}
