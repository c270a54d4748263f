//! Gives a test of contention two idle CPUs. On busy ones, its threads would hardly meet.

use std::fs::{self, File};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::thread::sched_getaffinity;

use crate::Unavailable;

/// `xtask/src/runner.rs` sets this while it keeps the machine busy. It runs a test that ends with
/// this message once that is over.
const AMONG_OTHERS: &str = "FSPROF_AMONG_OTHERS";
const NEEDS_IDLE_CPUS: &str = "this test waits for its turn on idle CPUs";

/// Waits for the other tests of contention, the guests, and whatever else keeps the CPUs busy.
/// The turn lasts as long as the file.
pub(crate) fn take() -> Result<File> {
    let enough = sched_getaffinity(None)?.count() >= 2;
    ensure!(enough, Unavailable::Required("contention needs two CPUs".into()));
    ensure!(env::var_os(AMONG_OTHERS).is_none(), NEEDS_IDLE_CPUS);
    let file = lock_file()?;
    file.lock()?;
    wait_for_idle_cpus()?;
    Ok(file)
}

/// Guests can run beside each other, but a contention test and a guest would starve each other.
pub(crate) fn share() -> Result<File> {
    let file = lock_file()?;
    file.lock_shared()?;
    Ok(file)
}

/// A file that all checkouts on this machine share.
fn lock_file() -> Result<File> {
    let path = env::temp_dir().join("fsprof-tests.lock");
    // Another user's file can be locked, but not opened for writing.
    Ok(File::open(&path).or_else(|_| File::create(&path))?)
}

fn wait_for_idle_cpus() -> Result<()> {
    const LOOKS_IN_A_ROW: u32 = 5;
    let (deadline, mut looks) = (Instant::now() + Duration::from_mins(1), 0);
    while looks < LOOKS_IN_A_ROW {
        let busy = Unavailable::Required("this machine had no two idle CPUs for a minute".into());
        ensure!(Instant::now() < deadline, busy);
        thread::sleep(Duration::from_millis(10));
        let idle = idle_cpus(&fs::read_to_string("/proc/stat")?).context("reading /proc/stat")?;
        looks = if idle >= 2 { looks + 1 } else { 0 };
    }
    Ok(())
}

/// The reader's own CPU counts as idle.
fn idle_cpus(statistics: &str) -> Option<usize> {
    let running = statistics.lines().find_map(|line| line.strip_prefix("procs_running "))?;
    let others = running.parse::<usize>().ok()?.saturating_sub(1);
    // The first line is the sum of them all.
    Some(statistics.matches("\ncpu").count().saturating_sub(others))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_other_running_task_takes_a_cpu() {
        let idle =
            |running| idle_cpus(&format!("cpu  2\ncpu0 1\ncpu1 1\nprocs_running {running}\n"));
        assert_eq!([1, 2, 9].map(idle), [Some(2), Some(1), Some(0)]);
    }
}
