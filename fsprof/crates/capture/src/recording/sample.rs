//! Parses samples, and the trailer that gives other records a thread, a time and a CPU.

use bytes::{Buf, TryGetError};
use fsprof_common::data_src::DataSource;
use fsprof_common::sighting::Task;
use perf_event_open_sys::bindings as perf;

/// Which fields an event's records have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SampleFormat {
    pub fields: u32,
    pub(crate) read_format: u32,
    pub(crate) branch_format: u32,
    pub(crate) user_registers: u32,
    pub(crate) has_trailer: bool,
}

/// Who caused a record, when and where, as far as it says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SampleId {
    pub task: Option<Task>,
    pub time_ns: Option<u64>,
    pub cpu: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecordedSample<'a> {
    pub origin: SampleId,
    pub ip: u64,
    pub address: u64,
    pub(crate) period: Option<u64>,
    pub weight: u64,
    pub source: DataSource,
    /// The words of its call chain.
    pub chain: &'a [u8],
}

const BEFORE_ID: u32 =
    perf::PERF_SAMPLE_IP | perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME | perf::PERF_SAMPLE_ADDR;
const IDS: u32 = perf::PERF_SAMPLE_ID | perf::PERF_SAMPLE_STREAM_ID;
const TRAILER: u32 = perf::PERF_SAMPLE_TID
    | perf::PERF_SAMPLE_TIME
    | IDS
    | perf::PERF_SAMPLE_CPU
    | perf::PERF_SAMPLE_IDENTIFIER;
const VARIABLE: u32 = perf::PERF_SAMPLE_READ
    | perf::PERF_SAMPLE_CALLCHAIN
    | perf::PERF_SAMPLE_RAW
    | perf::PERF_SAMPLE_BRANCH_STACK
    | perf::PERF_SAMPLE_REGS_USER
    | perf::PERF_SAMPLE_STACK_USER;

impl SampleFormat {
    pub(crate) fn has(&self, field: u32) -> bool {
        self.fields & field != 0
    }

    #[inline]
    pub(crate) fn sample<'a>(&self, mut body: &'a [u8]) -> Result<RecordedSample<'a>, TryGetError> {
        let body = &mut body;
        self.word(perf::PERF_SAMPLE_IDENTIFIER, body)?;
        let ip = self.word(perf::PERF_SAMPLE_IP, body)?.unwrap_or(0);
        let (task, time_ns) = (self.task(body)?, self.word(perf::PERF_SAMPLE_TIME, body)?);
        let address = self.word(perf::PERF_SAMPLE_ADDR, body)?.unwrap_or(0);
        let cpu = self.cpu_after_ids(body)?;
        let period = self.word(perf::PERF_SAMPLE_PERIOD, body)?;
        let chain = if self.has(VARIABLE) { self.variable_fields(body)? } else { &[] };
        let weight = match self.word(perf::PERF_SAMPLE_WEIGHT_STRUCT, body)? {
            // The upper half holds other latencies.
            Some(parts) => parts & 0xffff_ffff,
            None => self.word(perf::PERF_SAMPLE_WEIGHT, body)?.unwrap_or(0),
        };
        let source = DataSource(self.word(perf::PERF_SAMPLE_DATA_SRC, body)?.unwrap_or(0));
        Ok(RecordedSample {
            origin: SampleId { task, time_ns, cpu },
            ip,
            address,
            period,
            weight,
            source,
            chain,
        })
    }

    /// The origin of a record that is not a sample.
    pub(crate) fn trailer(&self, body: &[u8]) -> Result<SampleId, TryGetError> {
        if !self.has_trailer {
            return Ok(SampleId::default());
        }
        let trailer = &mut &body[body.len().saturating_sub(self.size_of(TRAILER))..];
        let (task, time_ns) = (self.task(trailer)?, self.word(perf::PERF_SAMPLE_TIME, trailer)?);
        Ok(SampleId { task, time_ns, cpu: self.cpu_after_ids(trailer)? })
    }

    pub(crate) fn id_of_sample(&self, body: &[u8]) -> Option<u64> {
        let first = self.has(perf::PERF_SAMPLE_IDENTIFIER);
        let offset = if first { 0 } else { self.size_of(BEFORE_ID) };
        body.get(offset..)?.try_get_u64_le().ok()
    }

    pub(crate) fn id_of_other(&self, body: &[u8]) -> Option<u64> {
        let last = self.has(perf::PERF_SAMPLE_IDENTIFIER);
        let from_end = if last { 8 } else { self.size_of(IDS | perf::PERF_SAMPLE_CPU) };
        body.get(body.len().checked_sub(from_end)?..)?.try_get_u64_le().ok()
    }

    fn size_of(&self, fields: u32) -> usize {
        8 * (self.fields & fields).count_ones() as usize
    }

    #[inline]
    fn word(&self, field: u32, body: &mut &[u8]) -> Result<Option<u64>, TryGetError> {
        self.has(field).then(|| body.try_get_u64_le()).transpose()
    }

    #[inline]
    fn task(&self, body: &mut &[u8]) -> Result<Option<Task>, TryGetError> {
        self.has(perf::PERF_SAMPLE_TID).then(|| task(body)).transpose()
    }

    #[inline]
    fn cpu_after_ids(&self, body: &mut &[u8]) -> Result<Option<u32>, TryGetError> {
        self.word(perf::PERF_SAMPLE_ID, body)?;
        self.word(perf::PERF_SAMPLE_STREAM_ID, body)?;
        let padded = self.word(perf::PERF_SAMPLE_CPU, body)?;
        Ok(padded.map(|word| (word & 0xffff_ffff) as u32))
    }

    /// Gives the call chain, and skips the others.
    fn variable_fields<'a>(&self, body: &mut &'a [u8]) -> Result<&'a [u8], TryGetError> {
        if self.has(perf::PERF_SAMPLE_READ) {
            self.skip_counter_values(body)?;
        }
        let frames = self.word(perf::PERF_SAMPLE_CALLCHAIN, body)?.unwrap_or(0);
        let chain = take(body, frames.saturating_mul(8))?;
        if self.has(perf::PERF_SAMPLE_RAW) {
            let size = body.try_get_u32_le()?;
            skip(body, size.into(), 1)?;
        }
        if let Some(branches) = self.word(perf::PERF_SAMPLE_BRANCH_STACK, body)? {
            let has = |part: u32| u64::from(self.branch_format & part != 0);
            skip(body, has(perf::PERF_SAMPLE_BRANCH_HW_INDEX), 8)?;
            skip(body, branches, 24 + 8 * has(perf::PERF_SAMPLE_BRANCH_COUNTERS))?;
        }
        if let Some(_abi @ 1..) = self.word(perf::PERF_SAMPLE_REGS_USER, body)? {
            skip(body, self.user_registers.into(), 8)?;
        }
        if let Some(size @ 1..) = self.word(perf::PERF_SAMPLE_STACK_USER, body)? {
            skip(body, size.saturating_add(8), 1)?;
        }
        Ok(chain)
    }

    fn skip_counter_values(&self, body: &mut &[u8]) -> Result<(), TryGetError> {
        let count = |parts: u32| u64::from((self.read_format & parts).count_ones());
        let counters = if count(perf::PERF_FORMAT_GROUP) == 1 { body.try_get_u64_le()? } else { 1 };
        let times = perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING;
        skip(body, count(times), 8)?;
        skip(body, counters, 8 + 8 * count(perf::PERF_FORMAT_ID | perf::PERF_FORMAT_LOST))
    }
}

#[inline]
pub(crate) fn task(body: &mut &[u8]) -> Result<Task, TryGetError> {
    Ok(Task { pid: body.try_get_u32_le()?, tid: body.try_get_u32_le()?, generation: 0 })
}

/// Takes `count` items of `size` bytes off the front of `body`.
pub(crate) fn skip(body: &mut &[u8], count: u64, size: u64) -> Result<(), TryGetError> {
    take(body, count.saturating_mul(size)).map(drop)
}

pub(crate) fn take<'a>(body: &mut &'a [u8], size: u64) -> Result<&'a [u8], TryGetError> {
    let (requested, available) = (usize::try_from(size).unwrap_or(usize::MAX), body.len());
    body.split_off(..requested).ok_or(TryGetError { requested, available })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SAMPLE: RecordedSample = RecordedSample {
        origin: SampleId {
            task: Some(Task { pid: 11, tid: 12, generation: 0 }),
            time_ns: Some(13),
            cpu: Some(14),
        },
        ip: 15,
        address: 16,
        period: Some(20),
        weight: 17,
        source: DataSource(18),
        chain: &[0xff; 32],
    };
    const ID: u64 = 19;
    const FILLER: u64 = u64::MAX;

    /// [`SAMPLE`] as `perf_event_open(2)` lays it out, with `items` in each list.
    fn encode(layout: &SampleFormat, items: usize) -> Vec<u8> {
        let list = |words: usize| [vec![items as u64], vec![FILLER; words]].concat();
        let reads = |bit: u32| usize::from(layout.read_format >> bit & 1 != 0);
        let branches = |bit: u32| usize::from(layout.branch_format >> bit & 1 != 0);
        let (times, value) = (reads(0) + reads(1), 1 + reads(2) + reads(4));
        let fields = [
            (16, vec![ID]),
            (0, vec![15]),
            (1, vec![(12 << 32) + 11]),
            (2, vec![13]),
            (3, vec![16]),
            (6, vec![ID]),
            (9, vec![FILLER]),
            (7, vec![(FILLER << 32) + 14]),
            (8, vec![20]),
            (4, if reads(3) == 1 { list(times + items * value) } else { vec![0; times + value] }),
            (5, list(items)),
            (10, [vec![4 + 8 * items as u64], vec![FILLER; items]].concat()),
            (11, list(branches(17) + items * (3 + branches(19)))),
            (12, list(if items == 0 { 0 } else { layout.user_registers as usize })),
            (13, [vec![8 * items as u64], vec![FILLER; items + items.min(1)]].concat()),
            (14, vec![17]),
            (24, vec![(FILLER << 32) + 17]),
            (15, vec![18]),
        ];
        let present = fields.into_iter().filter(|(bit, _)| layout.has(1 << bit));
        present.flat_map(|(_, words)| words).flat_map(u64::to_le_bytes).collect()
    }

    prop_compose! {
        fn any_layout()(
            (fields, read_format, branch_format) in any::<(u32, u32, u32)>(),
            unused_weight in prop::sample::select(&[14, 24]),
            user_registers in 0..64_u32,
        ) -> SampleFormat {
            let fields = fields & !(1 << unused_weight);
            SampleFormat { fields, read_format, branch_format, user_registers, has_trailer: true }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn every_layout_gives_the_fields_that_it_has(layout in any_layout(), items in 0..4_usize) {
            let body = encode(&layout, items);
            let or_zero = |bits, value| if layout.has(bits) { value } else { 0 };
            let expected = RecordedSample {
                origin: SampleId {
                    task: SAMPLE.origin.task.filter(|_| layout.has(1 << 1)),
                    time_ns: SAMPLE.origin.time_ns.filter(|_| layout.has(1 << 2)),
                    cpu: SAMPLE.origin.cpu.filter(|_| layout.has(1 << 7)),
                },
                ip: or_zero(1, SAMPLE.ip),
                address: or_zero(1 << 3, SAMPLE.address),
                period: SAMPLE.period.filter(|_| layout.has(1 << 8)),
                weight: or_zero(1 << 14 | 1 << 24, SAMPLE.weight),
                source: DataSource(or_zero(1 << 15, SAMPLE.source.0)),
                chain: &SAMPLE.chain[..if layout.has(1 << 5) { 8 * items } else { 0 }],
            };
            prop_assert_eq!(layout.sample(&body), Ok(expected));
            if layout.has(1 << 6 | 1 << 16) {
                prop_assert_eq!(layout.id_of_sample(&body), Some(ID));
            }
            for length in 0..body.len() {
                prop_assert!(layout.sample(&body[..length]).is_err());
            }
        }

        #[test]
        fn what_follows_a_sample_does_not_change_it(layout in any_layout(), noise: Vec<u8>) {
            let _ = (layout.trailer(&noise), layout.id_of_other(&noise));
            if let Ok(sample) = layout.sample(&noise) {
                let longer = [&noise[..], &[0xff; 8]].concat();
                prop_assert_eq!(layout.sample(&longer), Ok(sample));
            }
        }
    }
}
