//! Why a kernel does not take fsprof's programs.

use std::{fmt, io};

use anyhow::anyhow;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::live::scope::MissingPrivilege;

/// The error for what no privilege would cure.
#[derive(Clone, Copy, Debug)]
pub enum Unusable {
    WithoutBtf,
    Refused,
}

impl Unusable {
    pub fn cause(self) -> &'static str {
        match self {
            Self::WithoutBtf => "the kernel has no usable BTF",
            Self::Refused => "the kernel refused the program",
        }
    }
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use BPF, since {}; `fsprof doctor -v` tells more", self.cause())
    }
}

/// Leaves the verifier's log, which can be megabytes, to `-v`.
pub(super) fn explain(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    log::debug!("{error:#}");
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
    match cause.and_then(io::Error::raw_os_error) {
        Some(libc::EPERM) => anyhow!(MissingPrivilege("load BPF programs")),
        _ => anyhow!(Unusable::Refused),
    }
}

/// Before Linux 5.11, maps and programs count as locked memory. The limit comes back when this is
/// dropped, since a profiled command inherits it.
pub(super) struct LockedMemory(Rlimit);

impl LockedMemory {
    pub(super) fn unlimited() -> Self {
        let old = getrlimit(Resource::Memlock);
        let raise = |to| setrlimit(Resource::Memlock, Rlimit { current: to, maximum: to });
        _ = raise(None).or_else(|_| raise(old.maximum));
        Self(old)
    }
}

impl Drop for LockedMemory {
    fn drop(&mut self) {
        _ = setrlimit(Resource::Memlock, self.0);
    }
}
