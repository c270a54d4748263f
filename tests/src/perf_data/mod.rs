//! Writes `perf.data` files with chosen memory samples, for perf and fsprof both to read.
//!
//! It shares no code with fsprof's reader, so perf is the judge of what it writes.

mod container;
mod encode;

use std::path::Path;

use anyhow::Result;

use self::container::Container;
use self::encode::Bytes;

const USER_MODE: u16 = 2;
const KERNEL_MODE: u16 = 1;
const GUEST_USER_MODE: u16 = 5;
/// The ids of the two events: one for loads, one for stores and everything else.
const LOAD_EVENT: u64 = 100;
const STORE_EVENT: u64 = 200;
const SPE_PMU: u32 = 8;
const IBS_PMU: u32 = 11;

/// One of the ways in which perf can write the same samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Format {
    pub transport: Transport,
    pub compression: Compression,
    pub fields: Fields,
    /// Makes it an Arm SPE recording from this kind of core.
    pub midr: Option<u64>,
    /// The kind of every core but the first. Only the second version of the trace can tell it.
    pub other_midr: Option<u64>,
    /// Lists a cache with lines of this many bytes.
    pub line_size: Option<u32>,
    /// The periods of the load event and the store event. Without them, both have a frequency.
    pub fixed_periods: Option<[u64; 2]>,
    /// Gives the events the codes of an Intel E-core.
    pub is_e_core: bool,
    /// Makes it an IBS recording from a Zen 4.
    pub is_ibs: bool,
    /// What `uname -m` said, if not what the events imply.
    pub architecture: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    #[default]
    File,
    Pipe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Zstd,
    /// As from perf 6.16 on.
    AlignedZstd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fields {
    /// What `perf c2c record` takes today.
    #[default]
    Usual,
    /// No CPU, a plain weight, and the short attributes of perf 4.4.
    Old,
    /// Call chains for the load event alone, so that each event has its own layout.
    Mixed,
    /// What a plain `perf record` takes: nothing about memory.
    NoMemory,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub ip: u64,
    pub address: u64,
    pub data_src: u64,
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping<'a> {
    pub start: u64,
    pub size: u64,
    pub offset: u64,
    pub path: &'a str,
    pub inode: u64,
    /// As in `/proc/PID/maps`: `rw-p`.
    pub mode: &'a str,
}

/// A recording under way, on four CPUs in two nodes. Each record comes after the one before.
pub struct Recording {
    container: Container,
    format: Format,
    /// The time of the next record, which a test may set back.
    pub now_ns: u64,
    /// The period of the next samples, if their fields include one.
    pub period: u64,
    /// By CPU, the bytes of trace so far.
    traced: [u64; Recording::CPUS as usize],
}

impl Recording {
    pub const CPUS: u32 = 4;
    const STEP_NS: u64 = 10_000;

    pub fn create(path: &Path, format: Format) -> Result<Self> {
        let container = Container::create(path, format)?;
        let mut recording =
            Self { container, format, now_ns: 1_000_000_000, period: 1, traced: [0; _] };
        if let Some(midr) = format.midr {
            let ticks_are_nanoseconds = Bytes::default().words([0, 1, 0]);
            recording.container.tool_record(79, &ticks_are_nanoseconds, &[])?;
            recording.container.tool_record(70, &encode::spe_info(midr, format.other_midr), &[])?;
        }
        Ok(recording)
    }

    pub fn exec(&mut self, thread: Thread, name: &str) -> Result<()> {
        self.announce(thread, 3, 1 << 13, Bytes::default().ids(thread).name(name))
    }

    /// Starts a thread, or a process if the pids differ.
    pub fn fork(&mut self, parent: Thread, child: Thread) -> Result<()> {
        let ids = Bytes::default().halves([child.pid, parent.pid, child.tid, parent.tid]);
        self.announce(parent, 7, 0, ids.words([self.now_ns]))
    }

    pub fn map(&mut self, thread: Thread, mapping: Mapping<'_>) -> Result<()> {
        let Mapping { start, size, offset, path, inode, mode } = mapping;
        let has = |letter| u32::from(mode.contains(letter));
        let protection = has('r') | has('w') << 1 | has('x') << 2;
        let body = Bytes::default().ids(thread).words([start, size, offset]);
        let body = body.halves([0, u32::from(inode != 0)]).words([inode, 0]);
        let body = body.halves([protection, has('s') | has('p') << 1]).name(path);
        let is_data = if mode.contains('x') { 0 } else { 1 << 13 };
        self.announce(thread, 10, USER_MODE | is_data, body)
    }

    pub fn build_id(&mut self, path: &str, id: &[u8]) {
        self.container.build_id(path, id);
    }

    pub fn lose(&mut self, thread: Thread, samples: u64) -> Result<()> {
        self.announce(thread, 2, 0, Bytes::default().words([LOAD_EVENT, samples]))
    }

    /// Says that so many samples were lost, or else left out by `perf record --filter`.
    pub fn skip(&mut self, thread: Thread, samples: u64, by_filter: bool) -> Result<()> {
        self.announce(thread, 13, u16::from(by_filter) << 15, Bytes::default().words([samples]))
    }

    /// Makes `next` the thread that runs on its CPU.
    pub fn switch_to(&mut self, next: Thread) -> Result<()> {
        let idle = Thread { pid: 0, tid: 0, ..next };
        self.announce(idle, 15, 1 << 13, Bytes::default().ids(next))
    }

    pub fn sample(&mut self, thread: Thread, sample: Sample) -> Result<()> {
        let event = if sample.data_src & 2 == 0 { STORE_EVENT } else { LOAD_EVENT };
        let mode = if sample.ip.cast_signed() < 0 { KERNEL_MODE } else { USER_MODE };
        self.sample_of(event, mode, thread, sample)
    }

    /// A sample of the store event, whatever its `data_src` says.
    pub fn store(&mut self, thread: Thread, sample: Sample) -> Result<()> {
        self.sample_of(STORE_EVENT, USER_MODE, thread, sample)
    }

    /// A load of the virtual machine that `thread` runs.
    pub fn guest_load(&mut self, thread: Thread, sample: Sample) -> Result<()> {
        self.sample_of(LOAD_EVENT, GUEST_USER_MODE, thread, sample)
    }

    fn sample_of(&mut self, event: u64, mode: u16, thread: Thread, sample: Sample) -> Result<()> {
        let period = encode::has_period(self.format).then_some(self.period);
        let body = encode::sample(self.format.fields, event, thread, self.tick(), period, sample);
        self.container.kernel_record(9, mode, &body)
    }

    /// Adds SPE packets, and the timestamp that ends their record.
    pub fn trace(&mut self, cpu: u32, packets: &[u8]) -> Result<()> {
        let trace = Bytes::default().raw(packets).raw(&[0x71]).words([self.tick()]);
        self.raw_trace(cpu, &trace)
    }

    /// Adds one stretch of trace, in which the hardware lost data between `before` and `after`.
    pub fn broken_trace(&mut self, thread: Thread, before: &[u8], after: &[u8]) -> Result<()> {
        let (offset, partial) = (self.traced[thread.cpu as usize], 4);
        let flagged = Bytes::default().words([offset, before.len() as u64, partial]);
        self.announce(thread, 11, 0, flagged)?;
        self.raw_trace(thread.cpu, &[before, after].concat())
    }

    fn raw_trace(&mut self, cpu: u32, bytes: &[u8]) -> Result<()> {
        let (trace, traced) =
            (Bytes::default().raw(bytes).padded(), &mut self.traced[cpu as usize]);
        let header = Bytes::default().words([trace.len() as u64, *traced, 0]);
        *traced += trace.len() as u64;
        self.container.tool_record(71, &header.halves([cpu, u32::MAX, cpu, 0]), &trace)
    }

    /// Announces an Intel PT trace, and adds these bytes of it.
    pub fn branch_trace(&mut self, bytes: &[u8]) -> Result<()> {
        let intel_pt = 1;
        self.container.tool_record(70, &Bytes::default().words([intel_pt]), &[])?;
        let header = Bytes::default().words([bytes.len() as u64, 0, 0]).halves([0, u32::MAX, 0, 0]);
        self.container.tool_record(71, &header, bytes)
    }

    /// Says that the hardware has written `size` bytes of trace, with these `PERF_AUX_FLAG_*`.
    pub fn flag_trace(&mut self, thread: Thread, size: u64, flags: u64) -> Result<()> {
        let offset = 0;
        self.announce(thread, 11, 0, Bytes::default().words([offset, size, flags]))
    }

    /// Marks that all CPUs' buffers have been copied once more.
    pub fn end_round(&mut self) -> Result<()> {
        self.container.tool_record(68, &[], &[])
    }

    pub fn finish(self) -> Result<()> {
        self.container.finish()
    }

    fn announce(&mut self, thread: Thread, kind: u32, misc: u16, body: Bytes) -> Result<()> {
        let trailer = encode::trailer(self.format.fields, thread, self.tick());
        self.container.kernel_record(kind, misc, &body.raw(&trailer))
    }

    fn tick(&mut self) -> u64 {
        self.now_ns += Self::STEP_NS;
        self.now_ns - Self::STEP_NS
    }
}
