//! A machine with coherent caches, which knows every handoff, and lets fsprof see only samples and
//! traps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;
use fsprof_capture::event::{Change, Mapping, NoBinaries};
use fsprof_common::counter::{Class, Counter};
use fsprof_common::sighting::{Entry, Role, Sighting, Task, Usage};
use fsprof_profile::number::{ratio, real};
use fsprof_profile::{Caches, Interval, Profile, Run, Source};
use rustc_hash::FxHashMap;

use crate::planner::{Budget, Plan, Planner};
use crate::tally::{Limits, Tally, Trap, Watch};

pub(crate) const DATA: u64 = 0x10_0000;
pub(crate) const OVERHEAD: f64 = 0.01;
const HIT_NS: u64 = 2;
const ATOMIC_NS: u64 = 6;
/// Within a socket, and between two.
const TRANSFER_NS: [u64; 2] = [60, 150];
const TRAP_NS: u64 = 4000;
/// To open, arm and close one watchpoint.
const EVENT_NS: u64 = 40_000;
const PERIOD_NS: u64 = 2_500_000;
const DRAIN_NS: u64 = 20_000_000;
/// Shorter than a real round, so that the tests are quick.
const ROUND_NS: u64 = 800_000;
/// The stretch that stands for the whole run.
const ACCESSES: usize = 40_000;

/// Some work, and then an access.
#[derive(Clone, Copy)]
pub(crate) struct Act {
    pub(crate) work_ns: u64,
    pub address: u64,
    pub usage: Usage,
    pub ip: u64,
}

/// Gives a CPU's act with this number.
pub(crate) type Program<'a> = &'a dyn Fn(u32, u64, &mut Rng) -> Act;

pub(crate) struct SimulatedMachine<'a> {
    cpus: u32,
    sockets: u32,
    program: Program<'a>,
    random: Rng,
    /// For each CPU: its acts, each with the time at which it ends and the time that it waited.
    history: Vec<Vec<(u64, Act, u64)>>,
}

/// What it took to watch.
#[derive(Debug, Default)]
pub(crate) struct Effort {
    pub(crate) most_events: usize,
    /// Of the CPU time.
    pub share: f64,
}

impl<'a> SimulatedMachine<'a> {
    pub(crate) fn new(cpus: u32, sockets: u32, program: Program<'a>) -> Self {
        let history = vec![Vec::new(); cpus as usize];
        let mut machine = Self { cpus, sockets, program, random: Rng::with_seed(7), history };
        let mut holders = FxHashMap::<u64, Vec<u32>>::default();
        let mut queue: BinaryHeap<_> = (0..cpus).map(|cpu| machine.next(cpu, 0, 0)).collect();
        for _ in 0..ACCESSES {
            let Some(Reverse((now, cpu, which))) = queue.pop() else { break };
            let act = machine.act(cpu, which);
            let waited = machine.access(holders.entry(act.address / 64).or_default(), cpu, act);
            let history = &mut machine.history[cpu as usize];
            let (end, number) = (now + own_ns(act) + waited, history.len() as u64 + 1);
            history.push((end, act, waited));
            queue.push(machine.next(cpu, number, end));
        }
        machine
    }

    /// The share of all time that is spent waiting for another CPU's cache.
    pub(crate) fn true_cost(&self) -> f64 {
        let waited = self.history.iter().flatten().map(|it| it.2).sum();
        ratio(waited, self.end_ns() * u64::from(self.cpus))
    }

    fn end_ns(&self) -> u64 {
        self.history.iter().filter_map(|acts| Some(acts.last()?.0)).max().unwrap_or(1)
    }

    pub(crate) fn profile_with_timer(&mut self, duration_ns: u64) -> (Profile, Effort) {
        let (mut tally, mut effort) = (self.tally(), Effort::default());
        let (mut planner, mut budget) = (Planner::new(self.random.fork()), Budget::new(OVERHEAD));
        for now in (0..duration_ns).step_by(DRAIN_NS.try_into().unwrap()) {
            for entry in self.timer_samples(now) {
                let (_, code) = tally.add(&entry);
                planner.observe(&entry, code, &tally);
                budget.earn(&entry);
            }
            let now = now + DRAIN_NS;
            let Some(plan) = (!budget.is_spent()).then(|| planner.plan(&tally, now)).flatten()
            else {
                continue;
            };
            let (watch, events) = (self.watch(&plan, now), plan.words.len() * plan.cpus.len());
            let spent_ns = watch.traps.len() as u64 * TRAP_NS + events as u64 * EVENT_NS;
            budget.spend(Duration::from_nanos(spent_ns));
            effort.most_events = effort.most_events.max(events);
            effort.share += ratio(spent_ns, duration_ns * u64::from(self.cpus));
            planner.conclude(tally.add_watch(&watch).as_ref(), &tally);
        }
        let [low, high] = [TRANSFER_NS[0], TRANSFER_NS[usize::from(self.sockets > 1)]].map(real);
        let caches = Caches {
            hit_ns: real(HIT_NS),
            atomic_ns: real(ATOMIC_NS),
            transfer_ns: Interval { low, estimate: low.midpoint(high), high },
            ..Caches::TYPICAL
        };
        let run =
            Run { duration_s: real(duration_ns) / 1e9, caches: Some(caches), ..Run::default() };
        (super::judged(&mut tally, run), effort)
    }

    /// Some accesses are samples, with their latency and with where they found the line.
    pub(crate) fn profile_with_hardware(&self) -> Profile {
        let mut tally = self.tally();
        for (acts, cpu) in self.history.iter().zip(0..) {
            for &(end, act, waited) in acts.iter().step_by(11) {
                let level = if waited > 0 { Counter::LocalHitm } else { Counter::LoadL1 };
                let class = Class::NONE.with(Counter::Load).with(level);
                let sighting = Sighting { class, ..sighting(act, cpu, Role::Blamed) };
                tally.add(&Entry::single(sighting, end, cpu, own_ns(act) + waited));
            }
        }
        super::judged(
            &mut tally,
            Run { source: Source::Pebs, reports_hitm: true, ..Run::default() },
        )
    }

    fn tally(&self) -> Tally {
        let mut tally =
            Tally::new(64, 1 << 21, Limits::live(self.cpus as usize), Box::new(NoBinaries));
        let mapping = Mapping { start: DATA, end: 1 << 40, writable: true, ..Mapping::default() };
        tally.apply(Change::Map { pid: 1, mapping });
        tally
    }

    /// The act with this seed, which is the same whenever it is asked for.
    fn act(&self, cpu: u32, (number, seed): (u64, u64)) -> Act {
        (self.program)(cpu, number, &mut Rng::with_seed(seed))
    }

    /// When a CPU that is free at `now` makes its next access.
    fn next(&mut self, cpu: u32, number: u64, now: u64) -> Reverse<(u64, u32, (u64, u64))> {
        let which = (number, self.random.u64(..));
        Reverse((now + self.act(cpu, which).work_ns, cpu, which))
    }

    /// How long the access waits for another CPU.
    fn access(&self, holders: &mut Vec<u32>, cpu: u32, act: Act) -> u64 {
        let is_held = holders.contains(&cpu);
        let other =
            holders.iter().rfind(|&&it| it != cpu).filter(|_| act.usage.writes() || !is_held);
        let socket = |cpu: u32| cpu * self.sockets / self.cpus;
        let waited = other.map_or(0, |&it| TRANSFER_NS[usize::from(socket(it) != socket(cpu))]);
        holders.retain(|&it| it != cpu && !act.usage.writes());
        holders.push(cpu);
        waited
    }

    /// Those of the drain that starts at `start`, in order of time.
    fn timer_samples(&mut self, start: u64) -> Vec<Entry> {
        let (mut entries, end_ns) = (Vec::new(), self.end_ns());
        for tick in 0..DRAIN_NS / PERIOD_NS {
            for (acts, cpu) in self.history.iter().zip(0..) {
                // After its last access, a CPU is at its work.
                let idle = (u64::MAX, (self.program)(cpu, 0, &mut self.random), 0);
                let moment = self.random.u64(..end_ns);
                let next = acts.get(acts.partition_point(|it| it.0 <= moment));
                let (end, act, waited) = next.copied().unwrap_or(idle);
                let is_waiting = end - moment <= own_ns(act) + waited;
                let role = if is_waiting { Role::Blamed } else { Role::NoOperand };
                let time = start + tick * PERIOD_NS + self.random.u64(..PERIOD_NS);
                entries.push(Entry::single(sighting(act, cpu, role), time, cpu, PERIOD_NS));
            }
        }
        entries.sort_by_key(|entry| entry.first_ns);
        entries
    }

    /// Each watched CPU goes on from some point of its history, slowed by its traps.
    fn watch(&mut self, plan: &Plan, start: u64) -> Watch {
        let words = plan.words.iter().fold(0, |words, word| words | 1 << word);
        let (mut traps, mut spent) = (Vec::new(), Vec::new());
        for &(cpu, line) in &plan.cpus {
            let acts = &self.history[cpu as usize];
            let (mut time_ns, mut left) = (start, [plan.traps; 8]);
            let mut number = self.random.u64(..1 << 20);
            while time_ns < start + ROUND_NS {
                let act = (self.program)(cpu, number, &mut self.random);
                let waited = self.random.choice(acts).map_or(0, |it| it.2);
                (number, time_ns) = (number + 1, time_ns + act.work_ns + own_ns(act) + waited);
                let word = usize::try_from(act.address.wrapping_sub(line) / 8).unwrap();
                if word < 8 && words >> word & 1 != 0 && left[word] > 0 {
                    let sighting = sighting(act, cpu, Role::Trap);
                    traps.push(Trap {
                        sighting,
                        time_ns,
                        cpu,
                        words: 1 << word,
                        ..Trap::default()
                    });
                    left[word] -= 1;
                    spent.extend((left[word] == 0).then_some((1 << word, cpu, time_ns)));
                    time_ns += TRAP_NS + self.random.u64(..TRAP_NS / 4);
                }
            }
        }
        traps.sort_by_key(|trap| trap.time_ns);
        let (line, was_drawn, cpus) = (plan.line, plan.was_drawn, plan.cpus.len());
        let armed_ns = start..start + ROUND_NS;
        Watch {
            line,
            was_drawn,
            words,
            cpus,
            armed_ns,
            own_cpu: u32::MAX,
            spent,
            has_retries: false,
            traps,
        }
    }
}

fn own_ns(act: Act) -> u64 {
    if act.usage == Usage::Atomic { ATOMIC_NS } else { HIT_NS }
}

fn sighting(Act { address, usage, ip, .. }: Act, cpu: u32, role: Role) -> Sighting {
    let task = Task { pid: 1, tid: 100 + cpu, generation: 0 };
    Sighting { address, ip, task, size: 8, role, usage, ..Sighting::default() }
}
