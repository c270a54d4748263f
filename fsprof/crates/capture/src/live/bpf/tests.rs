//! Runs the programs in the kernel, on the thread of the test.

use std::hint::black_box;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, ensure};
use fsprof_binary::instructions::Architecture;
use fsprof_common::recipe::{Recipe, slot};
use fsprof_common::recipe_table::RecipeKey;
use fsprof_common::sighting::Role;
use fsprof_profile::DropReason;
use fsprof_tests::{Unavailable, need};

use super::{Bpf, Counted, Origin, Sizes};
use crate::perf::{self, Event, EventTarget};

pub(crate) fn as_root() -> Result<()> {
    let needs_root = Unavailable::Required("this needs root: run `cargo xtask test`".into());
    ensure!(rustix::process::geteuid().is_root(), needs_root);
    Ok(())
}

fn sample_this_thread(bpf: &mut Bpf) -> Result<Event> {
    let event = Event::open(&perf::cpu_clock(100_000), EventTarget::ThisThread, None)?;
    event.attach(bpf.program("on_timer")?.as_fd())?;
    event.enable()?;
    Ok(event)
}

fn compute() {
    black_box((0..20_000).map(black_box).sum::<u64>());
}

/// Gives a recipe to the code of each snapshot, and counts those.
fn answer_snapshots(bpf: &mut Bpf) -> u64 {
    let mut origins = Vec::new();
    bpf.read_snapshots(|snapshot| {
        let key = RecipeKey::new(snapshot.family, snapshot.ip(), snapshot.code);
        origins.push(Origin { key, ip: snapshot.ip(), code: [0; 2], digest: 0 });
    });
    for &origin in &origins {
        bpf.recipes.install(origin, &Recipe::without_address(Role::NoOperand));
    }
    origins.len() as u64
}

#[test]
fn a_snapshot_holds_nothing_of_the_records_before_it() -> Result<()> {
    need!(as_root());
    let mut sizes = Sizes::new(1, 1);
    sizes.snapshot_bytes = 64 << 10;
    let mut bpf = Bpf::load(sizes, 0, None)?;
    let registers = if Architecture::HOST == Architecture::X86_64 { 16 } else { 32 };
    let _event = sample_this_thread(&mut bpf)?;
    let mut bytes = 0;
    while bytes < 4 * sizes.snapshot_bytes as usize {
        compute();
        bytes += bpf.read_snapshots(|snapshot| {
            let unused = &snapshot.registers[registers..slot::THREAD.into()];
            assert!(unused.iter().all(|&value| value == 0), "{unused:x?}");
        });
    }
    Ok(())
}

#[test]
fn every_sample_is_counted_once_while_the_ledgers_are_shared_out_anew() -> Result<()> {
    need!(as_root());
    let online = aya::util::online_cpus().map_err(|(_, error)| error)?;
    let reversed: Vec<_> = online.iter().rev().copied().collect();
    let mut bpf = Bpf::load(Sizes::new(online.len(), 1), 21, None)?;
    let (mut whole, mut counted, mut lost) = (0, 0, 0);
    for cpus in [&online, &reversed, &online] {
        bpf.ledgers.share_among(cpus);
        let (mut event, goal) = (Some(sample_this_thread(&mut bpf)?), counted + 200);
        while event.is_some() {
            compute();
            event = event.filter(|_| counted < goal);
            bpf.drain(|it| {
                let Counted::Timer(record) = it else { panic!("there is no hardware event") };
                counted += record.entries().map(|entry| u64::from(entry.count)).sum::<u64>();
            });
            whole += answer_snapshots(&mut bpf);
            lost += bpf.ledgers.new_losses().map(|(_, count)| count).sum::<u64>();
        }
    }
    let taken: u64 = online.iter().map(|&cpu| bpf.ledgers.samples(cpu)).sum();
    assert_eq!((whole + counted, lost, bpf.recipes.new_failures()), (taken, 0, 0));
    Ok(())
}

struct Messages(Mutex<Vec<String>>);

impl log::Log for Messages {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn each_reason_for_a_loss_is_logged_at_most_once_a_second() -> Result<()> {
    static MESSAGES: Messages = Messages(Mutex::new(Vec::new()));
    need!(as_root());
    let mut sizes = Sizes::new(1, 1);
    sizes.snapshot_bytes = 64 << 10;
    // No CPU is given a ledger, so every sample that has a recipe is lost.
    let mut bpf = Bpf::load_with_logger(sizes, 0, None, Some(&MESSAGES))?;
    for name in ["on_trap", "on_hardware", "on_hardware_store"] {
        bpf.program(name)?;
    }
    let (start, _event) = (Instant::now(), sample_this_thread(&mut bpf)?);
    for (loss, words) in
        [(DropReason::RingFull, "the ring is full"), (DropReason::MapFull, "the map is full")]
    {
        let mut lost = 0;
        while lost < 100 {
            compute();
            lost += bpf.ledgers.new_losses().filter(|it| it.0 == loss).map(|it| it.1).sum::<u64>();
        }
        answer_snapshots(&mut bpf);
        let messages = MESSAGES.0.lock().unwrap();
        let own = format!("(pid {}, ip 0x", std::process::id());
        let logged = messages.iter().filter(|it| it.contains(words) && it.contains(&own)).count();
        assert!((1..=start.elapsed().as_secs() + 1).contains(&(logged as u64)), "{messages:#?}");
    }
    Ok(())
}

#[test]
fn the_kernel_is_read_in_pieces_of_any_size_and_nothing_else_is() -> Result<()> {
    need!(as_root());
    let memory = super::kernel_memory()?;
    let symbols = std::fs::read_to_string("/proc/kallsyms")?;
    let start = symbols.lines().find_map(|line| line.strip_suffix(" T schedule"));
    let start = u64::from_str_radix(start.unwrap(), 16)?;

    let at_once: Vec<u32> = memory.array(start, 2500).unwrap();
    let singly = (0..2500).map(|index| memory.value::<u32>(start + 4 * index).unwrap());
    assert_eq!(at_once, singly.collect::<Vec<_>>());
    assert!(at_once.iter().any(|&word| word != at_once[0]));
    for elsewhere in [0, at_once.as_ptr().addr() as u64, u64::MAX - 2] {
        assert_eq!(memory.value::<u64>(elsewhere), None, "{elsewhere:#x}");
    }
    Ok(())
}
