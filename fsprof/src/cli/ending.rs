//! Waits for what ends a command that samples.

use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::Result;
use fsprof_capture::live::Target;
use procfs::process::Process;
use tokio::signal::unix::{SignalKind, signal};

/// How long a container that restarts may be without its cgroup.
const RESTART_TIME: Duration = Duration::from_secs(5);

/// Catches Ctrl-C, SIGTERM, SIGQUIT and SIGHUP from now on, and waits for the first.
pub(crate) fn interruption() -> Result<impl Future<Output = ()>> {
    let request = request_to_end()?;
    let mut quit = signal(SignalKind::quit())?;
    let hangup = (!is_under_nohup()).then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        tokio::select! {
            () = request => {}
            _ = quit.recv() => {}
            () = or_never(hangup.map(async |mut hangup| _ = hangup.recv().await)) => {}
        }
    })
}

/// The same for Ctrl-C and SIGTERM alone.
pub(crate) fn request_to_end() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn is_under_nohup() -> bool {
    let status = Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign & 1 << (libc::SIGHUP - 1) != 0)
}

/// Waits until the target is a cgroup that has gone, and has not been made anew.
pub(crate) async fn cgroup_removal(target: &Target) {
    let Some(cgroup) = target.as_cgroup() else { return pending().await };
    let mut last_seen = Instant::now();
    while last_seen.elapsed() < RESTART_TIME {
        tokio::time::sleep(RESTART_TIME / 10).await;
        if cgroup.directory().exists() {
            last_seen = Instant::now();
        }
    }
}

pub(crate) async fn or_never(future: Option<impl Future<Output = ()>>) {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
