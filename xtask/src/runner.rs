//! Runs the test binaries as root, each end-to-end test in a process of its own.
//!
//! A test of contention needs the machine to itself. Among others, it builds its workloads and
//! then gives up with [`NEEDS_IDLE_CPUS`], before it has profiled anything. It is run afterwards.

use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::root::as_user_with_root;
use crate::{crates, target_dir};

/// `tests/src/sandbox.rs` has the other end of these two.
const AMONG_OTHERS: &str = "FSPROF_AMONG_OTHERS";
const NEEDS_IDLE_CPUS: &str = "this test waits for its turn on idle CPUs";

/// Each may be a guest, with 2 GiB of memory.
const MOST_AT_ONCE: usize = 6;

static SKIPPED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// One run of a test binary.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) name: String,
    binary: PathBuf,
    package: PathBuf,
    args: Vec<String>,
}

/// Builds the test binaries. Gives a job for each crate's unit tests, and for each end-to-end test.
pub(crate) fn build(sh: &Shell, filters: &[String]) -> Result<Vec<Job>> {
    let build = cmd!(sh, "cargo test --locked --no-run --tests --workspace")
        .args(["--exclude=fsprof-ebpf", "--exclude=fsprof-manifest-check"]);
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    let (mut jobs, mut expected) = (Vec::new(), crates::published(sh)?);
    expected.extend(["e2e", "fsprof-tests", "xtask"].map(String::from));
    for message in messages.lines() {
        let Some(binary) = member(message, "executable").map(PathBuf::from) else { continue };
        let name = member(message, "name").context("cargo named no target")?;
        let manifest = member(message, "manifest_path").context("cargo named no package")?;
        let package = Path::new(manifest).with_file_name("");
        let listing = cmd!(sh, "{binary} --list --format=terse {filters...}").read()?;
        let mut tests = listing.lines().filter_map(|line| line.strip_suffix(": test"));
        let job = |name, args| Job { name, binary: binary.clone(), package: package.clone(), args };
        expected.retain(|it| it.replace('-', "_") != name);
        if name == "e2e" {
            // An ignored test would pass without running.
            let args = |test| ["--include-ignored", "--exact", test].map(String::from).into();
            jobs.extend(tests.map(|test| job(test.into(), args(test))));
        } else if tests.next().is_some() {
            jobs.push(job(format!("unit tests of {name}"), filters.to_vec()));
        }
    }
    ensure!(expected.is_empty(), "cargo built no tests of {}", expected.join(", "));
    ensure!(!jobs.is_empty(), "no test has such a name");
    jobs.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(jobs)
}

/// The first string of this name in a line of cargo's JSON.
pub(crate) fn member<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split_once(&format!("\"{name}\":\""))?.1.split('"').next()
}

/// Runs several at a time, and adds those that need idle CPUs to `later`.
pub(crate) fn run_together(sh: &Shell, jobs: Vec<Job>, later: &mut Vec<Job>) -> Result<()> {
    let queue = Mutex::new(jobs.into_iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let ends = Mutex::new(Vec::new());
    // No more than there are CPUs: an x86-64 guest's clock runs on while it waits for one.
    let workers = thread::available_parallelism()?.get().min(MOST_AT_ONCE);
    thread::scope(|scope| {
        for sh in vec![sh.clone(); workers] {
            sh.set_var(AMONG_OTHERS, "1");
            let ends = &ends;
            scope.spawn(move || {
                while let Some(job) = next() {
                    let end = job.run(&sh);
                    ends.lock().unwrap_or_else(PoisonError::into_inner).push((job, end));
                }
            });
        }
    });
    let ends = ends.into_inner().unwrap_or_else(PoisonError::into_inner);
    later.extend(ends.iter().filter(|it| it.1 == End::NeedsIdleCpus).map(|it| it.0.clone()));
    sum_up(&ends, &[End::Failed])
}

pub(crate) fn run_alone(sh: &Shell, jobs: &[Job]) -> Result<()> {
    let ends: Vec<_> = jobs.iter().map(|job| (job.clone(), job.run(sh))).collect();
    sum_up(&ends, &[End::Failed, End::NeedsIdleCpus])
}

/// The tests so far that were skipped in whole or part.
pub(crate) fn skipped() -> Vec<String> {
    SKIPPED.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

fn sum_up(ends: &[(Job, End)], failures: &[End]) -> Result<()> {
    let count = |end| ends.iter().filter(|it| it.1 == end).count();
    eprintln!("{} passed, {} skipped in whole or part", count(End::Passed), count(End::Skipped));
    let names = |wanted: &[End]| -> Vec<_> {
        ends.iter().filter(|it| wanted.contains(&it.1)).map(|it| it.0.name.clone()).collect()
    };
    SKIPPED.lock().unwrap_or_else(PoisonError::into_inner).extend(names(&[End::Skipped]));
    let failed = names(failures);
    ensure!(failed.is_empty(), "{}", failed.join(", "));
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Passed,
    Skipped,
    Failed,
    NeedsIdleCpus,
}

impl End {
    fn of(succeeded: bool, output: &str) -> Self {
        match succeeded {
            true if skips(output).next().is_some() => Self::Skipped,
            true => Self::Passed,
            false if output.contains(NEEDS_IDLE_CPUS) => Self::NeedsIdleCpus,
            false => Self::Failed,
        }
    }
}

fn skips(output: &str) -> impl Iterator<Item = &str> {
    output.lines().filter(|line| line.starts_with("SKIPPED "))
}

impl Job {
    fn run(&self, sh: &Shell) -> End {
        let start = Instant::now();
        let (succeeded, output) = match self.output(sh) {
            Ok(Output { status, stdout, stderr }) => {
                (status.success(), String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned())
            }
            Err(error) => (false, format!("{error:#}")),
        };
        let end = End::of(succeeded, &output);
        let line = format!("{:>7.1} s  {}", start.elapsed().as_secs_f64(), self.name);
        match end {
            End::Passed => eprintln!("ok     {line}"),
            End::Skipped => eprintln!("{}", skips(&output).collect::<Vec<_>>().join("\n")),
            End::Failed => eprintln!("FAILED {line}\n{output}"),
            End::NeedsIdleCpus => {}
        }
        end
    }

    fn output(&self, sh: &Shell) -> Result<Output> {
        let (root, cache) = (sh.current_dir(), target_dir(sh).join("e2e"));
        let _dir = sh.push_dir(&self.package);
        let test = as_user_with_root(sh, &cache)?.arg(&self.binary).args(&self.args);
        // Otherwise the snapshot tests would run cargo as root, and write among the sources.
        let test = test.env("INSTA_WORKSPACE_ROOT", root).env("INSTA_UPDATE", "no");
        Ok(test.env("CARGO_MANIFEST_DIR", &self.package).ignore_status().output()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_test_that_asks_for_idle_cpus_runs_later() {
        assert_eq!(End::of(false, &format!("Error: {NEEDS_IDLE_CPUS}")), End::NeedsIdleCpus);
        assert_eq!(End::of(false, "SKIPPED one: no root\nanother failed"), End::Failed);
        assert_eq!(End::of(true, "ok\nSKIPPED one: no root"), End::Skipped);
        assert_eq!(End::of(true, "ok"), End::Passed);
    }
}
