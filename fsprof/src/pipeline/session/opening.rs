//! Chooses how a run gets its samples: through BPF wherever that works, and else through perf rings.

use std::io::ErrorKind;

use anyhow::{Error, Result, bail};
use fsprof_capture::live::bpf::Unusable;
use fsprof_capture::live::scope::{self, EventScope, Tasks};
use fsprof_capture::live::sideband::Sideband;
use fsprof_capture::live::{MissingPrivilege, Target};

use super::scope_monitor::ScopeMonitor;

/// Why a run that failed with `error` should try again without BPF.
pub(super) fn obstacle_to_bpf(error: &Error) -> Option<&'static str> {
    let unusable = error.downcast_ref::<Unusable>().map(|it| it.cause());
    unusable.or(error.is::<MissingPrivilege>().then_some("not permitted"))
}

/// Starts to read the target's sideband, on the narrowest scope that the kernel accepts.
pub(super) fn listen(
    target: &Target,
    in_rings: bool,
) -> Result<(ScopeMonitor, EventScope, Sideband)> {
    let attempt = |cgroup| {
        let scope_monitor = ScopeMonitor::new(cgroup, target.listed().is_some());
        let scope = EventScope { in_rings, ..EventScope::new(scope_monitor.cgroup())? };
        anyhow::Ok(Sideband::open(&scope).map(|sideband| (scope_monitor, scope, sideband)))
    };
    // A hierarchy in which no controller was ever enabled takes no events. Pids need no cgroup.
    let outcome = match attempt(target.cgroup()) {
        Ok(Ok(opened)) => Ok(opened),
        Ok(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error),
        _ if target.listed().is_some() => attempt(None)?,
        outcome => outcome?,
    };
    match outcome {
        Err(error) if in_rings && error.kind() == ErrorKind::PermissionDenied => {
            follow_tasks(target)
        }
        outcome => outcome.map_err(scope::explain),
    }
}

fn follow_tasks(target: &Target) -> Result<(ScopeMonitor, EventScope, Sideband)> {
    scope::check_access(target.listed().unwrap_or_default())?;
    let tasks = match target {
        Target::Command => Tasks::NextCommand,
        Target::Processes(pids) => Tasks::Processes(pids.clone()),
        Target::Machine | Target::Cgroup(_) => bail!(
            "not permitted to profile a machine or a cgroup: run fsprof with sudo, or give it a \
             command, or a process of yours with --pid"
        ),
    };
    let (scope_monitor, scope) = (ScopeMonitor::new(None, false), EventScope::of_tasks(tasks)?);
    let sideband = Sideband::open(&scope).map_err(scope::explain)?;
    Ok((scope_monitor, scope, sideband))
}
