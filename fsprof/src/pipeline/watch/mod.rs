//! The watch step: watchpoints on a few drawn lines show who follows whom, within a budget.

mod posts;
mod retry;
mod round;
mod self_test;
mod trap_rings;
mod traps;

use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fsprof_analysis::planner::{Budget, Hints, Plan, Planner};
use fsprof_analysis::tally::{CallSite, Round, Tally};
use fsprof_capture::live::bpf::Bpf;
use fsprof_capture::live::scope::EventScope;
use fsprof_capture::perf;
use fsprof_capture::perf::thread_cpu_time;
use fsprof_common::sighting::Entry;
use fsprof_common::snapshot::Snapshot;
use fsprof_runtimes::Runtimes;

use self::posts::LastSamples;
use self::round::ArmedRound;
pub(crate) use self::round::watchpoint;
pub(crate) use self::self_test::{WatchpointDefect, try_watchpoint};
use super::mappings::KnownMappings;
use super::recipes::Recipes;

/// Before there are so many, a draw would be of what a program does while it starts.
const FIRST_SAMPLES: u64 = 48;
/// How long a busy line takes to spend its traps.
const BRIEF_ROUND: Duration = Duration::from_micros(800);
/// With this share of the time on writes, some may be paying for a store that is never sampled.
const MUCH_STALL: f64 = 0.1;
const SNAPSHOTS_PER_CPU: u64 = 4;
const HINT_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(8)];

pub(crate) struct Watcher {
    /// Why watchpoints could not be set, if that ever happened.
    pub(crate) trouble: Option<String>,
    planner: Planner,
    hints: Hints,
    budget: Budget,
    /// Set once a watchpoint has been tried.
    trial: Option<Result<(), WatchpointDefect>>,
    /// Set if watchpoints can only follow threads.
    last_samples: Option<LastSamples>,
    /// How many more samples from rings are wanted for hints.
    hints_wanted: u64,
    armed: Option<ArmedRound>,
    /// When whole samples may be asked for again, and the pause after that.
    next_hints: (Instant, Duration),
}

impl Watcher {
    pub(crate) fn new(overhead: f64, scope: &EventScope) -> Self {
        Self {
            trouble: None,
            planner: Planner::new(fastrand::Rng::new()),
            hints: Hints::default(),
            budget: Budget::new(overhead),
            trial: None,
            last_samples: scope.tasks.as_ref().map(|_| LastSamples::default()),
            hints_wanted: FIRST_SAMPLES,
            armed: None,
            next_hints: (Instant::now(), HINT_PAUSES[0]),
        }
    }

    pub(crate) fn observe(&mut self, entry: &Entry, code: CallSite, tally: &Tally) {
        self.budget.earn(entry);
        self.planner.observe(entry, code, tally);
        if let Some(last) = self.last_samples.as_mut().filter(|_| entry.sighting.role.is_sample()) {
            last.observe(entry);
            self.armed.iter_mut().for_each(|armed| armed.observe(entry));
        }
    }

    /// For a sample from a ring. All of those are whole, and only a few are worth the time.
    pub(crate) fn offer_whole(&mut self, snapshot: &Snapshot, tally: &Tally) {
        if let Some(left) = self.hints_wanted.checked_sub(1) {
            self.hints_wanted = left;
            self.observe_whole(snapshot, tally);
        }
    }

    pub(crate) fn observe_whole(&mut self, snapshot: &Snapshot, tally: &Tally) {
        self.hints.observe(snapshot, tally);
    }

    /// Each window needs rounds of its own.
    pub(crate) fn start_window(&mut self) {
        (self.trouble, self.armed) = (None, None);
        self.planner = Planner::new(fastrand::Rng::new());
        self.next_hints = (Instant::now(), HINT_PAUSES[0]);
    }

    pub(crate) fn round_ends(&self) -> Option<Instant> {
        self.armed.as_ref().map(|armed| armed.ends)
    }

    /// Ends the round if its time is up, so that all its traps have arrived. Gives the bytes that
    /// it has read.
    pub(crate) fn disarm_if_due(&mut self) -> usize {
        let Some(armed) = self.armed.as_mut().filter(|it| it.ends <= Instant::now()) else {
            return 0;
        };
        let (start, bytes) = (thread_cpu_time(), armed.disarm());
        self.charge_calls(start);
        bytes
    }

    pub(crate) fn trapped(&mut self, trap: &Snapshot) {
        self.armed.iter_mut().for_each(|armed| armed.traps.push(*trap));
    }

    /// Takes addresses that have come to refer to other memory.
    pub(crate) fn replaced(&mut self, addresses: &Range<u64>) {
        if let Some(armed) = &mut self.armed {
            armed.is_void |= armed.plan.cpus.iter().any(|(_, line)| addresses.contains(line));
        }
    }

    /// Counts the traps of a round that has ended.
    pub(crate) fn conclude(
        &mut self,
        recipes: &mut Recipes,
        runtimes: &mut Runtimes,
        tally: &mut Tally,
    ) {
        let Some(armed) = self.armed.take_if(|armed| armed.until_ns.is_some()) else { return };
        let (start, traps) = (thread_cpu_time(), armed.traps.len() as u64);
        let mut watch = armed.counts().then(|| traps::decode(armed, recipes, tally));
        // Names have a budget of their own.
        let naming = thread_cpu_time();
        for trap in watch.iter_mut().flat_map(|watch| &mut watch.traps) {
            let mut entry = trap.entry();
            trap.names = runtimes.name(&mut entry, true, &KnownMappings(&tally.spaces));
            trap.sighting = entry.sighting;
        }
        let start = start + thread_cpu_time().saturating_sub(naming);
        let round = watch.and_then(|watch| tally.add_watch(&watch));
        let has_conflict = round.as_ref().map(Round::has_conflict);
        log::debug!("a round took {traps} traps; whether it shows a conflict: {has_conflict:?}");
        self.planner.conclude(round.as_ref(), tally);
        self.budget.spend(Duration::from_nanos(traps * tally.counts.rounds.trap_ns()));
        self.budget.spend(thread_cpu_time().saturating_sub(start));
    }

    /// Starts the next round, if there is something to learn and time for it.
    pub(crate) fn proceed(&mut self, scope: &EventScope, bpf: Option<&mut Bpf>, tally: &Tally) {
        if self.armed.is_some() || tally.counts.classes.samples() < FIRST_SAMPLES {
            return;
        }
        self.gather_hints(bpf.as_deref(), scope);
        if self.budget.is_spent() {
            return;
        }
        let Some(plan) = self.planner.plan(tally, perf::now_ns()) else { return };
        match self.arm(plan, scope, bpf, tally) {
            Ok(armed) => {
                self.armed = Some(armed);
                // The thread that fsprof displaced must be back before the traps are spent.
                std::thread::sleep(BRIEF_ROUND);
            }
            Err(error) => {
                self.planner.conclude(None, tally);
                self.trouble = Some(explain(&error));
            }
        }
    }

    fn gather_hints(&mut self, bpf: Option<&Bpf>, scope: &EventScope) {
        self.hints.take().for_each(|hint| self.planner.reservoirs.suspect(&hint));
        let (now, (due, pause)) = (Instant::now(), self.next_hints);
        if self.planner.reservoirs.stall_share() >= MUCH_STALL && now >= due {
            match bpf {
                Some(bpf) => bpf.ledgers.request_snapshots(SNAPSHOTS_PER_CPU),
                None => self.hints_wanted = SNAPSHOTS_PER_CPU * scope.cpus.len() as u64,
            }
            self.next_hints = (now + pause, (pause * 2).min(HINT_PAUSES[1]));
        }
    }

    fn arm(
        &mut self,
        plan: Plan,
        scope: &EventScope,
        bpf: Option<&mut Bpf>,
        tally: &Tally,
    ) -> anyhow::Result<ArmedRound> {
        let program = bpf.map(|bpf| bpf.program("on_trap")).transpose()?;
        let program = program.as_ref().map(AsFd::as_fd);
        if self.trial.is_none() {
            self.trial = Some(try_watchpoint(program)?.map_or(Ok(()), Err));
        }
        self.trial.transpose()?;
        let start = thread_cpu_time();
        let posts = match &self.last_samples {
            Some(last) => last.on_threads(&plan, tally),
            None => posts::on_cpus(&plan),
        };
        let armed = ArmedRound::new(plan, posts, scope, program);
        self.charge_calls(start);
        Ok(armed?)
    }

    /// A call that reaches another CPU takes some of its time too.
    fn charge_calls(&mut self, start: Duration) {
        self.budget.spend(thread_cpu_time().saturating_sub(start).mul_f64(1.5));
    }
}

fn explain(error: &anyhow::Error) -> String {
    let cause = match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
        Some(ErrorKind::StorageFull) => "a debugger or another profiler holds the slots".to_owned(),
        Some(ErrorKind::QuotaExceeded) => {
            "too little memory may be locked; raise `ulimit -l`".to_owned()
        }
        _ => match error.downcast_ref::<WatchpointDefect>() {
            Some(defect) => format!("{defect}; {}", defect.cure()),
            None => format!("{error:#}"),
        },
    };
    format!(
        "Watchpoints could not be set ({cause}). What they did not see rests on samples alone, \
         which miss thin sharing and writers that never stall."
    )
}
