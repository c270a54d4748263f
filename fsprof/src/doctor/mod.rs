//! Finds out what works on this machine by trying it, and says how to get the rest.

mod access;
mod names;
mod probe;
mod sampling;

use serde::Serialize;

use self::access::Permissions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CheckOutcome {
    Works,
    /// fsprof can profile without it, but sees or names less.
    Missing,
    /// fsprof cannot do the job without it.
    Fails,
    /// It needs something that failed.
    Untried,
}

#[derive(Debug, Serialize)]
pub(crate) struct Check {
    pub(crate) name: &'static str,
    pub(crate) outcome: CheckOutcome,
    pub(crate) detail: String,
    /// Set if the outcome is `missing` or `fails`.
    pub(crate) cure: Option<String>,
}

impl Check {
    fn works(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, outcome: CheckOutcome::Works, detail: detail.into(), cure: None }
    }

    fn missing(name: &'static str, detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self {
            name,
            outcome: CheckOutcome::Missing,
            detail: detail.into(),
            cure: Some(cure.into()),
        }
    }

    fn fails(name: &'static str, detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { outcome: CheckOutcome::Fails, ..Self::missing(name, detail, cure) }
    }

    fn untried(name: &'static str) -> Self {
        Self { outcome: CheckOutcome::Untried, ..Self::works(name, "needs what failed above") }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Diagnosis {
    /// Whether no check fails.
    pub(crate) ready: bool,
    pub(crate) checks: Vec<Check>,
}

/// Checks the machine, and then each of the processes. Only fsprof itself is sampled.
pub(crate) fn examine(pids: &[u32]) -> Diagnosis {
    let access = Permissions::read();
    let mut checks = vec![access.check_privileges(), access.check_lockdown()];
    checks.extend(sampling::check_all(&access));
    checks.extend([names::check_pids(), names::check_roots(), names::check_kernel()]);
    checks.extend(pids.iter().flat_map(|&pid| names::check_process(pid)));
    Diagnosis { ready: checks.iter().all(|check| check.outcome != CheckOutcome::Fails), checks }
}
