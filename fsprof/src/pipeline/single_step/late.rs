//! Checks what a run without BPF makes of memory: stops real programs as a timer would, and compares
//! the addresses from their memory at that moment with those from a later drain.

use std::time::Duration;

use anyhow::Result;
use bytemuck::Zeroable;
use fsprof_binary::instructions::Architecture;
use fsprof_capture::event::StackCopy;
use fsprof_capture::live::procfs;
use fsprof_capture::live::source::STACK_BYTES;
use fsprof_capture::perf;
use fsprof_common::recipe::{Recipe, RegisterFile, TargetMemory, slot};
use fsprof_common::sighting::Task;
use fsprof_common::stack_copy::StackHeader;

use super::tracee::{self, Tracee};
use super::{ON_A_HOST, RecipeRunner, arch, start};
use crate::pipeline::late_memory::{self, LateMemory};

const PERIOD: Duration = Duration::from_millis(2);
const SAMPLES_OF_A_DRAIN: usize = 50;
const SAMPLES: usize = 2000;

#[derive(Default)]
struct Counts {
    samples: usize,
    addresses: u64,
    /// Those that the sample alone does not give.
    need_memory: u64,
    right: u64,
    wrong: u64,
}

struct Taken {
    sample: StackCopy,
    recipe: Recipe,
    truth: Vec<Option<u64>>,
}

#[test]
#[ignore = "takes a minute: `cargo xtask bench truth` runs it"]
fn late_reads_give_what_the_sample_saw() -> Result<()> {
    println!("| Program | Addresses | Need a late read | Right | Wrong |\n|---|---|---|---|---|");
    for program in ON_A_HOST.into_iter().filter(|it| it[0] != "SELF") {
        let (mut runner, mut counts) = (RecipeRunner::new(), Counts::default());
        while counts.samples < SAMPLES {
            match follow(&start(program)?, &mut runner, &mut counts) {
                Err(error) if tracee::is_gone(&error) => {}
                outcome => outcome?,
            }
        }
        let Counts { addresses, need_memory, right, wrong, .. } = counts;
        println!("| `{}` | {addresses} | {need_memory} | {right} | {wrong} |", program[0]);
        assert!(100 * wrong <= addresses, "{program:?}");
    }
    Ok(())
}

fn follow(tracee: &Tracee, runner: &mut RecipeRunner, counts: &mut Counts) -> Result<()> {
    let (mut memory, mut waiting) = (LateMemory::default(), Vec::<Taken>::new());
    while counts.samples < SAMPLES && tracee.skip(PERIOD)? {
        if waiting.len() >= SAMPLES_OF_A_DRAIN {
            memory.advance(perf::now_ns());
            waiting.drain(..).for_each(|taken| taken.check(&memory, counts));
        }
        for change in procfs::describe(tracee.pid()) {
            runner.spaces.apply(change);
        }
        let sample = sample(tracee)?;
        if let Some((_, recipe)) = runner.recipe(tracee.pid(), sample.snapshot().ip()) {
            waiting.push(Taken { truth: addresses(&recipe, &sample, tracee), sample, recipe });
        }
        counts.samples += 1;
    }
    Ok(())
}

/// As a ring would have it.
fn sample(tracee: &Tracee) -> Result<StackCopy> {
    let mut registers = arch::registers(&tracee.registers()?, tracee)?;
    registers[usize::from(slot::THREAD)] = 0;
    let (pid, start) = (tracee.pid(), registers[usize::from(Architecture::HOST.stack_pointer().0)]);
    let mut pieces = vec![0; STACK_BYTES.into()];
    while late_memory::fill(pid, start, &mut pieces).is_none() && !pieces.is_empty() {
        pieces.truncate(pieces.len() / 2);
    }
    let (task, time_ns) = (Task { pid, tid: pid, generation: 0 }, perf::now_ns());
    let header =
        StackHeader { task, time_ns, registers, start, readable: u64::MAX, ..Zeroable::zeroed() };
    Ok(StackCopy { header, pieces })
}

fn addresses(recipe: &Recipe, sample: &StackCopy, memory: &impl TargetMemory) -> Vec<Option<u64>> {
    let mut file = RegisterFile::new(&sample.header.registers);
    file.run(recipe, memory);
    let sightings = recipe.operands().iter().map(|it| file.sighting(recipe, it, Task::default()));
    sightings.map(|it| it.filter(|it| it.role.has_address()).map(|it| it.address)).collect()
}

impl Taken {
    fn check(self, memory: &LateMemory, counts: &mut Counts) {
        let Self { sample, recipe, truth } = self;
        let (alone, late) = (
            addresses(&recipe, &sample, &sample),
            addresses(&recipe, &sample, &memory.at(&sample)),
        );
        for ((truth, alone), late) in truth.into_iter().zip(alone).zip(late) {
            counts.addresses += u64::from(truth.is_some());
            if truth.is_some() && alone.is_none() {
                counts.need_memory += 1;
                counts.right += u64::from(late == truth);
                counts.wrong += u64::from(late.is_some() && late != truth);
            }
        }
    }
}
