//! Takes the maps of a simulated large machine through the tally, the analysis and the reports.

use std::fs::File;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytemuck::Zeroable;
use fsprof_analysis::tally::{Limits, Tally};
use fsprof_capture::event::NoBinaries;
use fsprof_capture::live::bpf::{Ledgers, Sizes, hardware_entry};
use fsprof_common::ledger::{Control, Ledger, LedgerIndex, Outcome, SampleTime};
use fsprof_common::sighting::{Role, Sighting, Task, Usage};
use fsprof_profile::{Cpu, DropReason, Profile, Run, Verdict};
use fsprof_report::render::terminal::Screen;
use fsprof_report::render::{html, json, pprof, text};
use fsprof_report::{Filter, Report};

const THREADS_PER_CPU: u32 = 40;
/// Each samples every thread once.
const DRAINS: u64 = 16;
const SLOT_NS: u64 = 1 << 21;
const DATA: u64 = 0x10_0000;

#[derive(Clone, Copy, Debug)]
enum Pattern {
    OneWord,
    PackedCounters,
    AlternateElements,
}

impl Pattern {
    const ALL: [Self; 3] = [Self::OneWord, Self::PackedCounters, Self::AlternateElements];

    fn element(self, thread: u32, threads: u32, drain: u64) -> u64 {
        match self {
            Self::OneWord => 0,
            Self::PackedCounters => thread.into(),
            Self::AlternateElements => u64::from(thread) + u64::from(threads) * drain,
        }
    }

    fn verdict(self) -> Verdict {
        match self {
            Self::OneWord => Verdict::TrueSharing,
            Self::PackedCounters | Self::AlternateElements => Verdict::FalseSharing,
        }
    }
}

/// Files stand in for the maps.
struct FakeMaps {
    cpus: u32,
    capacity: u32,
    controls: File,
    words: File,
}

struct FakeLedger(Vec<u64>);

impl Ledger for FakeLedger {
    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn capacity(&self) -> u64 {
        u16::MAX.into()
    }

    fn word(&mut self, position: u64) -> Option<&mut u64> {
        self.0.get_mut(usize::try_from(position).ok()?)
    }

    fn push(&mut self, word: u64) {
        self.0.push(word);
    }
}

impl FakeMaps {
    fn new(cpus: u32) -> Result<(Self, Ledgers)> {
        let word_count = Sizes::new(cpus as usize, 400).ledger_words(cpus);
        let (controls, words) = (tempfile::tempfile()?, tempfile::tempfile()?);
        controls.set_len(Self::control_start(cpus))?;
        words.set_len(u64::from(word_count) * size_of::<u64>() as u64)?;
        let mut ledgers = Ledgers::map(controls.as_fd(), words.as_fd(), cpus, word_count)?;
        ledgers.share_among(&(0..cpus).collect::<Vec<_>>());
        Ok((Self { cpus, capacity: ledgers.capacity(), controls, words }, ledgers))
    }

    fn control_start(cpu: u32) -> u64 {
        u64::from(cpu) * size_of::<Control>() as u64
    }

    fn ledger_start(&self, cpu: u32, side: u64) -> u64 {
        (u64::from(cpu) * 2 + side) * u64::from(self.capacity) * size_of::<u64>() as u64
    }

    /// Does what the BPF program does before a drain, while each CPU's threads take turns.
    fn sample(&self, pattern: Pattern, drain: u64) -> Result<()> {
        let side = drain % 2;
        let length = offset_of!(Control, lengths) as u64 + side * size_of::<u64>() as u64;
        for cpu in 0..self.cpus {
            let (mut index, mut ledger) = (LedgerIndex::zeroed(), FakeLedger(Vec::new()));
            for turn in 0..THREADS_PER_CPU {
                let thread = cpu + self.cpus * turn;
                let element = pattern.element(thread, self.cpus * THREADS_PER_CPU, drain);
                let sighting = Sighting {
                    address: DATA + 8 * element,
                    task: Task { pid: 1, tid: 1 + thread, generation: 0 },
                    size: 8,
                    role: Role::Blamed,
                    usage: Usage::Atomic,
                    ..Sighting::default()
                };
                let slot = drain * u64::from(THREADS_PER_CPU) + u64::from(turn);
                let (time_ns, mut outcome) = (slot * SLOT_NS, Outcome::default());
                let moment =
                    SampleTime { time_ns, weight: SLOT_NS, period: 1, slot_shift: 21, epoch: 1 };
                outcome.set_to_hardware(&sighting);
                index.count(&mut ledger, sighting.task, &outcome, &moment);
            }
            self.words
                .write_all_at(bytemuck::cast_slice(&ledger.0), self.ledger_start(cpu, side))?;
            let count = ledger.length().to_ne_bytes();
            self.controls.write_all_at(&count, Self::control_start(cpu) + length)?;
        }
        Ok(())
    }
}

/// Checks the result, and gives the times of draining, judging and reporting.
fn simulate(cpus: u32, pattern: Pattern) -> Result<[Duration; 3]> {
    let (machine, mut ledgers) = FakeMaps::new(cpus)?;
    let mut tally = Tally::new(64, SLOT_NS, Limits::live(cpus as usize), Box::new(NoBinaries));

    let mut draining = Duration::ZERO;
    for drain in 0..DRAINS {
        machine.sample(pattern, drain)?;
        let (start, mut drained) = (Instant::now(), Vec::new());
        ledgers.drain(|record| hardware_entry(record).map(|entry| drained.push(entry)));
        drained.sort_by_key(|entry| entry.first_ns);
        for entry in &drained {
            tally.add(entry);
        }
        draining += start.elapsed();
    }
    ledgers.drain(|entry| panic!("{entry:?} was drained twice"));

    let all_cpus = (0..cpus).map(|id| Cpu { id, core: Some(id), node: Some(0) }).collect();
    let start = Instant::now();
    let (mut profile, _, contended_lines) = fsprof_analysis::handoffs::measure(
        &mut tally,
        Run { line_size: 64, cpus: all_cpus, ..Run::default() },
    );
    fsprof_analysis::handoffs::judge(&mut profile, &contended_lines);
    let judging = start.elapsed();

    let threads = u64::from(cpus * THREADS_PER_CPU);
    assert_eq!(tally.thread_table.all_sampled().len() as u64, threads, "{pattern:?}");
    assert_eq!(profile.totals.samples, DRAINS * threads, "{pattern:?}");
    assert_eq!(profile.lines[0].verdict, pattern.verdict(), "{pattern:?}");

    let start = Instant::now();
    draw_in_every_format(&profile)?;
    Ok([draining, judging, start.elapsed()])
}

fn best_of_three(cpus: u32, pattern: Pattern) -> Result<[Duration; 3]> {
    (0..3).try_fold([Duration::MAX; 3], |best, _| {
        let times = simulate(cpus, pattern)?;
        Ok(std::array::from_fn(|step| best[step].min(times[step])))
    })
}

fn draw_in_every_format(profile: &Profile) -> Result<()> {
    let report = Report::new(profile, &Filter::default());
    assert_eq!(report.findings.len(), 1);
    text::report(&report, Screen::plain(100));
    json::report(&report)?;
    html::report(&report)?;
    pprof::report(&report)?;
    Ok(())
}

#[test]
fn the_maps_of_256_cpus_and_10_000_threads_give_one_finding() -> Result<()> {
    Pattern::ALL.into_iter().try_for_each(|pattern| simulate(256, pattern).map(drop))
}

#[test]
fn an_entry_with_an_unknown_role_or_usage_is_counted_and_not_visited() -> Result<()> {
    let (machine, mut ledgers) = FakeMaps::new(1)?;
    machine.sample(Pattern::OneWord, 0)?;
    // A thread's context and record take 12 words, of which the seventh ends in these two.
    for offset in [6 * 8 + 6, (12 + 6) * 8 + 7] {
        machine.words.write_all_at(&[0xff], offset)?;
    }
    let mut tids = Vec::new();
    ledgers.drain(|record| hardware_entry(record).map(|entry| tids.push(entry.sighting.task.tid)));
    assert_eq!(tids, (3..=THREADS_PER_CPU).collect::<Vec<_>>());
    let mut losses = || ledgers.new_losses().filter(|&(_, count)| count > 0).collect::<Vec<_>>();
    assert_eq!([losses(), losses()], [vec![(DropReason::Damaged, 2)], vec![]]);
    Ok(())
}

#[test]
#[ignore = "measures time: `cargo xtask bench scale` runs it"]
fn time_per_sample() -> Result<()> {
    const FEW_CPUS: u32 = 64;
    println!("\n| Threads write | CPUs | Threads | Drain and tally | Analysis | Reports |");
    println!("|---|---|---|---|---|---|");
    for pattern in Pattern::ALL {
        let small = best_of_three(FEW_CPUS, pattern)?;
        for times in [4, 16] {
            let cpus = times * FEW_CPUS;
            let growth: Vec<_> = (best_of_three(cpus, pattern)?.into_iter().zip(small))
                .map(|(large, small)| format!("{:.1}", large.div_duration_f64(small * times)))
                .collect();
            let threads = cpus * THREADS_PER_CPU;
            println!("| {pattern:?} | {cpus} | {threads} | {} |", growth.join(" | "));
        }
    }
    Ok(())
}
