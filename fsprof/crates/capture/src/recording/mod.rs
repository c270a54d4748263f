//! Recordings: the `perf.data` that `perf c2c record` and `perf mem record` write.
//!
//! A recording is streamed as events, in a fixed amount of memory.

mod binaries;
mod chains;
mod event;
mod header;
mod host;
mod order;
mod parser;
mod reader;
mod records;
mod sample;
mod spe_trace;
mod summary;
mod zstd;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fsprof_binary::image::Image;
use fsprof_common::counter::Counter;
use fsprof_profile::{Counters, DropReason, Profile, Run};

pub use self::binaries::RecordedBinaries;
pub use self::header::{IN_PARTS, MAGIC_SIZE, is_recording};
use self::host::RecordedHost;
use self::order::OrderedEvent;
use self::parser::RecordParser;
use self::reader::RecordingReader;
use self::spe_trace::SpeTrace;
use crate::event::CaptureEvent;
use crate::spe::CoreFamily;

/// What perf samples at unless it is told otherwise.
const USUAL_FREQUENCY_HZ: u32 = 4000;
const PERIODS_PER_SLOT: u64 = 4;
const NO_MEMORY_SAMPLES: &str = "it has no memory samples; record some with `perf c2c record -- COMMAND`, \
     or profile without a PMU with `sudo fsprof -- COMMAND`";

pub struct Recording {
    reader: RecordingReader,
    /// From the first sample to the last.
    duration: Duration,
}

impl Recording {
    /// `head` is what has already been read from `file`.
    pub fn open(head: Vec<u8>, file: File) -> Result<Self> {
        Ok(Self { reader: RecordingReader::open(head, file)?, duration: Duration::ZERO })
    }

    /// Of the recorded machine, if perf noted it.
    pub fn line_size(&self) -> Option<u32> {
        self.reader.parser.host.line_size
    }

    /// A span of time in which a busy CPU is all but sure to be sampled.
    pub fn slot_ns(&self) -> u64 {
        let hz = summary::frequency_hz(&self.reader.parser).unwrap_or(USUAL_FREQUENCY_HZ);
        (PERIODS_PER_SLOT * 1_000_000_000).div_ceil(hz.into())
    }

    pub fn read_events(&mut self, mut deliver: impl FnMut(CaptureEvent)) -> Result<()> {
        let (mut first_ns, mut last_ns) = (u64::MAX, 0);
        self.reader.read_events(|item| match item {
            OrderedEvent::Change(change) => deliver(CaptureEvent::Change(change)),
            OrderedEvent::Sample(entry, chain) => {
                (first_ns, last_ns) = (first_ns.min(entry.first_ns), last_ns.max(entry.first_ns));
                deliver(CaptureEvent::Entry(entry, chain));
            }
        })?;
        self.duration = Duration::from_nanos(last_ns.saturating_sub(first_ns));
        let RecordParser { losses, trace, .. } = &self.reader.parser;
        for (loss, count) in [
            (DropReason::RingFull, losses.lost()),
            (DropReason::Throttled, losses.throttled),
            (DropReason::Collision, losses.collisions),
            (DropReason::Damaged, trace.as_ref().map_or(0, SpeTrace::damaged_records)),
        ] {
            deliver(CaptureEvent::Lost(loss, count));
        }
        Ok(())
    }

    /// What is wrong with the part that has been read.
    pub fn warnings(&self) -> Vec<String> {
        summary::warnings(&self.reader.parser, self.reader.damage.as_ref())
    }

    /// Fails unless loads or stores were `seen` among its events.
    pub fn run(&self, seen: &Counters) -> Result<Run> {
        ensure!(seen.get(Counter::Load) + seen.get(Counter::Store) > 0, NO_MEMORY_SAMPLES);
        let duration_s = self.duration.as_secs_f64();
        Ok(Run { duration_s, ..summary::run(&self.reader.parser, seen) })
    }

    /// Adds what only the recording knows to the profile that was made of it.
    pub fn annotate(&self, profile: &mut Profile, images: &[Option<Arc<dyn Image>>]) {
        profile.threads.iter_mut().for_each(spe_trace::clear_placeholder_id);
        profile.notes.extend(CoreFamily::note(summary::cores(&self.reader.parser)));
        profile.notes.extend(unverified_files_note(&self.reader.parser.host, images));
        if let forgotten @ 1.. = profile.totals.forgotten {
            profile.notes.push(format!(
                "the recording has too many distinct accesses to keep: {forgotten} samples of the \
                 coldest lines count in the totals, but in no access. Record a narrower target"
            ));
        }
    }
}

/// A note on the files that gave names with no build id to vouch for them.
fn unverified_files_note(host: &RecordedHost, images: &[Option<Arc<dyn Image>>]) -> Option<String> {
    let files = images.iter().flatten().filter(|image| image.address_of(0).is_some());
    let paths = files.map(|image| image.path()).filter(|path| host.build_id(path).is_none());
    let paths: Vec<_> = paths.map(Path::to_string_lossy).collect();
    (!paths.is_empty()).then(|| {
        format!(
            "the recording has no build id for {}, so names are wrong if a file has changed \
             since: record with --buildid-mmap",
            paths.join(", ")
        )
    })
}
