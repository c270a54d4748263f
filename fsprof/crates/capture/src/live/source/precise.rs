//! What the `pebs` and `ibs` sources share: events whose samples carry their own address.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use fsprof_profile::{Run, Source};
use perf_event_open_sys::bindings as abi;

use super::rate::Rate;
use super::sample_rings::SampleRings;
use super::sampler::{Sampler, TraceEvent};
use super::self_test;
use super::throttle::Throttle;
use crate::live::bpf::Bpf;
use crate::live::scope::{self, EventScope};
use crate::live::sideband::Sideband;
use crate::perf::{Attributes, Event, Record, Ring, sample};

/// What `perf record` samples at.
const TRIAL_HZ: u32 = 4000;

pub(crate) struct PreciseSampler {
    pub source: Source,
    pub reports_hitm: bool,
    /// Of all of a CPU's events together, before the kernel's limit.
    wanted_hz: u32,
    throttle: Throttle,
    /// Each with its CPU.
    pub events: Vec<(u32, Event)>,
    /// Those that count only stores.
    pub(crate) store_events: Vec<(u32, Event)>,
    /// Events that give no samples, but must count for those that do.
    pub(crate) leaders: Vec<Event>,
    /// Set if the events see every task, so that BPF has to pick those of the target's cgroup.
    pub(crate) cgroup_id: Option<u64>,
    in_rings: bool,
    /// Those of `events` and of `store_events`, unless BPF takes the samples.
    rings: Vec<SampleRings>,
    starts_by_itself: bool,
}

impl PreciseSampler {
    /// Has `add_events` open the events on `scope`, once a trial has shown that they give samples.
    pub(crate) fn open(
        source: Source,
        scope: &EventScope,
        rate: Rate,
        add_events: impl Fn(&mut Self, &EventScope) -> Result<()> + Sync,
    ) -> Result<Self> {
        let open = |scope: &EventScope, wanted_hz| {
            let mut opened = Self {
                source,
                reports_hitm: true,
                wanted_hz,
                throttle: Throttle::of_this_kernel(),
                events: Vec::new(),
                store_events: Vec::new(),
                leaders: Vec::new(),
                cgroup_id: None,
                in_rings: scope.in_rings,
                rings: Vec::new(),
                starts_by_itself: scope.starts_by_itself(),
            };
            add_events(&mut opened, scope).map(|()| opened)
        };
        self_test::ensure_samples(scope, &scope.cpus, |scope| open(scope, TRIAL_HZ)?.listen())?;
        // An overflow is taken to cost what a timer's interrupt does.
        let mut opened = open(scope, rate.hz()?)?;
        let flow = opened.rate_hz() as usize * sample::BYTES_WITH_ACCESS;
        for events in [&opened.events, &opened.store_events].into_iter().filter(|_| scope.in_rings)
        {
            opened
                .rings
                .push(SampleRings::open(&scope.cpus, events, flow).map_err(scope::explain)?);
        }
        Ok(opened)
    }

    /// Starts the events without BPF. The function tells whether a sample has come.
    fn listen(self) -> Result<impl FnMut() -> bool + use<>> {
        let ring = |event| Ring::map(event, rustix::param::page_size());
        let mut rings = self.sampling_events().map(ring).collect::<Result<Vec<_>, _>>()?;
        self.enable()?;
        Ok(move || {
            let mut has_sample = false;
            for ring in &mut rings {
                ring.read(|record| has_sample |= self.is_proper_sample(&record));
            }
            has_sample
        })
    }

    /// A counter can overflow without PEBS, and then gives no address. Most of IBS's have none.
    fn is_proper_sample(&self, record: &Record<'_>) -> bool {
        let has_address = record.body.get(8..16).is_some_and(|address| address != [0; 8]);
        record.kind == abi::PERF_RECORD_SAMPLE && (has_address || self.source == Source::Ibs)
    }

    fn sampling_events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().chain(&self.store_events).map(|(_, event)| event)
    }

    fn enable(&self) -> io::Result<()> {
        let all = self.sampling_events().chain(&self.leaders);
        all.filter(|_| !self.starts_by_itself).try_for_each(Event::enable)
    }

    /// Makes `event` one of so many `events` that sample each CPU.
    ///
    /// At a fixed period PEBS would gather samples in batches, of which BPF sees only the last.
    pub(crate) fn sampling(&self, mut event: Attributes, events: u32) -> Attributes {
        let fields = abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_ADDR
            | abi::PERF_SAMPLE_DATA_SRC
            | abi::PERF_SAMPLE_WEIGHT;
        event.sample_type = fields.into();
        if self.in_rings {
            sample::ask_for_access(&mut event);
        }
        event.set_freq(1);
        event.__bindgen_anon_1.sample_freq = self.rate_hz().div_ceil(events).into();
        event
    }
}

impl Sampler for PreciseSampler {
    fn describe(&self, run: &mut Run) {
        (run.source, run.frequency_hz) = (self.source, Some(self.rate_hz()));
        run.reports_hitm = self.reports_hitm;
    }

    fn notes(&self) -> Vec<String> {
        self.throttle.note(self.wanted_hz).into_iter().collect()
    }

    fn rate_hz(&self) -> u32 {
        self.wanted_hz.min(self.throttle.most_hz())
    }

    fn start(&mut self, bpf: Option<&mut Bpf>, sideband: &Sideband) -> Result<()> {
        let failure = || format!("cannot start {}; try --source timer", self.source.name());
        let Some(bpf) = bpf else { return self.enable().with_context(failure) };
        if let Some(id) = self.cgroup_id {
            bpf.restrict_to_cgroup(id)?;
        }
        let any = if self.cgroup_id.is_some() { "on_hardware_in_cgroup" } else { "on_hardware" };
        for (name, events) in [(any, &self.events), ("on_hardware_store", &self.store_events)] {
            for (cpu, event) in events {
                let attached = event.attach(bpf.program(name)?.as_fd());
                attached
                    .and_then(|()| sideband.redirect_throttles(*cpu, event))
                    .with_context(failure)?;
            }
        }
        self.enable().with_context(failure)
    }

    fn read(&mut self, visit: &mut dyn FnMut(TraceEvent)) -> usize {
        let read = |(rings, is_store): (&mut SampleRings, bool)| {
            rings.read(visit, |sample| sample.access(is_store).map(TraceEvent::Entry))
        };
        self.rings.iter_mut().zip([false, true]).map(read).sum()
    }

    fn max_read_interval(&self) -> Duration {
        self.rings.iter().map(SampleRings::max_read_interval).min().unwrap_or(Duration::MAX)
    }
}
