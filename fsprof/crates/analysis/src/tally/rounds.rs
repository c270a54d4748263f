//! What watchpoints saw: for a few lines, who followed whom, on which bytes.

use std::ops::Range;

use fsprof_common::is_kernel;
use fsprof_common::sighting::{Entry, Sighting, Usage};
use fsprof_profile::RuntimeNames;
use fsprof_profile::number::ratio;
use rustc_hash::FxHashMap;

use super::pieces::pieces;
use super::{CallSite, LineKey, Tally};

pub const WORD_BYTES: u8 = 8;
/// The thread that fsprof displaced is back within this time, unless something else keeps it away.
const SWITCH_BACK_NS: u64 = 100_000;
const MOST_LINES: usize = 512;
const MOST_ROUNDS_OF_A_LINE: usize = 16;
const MOST_STEPS: usize = 512;

/// A bit for each word of a line.
pub type Words = u16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct User {
    pub thread: u32,
    pub cpu: u32,
}

impl User {
    pub fn new(thread: u32, cpu: u32) -> Self {
        // Two threads that run at the same time are not on one CPU.
        Self { thread, cpu: if cpu == Entry::UNKNOWN_CPU { !thread } else { cpu } }
    }

    /// A thread that moves takes its lines along, and no layout changes that.
    pub(crate) fn shares_cache_with(self, other: Self) -> bool {
        self.thread == other.thread || self.cpu == other.cpu
    }
}

/// One access to a line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    /// From the start of its round.
    pub at_ns: u64,
    pub user: User,
    pub offset: u16,
    pub size: u16,
    pub usage: Usage,
    /// The watched words that it hit. None if it is inferred.
    pub words: Words,
}

/// The accesses to some words of a line, for as long as all of its users could be seen.
#[derive(Clone, Debug, Default)]
pub struct Round {
    pub steps: Vec<Step>,
    pub(crate) length_ns: u64,
    pub words: Words,
    /// How many CPUs were watched.
    pub cpus: usize,
    /// Whether a thread went to sleep on a lock in the line.
    pub(crate) has_sleeper: bool,
}

impl Round {
    pub(crate) fn active_words(&self) -> Words {
        self.steps.iter().fold(0, |words, step| words | step.words)
    }

    /// Whether two users met in it, and one of them wrote.
    pub fn has_conflict(&self) -> bool {
        let writer = self.steps.iter().find(|step| step.usage.writes());
        writer.is_some_and(|it| self.steps.iter().any(|step| !step.user.shares_cache_with(it.user)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Watched {
    /// An even selection, if there were many.
    pub rounds: Vec<Round>,
    /// Those that any round watched, and those that trapped.
    pub(crate) covered: Words,
    pub(crate) active: Words,
    /// Whether samples led to it, and not only a hint.
    pub was_drawn: bool,
    /// All that trapped on it.
    pub code: Vec<CallSite>,
    /// By word: the highest rate at which one CPU was seen to write it.
    writes_per_second: [f32; Words::BITS as usize],
    all_rounds: usize,
    has_conflict: bool,
}

#[derive(Default)]
pub struct Rounds {
    pub lines: FxHashMap<LineKey, Watched>,
    /// Between two traps of one CPU.
    shortest_gap_ns: Option<u64>,
}

/// One arming of the watchpoints, and all that came of it.
pub struct Watch {
    pub line: LineKey,
    pub was_drawn: bool,
    pub words: Words,
    pub cpus: usize,
    /// From when fsprof left `own_cpu` to when it disarmed.
    pub armed_ns: Range<u64>,
    pub own_cpu: u32,
    /// The words whose budget of traps was spent, each with the CPU and the time of the last.
    pub spent: Vec<(Words, u32, u64)>,
    /// Whether one store may have trapped again and again, so that the order means nothing.
    pub has_retries: bool,
    /// In order of time.
    pub traps: Vec<Trap>,
}

#[derive(Clone, Default)]
pub struct Trap {
    pub sighting: Sighting,
    pub names: RuntimeNames,
    pub time_ns: u64,
    pub cpu: u32,
    pub words: Words,
}

impl Trap {
    pub fn entry(&self) -> Entry {
        Entry::single(self.sighting, self.time_ns, self.cpu, 0)
    }
}

impl Watch {
    /// The kernel reads a futex once more before it puts the waiter to sleep.
    fn has_sleeper(&self) -> bool {
        let sightings = || self.traps.iter().map(|trap| &trap.sighting);
        let is_lock =
            |address| sightings().any(|it| it.address == address && it.usage == Usage::Atomic);
        let by_kernel = sightings().filter(|it| is_kernel(it.ip) && !is_kernel(it.address));
        by_kernel.filter(|it| !it.usage.writes()).any(|it| is_lock(it.address))
    }

    /// The part in which no user was kept away by fsprof, and none had become invisible. `None` if
    /// that is too short to show that nobody else was there.
    fn round(&self, steps: &[Step]) -> Option<Round> {
        let on = |cpu: u32| self.traps.iter().filter(move |it| it.cpu == cpu).map(|it| it.time_ns);
        let (armed, settled) = (self.armed_ns.start, self.armed_ns.start + SWITCH_BACK_NS);
        let start = on(self.own_cpu).find(|time| (armed..settled).contains(time)).unwrap_or(armed);
        let until = |end: &dyn Fn(&(Words, u32, u64)) -> u64| {
            let window = start..self.spent.iter().map(end).fold(self.armed_ns.end, u64::min);
            let length_ns = window.end.saturating_sub(start);
            let steps = fill_in(steps, self, &window);
            Round {
                steps,
                length_ns,
                words: self.words,
                cpus: self.cpus,
                has_sleeper: self.has_sleeper(),
            }
        };
        let whole = Some(until(&|spent| spent.2)).filter(Round::has_conflict);
        // A word that is read without pause spends its traps before a rare write can show.
        let round =
            whole.unwrap_or_else(|| until(&|it| on(it.1).next_back().unwrap_or(0).max(it.2)));
        (round.has_conflict() || start + round.length_ns > settled).then_some(round)
    }
}

impl Tally {
    /// Gives the round, unless the traps were spent before it could begin.
    pub fn add_watch(&mut self, watch: &Watch) -> Option<Round> {
        let mut watched = self.counts.rounds.lines.remove(&watch.line).unwrap_or_default();
        let steps: Vec<_> =
            watch.traps.iter().map(|trap| self.add_trap(trap, watch.line, &mut watched)).collect();
        self.counts.rounds.time_traps(&steps);
        if !watch.has_retries {
            watched.time_writes(&steps);
        }
        watched.was_drawn |= watch.was_drawn;
        let round = watch.round(&steps).filter(|_| !watch.has_retries);
        if let Some(round) = &round {
            watched.keep(round);
        }
        self.make_room_for_a_watched_line();
        self.counts.rounds.lines.insert(watch.line, watched);
        round
    }

    pub(crate) fn was_seen_changing_hands(&self, line: LineKey) -> bool {
        self.counts.rounds.lines.get(&line).is_some_and(|it| it.has_conflict)
    }

    fn add_trap(&mut self, trap: &Trap, line: LineKey, watched: &mut Watched) -> Step {
        let Sighting { task, address, size, usage, .. } = trap.sighting;
        let (thread, code) = self.add_named(&trap.entry(), &trap.names);
        if !watched.code.contains(&code) {
            watched.code.push(code);
        }
        watched.active |= trap.words;
        let pieces = pieces(self.spaces.locate(task.pid, address).1, size, self.line_size);
        let piece = pieces.iter().find(|piece| piece.start == line.start);
        let (offset, size) = piece.map_or((0, 0), |piece| (piece.offset, piece.size));
        let user = User::new(thread.0, trap.cpu);
        Step { at_ns: trap.time_ns, user, offset, size, usage, words: trap.words }
    }

    fn make_room_for_a_watched_line(&mut self) {
        let (totals, watched) = (&self.counts.lines.totals, &mut self.counts.rounds.lines);
        let weight = |line: &&LineKey| totals.get(line).map(|it| it.classes.weight());
        if watched.len() >= MOST_LINES
            && let Some(&lightest) = watched.keys().min_by_key(weight)
        {
            watched.remove(&lightest);
        }
    }
}

impl Rounds {
    /// What a trap takes. The shortest gap shows that only once some line traps without pause.
    pub fn trap_ns(&self) -> u64 {
        const IN_A_SLOW_VM: u64 = 12_000;
        self.shortest_gap_ns.map_or(IN_A_SLOW_VM, |gap| gap.min(IN_A_SLOW_VM))
    }

    fn time_traps(&mut self, steps: &[Step]) {
        let mut last = FxHashMap::default();
        let gaps =
            steps.iter().filter_map(|it| Some(it.at_ns - last.insert(it.user.cpu, it.at_ns)?));
        self.shortest_gap_ns = gaps.chain(self.shortest_gap_ns).min();
    }
}

impl Watched {
    pub(crate) fn all_words(line_size: u16) -> Words {
        Words::MAX >> (16 - (line_size / u16::from(WORD_BYTES)).clamp(1, 16))
    }

    /// The least rate at which the word at `offset` is written, if that is often.
    pub(crate) fn fast_writes(&self, offset: u16) -> Option<f64> {
        const OFTEN: f32 = 10_000.0;
        let rate = self.writes_per_second.get(usize::from(offset / u16::from(WORD_BYTES)))?;
        (*rate >= OFTEN).then_some((*rate).into())
    }

    fn keep(&mut self, round: &Round) {
        self.covered |= round.words;
        self.all_rounds += 1;
        self.has_conflict |= round.has_conflict();
        if self.rounds.len() < MOST_ROUNDS_OF_A_LINE {
            self.rounds.push(round.clone());
        } else {
            let place = fastrand::Rng::with_seed(round.length_ns).usize(..self.all_rounds);
            self.rounds.get_mut(place).into_iter().for_each(|old| old.clone_from(round));
        }
    }

    #[expect(clippy::cast_possible_truncation, reason = "a rate needs few digits")]
    fn time_writes(&mut self, steps: &[Step]) {
        const ENOUGH_WRITES: u64 = 8;
        let mut streams = FxHashMap::<_, (u64, u64)>::default();
        for step in steps.iter().filter(|step| step.usage.writes()) {
            let word = usize::from(step.offset / u16::from(WORD_BYTES));
            let (first_ns, writes) = streams.entry((word, step.user)).or_insert((step.at_ns, 0));
            if *writes >= ENOUGH_WRITES {
                let rate = ratio(*writes, step.at_ns - *first_ns) * 1e9;
                self.writes_per_second[word] = self.writes_per_second[word].max(rate as f32);
            }
            *writes += 1;
        }
    }
}

/// The steps in the window. A CPU that traps on one word after it has spent the budget of another
/// is still in the same loop, so its last access to the spent word is put in before each such trap.
fn fill_in(steps: &[Step], watch: &Watch, window: &Range<u64>) -> Vec<Step> {
    let last_of = |&(word, cpu, _): &(Words, u32, u64)| {
        steps.iter().rfind(|step| step.user.cpu == cpu && step.words & word != 0)
    };
    let spent: Vec<_> = watch.spent.iter().filter_map(last_of).collect();
    let within = steps.iter().filter(|step| (window.start..=window.end).contains(&step.at_ns));
    let filled = within.flat_map(|&step| {
        let unseen = spent.iter().filter(move |it| it.user == step.user && it.at_ns < step.at_ns);
        let at_ns = step.at_ns - window.start;
        unseen.map(move |&&it| Step { at_ns, words: 0, ..it }).chain([Step { at_ns, ..step }])
    });
    filled.take(MOST_STEPS * watch.cpus.div_ceil(4)).collect()
}
