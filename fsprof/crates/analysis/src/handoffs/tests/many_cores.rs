//! The same programs on machines of every size, against the handoffs that truly happened.

use fastrand::Rng;
use fsprof_common::sighting::Usage;
use fsprof_profile::{Profile, Verdict};

use super::machine::{Act, DATA, OVERHEAD, SimulatedMachine};

/// CPUs, sockets, and the milliseconds that give each machine enough samples.
const MACHINES: [(u32, u32, u64); 4] = [(2, 1, 2000), (16, 1, 600), (64, 2, 300), (256, 2, 200)];
/// Four words on sixteen CPUs.
const MOST_EVENTS: usize = 64;

fn bump(word: u64, random: &mut Rng) -> Act {
    Act { work_ns: random.u64(100..300), address: DATA + 8 * word, usage: Usage::Atomic, ip: 0x400 }
}

fn verdicts(profile: &Profile) -> Vec<Verdict> {
    let costly = profile.problems.iter().filter(|it| it.cost.is_some_and(|it| it.estimate >= 0.02));
    costly.map(|problem| problem.verdict).collect()
}

/// `program` is also told the number of CPUs.
fn assert_judged(expected: &[Verdict], program: fn(u64, u64, u64, &mut Rng) -> Act) {
    for (cpus, sockets, milliseconds) in MACHINES {
        let program =
            |cpu: u32, number, random: &mut Rng| program(cpus.into(), cpu.into(), number, random);
        let mut machine = SimulatedMachine::new(cpus, sockets, &program);
        let (profile, effort) = machine.profile_with_timer(milliseconds * 1_000_000);
        let (truth, problems) = (machine.true_cost(), &profile.problems);
        let context = format!("{cpus} CPUs lose {truth:.3}: {effort:?}, {problems:?}");
        assert_eq!(verdicts(&profile), expected, "{context}");
        let cost: f64 = problems.iter().filter_map(|it| Some(it.cost?.estimate)).sum();
        assert!((cost - truth).abs() < 0.02 + truth / 3.0, "{context}");
        assert!(profile.totals.unjudged.lines < 0.01, "{context}");
        assert!(effort.most_events <= MOST_EVENTS && effort.share < 0.7 * OVERHEAD, "{context}");
        if !expected.is_empty() {
            assert_eq!(verdicts(&machine.profile_with_hardware()), expected, "{cpus} CPUs");
        }
    }
}

#[test]
fn packed_counters_are_falsely_shared() {
    assert_judged(&[Verdict::FalseSharing], |_, cpu, _, random| bump(cpu, random));
}

#[test]
fn padded_counters_are_not_shared() {
    assert_judged(&[], |_, cpu, _, random| bump(8 * cpu, random));
}

#[test]
fn one_counter_is_truly_shared() {
    assert_judged(&[Verdict::TrueSharing], |_, _, _, random| bump(0, random));
}

#[test]
fn a_constant_beside_a_counter_is_mixed() {
    assert_judged(&[Verdict::Mixed], |_, _, number, random| match number % 2 {
        0 => bump(0, random),
        _ => Act { usage: Usage::Read, ip: 0x408, ..bump(1, random) },
    });
}

#[test]
fn scattered_slots_with_one_owner_each_are_falsely_shared() {
    assert_judged(&[Verdict::FalseSharing], |cpus, cpu, _, random| {
        // An odd factor shuffles the words, and keeps them distinct.
        let word = (random.u64(..1024 / cpus) * cpus + cpu) * 421 % 1024;
        bump(word, random)
    });
}

#[test]
fn a_histogram_is_truly_shared() {
    assert_judged(&[Verdict::TrueSharing], |_, _, _, random| bump(random.u64(..2048), random));
}

#[test]
fn a_counter_that_others_seldom_touch_costs_next_to_nothing() {
    assert_judged(&[], |cpus, cpu, _, random| match cpu {
        0 => Act { work_ns: 1, ..bump(0, random) },
        _ => Act { work_ns: random.u64(..40_000 * cpus), ..bump(0, random) },
    });
}
