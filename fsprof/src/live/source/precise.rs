//! What the `pebs` and `ibs` sources share: events whose samples carry their own address.

use std::fs;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as abi;

use super::{Rate, Sampler};
use crate::live::bpf::Bpf;
use crate::live::sideband::Sideband;
use crate::perf::{Attributes, Event};
use crate::profile::{Run, Source};

/// The kernel lowers this by itself when interrupts take long, and refuses any higher frequency.
const MOST_HZ: &str = "/proc/sys/kernel/perf_event_max_sample_rate";

pub struct Precise {
    pub source: Source,
    pub reports_hitm: bool,
    /// Of all of a CPU's events together.
    pub rate_hz: u32,
    /// Each with its CPU.
    pub events: Vec<(u32, Event)>,
    /// Events that give no samples, but must count for those that do.
    pub leaders: Vec<Event>,
    /// Set if the events see every task, so that BPF has to pick those of the target's cgroup.
    pub cgroup_id: Option<u64>,
}

impl Precise {
    /// A source that has no events yet.
    pub fn new(source: Source, rate: Rate) -> Result<Self> {
        let most_hz = fs::read_to_string(MOST_HZ).ok().and_then(|text| text.trim().parse().ok());
        // An overflow is taken to cost what a timer's interrupt does.
        let affordable_hz = 1_000_000_000 / rate.period()?.as_nanos().max(1);
        Ok(Self {
            source,
            reports_hitm: true,
            rate_hz: u32::try_from(affordable_hz)?.min(most_hz.unwrap_or(u32::MAX)),
            events: Vec::new(),
            leaders: Vec::new(),
            cgroup_id: None,
        })
    }

    /// Makes `event` one of so many `events` that sample each CPU.
    ///
    /// At a fixed period PEBS would gather samples in batches, of which BPF sees only the last.
    pub fn sampling(&self, mut event: Attributes, events: u32) -> Attributes {
        let fields = abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_ADDR
            | abi::PERF_SAMPLE_DATA_SRC
            | abi::PERF_SAMPLE_WEIGHT_STRUCT;
        event.sample_type = fields.into();
        event.set_freq(1);
        event.__bindgen_anon_1.sample_freq = self.rate_hz.div_ceil(events).into();
        event
    }
}

impl Sampler for Precise {
    fn describe(&self, run: &mut Run) {
        (run.source, run.frequency_hz) = (self.source, Some(self.rate_hz));
        run.reports_hitm = self.reports_hitm;
    }

    fn rate_hz(&self) -> u32 {
        self.rate_hz
    }

    fn start(&mut self, bpf: &mut Bpf, sideband: &Sideband) -> Result<()> {
        if let Some(id) = self.cgroup_id {
            bpf.confine(id)?;
        }
        let program = bpf.program("on_hardware")?;
        let start = |(cpu, event): &(u32, Event)| {
            event.attach(program.as_fd())?;
            sideband.adopt(*cpu, event)?;
            event.enable()
        };
        (self.events.iter().try_for_each(start))
            .and_then(|()| self.leaders.iter().try_for_each(Event::enable))
            .with_context(|| format!("cannot start {}; try --source timer", self.source.name()))
    }
}
