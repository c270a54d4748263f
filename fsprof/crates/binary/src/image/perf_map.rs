//! The names that a JIT compiler gives its code in `/tmp/perf-PID.map`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

use super::bytes::Bytes;
use super::root::Root;
use super::symbol_table::{SymbolTable, TableEntry};
use super::traits::{
    CallFrames, Code, DebugInfo, Dwarf, Image, Linkage, Segments, Symbol, SymbolKind, Symbols,
};

const FOLDER: &str = "/tmp";
const LARGEST: u64 = 256 << 20;

#[derive(Debug)]
pub struct PerfMap {
    path: PathBuf,
    /// A container's `/tmp` is often a mount of its own, which would go with the container.
    folder: Option<Root>,
    writer: Option<MapAuthor>,
    /// How long the file was when fsprof met the process. What was replaced by then has no samples.
    settled: usize,
    /// The names, and how long the file was when they were read.
    read: Mutex<(Names, u64)>,
}

/// Code is freed and its place reused, so a later line replaces the earlier ones that it overlaps.
#[derive(Debug, Default)]
struct Names {
    current: SymbolTable,
    /// What may have run while fsprof sampled. A map has no times to tell.
    replaced: SymbolTable,
}

/// Anyone can write to `/tmp`, and maps stay there after their pid has been reused.
#[derive(Debug)]
struct MapAuthor {
    uid: u32,
    started: SystemTime,
}

impl PerfMap {
    /// The map of a process that is running.
    pub fn of_running(pid: u32, root: &Root) -> Self {
        let identity = identify(pid);
        let own_pid = identity.as_ref().map_or(pid, |&(own_pid, _)| own_pid);
        let writer = identity.map(|(_, writer)| writer);
        let map = Self { writer, ..Self::of_recorded(own_pid, root) };
        let settled = map.open().ok().and_then(|(_, length)| length.try_into().ok());
        Self { settled: settled.unwrap_or(0), ..map }
    }

    /// The map of a process that only a recording knows.
    pub fn of_recorded(pid: u32, root: &Root) -> Self {
        let path = format!("{FOLDER}/perf-{pid}.map").into();
        Self {
            path,
            folder: root.enter(Path::new(FOLDER)).ok(),
            writer: None,
            settled: 0,
            read: Mutex::default(),
        }
    }

    fn open(&self) -> Result<(File, u64)> {
        let folder = self.folder.as_ref().context("its folder is missing")?;
        let file = folder.open(self.path.strip_prefix(FOLDER)?)?;
        let status = file.metadata()?;
        ensure!(status.len() <= LARGEST, "it is larger than {} MiB", LARGEST >> 20);
        if let Some(writer) = &self.writer {
            ensure!([0, writer.uid].contains(&status.uid()), "it belongs to another user");
            ensure!(status.modified()? >= writer.started, "it is older than the process");
        }
        Ok((file, status.len()))
    }
}

impl Image for PerfMap {
    fn path(&self) -> &Path {
        &self.path
    }

    fn warning(&self) -> Option<String> {
        let error = self.open().err()?;
        Some(format!(
            "no names for generated code ({}: {error}): have the runtime write a perf map, as with \
             `node --perf-basic-prof` or `java -XX:+UnlockDiagnosticVMOptions \
             -XX:+DumpPerfMapAtExit`",
            self.path.display()
        ))
    }
}

impl Symbols for PerfMap {
    /// Reads the file again if it has grown, as it does for as long as its process runs.
    fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        let mut text = Vec::new();
        if let Ok((file, length)) = self.open()
            && length != read.1
            && file.take(length).read_to_end(&mut text).is_ok()
        {
            *read = (Names::parse(text, self.settled), length);
        }
        read.0.at(address)
    }
}

impl DebugInfo for PerfMap {
    fn dwarf(&self) -> Result<&Arc<Dwarf>, &str> {
        Err("generated code has no types or source lines")
    }
}

impl Segments for PerfMap {}
impl Code for PerfMap {}
impl CallFrames for PerfMap {}
impl Linkage for PerfMap {}

/// The pid by which a process knows itself, and what its files must look like.
fn identify(pid: u32) -> Option<(u32, MapAuthor)> {
    // File times come from a coarser clock.
    const SLACK: Duration = Duration::from_secs(1);
    let process = Process::new(pid.cast_signed()).ok()?;
    let status = process.status().ok()?;
    let own_pid =
        status.nspid.and_then(|pids| pids.last().copied()).map_or(pid, i32::cast_unsigned);
    let after_boot =
        Duration::from_secs(process.stat().ok()?.starttime / procfs::ticks_per_second());
    let age = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.saturating_sub(after_boot);
    Some((
        own_pid,
        MapAuthor { uid: status.fuid, started: SystemTime::now().checked_sub(age + SLACK)? },
    ))
}

impl Names {
    fn parse(text: Vec<u8>, settled: usize) -> Self {
        let text = Bytes::from(text);
        // What follows the last newline is still being written.
        let whole_lines = |part: &[u8]| memchr::memrchr(b'\n', part).map_or(0, |last| last + 1);
        let whole = &text[..whole_lines(&text)];
        let (early, late) = whole.split_at(whole_lines(whole.get(..settled).unwrap_or(whole)));
        let latest_first = |part: &[u8]| -> Vec<_> {
            part.rsplit(|&byte| byte == b'\n').filter_map(|it| parse_line(it, &text)).collect()
        };
        let (at_start, _) = separate(latest_first(early));
        let (current, replaced) = separate([latest_first(late), at_start].concat());
        let table = |entries| SymbolTable::new(text.clone(), entries);
        Self { current: table(current), replaced: table(replaced) }
    }

    fn at(&self, address: u64) -> Option<Symbol> {
        let mut symbol = self.current.at(address)?;
        if let Some(earlier) = self.replaced.at(address).filter(|it| it.name != symbol.name) {
            symbol.name = format!("{} (or {})", symbol.name, earlier.name);
        }
        Some(symbol)
    }
}

/// Gives the entries that no later one overlaps, and the others.
fn separate(latest_first: Vec<TableEntry>) -> (Vec<TableEntry>, Vec<TableEntry>) {
    let (mut current, mut replaced) = (BTreeMap::<u64, TableEntry>::new(), Vec::new());
    for entry in latest_first {
        let before_end = current.range(..entry.addresses.end).next_back();
        if before_end.is_none_or(|(_, later)| later.addresses.end <= entry.addresses.start) {
            current.insert(entry.addresses.start, entry);
        } else {
            replaced.push(entry);
        }
    }
    (current.into_values().collect(), replaced)
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse_line(line: &[u8], text: &[u8]) -> Option<TableEntry> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let digits = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number().filter(|&size| size > 0)?);
    TableEntry::new(
        start..start.checked_add(size)?,
        fields.next()?.trim_ascii(),
        text,
        SymbolKind::Function,
    )
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_last_whole_line_for_an_address_names_it() {
        let table = Names::parse(
            b"1000 100 freed\n0x2000 0x10 void Main.run(int, long)\r\nnonsense\n1080 10 JS:*hot a.js:1\n\
              ffffffffffffffff 2 wraps\n2000 0 empty\n3000 10 unfini"
                .to_vec(),
            usize::MAX,
        );
        let name = |address| table.at(address).map(|symbol| symbol.name);
        assert_eq!(name(0x1080).as_deref(), Some("JS:*hot a.js:1"));
        assert_eq!(name(0x200f).as_deref(), Some("void Main.run(int, long)"));
        assert_eq!([0x1000, 0x2010, 0x3000, u64::MAX].map(name), [None, None, None, None]);
    }

    #[test]
    fn an_address_that_was_reused_during_the_run_has_both_names() {
        let before = "1000 10 gone\n1000 10 old\n2000 10 same\n";
        let text = format!("{before}1008 10 new\n2000 10 same\n");
        let names = Names::parse(text.into(), before.len());
        let found = [0x1008, 0x1010, 0x2000].map(|address| names.at(address).unwrap().name);
        assert_eq!(found, ["new (or old)", "new", "same"]);
    }

    #[test]
    fn a_map_is_followed_as_it_grows_unless_it_predates_the_process() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("tmp")).unwrap();
        let map = PerfMap::of_running(std::process::id(), &Root::at(root.path()).unwrap());
        assert!(map.warning().unwrap().contains("--perf-basic-prof"));

        let path = root.path().join(map.path().strip_prefix("/").unwrap());
        fs::write(&path, "1000 10 first\n").unwrap();
        assert_eq!(map.symbol_at(0x1000).unwrap().name, "first");
        fs::write(&path, "1000 10 first\n2000 10 second\n").unwrap();
        assert_eq!(map.symbol_at(0x2000).unwrap().name, "second");
        assert_eq!(map.warning(), None);

        File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(map.warning().unwrap().contains("older than the process"));
    }
}
