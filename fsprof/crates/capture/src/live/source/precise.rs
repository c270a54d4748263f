//! What the `pebs` and `ibs` sources share: events whose samples carry their own address.

use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use fsprof_profile::{Run, Source};
use perf_event_open_sys::bindings as abi;

use super::rate::Rate;
use super::sampler::Sampler;
use super::self_test;
use super::throttle::Throttle;
use crate::live::bpf::Bpf;
use crate::live::scope::EventScope;
use crate::live::sideband::Sideband;
use crate::perf::{Attributes, Event, Record, Ring};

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
            };
            add_events(&mut opened, scope).map(|()| opened)
        };
        self_test::ensure_samples(&scope.cpus, |scope| open(scope, TRIAL_HZ)?.listen())?;
        // An overflow is taken to cost what a timer's interrupt does.
        open(scope, rate.hz()?)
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
        self.sampling_events().chain(&self.leaders).try_for_each(Event::enable)
    }

    /// Makes `event` one of so many `events` that sample each CPU.
    ///
    /// At a fixed period PEBS would gather samples in batches, of which BPF sees only the last.
    pub(crate) fn sampling(&self, mut event: Attributes, events: u32) -> Attributes {
        let fields = abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_ADDR
            | abi::PERF_SAMPLE_DATA_SRC
            | abi::PERF_SAMPLE_WEIGHT_STRUCT;
        event.sample_type = fields.into();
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

    fn start(&mut self, bpf: &mut Bpf, sideband: &Sideband) -> Result<()> {
        if let Some(id) = self.cgroup_id {
            bpf.restrict_to_cgroup(id)?;
        }
        let failure = || format!("cannot start {}; try --source timer", self.source.name());
        for (name, events) in
            [("on_hardware", &self.events), ("on_hardware_store", &self.store_events)]
        {
            for (cpu, event) in events {
                let attached = event.attach(bpf.program(name)?.as_fd());
                attached
                    .and_then(|()| sideband.redirect_throttles(*cpu, event))
                    .with_context(failure)?;
            }
        }
        self.enable().with_context(failure)
    }
}
