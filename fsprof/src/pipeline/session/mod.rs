//! One live run: what it holds open, and the windows of time that it reports on.

mod allocations;
mod counting;
mod drain;
mod members;
mod moves;
mod opening;
mod pending;
mod remaps;
mod scope_monitor;
mod upkeep;
mod wakeup;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fsprof_analysis::tally::{Counts, Limits, Tally};
use fsprof_capture::container::ContainerTasks;
use fsprof_capture::live::bpf::{Bpf, Sizes};
use fsprof_capture::live::caches::CacheTimer;
use fsprof_capture::live::files::ProcessBinaries;
use fsprof_capture::live::kernel_modules::{KernelModules, kernel_mapping};
use fsprof_capture::live::scope::EventScope;
use fsprof_capture::live::sideband::Sideband;
use fsprof_capture::live::source::{Rate, Sampler};
use fsprof_capture::live::stack_timer::StackTimer;
use fsprof_capture::live::target::Target;
use fsprof_capture::live::wait_sampler::WaitSampler;
use fsprof_capture::live::{machine, source, target};
use fsprof_profile::{Run, Source};
use fsprof_runtimes::Runtimes;
use rustc_hash::FxHashMap;

use self::allocations::Allocations;
use self::drain::{FIRST_INTERVAL, LOOK_PAUSES};
use self::members::TargetProcesses;
use self::pending::PendingEvent;
use self::remaps::Remaps;
use self::scope_monitor::ScopeMonitor;
use self::wakeup::SidebandWakeup;
use super::late_memory::LateMemory;
use super::measured::MeasuredProfile;
use super::recipes::Recipes;
use super::stacks::StackSampler;
use super::watch::Watcher;

/// Below every symbol.
const KERNEL_START: u64 = 1 << 63;
const SHORTEST_SLOT_NS: u64 = 1 << 21;
const NOTICEABLE_NS: u64 = 50_000_000;
const BRIEF_THREADS: &str = "Many threads end before their own timer has fired, so much of their \
    time has no samples: raise --frequency, or run fsprof with sudo.";
const EMULATED: &str =
    "The CPUs are emulated and have no caches, so costs and savings say nothing of a real machine.";

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) target: Target,
    /// `None` takes the best that opens.
    pub(crate) source: Option<Source>,
    pub(crate) rate: Rate,
    pub(crate) watch: bool,
    /// Whether aligned pairs of lines are judged as one.
    pub(crate) in_pairs: bool,
    /// Whether the allocators of the listed processes, or of the command, are probed.
    pub(crate) allocations: bool,
}

/// Everything that it has put into the kernel goes when it is dropped, or when fsprof dies.
pub(crate) struct Session {
    /// `None` once sampling has stopped.
    sampler: Option<Box<dyn Sampler>>,
    is_paused: bool,
    watcher: Option<Watcher>,
    stack_sampler: StackSampler,
    stack_timer: Option<StackTimer>,
    allocations: Option<Allocations>,
    /// The hardware sources measure latencies by themselves.
    cache_timer: Option<CacheTimer>,
    wait_sampler: WaitSampler,
    /// When both are due again, and the pause after that.
    next_look: (Instant, Duration),
    rate: Rate,
    scope: EventScope,
    scope_monitor: ScopeMonitor,
    sideband: Sideband,
    wakeup: SidebandWakeup,
    /// `None` if the samples come through perf rings.
    bpf: Option<Bpf>,
    late_memory: LateMemory,
    samples_by_cpu: FxHashMap<u32, u64>,
    recipes: Recipes,
    runtimes: Runtimes,
    remaps: Remaps,
    kernel_modules: KernelModules,
    /// Where a kernel module was loaded since the last drain. Samples there may be of another.
    just_loaded: Range<u64>,
    members: TargetProcesses,
    ends_with_members: bool,
    container_tasks: ContainerTasks,
    tally: Tally,
    run: Run,
    /// Those that hold for every window.
    notes: Vec<String>,
    /// What came after the last drain began, and may yet be preceded by something.
    waiting: Vec<(u64, PendingEvent)>,
    bytes_drained: u64,
    recipe_failures: u64,
    window_start: Instant,
    last_drain: Instant,
    interval: Duration,
}

impl Session {
    pub(crate) fn start(options: &Options) -> Result<Self> {
        Self::start_with(options, None).or_else(|error| match opening::obstacle_to_bpf(&error) {
            Some(obstacle) if options.allocations => bail!(
                "--allocations needs BPF ({obstacle}): run fsprof with sudo, on Linux 5.15 or later with BTF"
            ),
            Some(obstacle) => Self::start_with(options, Some(obstacle)),
            None => Err(error),
        })
    }

    fn start_with(options: &Options, without_bpf: Option<&str>) -> Result<Self> {
        let note_on_hidden = options.target.check_visible()?;
        let (scope_monitor, scope, sideband) =
            opening::listen(&options.target, without_bpf.is_some())?;
        let (mut sampler, fallback_reason) = source::open(options.source, &scope, options.rate)?;
        let (line_size, note_on_lines) = machine::line_size(options.in_pairs);
        let mut run = Run { fallback_reason, line_size, cpus: scope.topology(), ..Run::default() };
        run.emulated = machine::is_emulated();
        (run.without_bpf, run.per_task) = (without_bpf.map(Into::into), scope.tasks.is_some());
        sampler.describe(&mut run);
        let mut notes = sampler.notes();
        notes.extend([note_on_hidden, note_on_lines].into_iter().flatten());
        notes.extend(run.emulated.then(|| EMULATED.into()));
        // A slot is about one period, so that two busy CPUs are both sampled in most.
        let slot_ns = (750_000_000 / u64::from(sampler.rate_hz().max(1)))
            .next_power_of_two()
            .max(SHORTEST_SLOT_NS);
        // Those that start once fsprof listens are announced.
        let listed = options.target.listed().map(target::with_descendants);
        let listed = listed.as_deref();
        let sizes = Sizes::new(scope.cpus.len(), sampler.bpf_rate_hz());
        let sizes = if options.allocations { sizes.with_allocations() } else { sizes };
        let load = || Bpf::load(sizes, slot_ns.ilog2(), listed.map(|it| (it, sideband.since_ns())));
        let mut bpf = without_bpf.is_none().then(load).transpose()?;
        if let Some(bpf) = &mut bpf {
            bpf.ledgers.share_among(&scope.cpus);
        }

        let limits = Limits::live(scope.cpus.len());
        let files = ProcessBinaries::new(bpf.as_mut().and_then(|bpf| bpf.kernel_memory().ok()));
        let mut tally = Tally::new(run.line_size, slot_ns, limits, Box::new(files));
        tally.apply(kernel_mapping(KERNEL_START..u64::MAX));
        let mut members = TargetProcesses::new(listed);
        for &pid in options.target.listed().unwrap_or_default() {
            members.meet(pid, &mut tally);
        }
        let cache_timer = (run.source == Source::Timer).then(CacheTimer::of_this_machine);
        let probe = |bpf| Allocations::start(listed.unwrap_or_default(), bpf);
        let allocations = bpf.as_mut().filter(|_| options.allocations).map(probe).transpose()?;
        sampler.start(bpf.as_mut(), &sideband)?;
        Ok(Self {
            sampler: Some(sampler),
            is_paused: false,
            // The hardware sources see stores by themselves.
            watcher: (options.watch && run.source == Source::Timer)
                .then(|| Watcher::new(options.rate.overhead, &scope)),
            stack_sampler: StackSampler::new(),
            stack_timer: stack_timer(&run, &scope, bpf.as_mut())?,
            allocations,
            cache_timer,
            wait_sampler: WaitSampler::default(),
            next_look: (Instant::now(), LOOK_PAUSES[0]),
            rate: options.rate,
            container_tasks: ContainerTasks::new(options.target.as_cgroup()),
            scope_monitor,
            scope,
            sideband,
            wakeup: SidebandWakeup::default(),
            bpf,
            late_memory: LateMemory::default(),
            samples_by_cpu: FxHashMap::default(),
            recipes: Recipes::default(),
            runtimes: Runtimes::default(),
            remaps: Remaps::new(slot_ns),
            kernel_modules: KernelModules::loaded_now(),
            just_loaded: 0..0,
            members,
            ends_with_members: matches!(options.target, Target::Processes(_)),
            tally,
            run,
            notes,
            waiting: Vec::new(),
            bytes_drained: 0,
            recipe_failures: 0,
            window_start: Instant::now(),
            last_drain: Instant::now(),
            interval: FIRST_INTERVAL,
        })
    }

    /// Makes a target of the command that fsprof has just started. If its allocations are to be
    /// recorded, it must not run until this returns.
    pub(crate) fn follow(&mut self, child: u32) {
        self.members.add(child);
        if let Some((allocations, bpf)) = self.allocations.as_mut().zip(self.bpf.as_mut()) {
            allocations.cover_command(child, bpf);
        }
    }

    /// Stops counting samples, but goes on following the target.
    pub(crate) fn pause(&mut self) {
        // Events that threads inherit cannot be had again so cheaply.
        if !self.run.per_task {
            self.stop_sampling();
        }
        self.is_paused = true;
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Samples again, in a new window.
    pub(crate) fn resume(&mut self) -> Result<()> {
        drop(self.roll());
        (self.is_paused, self.interval) = (false, FIRST_INTERVAL);
        if self.sampler.is_some() { Ok(()) } else { self.restart_sampling() }
    }

    /// The source, the rate and the CPUs.
    pub(crate) fn run(&self) -> &Run {
        &self.run
    }

    /// The samples of this window so far.
    pub(crate) fn samples(&self) -> u64 {
        self.tally.counts.classes.samples()
    }

    /// The profile of this window so far.
    pub(crate) fn snapshot(&mut self) -> MeasuredProfile {
        let caches = self.cache_timer.as_ref().and_then(CacheTimer::caches);
        let duration_s = self.window_start.elapsed().as_secs_f64();
        let crowded = self.wait_sampler.are_crowded();
        let run = Run { duration_s, crowded, caches, ..self.run.clone() };
        self.merge_events();
        self.count_unsampled_time();
        let mut measured = MeasuredProfile::new(&mut self.tally, run);
        let profile = &mut measured.profile;
        self.runtimes.describe(profile);
        profile.totals.bytes_drained = self.bytes_drained;
        self.recipe_failures += self.bpf.as_mut().map_or(0, |it| it.recipes.new_failures());
        profile.totals.recipe_failures = self.recipe_failures;
        profile.totals.asleep_on_locks = self.wait_sampler.share();
        // Threads that get less than one CPU between them meet too seldom to show what they would
        // lose. Those that sleep on a lock wait for a CPU at each waking, even on an idle machine.
        let has_one_cpu = profile.cpu_seconds().is_some_and(|seconds| seconds < duration_s);
        profile.totals.never_parallel |=
            has_one_cpu && self.wait_sampler.are_starved() && profile.totals.long_sleep().is_none();
        let Counts { unsampled_ns, unsampled_own_ns, .. } = self.tally.counts;
        let is_much =
            unsampled_own_ns.min(unsampled_ns) > (profile.totals.weight / 10).max(NOTICEABLE_NS);
        profile.notes.extend(is_much.then(|| BRIEF_THREADS.into()));
        profile.notes.extend(self.watcher.as_ref().and_then(|watcher| watcher.trouble.clone()));
        profile.notes.extend(self.allocations.iter().flat_map(Allocations::notes));
        profile.notes.extend(self.scope_monitor.notes().chain(self.notes.clone()));
        measured.container_tasks = Some(self.container_tasks.of(&profile.threads));
        measured
    }

    /// Ends this window and starts the next.
    pub(crate) fn roll(&mut self) -> MeasuredProfile {
        let next_start = Instant::now();
        let profile = self.snapshot();
        self.watcher.iter_mut().for_each(Watcher::start_window);
        self.wait_sampler = WaitSampler::default();
        self.stack_sampler = StackSampler::new();
        self.tally.reset();
        self.container_tasks.forget();
        self.scope_monitor.start_window();
        self.mark_exited();
        self.tally.spaces.forget_ended();
        self.runtimes.start_window(|pid| self.tally.spaces.knows(pid));
        self.recipes.prune(&self.tally.spaces);
        (self.window_start, self.bytes_drained, self.recipe_failures) = (next_start, 0, 0);
        profile
    }

    pub(crate) fn finish(mut self) -> MeasuredProfile {
        self.stop_sampling();
        self.snapshot()
    }

    fn stop_sampling(&mut self) {
        self.sampler.iter_mut().for_each(|sampler| sampler.stop());
        self.collect_trace();
        self.count_unsampled_time();
        (self.sampler, self.stack_timer) = (None, None);
    }

    fn count_unsampled_time(&mut self) {
        self.tally.counts.unsampled_ns +=
            self.sampler.as_mut().map_or(0, |it| it.new_unsampled_ns());
    }
}

/// The timer source takes the stacks itself.
fn stack_timer(run: &Run, scope: &EventScope, bpf: Option<&mut Bpf>) -> Result<Option<StackTimer>> {
    bpf.filter(|_| run.source.is_hardware()).map(|bpf| StackTimer::start(scope, bpf)).transpose()
}
