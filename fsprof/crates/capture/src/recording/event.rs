//! The events of a recording, and which of them a record belongs to.

use anyhow::{Result, ensure};
use bytes::Buf;
use perf_event_open_sys::bindings as perf;
use rustc_hash::FxHashMap;

use super::sample::{RecordedSample, SampleFormat};
use crate::event::record::BuildIds;

pub(crate) const MAX_EVENTS: usize = 1 << 12;
/// An event has one id for each CPU and thread that it was opened on.
pub(crate) const MAX_IDS: usize = 1 << 22;
/// The event code and mask of `mem-stores` on Intel's E-cores, and on its other cores.
const STORE_EVENTS: [u64; 3] = [0x06d0, 0x02cd, 0x82d0];

/// What fsprof needs of a `perf_event_attr`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordedEvent {
    pub(crate) pmu: u32,
    pub(crate) config: u64,
    pub(crate) precise: bool,
    pub(crate) asks_for_build_ids: bool,
    /// Set unless the event samples at a fixed period.
    pub frequency_hz: Option<u64>,
    /// What a sample stands for if it does not say. 1 if that is unknown.
    period: u64,
    pub layout: SampleFormat,
}

impl RecordedEvent {
    /// The structure only ever grows at its end, and what an older perf left out is zero.
    pub(crate) fn parse(attributes: &[u8]) -> Self {
        let at = |offset: usize| attributes.get(offset..).unwrap_or_default();
        let field = |offset| at(offset).try_get_u64_le().unwrap_or(0);
        let low_half = |offset| at(offset).try_get_u32_le().unwrap_or(0);
        let flag = |bit: u32| field(40) >> bit & 1 != 0;
        Self {
            pmu: low_half(0),
            config: field(8),
            precise: flag(15) || flag(16),
            asks_for_build_ids: flag(34),
            frequency_hz: flag(10).then(|| field(16)),
            period: if flag(10) { 1 } else { field(16) },
            layout: SampleFormat {
                fields: low_half(24),
                read_format: low_half(32),
                branch_format: low_half(72),
                user_registers: field(80).count_ones(),
                has_trailer: flag(18),
            },
        }
    }

    pub(crate) fn samples_memory(&self) -> bool {
        self.layout.has(perf::PERF_SAMPLE_DATA_SRC)
    }

    /// One of its samples, with what only the event knows filled in.
    #[inline]
    pub(crate) fn sample<'a>(&self, body: &'a [u8]) -> Option<RecordedSample<'a>> {
        let mut sample = self.layout.sample(body).ok()?;
        sample.period.get_or_insert(self.period);
        if self.counts_stores() {
            sample.source = sample.source.of_store_event();
        }
        Some(sample)
    }

    fn counts_stores(&self) -> bool {
        STORE_EVENTS.contains(&(self.config & 0xffff))
    }

    /// Whether the records of the two mean the same.
    fn is_like(&self, other: &Self) -> bool {
        let traits = |event: &Self| (event.layout, event.period, event.counts_stores());
        traits(self) == traits(other)
    }
}

#[derive(Debug, Default)]
pub(crate) struct RecordedEvents {
    all: Vec<RecordedEvent>,
    /// Only the ids of events that are unlike the first.
    exceptions: FxHashMap<u64, usize>,
}

impl RecordedEvents {
    pub(crate) fn add(&mut self, event: RecordedEvent, ids: &[u8]) -> Result<()> {
        let (ids, _) = ids.as_chunks();
        ensure!(self.all.len() < MAX_EVENTS, "it has more than {MAX_EVENTS} events");
        ensure!(self.exceptions.len() + ids.len() <= MAX_IDS, "it has over {MAX_IDS} event ids");
        if self.all.first().is_some_and(|first| !first.is_like(&event)) {
            self.exceptions.extend(ids.iter().map(|&id| (u64::from_le_bytes(id), self.all.len())));
        }
        self.all.push(event);
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &RecordedEvent> {
        self.all.iter()
    }

    pub(crate) fn build_ids(&self) -> BuildIds {
        let asked = self.iter().any(|event| event.asks_for_build_ids);
        if asked { BuildIds::IfFlagged } else { BuildIds::IfNoInode }
    }

    #[inline]
    pub(crate) fn of_sample(&self, body: &[u8]) -> Option<&RecordedEvent> {
        self.find(|first| first.id_of_sample(body))
    }

    pub(crate) fn layout_of_other(&self, body: &[u8]) -> Option<&SampleFormat> {
        Some(&self.find(|first| first.id_of_other(body))?.layout)
    }

    /// perf puts the id in the same place for all events, so the first can find it.
    #[inline]
    fn find(&self, id: impl FnOnce(&SampleFormat) -> Option<u64>) -> Option<&RecordedEvent> {
        let first = self.all.first()?;
        if self.exceptions.is_empty() {
            return Some(first);
        }
        let exception = id(&first.layout).and_then(|id| self.exceptions.get(&id));
        Some(exception.map_or(first, |&index| &self.all[index]))
    }
}
