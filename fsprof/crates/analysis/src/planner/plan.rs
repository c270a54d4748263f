//! Plans each round: which words of the drawn line, on which CPUs, for how many traps.
//!
//! There are slots for only part of a line. So a line on which the first round shows no handoff is
//! watched until all its words have been, and once more if two users then turn up.

use fsprof_common::sighting::{Entry, Role};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::draw::{Draw, DrawOrigin, Reservoirs};
use crate::tally::{CallSite, LineKey, Round, Tally, WORD_BYTES, Watched, Words};

/// With this many, the cost of a round does not grow with the machine.
const MOST_CPUS: usize = 16;
/// The traps of a word on a CPU. A word that traps without pause needs the larger budget, to
/// outlast fsprof's own switch off its CPU.
const TRAPS: [u16; 2] = [16, 48];
/// A line that is sampled again and again may trap without pause.
const HOT_SIGHTINGS: u32 = 4;
const MOST_LINES: usize = 1 << 14;

#[derive(Clone, Debug)]
pub struct Plan {
    pub line: LineKey,
    /// Whether samples led to it, and not a hint.
    pub was_drawn: bool,
    /// The most wanted first, for when some slots are taken.
    pub words: Vec<u8>,
    /// Each with the address of the line in the process that runs there.
    pub cpus: Vec<(u32, u64)>,
    pub traps: u16,
}

/// What samples and traps have shown of a line.
#[derive(Clone, Default)]
struct Uses {
    sightings: u32,
    written: Words,
    first_tid: Option<u32>,
    has_second_thread: bool,
    by_cpu: SmallVec<[(u32, Words); 2]>,
}

impl Uses {
    fn add(&mut self, cpu: u32, words: Words, writes: bool) {
        self.written |= if writes { words } else { 0 };
        match self.by_cpu.iter().position(|known| known.0 == cpu) {
            Some(known) => self.by_cpu[known].1 |= words,
            None if self.by_cpu.len() < MOST_CPUS => self.by_cpu.push((cpu, words)),
            None => {}
        }
    }

    fn words(&self, is_wanted: impl Fn(Words) -> bool) -> Words {
        self.by_cpu.iter().map(|it| it.1).filter(|&it| is_wanted(it)).fold(0, |all, it| all | it)
    }
}

/// The rounds that one draw takes.
struct Probe {
    draw: Draw,
    stage: Stage,
    is_fast: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    First,
    Survey,
    Last,
}

pub struct Planner {
    pub reservoirs: Reservoirs,
    uses: FxHashMap<LineKey, Uses>,
    /// The process that was last sampled on each CPU, and when.
    running: FxHashMap<u32, (u32, u64)>,
    probe: Option<Probe>,
    random: fastrand::Rng,
}

impl Planner {
    pub fn new(mut random: fastrand::Rng) -> Self {
        let (uses, running, probe) = Default::default();
        Self { reservoirs: Reservoirs::new(random.fork()), uses, running, probe, random }
    }

    pub fn observe(&mut self, entry: &Entry, code: CallSite, tally: &Tally) {
        let sighting = &entry.sighting;
        let mut is_shared = false;
        self.running.insert(entry.cpu, (sighting.task.pid, entry.first_ns));
        if matches!(sighting.role, Role::Blamed | Role::Bystander) {
            if self.uses.len() >= MOST_LINES {
                self.uses.retain(|_, uses| std::mem::take(&mut uses.sightings) >= HOT_SIGHTINGS);
            }
            let line = tally.line_of(sighting.task.pid, sighting.address);
            let uses = self.uses.entry(line).or_default();
            uses.sightings = uses.sightings.saturating_add(entry.count);
            uses.add(entry.cpu, 1 << word_of(sighting.address, tally), sighting.usage.writes());
            let tid = sighting.task.tid;
            uses.has_second_thread |= *uses.first_tid.get_or_insert(tid) != tid;
            is_shared = uses.has_second_thread;
        }
        self.reservoirs.observe(entry, code, is_shared, tally);
    }

    /// The CPUs that were sampled lately.
    pub(crate) fn busy_cpus(&self, now_ns: u64) -> Vec<u32> {
        const LATELY_NS: u64 = 1_000_000_000;
        let busy = self.running.iter().filter(|(_, it)| now_ns.saturating_sub(it.1) < LATELY_NS);
        busy.map(|(&cpu, _)| cpu).collect()
    }

    /// `None` if there is nothing to learn.
    pub fn plan(&mut self, tally: &Tally, now_ns: u64) -> Option<Plan> {
        let busy = Some(self.busy_cpus(now_ns)).filter(|cpus| cpus.len() > 1)?;
        // A line whose library has been unloaded would look as if nobody used it.
        let is_there =
            |it: &Draw| it.line.object.is_shared() || tally.line_of(it.pid, it.address) == it.line;
        let probe = self.probe.take().filter(|it| is_there(&it.draw)).or_else(|| {
            let draw = std::iter::from_fn(|| self.reservoirs.draw(now_ns)).find(is_there)?;
            Some(Probe { draw, stage: Stage::First, is_fast: false })
        })?;
        let uses = self.uses.get(&probe.draw.line).cloned().unwrap_or_default();
        // A CPU that traps on several words spends each budget more slowly.
        let words_of_a_cpu = uses.by_cpu.iter().map(|it| it.1.count_ones()).min().unwrap_or(1);
        let traps = match u16::try_from(words_of_a_cpu).unwrap_or(1) {
            _ if probe.is_fast => TRAPS[1] * 2,
            words if uses.sightings >= HOT_SIGHTINGS => (TRAPS[1] / words).max(TRAPS[0]),
            _ => TRAPS[0],
        };
        let words = self.words(&probe, &uses, tally);
        let cpus = self.cpus(probe.draw, &uses, busy, tally);
        let Draw { line, origin, .. } = self.probe.insert(probe).draw;
        Some(Plan { line, was_drawn: matches!(origin, DrawOrigin::Code(_)), words, cpus, traps })
    }

    /// Takes what came of the last plan.
    pub fn conclude(&mut self, round: Option<&Round>, tally: &Tally) {
        let Some(mut probe) = self.probe.take() else { return };
        let (line, nothing) = (probe.draw.line, Watched::default());
        let watched = tally.counts.rounds.lines.get(&line).unwrap_or(&nothing);
        let uses = self.uses.entry(line).or_default();
        for step in round.iter().flat_map(|round| &round.steps) {
            uses.add(step.user.cpu, step.words, step.usage.writes());
        }
        let changes_hands = round.is_some_and(Round::has_conflict);
        let next = match round {
            None => (!std::mem::replace(&mut probe.is_fast, true)).then_some(probe.stage),
            Some(_) if probe.stage == Stage::Last || watched.active == 0 => None,
            Some(_) if changes_hands => None,
            Some(_) if watched.covered != all_words(tally) => Some(Stage::Survey),
            Some(_) if probe.stage == Stage::First => None,
            Some(_) => (uses.by_cpu.len() > 1 && uses.written != 0).then_some(Stage::Last),
        };
        if changes_hands {
            let around = u32::from(watched.active) << (16 - word_of(probe.draw.address, tally));
            self.reservoirs.get_mut(probe.draw.origin).partners |= around;
        }
        match next {
            Some(stage) => self.probe = Some(Probe { stage, ..probe }),
            None => self.reservoirs.learn(probe.draw, changes_hands, &watched.code),
        }
    }

    fn words(&mut self, probe: &Probe, uses: &Uses, tally: &Tally) -> Vec<u8> {
        let covered = tally.counts.rounds.lines.get(&probe.draw.line).map_or(0, |it| it.covered);
        let word = word_of(probe.draw.address, tally);
        let (drawn, used) = (1 << word, uses.words(|_| true));
        let of_others = uses.words(|words| words & drawn == 0);
        let partners = self.reservoirs.get_mut(probe.draw.origin).partners >> (16 - word);
        let partners = Words::try_from(partners & u32::from(Words::MAX)).unwrap_or(0) & !covered;
        let wishes = match probe.stage {
            Stage::Survey => [!covered, !covered, !covered, !covered],
            _ => [drawn, uses.written, of_others, used | partners],
        };
        // Each wish gets one word, and what is left goes to words that are, or may be, in use.
        let mut words = Vec::<u8>::new();
        for wish in wishes {
            let choices = [wish, used | partners, !covered, Words::MAX].map(|set| {
                let free = all_words(tally) & words.iter().fold(set, |set, it| set & !(1 << it));
                (0..16_u8).filter(|word| free >> word & 1 != 0).collect::<Vec<_>>()
            });
            let choice = choices.into_iter().find(|words| !words.is_empty());
            words.extend(choice.and_then(|words| self.random.choice(words)));
        }
        words
    }

    /// Those that were seen on the line, then those that run its code, then any that are busy.
    fn cpus(&mut self, draw: Draw, uses: &Uses, busy: Vec<u32>, tally: &Tally) -> Vec<(u32, u64)> {
        let mut others = [self.reservoirs.get_mut(draw.origin).cpus.clone(), busy];
        for cpus in &mut others {
            self.random.shuffle(cpus);
        }
        let mut cpus: Vec<_> = uses.by_cpu.iter().map(|it| it.0).collect();
        for cpu in others.concat() {
            if cpus.len() < MOST_CPUS && !cpus.contains(&cpu) {
                cpus.push(cpu);
            }
        }
        // Processes can map shared memory at different addresses.
        let start = draw.address - draw.address % u64::from(tally.line_size);
        let mapped: Vec<_> = tally.spaces.addresses_of(draw.line.object, draw.line.start).collect();
        let address_on = |cpu| {
            let pid = self.running.get(&cpu).map_or(draw.pid, |it| it.0);
            let there = mapped.iter().find(|&&address| tally.line_of(pid, address) == draw.line);
            (cpu, there.copied().unwrap_or(start))
        };
        cpus.into_iter().map(address_on).collect()
    }
}

fn word_of(address: u64, tally: &Tally) -> u64 {
    address % u64::from(tally.line_size) / u64::from(WORD_BYTES)
}

fn all_words(tally: &Tally) -> Words {
    Watched::all_words(tally.line_size)
}
