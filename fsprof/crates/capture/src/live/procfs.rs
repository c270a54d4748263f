//! Describes a running process from `/proc`, as the changes that would have led to it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::event::{Change, FileId, Mapping};

/// Nothing, if the process has gone.
pub fn describe(pid: u32) -> Vec<Change> {
    let tids: Vec<u32> = threads(pid).collect();
    let read = |tid, file| fs::read(format!("/proc/{pid}/task/{tid}/{file}")).ok();
    let names = tids.iter().filter_map(|&tid| {
        let name = read(tid, "comm")?;
        Some(Change::Name {
            pid,
            tid,
            name: String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned(),
        })
    });
    // The first thread has no mappings once it has ended, though the others run on.
    let maps = tids
        .iter()
        .filter_map(|&tid| read(tid, "maps"))
        .find(|maps| !maps.is_empty())
        .unwrap_or_default();
    let mappings = maps.split(|&byte| byte == b'\n').filter_map(mapping);
    names.chain(mappings.map(|mapping| Change::Map { pid, mapping })).collect()
}

/// Every process, with its parent.
pub(crate) fn parents() -> impl Iterator<Item = (u32, u32)> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let stats = processes.filter_map(|process| process.stat().ok());
    stats.map(|stat| (stat.pid.cast_unsigned(), stat.ppid.cast_unsigned()))
}

pub fn name(pid: u32) -> Option<String> {
    Some(procfs::process::Process::new(pid.cast_signed()).and_then(|it| it.stat()).ok()?.comm)
}

/// Whether any of its threads has yet to end. The first thread's state does not tell.
pub fn is_running(pid: u32) -> bool {
    let Some(pid) = Pid::from_raw(pid.cast_signed()) else { return false };
    match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(handle) => {
            let mut exit = [PollFd::new(&handle, PollFlags::IN)];
            poll(&mut exit, Some(&Timespec::default())) != Ok(1)
        }
        Err(error) => ![Errno::SRCH, Errno::INVAL, Errno::NOENT].contains(&error),
    }
}

pub(crate) fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The process that a thread belongs to.
pub(crate) fn process_of(tid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}

/// Whether it exists, and has not begun to exit.
pub fn is_alive(pid: u32) -> bool {
    let stat = procfs::process::Process::new(pid.cast_signed()).and_then(|it| it.stat());
    stat.is_ok_and(|stat| stat.flags & procfs::process::StatFlags::PF_EXITING.bits() == 0)
}

pub fn ipc_namespace(pid: u32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/ipc")).ok().map(|namespace| namespace.ino())
}

/// Its inode, or 0 for the first.
pub fn own_pid_namespace() -> Result<u32> {
    const FIRST: u64 = 0xefff_fffc;
    let inode = fs::metadata("/proc/self/ns/pid").context("cannot read /proc: mount it")?.ino();
    Ok(if inode == FIRST { 0 } else { inode.try_into()? })
}

/// The kernel's own link to what is mapped, which outlives the name.
pub(crate) fn map_files_link(pid: u32, mapping: &Mapping) -> String {
    format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.end)
}

/// One line of `maps`. Its path can be any bytes, which the `procfs` crate refuses.
fn mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = text()?.split_once('-')?;
    let (permissions, offset) = (text()?, text()?);
    let (major, minor) = text()?.split_once(':')?;
    let file = FileId {
        major: u32::from_str_radix(major, 16).ok()?,
        minor: u32::from_str_radix(minor, 16).ok()?,
        inode: text()?.parse().ok()?,
    };
    let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Mapping {
        start: hexadecimal(start)?,
        end: hexadecimal(end)?,
        file_offset: hexadecimal(offset)?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        file: (file != FileId::default()).then_some(file),
        executable: permissions.contains('x'),
        writable: permissions.contains('w'),
        shared: permissions.contains('s'),
        ..Mapping::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let found = mapping(b"7f00-7f80 r-xs 00001000 fe:01 42      /a b/\xff (deleted)").unwrap();
        assert_eq!(found.path.as_os_str().as_bytes(), b"/a b/\xff (deleted)");
        assert_eq!((found.start, found.end, found.file_offset), (0x7f00, 0x7f80, 0x1000));
        assert_eq!(found.file, Some(FileId { major: 0xfe, minor: 1, inode: 42 }));
        assert!(found.executable && found.shared && !found.writable);
        assert_eq!(mapping(b"7f00-7f80 rw-p 00000000 00:00 0 ").unwrap().file, None);
    }
}
