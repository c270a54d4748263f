//! The `spe` source: Arm's samples of loads and stores, which each CPU writes to a buffer itself.
//!
//! No sample raises an interrupt, so no BPF program could see one. They are decoded here instead.

mod batch;
mod period;
#[cfg(test)]
mod tests;

use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use fsprof_profile::{Run, Source};

use self::batch::BatchContext;
use self::period::SpePeriod;
use super::pmu::Pmu;
use super::rate::Rate;
use super::sampler::{Sampler, TraceEvent};
use super::self_test;
use crate::live::bpf::{Bpf, ring_bytes};
use crate::live::scope::EventScope;
use crate::live::sideband::Sideband;
use crate::live::{machine, procfs};
use crate::perf::{self, Attributes, ClockReader, ClockReading, Event, TraceRings};
use crate::spe::CoreFamily;

/// A machine has one for each kind of core.
const PMU_PREFIX: &str = "arm_spe_";
/// A period without jitter can lock onto a loop, and a Neoverse N1 favours the targets of branches
/// (erratum 1694299). `min_latency` stays 0: it would also filter out the stores.
const TERMS: &str = "load_filter,store_filter,ts_enable,jitter";
const USUAL_RECORD_BYTES: usize = 64;
/// Room for 4,000 context switches.
const RING_BYTES: usize = 256 << 10;
/// Drains come soon enough to find the buffers this full.
const WANTED_FULLNESS: f64 = 0.25;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct Spe {
    units: Vec<CpuTrace>,
    cpus_without: usize,
    pace: SpePeriod,
    clock_reader: ClockReader,
    clocks: ClockReading,
    knows_global_ids: bool,
    is_running: bool,
    last_read_ns: u64,
    lasts: Duration,
}

/// One CPU's share.
struct CpuTrace {
    cpu: u32,
    core: CoreFamily,
    event: Event,
    rings: TraceRings,
}

/// `None` if the machine has no SPE.
pub(crate) fn open(scope: &EventScope, rate: Rate) -> Result<Option<Spe>> {
    let pmus = Pmu::starting_with(PMU_PREFIX);
    if pmus.is_empty() {
        return Ok(None);
    }
    ensure!(scope.tasks.is_none(), "it takes root, or CAP_PERFMON");
    let min_interval = pmus.iter().filter_map(|pmu| pmu.capability("min_interval")).max();
    let pace = SpePeriod::new(period::rate_hz(rate, scope.cpus.len()), min_interval.unwrap_or(0));
    let explain = |error| match errno(&error) {
        Some(libc::EBUSY) => anyhow!("another profiler is using it"),
        _ => error,
    };
    ensure_sampling(&pmus, scope, min_interval.unwrap_or(0)).map_err(explain)?;
    let units = match open_units(&pmus, scope, &pace, 1) {
        // The buffers are locked memory, of which only `CAP_IPC_LOCK` gives any amount.
        Err(error) if matches!(errno(&error), Some(libc::EPERM | libc::ENOMEM)) => {
            open_units(&pmus, scope, &pace, 8)
        }
        outcome => outcome,
    };
    let units = units.map_err(explain)?;
    ensure!(!units.is_empty(), "none of its CPUs is online");
    let clock_reader = ClockReader::open()?;
    Ok(Some(Spe {
        cpus_without: scope.cpus.len().saturating_sub(units.len()),
        units,
        pace,
        clocks: clock_reader.clocks().context("the kernel cannot convert its timestamps")?,
        clock_reader,
        knows_global_ids: procfs::own_pid_namespace()? == 0,
        is_running: false,
        last_read_ns: 0,
        lasts: Duration::MAX,
    }))
}

/// Fails unless a CPU writes a record at the shortest period.
fn ensure_sampling(pmus: &[Pmu], scope: &EventScope, min_interval: u64) -> Result<()> {
    let cpus: Result<Vec<_>> = pmus.iter().map(|pmu| pmu.cpus_among(&scope.cpus)).collect();
    self_test::ensure_samples(scope, &cpus?.concat(), |scope| {
        let mut units = open_units(pmus, scope, &SpePeriod::shortest(min_interval), 8)?;
        units.iter().try_for_each(|unit| unit.event.enable())?;
        Ok(move || {
            units.iter_mut().any(|CpuTrace { event, rings, .. }| {
                _ = event.disable();
                let has_records = rings.take().trace.iter().any(|&byte| byte != 0);
                _ = event.enable();
                has_records
            })
        })
    })
}

fn errno(error: &anyhow::Error) -> Option<i32> {
    error.downcast_ref::<io::Error>()?.raw_os_error()
}

/// With buffers that are `thrift` times smaller than they should be.
fn open_units(
    pmus: &[Pmu],
    scope: &EventScope,
    pace: &SpePeriod,
    thrift: usize,
) -> Result<Vec<CpuTrace>> {
    let two_seconds = (pace.rate_hz as usize).saturating_mul(2 * USUAL_RECORD_BYTES);
    let trace_bytes = two_seconds.clamp(64 << 10, 4 << 20).next_power_of_two();
    let [record_bytes, trace_bytes] =
        [RING_BYTES, trace_bytes].map(|wanted| ring_bytes(wanted, scope.cpus.len()));
    let mut units = Vec::new();
    for pmu in pmus {
        let attributes = attributes(pmu, pace.period)?;
        for cpu in pmu.cpus_among(&scope.cpus)? {
            let event = Event::open(&attributes, scope.on(cpu), None)
                .with_context(|| format!("CPU {cpu}"))?;
            let rings = TraceRings::map(&event, record_bytes / thrift, trace_bytes / thrift)
                .context("cannot map its buffers (see `ulimit -l`)")?;
            units.push(CpuTrace { cpu, core: core_of(cpu), event, rings });
        }
    }
    Ok(units)
}

fn attributes(pmu: &Pmu, period: u64) -> Result<Attributes> {
    let mut attributes = pmu.attributes(TERMS)?;
    attributes.__bindgen_anon_1.sample_period = period;
    // Even where samples name their thread, only these records name its process.
    attributes.set_context_switch(1);
    attributes.set_sample_id_all(1);
    attributes.sample_type = batch::TRAILER.into();
    perf::keep_scheduler_time(&mut attributes);
    Ok(attributes)
}

fn core_of(cpu: u32) -> CoreFamily {
    let text = fs::read_to_string(machine::directory(cpu).join("regs/identification/midr_el1"));
    let midr = text.ok().and_then(|it| u64::from_str_radix(it.trim().strip_prefix("0x")?, 16).ok());
    midr.map_or(CoreFamily::Unknown, CoreFamily::of_midr)
}

impl Sampler for Spe {
    fn describe(&self, run: &mut Run) {
        (run.source, run.frequency_hz) = (Source::Spe, Some(self.pace.rate_hz));
        run.reports_hitm = self.units.iter().all(|unit| unit.core.reports_hitm());
        run.reports_peer = self.units.iter().all(|unit| unit.core.reports_peer());
    }

    fn notes(&self) -> Vec<String> {
        let unsampled = (self.cpus_without > 0).then(|| {
            format!(
                "{} of the CPUs have no SPE, and were not sampled: use --source timer for all.",
                self.cpus_without
            )
        });
        unsampled
            .into_iter()
            .chain(CoreFamily::note(self.units.iter().map(|unit| unit.core)))
            .collect()
    }

    fn rate_hz(&self) -> u32 {
        self.pace.rate_hz
    }

    fn bpf_rate_hz(&self) -> u32 {
        0
    }

    fn start(&mut self, _: Option<&mut Bpf>, _: &Sideband) -> Result<()> {
        (self.is_running, self.last_read_ns) = (true, perf::now_ns());
        let started = self.units.iter().try_for_each(|unit| unit.event.enable());
        started.context("cannot start spe; try --source timer")
    }

    fn stop(&mut self) {
        self.is_running = false;
    }

    fn read(&mut self, visit: &mut dyn FnMut(TraceEvent)) -> usize {
        self.clocks = self.clock_reader.clocks().unwrap_or(self.clocks);
        let since_ns = std::mem::replace(&mut self.last_read_ns, perf::now_ns());
        let (mut bytes, mut most_samples, mut fullness) = (0, 0, 0.0);
        for CpuTrace { cpu, core, event, rings } in &mut self.units {
            // The hardware publishes nothing until it stops. Enabling the event again also ends
            // the pause that follows a full buffer. Both can fail only on a CPU that has gone.
            _ = event.disable();
            let batch = rings.take();
            if self.is_running {
                _ = event.enable();
            }
            let setting = BatchContext {
                cpu: *cpu,
                core: *core,
                clocks: self.clocks,
                period: self.pace.period,
                span_ns: since_ns..=perf::now_ns(),
                process_of: self.knows_global_ids.then_some(procfs::process_of),
            };
            most_samples = batch::decode(&batch, &setting, visit).max(most_samples);
            (bytes, fullness) = (bytes + batch.bytes(), batch.fullness().max(fullness));
        }
        let elapsed = Duration::from_nanos(self.last_read_ns - since_ns);
        let lasts = Duration::try_from_secs_f64(elapsed.as_secs_f64() * WANTED_FULLNESS / fullness);
        self.lasts = lasts.unwrap_or(Duration::MAX).max(SHORTEST_INTERVAL);
        if let Some(period) = self.pace.observe(most_samples, elapsed) {
            self.units.iter().for_each(|unit| _ = unit.event.set_period(period));
        }
        bytes
    }

    fn max_read_interval(&self) -> Duration {
        self.lasts
    }
}
