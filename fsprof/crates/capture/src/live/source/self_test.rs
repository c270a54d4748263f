//! Tries a hardware source on fsprof's own work. Some VMs accept events that then never fire.
//!
//! The target's samples could not tell: it may be idle.

use std::hint::black_box;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Result, anyhow, ensure};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::live::scope::EventScope;
use crate::perf;

/// Of CPU time, so that a busy machine changes nothing. A first sample is due within microseconds.
const PATIENCE: Duration = Duration::from_millis(100);
const PAGES: usize = 64;

/// The error of a source that opens, but gives no samples.
#[derive(Debug)]
pub(crate) struct NoSamples;

impl fmt::Display for NoSamples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("opens but gives no samples")
    }
}

/// Keeps one of `cpus` busy until it is sampled. `listen` starts the events there, and gives a
/// function that tells whether a sample has come. If fsprof may run on none, nothing is shown.
pub(crate) fn ensure_samples<F: FnMut() -> bool>(
    scope: &EventScope,
    cpus: &[u32],
    listen: impl FnOnce(&EventScope) -> Result<F> + Send,
) -> Result<()> {
    let attempt = || {
        let Some(cpu) = stay_on_one_of(cpus) else { return Ok(()) };
        let mut has_sample = listen(&scope.for_trial(cpu))?;
        let start = perf::thread_cpu_time();
        loop {
            miss_caches();
            if has_sample() {
                return Ok(());
            }
            ensure!(perf::thread_cpu_time().saturating_sub(start) < PATIENCE, NoSamples);
        }
    };
    // On a thread of its own, since a command would inherit this one's affinity.
    thread::scope(|threads| {
        let thread = thread::Builder::new().spawn_scoped(threads, attempt)?;
        thread.join().map_err(|_| anyhow!("the trial of the source failed"))?
    })
}

/// The present CPU is best, as it surely has time for this thread.
fn stay_on_one_of(cpus: &[u32]) -> Option<u32> {
    let present = cpus.iter().filter(|&&cpu| cpu as usize == sched_getcpu());
    present.chain(cpus).copied().filter(|&cpu| (cpu as usize) < CpuSet::MAX_CPU).find(|&cpu| {
        let mut set = CpuSet::new();
        set.set(cpu as usize);
        sched_setaffinity(None, &set).is_ok()
    })
}

/// Lines a page apart share one set of the cache, so these loads and stores are slow.
fn miss_caches() {
    const PAGE: usize = 4096;
    let mut pages = vec![0_u8; PAGES * PAGE];
    for at in (0..pages.len()).step_by(PAGE).cycle().take(16 * PAGES) {
        let byte = black_box(&mut pages[at]);
        *byte = byte.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_source_that_never_answers_is_silent() {
        let scope = EventScope::new(None).unwrap();
        let answering = |mut answers: Vec<bool>| {
            ensure_samples(&scope, &scope.cpus, |_| Ok(move || answers.pop().unwrap_or(false)))
        };
        assert!(answering(vec![true, false, false]).is_ok());
        assert!(answering(Vec::new()).unwrap_err().is::<NoSamples>());
    }
}
