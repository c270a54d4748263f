//! What samples alone show, where nothing can be watched.

use fsprof_capture::event::{Change, NoBinaries};
use fsprof_common::counter::{Class, Counter};
use fsprof_common::sighting::{Entry, Role, Sighting, Task, Usage};
use fsprof_profile::{Profile, Run, Source, Verdict};

use crate::tally::{Limits, Tally};

const SLOT_NS: u64 = 1 << 21;
const LINE: u64 = 0x10_0000;
const PID: u32 = 1;

/// What one CPU is doing when it is sampled.
#[derive(Clone, Copy)]
struct Act {
    thread: u32,
    address: u64,
    usage: Usage,
    ip: u64,
}

fn act(thread: u32, offset: u64, usage: Usage) -> Act {
    Act { thread, address: LINE + offset, usage, ip: 0x400 + offset }
}

struct Simulation {
    tally: Tally,
    random: fastrand::Rng,
    slot: u64,
}

impl Simulation {
    fn new(line_size: u16, cpus: usize) -> Self {
        let tally = Tally::new(line_size, SLOT_NS, Limits::live(cpus), Box::new(NoBinaries));
        Self { tally, random: fastrand::Rng::with_seed(7), slot: 0 }
    }

    fn run(
        &mut self,
        slots: u64,
        cpus: u32,
        mut program: impl FnMut(u64, u32, &mut fastrand::Rng) -> Option<Act>,
    ) {
        for slot in self.slot..self.slot + slots {
            for cpu in 0..cpus {
                let Some(Act { thread, address, usage, ip }) = program(slot, cpu, &mut self.random)
                else {
                    continue;
                };
                let task = Task { pid: PID, tid: 100 + thread, generation: 0 };
                let sighting = Sighting {
                    address,
                    ip,
                    task,
                    size: 8,
                    role: Role::Blamed,
                    usage,
                    ..Sighting::default()
                };
                self.tally.add(&Entry::single(sighting, slot * SLOT_NS, cpu, SLOT_NS));
            }
        }
        self.slot += slots;
    }

    fn profile(mut self) -> Profile {
        super::judged(&mut self.tally, Run { frequency_hz: Some(477), ..Run::default() })
    }
}

fn profile(
    slots: u64,
    program: impl FnMut(u64, u32, &mut fastrand::Rng) -> Option<Act>,
) -> Profile {
    let mut simulation = Simulation::new(64, 2);
    simulation.run(slots, 2, program);
    simulation.profile()
}

/// The verdict on the worst line after two seconds.
fn verdict(program: impl FnMut(u64, u32, &mut fastrand::Rng) -> Option<Act>) -> Verdict {
    profile(1000, program).lines[0].verdict
}

#[test]
fn different_bytes_are_falsely_shared_and_the_same_bytes_truly() {
    assert_eq!(
        verdict(|_, cpu, _| Some(act(cpu, 8 * u64::from(cpu), Usage::Update))),
        Verdict::FalseSharing
    );
    assert_eq!(verdict(|_, cpu, _| Some(act(cpu, 0, Usage::Atomic))), Verdict::TrueSharing);
    assert_eq!(
        verdict(|_, cpu, random| Some(act(cpu, random.u64(..4) * 8, Usage::Update))),
        Verdict::TrueSharing
    );
    let own_or_common = |_, cpu, random: &mut fastrand::Rng| {
        Some(act(cpu, if random.bool() { 32 } else { 8 * u64::from(cpu) }, Usage::Atomic))
    };
    assert_eq!(verdict(own_or_common), Verdict::Mixed);
}

#[test]
fn a_constant_beside_a_shared_counter_is_worth_parting() {
    let service = |_, cpu, random: &mut fastrand::Rng| {
        Some(if random.bool() { act(cpu, 0, Usage::Atomic) } else { act(cpu, 16, Usage::Read) })
    };
    assert_eq!(verdict(service), Verdict::Mixed);
}

#[test]
fn harmless_users_say_why_they_are() {
    let write = |thread| Some(act(thread, 8 * u64::from(thread), Usage::Write));
    assert_eq!(verdict(|_, cpu, _| Some(act(cpu, 0, Usage::Read))), Verdict::ReadOnly);
    assert_eq!(
        verdict(|slot, cpu, _| write(0).filter(|_| slot % 2 == u64::from(cpu))),
        Verdict::Private
    );
    assert_eq!(
        verdict(|_, cpu, random| write(random.u32(..2)).filter(|_| cpu == 0)),
        Verdict::SameCpu
    );
    assert_eq!(verdict(|slot, cpu, _| write(cpu).filter(|_| slot == 500)), Verdict::TooFewSamples);
    for turn in [4, 10, 50, 300] {
        // The slot in which the turn passes can hold a sample of each.
        let in_turns = |slot: u64, cpu, random: &mut fastrand::Rng| {
            write(cpu).filter(|_| (slot + random.u64(..2)) / turn % 2 == u64::from(cpu))
        };
        assert!(!verdict(in_turns).is_contended(), "turns of {turn} slots");
    }
}

#[test]
fn a_transfer_shows_that_threads_ran_side_by_side() {
    let never_parallel = |counter| {
        let mut simulation = Simulation::new(64, 2);
        for cpu in 0..2 {
            let task = Task { pid: PID, tid: 100 + cpu, generation: 0 };
            let class = Class::NONE.with(Counter::Load).with(counter);
            let load = Sighting { address: LINE, task, class, size: 8, ..Sighting::default() };
            simulation.tally.add(&Entry::single(load, u64::from(cpu) * 100 * SLOT_NS, cpu, 1));
        }
        simulation.profile().totals.never_parallel
    };
    let counters = [Counter::LoadL1, Counter::LocalHitm, Counter::RemotePeer];
    assert_eq!(counters.map(never_parallel), [true, false, false]);
}

#[test]
fn a_line_with_two_percent_of_the_samples_shows_in_ten_seconds() {
    let rare = |_, cpu, random: &mut fastrand::Rng| {
        Some(act(cpu, 8 * u64::from(cpu), Usage::Update)).filter(|_| random.u8(..50) == 0)
    };
    assert_eq!(profile(5000, rare).lines[0].verdict, Verdict::FalseSharing);
}

#[test]
fn thin_sharing_is_pooled_by_its_code() {
    let problems = |offset: fn(u64, u64) -> u64| {
        let program = |_, cpu: u32, random: &mut fastrand::Rng| {
            let offset = offset(random.u64(..2048), cpu.into());
            Some(Act { ip: 0x400, ..act(cpu, offset, Usage::Update) })
        };
        let profile = profile(5000, program);
        assert!(profile.totals.unjudged.lines < 0.01, "{:?}", profile.totals.unjudged);
        profile
            .problems
            .iter()
            .map(|it| (it.verdict, it.weight * 2 > profile.totals.weight))
            .collect::<Vec<_>>()
    };
    assert_eq!(problems(|index, thread| (index * 2 + thread) * 8), [(Verdict::FalseSharing, true)]);
    assert_eq!(problems(|index, _| index * 8), [(Verdict::TrueSharing, true)]);
    assert_eq!(problems(|index, thread| (index * 2 + thread) * 64), []);
    assert_eq!(problems(|index, thread| (index + (thread << 20)) * 8), []);
}

#[test]
fn lines_that_are_each_seen_once_are_unjudged() {
    let profile = profile(50, |_, cpu, random| {
        Some(Act { ip: 0x400, ..act(cpu, 64 * random.u64(..8192), Usage::Update) })
    });
    assert!(profile.problems.is_empty() && profile.totals.unjudged.lines > 0.9, "{profile:?}");
}

#[test]
fn blocks_that_live_for_a_moment_show_in_samples_that_meet() {
    let mut simulation = Simulation::new(64, 2);
    let mut samples: Vec<_> =
        (0..4000).map(|it| (it / 2 * SLOT_NS + simulation.random.u64(..SLOT_NS), it % 2)).collect();
    samples.sort_unstable();
    for (time, cpu) in samples {
        let (address, cpu) = (LINE + time / 300_000 * 256 + 8 * cpu, u32::try_from(cpu).unwrap());
        let (task, usage) = (Task { pid: PID, tid: 100 + cpu, generation: 0 }, Usage::Atomic);
        let sighting = Sighting { address, task, size: 8, usage, ..Sighting::default() };
        simulation.tally.add(&Entry::single(sighting, time, cpu, SLOT_NS));
    }
    let [problem] = &simulation.profile().problems[..] else { panic!("not one problem") };
    assert!(problem.saving.is_some_and(|it| it.estimate > 0.5), "{problem:?}");
}

#[test]
fn counters_beside_a_contended_lock_are_mixed_sharing_in_a_recording() {
    let mut simulation = Simulation::new(64, 4);
    for time in 0..4000 {
        let (cpu, is_lock) = (simulation.random.u32(..4), simulation.random.bool());
        let address = LINE + if is_lock { 0 } else { 32 + 8 * u64::from(cpu) };
        let is_transfer = simulation.random.u8(..10) < if is_lock { 2 } else { 8 };
        let class = Class::NONE.with(Counter::Load).with_if(Counter::LocalHitm, is_transfer);
        let task = Task { pid: PID, tid: 100 + cpu, generation: 0 };
        let (ip, usage) = (0x400 + u64::from(is_lock), Usage::Atomic);
        let sighting = Sighting { address, ip, task, class, size: 8, usage, ..Sighting::default() };
        simulation.tally.add(&Entry::single(sighting, time * 1000, cpu, 200));
    }
    let run = Run { source: Source::Pebs, reports_hitm: true, ..Run::default() };
    let [problem] = &super::judged(&mut simulation.tally, run).problems[..] else { panic!() };
    let won = problem.saving.unwrap().estimate / problem.cost.unwrap().estimate;
    assert!(problem.verdict == Verdict::Mixed && (0.7..0.9).contains(&won), "{problem:?}");
}

#[test]
fn threads_that_inherit_a_slot_do_not_share_it() {
    let mut simulation = Simulation::new(64, 2);
    for generation in 0..100 {
        let tids = [100 + generation * 2, 101 + generation * 2];
        for tid in tids {
            simulation.tally.apply(Change::Fork {
                pid: PID,
                tid,
                parent_pid: PID,
                parent_tid: PID,
            });
        }
        let swapped = simulation.random.u32(..2);
        simulation.run(10, 2, |_, cpu, _| {
            Some(Act {
                ip: 0x400,
                ..act(generation * 2 + cpu, 8 * u64::from(cpu ^ swapped), Usage::Update)
            })
        });
        for tid in tids {
            simulation.tally.apply(Change::Exit { pid: PID, tid });
        }
    }
    assert_eq!(simulation.profile().lines[0].verdict, Verdict::FalseSharing);
}

#[test]
fn samples_of_threads_that_follow_each_other_are_no_contention() {
    let mut simulation = Simulation::new(64, 2);
    for thread in 0..400 {
        let (tid, cpu) = (100 + thread, thread % 2);
        simulation.tally.apply(Change::Fork { pid: PID, tid, parent_pid: PID, parent_tid: PID });
        simulation.slot = (thread / 2).into();
        simulation.run(1, 2, |_, on, _| (on == cpu).then(|| act(thread, 0, Usage::Update)));
        simulation.tally.apply(Change::Exit { pid: PID, tid });
    }
    assert_eq!(simulation.profile().lines[0].verdict, Verdict::TakesTurns);
}

#[test]
fn tasks_that_swap_threads_still_share_falsely() {
    let swapping = |slot: u64, cpu, random: &mut fastrand::Rng| {
        let task = (u64::from(cpu) + slot / 20) % 2;
        Some(act(cpu, 32 * task + 8 * random.u64(..4), Usage::Update))
    };
    assert_eq!(verdict(swapping), Verdict::FalseSharing);

    for start in [0, 32, 64] {
        let mut simulation = Simulation::new(128, 2);
        simulation.run(1000, 2, |slot, cpu, random| {
            swapping(slot, cpu, random).map(|act| Act { address: act.address + start, ..act })
        });
        assert_eq!(simulation.profile().lines[0].verdict, Verdict::FalseSharing, "{start}");
    }
}

/// Fills the tally with the accesses of distant lines, until those near [`LINE`] lose theirs.
fn crowd_out(simulation: &mut Simulation) {
    simulation.run(70_000, 2, |slot, cpu, _| {
        let other = act(cpu, (1 << 24) + slot % 2000 * 64, Usage::Read);
        Some(Act { ip: slot / 2000, ..other })
    });
    let mut kept = simulation.tally.counts.lines.accesses.keys();
    assert!(kept.all(|key| key.line.start >= LINE + (1 << 24)));
}

#[test]
fn a_line_that_lost_its_accesses_is_judged_once_it_gets_hot() {
    let mut simulation = Simulation::new(64, 2);
    simulation.run(1, 2, |_, cpu, _| Some(act(cpu, 0, Usage::Read)));
    crowd_out(&mut simulation);
    simulation.run(200, 2, |_, cpu, _| Some(act(cpu, 8 * u64::from(cpu), Usage::Update)));
    let line = &simulation.profile().lines[0];
    assert_eq!((line.address.0, line.verdict, line.samples), (LINE, Verdict::FalseSharing, 402));
}

#[test]
fn a_line_that_lost_its_accesses_keeps_its_transfers_and_traps() {
    let hitm = Class::NONE.with(Counter::Load).with(Counter::LocalHitm);
    for (role, class) in [(Role::Blamed, hitm), (Role::Trap, Class::NONE)] {
        let mut simulation = Simulation::new(64, 2);
        simulation.run(1, 1, |_, cpu, _| Some(act(cpu, 0, Usage::Read)));
        crowd_out(&mut simulation);
        let task = Task { pid: PID, tid: 100, generation: 0 };
        let sighting = Sighting { address: LINE, task, role, class, ..Sighting::default() };
        simulation.tally.add(&Entry::single(sighting, simulation.slot * SLOT_NS, 0, 1));
        let mut kept = simulation.tally.counts.lines.accesses.keys();
        assert!(kept.any(|key| key.line.start == LINE), "{role:?}");
    }
}

#[test]
fn lines_can_be_128_bytes_long() {
    let program = |_, cpu, _: &mut _| Some(act(cpu, 120 * u64::from(cpu), Usage::Update));
    let mut simulation = Simulation::new(128, 2);
    simulation.run(1000, 2, program);
    assert_eq!(simulation.profile().lines[0].verdict, Verdict::FalseSharing);
    assert_eq!(verdict(program), Verdict::Private);
}

#[test]
fn a_hot_line_outlasts_the_eviction_of_cold_ones() {
    let profile = profile(40_000, |_, cpu, random| {
        let cold = random.u64(1..1 << 30) * 64;
        Some(Act {
            ip: 0x400,
            ..act(cpu, if random.u8(..20) == 0 { 8 * u64::from(cpu) } else { cold }, Usage::Update)
        })
    });
    assert_eq!(
        (profile.lines[0].address.0, profile.lines[0].verdict),
        (LINE, Verdict::FalseSharing)
    );
    assert_eq!(profile.totals.samples, 80_000);
    assert!(profile.totals.forgotten > 0);
}

/// A step that were quadratic in threads or CPUs would keep this from ending in any useful time.
#[test]
fn a_machine_of_256_cpus_and_10_000_threads() {
    let mut simulation = Simulation::new(64, 256);
    simulation.run(500, 256, |_, cpu, random| {
        let thread = cpu + 256 * random.u32(..40);
        let offset = if random.bool() { 0 } else { 64 + 8 * u64::from(thread) };
        Some(Act { ip: 0x400 + offset.min(1), ..act(thread, offset, Usage::Atomic) })
    });
    let profile = simulation.profile();
    assert_eq!(
        (profile.lines[0].address.0, profile.lines[0].verdict),
        (LINE, Verdict::TrueSharing)
    );
    assert_eq!(profile.lines[0].accesses.len(), 1024);
    assert!(profile.lines[1..].iter().all(|line| line.verdict != Verdict::TrueSharing));
}
