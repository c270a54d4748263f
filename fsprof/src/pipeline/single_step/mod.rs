//! Checks recipes against the truth: single-steps real programs, takes a sample before every
//! instruction, and compares the addresses that its recipe gives with those really touched.

#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod check;
mod late;
mod tracee;

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use fsprof_analysis::address_space::AddressSpaces;
use fsprof_binary::instructions::recipe;
use fsprof_capture::live::files::ProcessBinaries;
use fsprof_capture::live::procfs;
use fsprof_common::recipe::{Recipe, RegisterFile, Registers};
use fsprof_common::sighting::Task;
use fsprof_tests::{Workload, need};
use rustc_hash::FxHashMap;

use self::check::{Claim, Score, SteppedSample, reads_memory};
use self::tracee::Tracee;
use super::recipes::Recipes;

/// Short runs of steps, with full speed between them, see every phase of a program.
const STEPS_PER_RUN: usize = 1500;
/// A step makes a store-exclusive fail, so its loop ends only at full speed. This many rounds are
/// enough to check it.
const MOST_EXCLUSIVE_STORES: usize = 32;
const BETWEEN_RUNS: Duration = Duration::from_millis(1);

/// The variable that can name the programs to step, separated by commas.
const ONLY: &str = "FSPROF_TRUTH_ONLY";

/// Optimized C, string and vector routines, an interpreter, Rust, and large programs in C++ and Go.
/// `SELF` stands for this test's own executable.
const ON_A_HOST: [&[&str]; 6] = [
    &["sort", "SELF"],
    &["gzip", "--stdout", "SELF"],
    &["perl", "-ne", r"$seen{lc $_} .= sprintf '%x', pos for /(\w{4,})/g", "SELF"],
    &["SELF", "--list"],
    &["clang++", "-O2", "-S", "-o-", "-xc++", "-include", "regex", "-include", "filesystem", "-"],
    &["gofmt", "-d", "/usr/share/go/src/runtime/proc.go"],
];

/// The like, from what a guest has.
const IN_A_GUEST: [&[&str]; 4] = [
    &["sort", "SELF"],
    &["gzip", "-c", "SELF"],
    &["awk", r#"{ for (i = 1; i <= NF; i++) seen[tolower($i)] = sprintf("%x", i) }"#, "SELF"],
    &["SELF", "--list"],
];

#[test]
#[ignore = "takes minutes: `cargo xtask bench truth` runs it"]
fn recipes_hold_over_millions_of_steps() -> Result<()> {
    verify_all(&ON_A_HOST, 500_000)
}

#[test]
#[ignore = "takes minutes: `cargo xtask bench truth` runs it in the arm64 guest"]
fn recipes_hold_in_busybox() -> Result<()> {
    verify_all(&IN_A_GUEST, 30_000)
}

#[test]
fn recipes_hold_where_code_is_entered_from_the_side() -> Result<()> {
    verify_loop(&need!(Workload::new("side_entry.c").flags(["-O2"]).build()))
}

#[test]
fn recipes_hold_where_unknown_functions_are_entered_from_afar() -> Result<()> {
    let bare = ["-O1", "-s", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"];
    verify_loop(&need!(Workload::new("far_entry.c").flags(bare).build()))
}

/// The rounds of the program's loop are alike, so it does not matter which steps are checked.
fn verify_loop(program: &Path) -> Result<()> {
    let Score { from_registers, .. } = score(&[&program.to_string_lossy()], 15_000)?;
    assert!(from_registers.checked > 1000, "it showed too little");
    assert!(from_registers.wrong.is_empty(), "{:#?}", from_registers.wrong);
    Ok(())
}

fn verify_all(programs: &[&[&str]], steps: usize) -> Result<()> {
    println!(
        "| Program | Steps | From registers alone | Re-reading memory | Callers | Known errors |"
    );
    println!("|---|---|---|---|---|---|");
    let wanted = env::var(ONLY).unwrap_or_default();
    let is_wanted = |program: &&&[&str]| wanted.split(',').any(|name| program[0].contains(name));
    let mut scores = Vec::new();
    for program in programs.iter().filter(is_wanted) {
        let score = score(program, steps)?;
        let Score { steps, from_registers, from_memory, callers, known_errors } = &score;
        let rates = format!("{from_registers} | {from_memory} | {callers}");
        println!("| `{}` | {steps} | {rates} | {known_errors} |", program[0]);
        from_registers.wrong.iter().for_each(|(claim, count)| eprintln!("{count} × {claim}"));
        scores.push((program, score));
    }
    for (program, score) in scores {
        verify(program, &score);
    }
    Ok(())
}

fn verify(program: &[&str], Score { from_registers, from_memory, callers, .. }: &Score) {
    assert!(from_registers.checked > 1000, "{program:?} showed too little");
    assert!(from_registers.wrong.is_empty(), "{program:?}: {:#?}", from_registers.wrong);
    assert!(from_memory.right() > 0.95, "{program:?}: {:#?}", from_memory.wrong);
    assert!(callers.right() > 0.95, "{program:?}: {:#?}", callers.wrong);
}

fn start(program: &[&str]) -> Result<Tracee> {
    let this = env::current_exe()?;
    let words =
        program.iter().map(|&word| if word == "SELF" { this.as_os_str() } else { word.as_ref() });
    let words: Vec<_> = words.collect();
    let (name, arguments) = words.split_first().context("no program")?;
    Tracee::start(Command::new(name).args(arguments))
        .with_context(|| format!("starting {program:?}"))
}

fn score(program: &[&str], steps: usize) -> Result<Score> {
    let (mut sampler, mut score) = (RecipeRunner::new(), Score::default());
    while score.steps < steps {
        let tracee = start(program)?;
        match sampler.follow(&tracee, &mut score, steps) {
            // Another of its threads can end the program at any moment.
            Err(error) if tracee::is_gone(&error) => {}
            outcome => outcome?,
        }
    }
    Ok(score)
}

/// Finds and follows recipes as a live profile does.
struct RecipeRunner {
    spaces: AddressSpaces,
    recipes: Recipes,
    /// By module and address in it.
    compiled: FxHashMap<(u64, u64), Option<Recipe>>,
}

impl RecipeRunner {
    fn new() -> Self {
        let spaces = AddressSpaces::new(Box::new(ProcessBinaries::default()));
        Self { spaces, recipes: Recipes::default(), compiled: FxHashMap::default() }
    }

    /// Until the score has so many steps, or the program ends.
    fn follow(&mut self, tracee: &Tracee, score: &mut Score, steps: usize) -> Result<()> {
        while score.steps < steps
            && let Some(run) = self.run(tracee)?
        {
            score.add(&run);
            if !tracee.skip(BETWEEN_RUNS)? {
                break;
            }
        }
        Ok(())
    }

    /// `None` if the program ends first.
    fn run(&mut self, tracee: &Tracee) -> Result<Option<Vec<SteppedSample>>> {
        for change in procfs::describe(tracee.pid()) {
            self.spaces.apply(change);
        }
        let mut run = Vec::new();
        let mut exclusive_stores = 0;
        while run.len() < STEPS_PER_RUN && exclusive_stores < MOST_EXCLUSIVE_STORES {
            let raw = tracee.registers()?;
            let registers = arch::registers(&raw, tracee)?;
            let executed = arch::execute(&tracee.code_at(arch::ip(&raw))?, &raw);
            exclusive_stores += usize::from(executed.stores_exclusively);
            let (place, recipe) = self.recipe(tracee.pid(), executed.ip).unzip();
            let claims = recipe.map(|recipe| claims(&recipe, &registers, tracee));
            run.push(SteppedSample {
                place: place.unwrap_or_default(),
                claims: claims.unwrap_or_default(),
                executed,
            });
            if !tracee.step()? {
                return Ok(None);
            }
        }
        Ok(Some(run))
    }

    /// With a description of where the code is.
    fn recipe(&mut self, pid: u32, ip: u64) -> Option<(String, Recipe)> {
        let code = self.spaces.code(pid, ip)?;
        let address = code.own_address(ip);
        let compile = || self.recipes.compile_from_file(code, ip, &recipe::for_timer);
        let recipe = (*self.compiled.entry((code.module.serial, address)).or_insert_with(compile))?;
        Some((format!("{} {address:#x}", code.module.path.display()), recipe))
    }
}

fn claims(recipe: &Recipe, registers: &Registers, tracee: &Tracee) -> Vec<Claim> {
    let mut file = RegisterFile::new(registers);
    file.run(recipe, tracee);
    let claim = |operand| {
        let sighting = file.sighting(recipe, operand, Task::default())?;
        Some(Claim { sighting, reads_memory: reads_memory(recipe, operand.slot) })
    };
    recipe.operands().iter().filter_map(claim).collect()
}
