//! The bytes of events, samples and features.

use std::ops::Deref;

use super::{Compression, Fields, Format, IBS_PMU, LOAD_EVENT, Recording, SPE_PMU, Sample, Thread};

const IP_TID_TIME: u64 = 0x7;
const ADDRESS: u64 = 1 << 3;
const CALL_CHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const WEIGHT: u64 = 1 << 14;
const DATA_SRC: u64 = 1 << 15;
const IDENTIFIER: u64 = 1 << 16;
const WEIGHT_STRUCT: u64 = 1 << 24;

#[derive(Clone, Debug, Default)]
pub(super) struct Bytes(Vec<u8>);

impl Bytes {
    pub(super) fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn words(self, words: impl IntoIterator<Item = u64>) -> Self {
        words.into_iter().fold(self, |bytes, word| bytes.raw(&word.to_le_bytes()))
    }

    pub(super) fn halves(self, halves: impl IntoIterator<Item = u32>) -> Self {
        halves.into_iter().fold(self, |bytes, half| bytes.raw(&half.to_le_bytes()))
    }

    pub(super) fn ids(self, thread: Thread) -> Self {
        self.halves([thread.pid, thread.tid])
    }

    pub(super) fn name(self, name: &str) -> Self {
        self.raw(name.as_bytes()).raw(&[0]).padded()
    }

    pub(super) fn padded(mut self) -> Self {
        self.0.resize(self.len().next_multiple_of(8), 0);
        self
    }

    /// A string as features hold it.
    fn text(self, text: &str) -> Self {
        self.halves([64]).raw(text.as_bytes()).raw(&[0; 64][text.len()..])
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) fn record(kind: u32, misc: u16, body: &[u8]) -> Bytes {
    let size = u16::try_from(8 + body.len()).expect("a record has less than 64 KiB");
    Bytes::default().halves([kind]).raw(&misc.to_le_bytes()).raw(&size.to_le_bytes()).raw(body)
}

pub(super) fn attributes(format: Format, event: u64) -> Bytes {
    let (size, fields) = match format.fields {
        Fields::Usual => (128, ID | CPU | WEIGHT_STRUCT),
        Fields::Old => (112, ID | WEIGHT),
        Fields::Mixed if event == LOAD_EVENT => (128, IDENTIFIER | CPU | WEIGHT | CALL_CHAIN),
        Fields::Mixed => (128, IDENTIFIER | CPU | WEIGHT_STRUCT),
        Fields::NoMemory => (112, ID),
    };
    let (pmu, config) = match (format.midr, event) {
        (Some(_), _) => (SPE_PMU, 1),
        (None, _) if format.is_ibs => (IBS_PMU, 0),
        (None, LOAD_EVENT) if format.is_e_core => (10, 0x05d0),
        (None, _) if format.is_e_core => (10, 0x06d0),
        (None, LOAD_EVENT) => (4, 0x01cd),
        (None, _) => (4, 0x82d0),
    };
    let (at_a_frequency, with_trailers) = (1 << 10, 1 << 18);
    let memory = if format.fields == Fields::NoMemory { 0 } else { ADDRESS | DATA_SRC };
    let fields = IP_TID_TIME | memory | fields | if has_period(format) { PERIOD } else { 0 };
    let (rate, flags) = match format.fixed_periods {
        Some(periods) => (periods[usize::from(event != LOAD_EVENT)], with_trailers),
        None => (4000, at_a_frequency | with_trailers),
    };
    let words = [config, rate, fields, 4, flags];
    let mut bytes = Bytes::default().halves([pmu, size]).words(words);
    bytes.0.resize(size as usize, 0);
    bytes
}

/// perf leaves out a period that is fixed.
pub(super) fn has_period(format: Format) -> bool {
    format.fields == Fields::Usual && format.fixed_periods.is_none()
}

pub(super) fn sample(
    fields: Fields,
    event: u64,
    thread: Thread,
    time: u64,
    period: Option<u64>,
    sample: Sample,
) -> Bytes {
    let Sample { ip, address, data_src, weight } = sample;
    let start = Bytes(Vec::with_capacity(96)).words((fields == Fields::Mixed).then_some(event));
    let start = start.words([ip]).ids(thread).words([time]);
    let (cpu, other_latencies) = (thread.cpu.into(), 0x7_0005);
    let weighed = match fields {
        Fields::Usual => {
            start.words([address, event, cpu]).words(period).halves([weight, other_latencies])
        }
        Fields::Old => start.words([address, event, weight.into()]),
        Fields::Mixed if event == LOAD_EVENT => {
            // The marker of user space, the instruction, and a call that ends just before it.
            start.words([address, cpu, 3, 512_u64.wrapping_neg(), ip, ip, weight.into()])
        }
        Fields::Mixed => start.words([address, cpu]).halves([weight, other_latencies]),
        Fields::NoMemory => return start.words([event]),
    };
    weighed.words([data_src])
}

pub(super) fn trailer(fields: Fields, thread: Thread, time: u64) -> Bytes {
    let start = Bytes::default().ids(thread).words([time]);
    match fields {
        Fields::Usual => start.words([LOAD_EVENT, thread.cpu.into()]),
        Fields::Old | Fields::NoMemory => start.words([LOAD_EVENT]),
        Fields::Mixed => start.words([thread.cpu.into(), LOAD_EVENT]),
    }
}

/// Announces an SPE trace for each CPU.
pub(super) fn spe_info(first_midr: u64, other_midr: Option<u64>) -> Bytes {
    let (start, pmu) = (Bytes::default().words([4]), SPE_PMU.into());
    let Some(other_midr) = other_midr else { return start.words([pmu, 1]) };
    let (version, header_words, cpus) = (2, 4, Recording::CPUS.into());
    (0..cpus).fold(start.words([version, header_words, pmu, cpus]), |bytes, cpu| {
        let (magic, values, min_interval) = (0x1010_1010_1010_1010, 3, 256);
        let midr = if cpu == 0 { first_midr } else { other_midr };
        bytes.words([magic, cpu, values, midr, pmu, min_interval])
    })
}

/// Each with its number, in order.
pub(super) fn features(format: Format) -> Vec<(u64, Bytes)> {
    let new = Bytes::default;
    let (architecture, cpu_id) = match format.midr {
        Some(midr) => ("aarch64", format!("{midr:#018x}")),
        None if format.is_ibs => ("x86_64", "AuthenticAMD,25,17,1".into()),
        None => ("x86_64", "GenuineIntel,6,143,8".into()),
    };
    let node = |id, cpus| new().halves([id]).words([1 << 20, 1 << 19]).text(cpus);
    let mut features = vec![
        (6, new().text(format.architecture.unwrap_or(architecture))),
        (7, new().halves([Recording::CPUS; 2])),
        (9, new().text(&cpu_id)),
        (14, new().halves([2]).raw(&node(0, "0-1")).raw(&node(1, "2-3"))),
    ];
    if let Some(line_size) = format.line_size {
        let (version, caches, level, sets, ways) = (1, 1, 1, 64, 8);
        let numbers = new().halves([version, caches, level, line_size, sets, ways]);
        features.push((20, numbers.text("Data").text("64K").text("0")));
    }
    if format.compression != Compression::None {
        let (version, zstd, level, ratio, buffer_size) = (0, 1, 1, 4, 1 << 20);
        features.push((27, new().halves([version, zstd, level, ratio, buffer_size])));
    }
    features
}
