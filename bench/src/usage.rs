//! What a running process uses, as `/proc` tells it: CPU time, memory, and time in BPF programs.

use std::collections::BTreeMap;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};

/// Over all its threads.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    let nanoseconds = files_in(pid, "task", "/schedstat")?
        .filter_map(|text| text.split(' ').next()?.parse::<u64>().ok());
    Ok(Duration::from_nanos(nanoseconds.sum()))
}

/// The most that has been resident so far, in bytes.
pub(crate) fn peak_resident(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    Ok(1024 * number(&status, "VmHWM").context("the process has ended")?)
}

/// Waits for `child` to succeed, and returns the most that was ever resident, in bytes.
pub(crate) fn peak_resident_at_exit(child: &Child) -> Result<u64> {
    let (pid, mut status, mut usage) = (child.id().cast_signed(), 0, libc::rusage::default());
    // SAFETY: both pointers are to locals of the types that the call fills.
    let waited = unsafe { libc::wait4(pid, &raw mut status, 0, &raw mut usage) };
    ensure!(waited == pid, "wait4: {}", io::Error::last_os_error());
    ensure!(status == 0, "it ended with {}", ExitStatus::from_raw(status));
    Ok(1024 * usage.ru_maxrss.cast_unsigned())
}

/// The kernel memory of its BPF maps, in bytes.
pub(crate) fn map_memory(pid: u32) -> Result<u64> {
    let maps: BTreeMap<u64, u64> = files_in(pid, "fdinfo", "")?
        .filter_map(|info| number(&info, "map_id").zip(number(&info, "memlock")))
        .collect();
    Ok(maps.values().sum())
}

/// The part of its resident memory that is only a view of its maps.
pub(crate) fn resident_in_maps(pid: u32) -> Result<u64> {
    let areas = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
    let views = areas.split("anon_inode:bpf-map").skip(1);
    Ok(1024 * views.filter_map(|view| number(view, "Rss")).sum::<u64>())
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Runs {
    pub count: u64,
    pub nanoseconds: u64,
}

/// The kernel times BPF programs for as long as this lives.
pub(crate) struct BpfStatistics {
    _enabled: OwnedFd,
}

impl BpfStatistics {
    pub(crate) fn enable() -> Result<Self> {
        const BPF_ENABLE_STATS: libc::c_int = 32;
        let run_time = 0_u32;
        // SAFETY: the kernel reads only the four bytes of `run_time`.
        let result = unsafe {
            libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &raw const run_time, size_of::<u32>())
        };
        ensure!(result >= 0, "bpf(BPF_ENABLE_STATS): {}", io::Error::last_os_error());
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        Ok(Self { _enabled: unsafe { OwnedFd::from_raw_fd(result.try_into()?) } })
    }

    /// Of the process's program that has run most often.
    #[expect(clippy::unused_self, reason = "nothing is counted without it")]
    pub(crate) fn runs(&self, pid: u32) -> Result<Runs> {
        let programs = files_in(pid, "fdinfo", "")?.filter_map(|info| {
            Some(Runs {
                count: number(&info, "run_cnt")?,
                nanoseconds: number(&info, "run_time_ns")?,
            })
        });
        Ok(programs.max().unwrap_or_default())
    }
}

/// Skips entries that go away while it reads.
fn files_in(pid: u32, directory: &str, suffix: &str) -> Result<impl Iterator<Item = String>> {
    let entries = fs::read_dir(format!("/proc/{pid}/{directory}"))?.flatten();
    let paths = entries.map(move |entry| format!("{}{suffix}", entry.path().display()));
    Ok(paths.filter_map(|path| fs::read_to_string(path).ok()))
}

fn number(text: &str, key: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}
