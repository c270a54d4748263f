//! Tries single steps of a live run, on fsprof itself, for `fsprof doctor`.

use std::hint::black_box;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use fsprof_binary::image::Image;
use fsprof_capture::cgroup::Cgroup;
use fsprof_capture::event::{Binaries, Change};
use fsprof_capture::live::bpf::{Bpf, Sizes};
use fsprof_capture::live::files::ProcessBinaries;
use fsprof_capture::live::scope::EventScope;
use fsprof_capture::live::{Rate, Target, procfs, scope};
use fsprof_capture::perf;
use fsprof_capture::perf::{Event, EventTarget};
use fsprof_profile::{Profile, Source};

use crate::pipeline::{Options, Session, watch};

/// No processor has more.
const MOST_WATCHPOINTS: usize = 16;
const SAMPLES_WANTED: u64 = 10;
const PATIENCE: Duration = Duration::from_secs(3);

/// Creates the maps, and has the kernel verify a program.
pub(crate) fn load_bpf() -> Result<()> {
    Bpf::load(Sizes::new(1, 1), 0, None)?.program("on_timer").map(drop)
}

/// Opens an event on each CPU, which counts nothing.
pub(crate) fn open_events(cgroup: Option<&Cgroup>) -> Result<usize> {
    Ok(EventScope::new(cgroup)?.open(&perf::dummy()).map_err(scope::explain)?.len())
}

/// Profiles this process until a few samples have come.
pub(crate) fn sample(source: Source) -> Result<Profile> {
    let target = Target::Processes(vec![std::process::id()]);
    let rate = Rate { overhead: 0.01, fixed_hz: None };
    let mut session = Session::start(&Options {
        allocations: false,
        target,
        source: Some(source),
        rate,
        watch: false,
        in_pairs: false,
    })?;
    let (start, counter) = (Instant::now(), AtomicU64::new(0));
    while session.samples() < SAMPLES_WANTED && start.elapsed() < PATIENCE {
        (0..200_000).for_each(|_| _ = black_box(&counter).fetch_add(1, Ordering::SeqCst));
        session.drain();
    }
    Ok(session.finish().profile)
}

/// How many watchpoints can be set at once. The error is a [`WatchpointDefect`] if they do not work.
pub(crate) fn count_watchpoints() -> Result<usize> {
    let program = Bpf::load(Sizes::new(1, 1), 0, None).and_then(|mut bpf| bpf.program("on_trap"));
    let defect =
        watch::try_watchpoint(program.as_ref().ok().map(AsFd::as_fd)).map_err(scope::explain)?;
    defect.map_or(Ok(()), Err)?;
    let word = AtomicU64::new(0);
    let attributes = perf::without_kernel(watch::watchpoint(word.as_ptr().addr() as u64));
    let open = |_| Event::open(&attributes, EventTarget::ThisThread, None).ok();
    let held: Vec<_> = (0..MOST_WATCHPOINTS).map_while(open).collect();
    Ok(held.len())
}

/// Whether fsprof is in the first pid namespace, which shows every process.
pub(crate) fn sees_all_processes() -> bool {
    procfs::own_pid_namespace().is_ok_and(|namespace| namespace == 0)
}

/// The executable and the libraries of a process, opened as a live run opens them.
pub(crate) fn binaries_of(pid: u32) -> Vec<(PathBuf, Result<Arc<dyn Image>>)> {
    let mut files = ProcessBinaries::default();
    let mut binaries: Vec<_> = (procfs::describe(pid).into_iter())
        .filter_map(|change| match change {
            Change::Map { mapping, .. } => Some(mapping),
            _ => None,
        })
        .filter(|mapping| mapping.executable && !mapping.shared && mapping.file.is_some())
        .map(|mapping| (mapping.path.clone(), files.open(pid, &mapping)))
        .collect();
    binaries.dedup_by(|one, next| one.0 == next.0);
    binaries
}
