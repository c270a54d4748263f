//! Profiles each layout case of the corpus, applies what `fsprof fix` prints to a copy of its
//! source, and compares the patched program with the twin.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use fsprof_tests::{Launch, Sandbox, paths};
use tempfile::TempDir;

use super::Set;
use super::case::{Case, Variant};
use super::testimony::Testimony;
use crate::Options;
use crate::figures::{Table, median, percent};

const HELPERS: [&str; 5] =
    ["corpus.h", "corpus.rs", "corpus.go", "corpus_shared.go", "Corpus.java"];
const TIMED_SECONDS: &str = "0.5";
const SHARE_OF_THE_TWIN: f64 = 0.8;

enum Outcome {
    /// With fsprof's reason.
    Declined(String),
    /// It does not apply, build or run.
    Broken(String),
    Patched {
        lines: usize,
        gain: f64,
        of_twin: f64,
    },
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let scratch = TempDir::new()?;
    let dir = path::absolute(options.keep.as_deref().unwrap_or(scratch.path()))?;
    fs::create_dir_all(&dir)?;
    for set in Set::chosen(options) {
        let mut table = Table::new(&["Case", "Lines", "Gain", "Twin's gain", "Fault"]);
        let (mut cases, mut patched, mut broken, mut enough) = (0, 0, 0, 0);
        for case in set.cases().iter().filter(|it| it.is_of_layout() && options.selects(it.name()))
        {
            let none = String::new;
            cases += 1;
            let cells = match try_case(case, &dir, options.rounds_or(5))? {
                Outcome::Declined(why) => [none(), none(), none(), why],
                Outcome::Broken(why) => {
                    (patched, broken) = (patched + 1, broken + 1);
                    [none(), none(), none(), format!("BROKEN: {why}")]
                }
                Outcome::Patched { lines, gain, of_twin } => {
                    let is_enough = gain >= SHARE_OF_THE_TWIN * of_twin;
                    (patched, enough) = (patched + 1, enough + u32::from(is_enough));
                    let fault = if is_enough { none() } else { "gains too little".into() };
                    [lines.to_string(), percent(gain), percent(of_twin), fault]
                }
            };
            eprintln!("{}: {}", case.name(), cells.join(" "));
            table.row([case.name().to_owned()].into_iter().chain(cells));
        }
        println!(
            "### {set:?}\n\n{table}\n{patched} of {cases} cases got a patch. {broken} of those are \
             broken, and {enough} gain four fifths of what the twin gains.\n"
        );
    }
    Ok(())
}

fn try_case(case: &Case, dir: &Path, rounds: u32) -> Result<Outcome> {
    let original = case.command(Variant::Original)?;
    let [profile, patch] =
        ["json", "diff"].map(|it| dir.join(case.name()).with_added_extension(it));
    if !profile.exists() {
        let sandbox = Sandbox::with_two_cpus()?;
        let mut fsprof = sandbox.fsprof()?;
        fsprof.arg("--output").arg(&profile).arg("--").args(&original);
        fsprof.arg(case.profiled_seconds().to_string()).read()?;
    }
    let (root, source) = copy(case)?;
    let output =
        Command::new(paths::fsprof()?).arg("fix").arg(profile).current_dir(&root).output()?;
    let reasons = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}: {reasons}", case.name());
    if output.stdout.is_empty() {
        let first = reasons.lines().next().unwrap_or_default();
        return Ok(Outcome::Declined(first.trim_start_matches("fsprof: ").into()));
    }
    fs::write(&patch, &output.stdout)?;
    let is_added = |line: &&[u8]| line.starts_with(b"+") && !line.starts_with(b"+++");
    let lines = output.stdout.split(|&byte| byte == b'\n').filter(is_added).count();
    let twin = case.command(Variant::Twin)?;
    let measured = || {
        Command::new("git").arg("apply").arg(&patch).current_dir(&root).read()?;
        gains([&original, &case.command_for(&source, Variant::Patched)?, &twin], rounds)
    };
    Ok(match measured() {
        Ok([gain, of_twin]) => Outcome::Patched { lines, gain, of_twin },
        Err(error) => Outcome::Broken(format!("{error:#}")),
    })
}

/// A directory with the case and its helpers alone, and the case's source in it.
fn copy(case: &Case) -> Result<(PathBuf, PathBuf)> {
    let (corpus, path) = (paths::workspace().join("bench/corpus"), case.path());
    let root = paths::cache(format!("patched/{}", case.name()))?;
    let beside = HELPERS.map(|name| path.with_file_name(name));
    let helpers = HELPERS.map(|name| corpus.join(name));
    let is_needed = |it: &&PathBuf| {
        let is_go = |path: &Path| path.extension().is_some_and(|it| it == "go");
        it.exists() && (!is_go(it) || it.parent() == path.parent())
    };
    for file in helpers.iter().chain(&beside).filter(is_needed).chain([&path]) {
        let copy = root.join(file.strip_prefix(&corpus)?);
        fs::create_dir_all(copy.with_file_name(""))?;
        fs::write(copy, fs::read(file)?)?;
    }
    Ok((root.clone(), root.join(path.strip_prefix(&corpus)?)))
}

/// The median gains of the patched program and of the twin, which run on either side of the
/// original.
fn gains([original, patched, twin]: [&Vec<OsString>; 3], rounds: u32) -> Result<[f64; 2]> {
    let sandbox = Sandbox::with_two_cpus()?;
    let time = |program: &[OsString]| {
        let mut command = sandbox.command(&program[0]);
        Testimony::parse(&command.args(&program[1..]).arg(TIMED_SECONDS).read()?)
    };
    let mut gains = Vec::new();
    for _ in 0..rounds {
        let (patched, original, twin) = (time(patched)?, time(original)?, time(twin)?);
        ensure!(patched.is_like(&original), "it prints {patched:?}, and not {original:?}");
        gains.push([original.gain(&patched)?, original.gain(&twin)?]);
    }
    Ok([0, 1].map(|side| median(gains.iter().map(|it| it[side])).unwrap_or_default()))
}
