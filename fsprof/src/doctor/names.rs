//! Tries what naming takes: reading the kernel, a process, its binaries and their debug info.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use fsprof_binary::image::{Code, Image, KernelImage, Root};
use fsprof_capture::live::{SHARE_PIDS, kernel_memory};

use super::Check;
use crate::doctor::probe;

const READ_OTHERS: &str =
    "run fsprof with sudo, or grant it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";

/// Not fatal, since a sidecar or a CI job needs no more than its own namespace.
pub(crate) fn check_pids() -> Check {
    const NAME: &str = "pids";
    if probe::sees_all_processes() {
        return Check::works(NAME, "the host's namespace, which shows every process");
    }
    Check::missing(NAME, "only processes of fsprof's own pid namespace can be profiled", SHARE_PIDS)
}

pub(crate) fn check_roots() -> Check {
    const NAME: &str = "openat2";
    match Root::probe() {
        Ok(()) => Check::works(NAME, "files inside containers can be opened"),
        Err(error) => Check::missing(
            NAME,
            format!("{error}, so debug files in other mount namespaces are not found"),
            "allow openat2 in the seccomp profile; in a systemd unit, remove RestrictSUIDSGID and \
             DynamicUser",
        ),
    }
}

pub(crate) fn check_kernel() -> Check {
    const NAME: &str = "kernel code";
    match KernelImage::new(kernel_memory).why_unreadable() {
        None => Check::works(NAME, "readable, so contention in the kernel is found too"),
        Some(trouble) => from_note(NAME, trouble),
    }
}

pub(crate) fn check_process(pid: u32) -> Vec<Check> {
    const NAME: &str = "process";
    let binaries = probe::binaries_of(pid);
    if binaries.is_empty() {
        let detail = format!("{pid} shows no mappings; a kernel thread has none");
        return vec![Check::fails(NAME, detail, READ_OTHERS)];
    }
    let mut checks = vec![Check::works(NAME, format!("{pid} can be read"))];
    checks.extend(binaries.iter().map(|(path, image)| check_binary(path, image)));
    checks
}

fn check_binary(path: &Path, image: &Result<Arc<dyn Image>>) -> Check {
    const NAME: &str = "debug info";
    match image.as_ref().map(|image| image.dwarf()) {
        Ok(Ok(_)) => Check::works(NAME, path.display().to_string()),
        Ok(Err(note)) => from_note(NAME, note),
        Err(_) => Check::missing(NAME, format!("cannot open {}", path.display()), READ_OTHERS),
    }
}

/// An image's notes end with their cure, after a colon.
fn from_note(name: &'static str, note: &str) -> Check {
    let (detail, cure) = note.rsplit_once(": ").unwrap_or((note, note));
    Check::missing(name, detail, cure)
}
