//! Recordings: the `perf.data` that `perf c2c record` and `perf mem record` write.
//!
//! A recording is streamed through the same tally as a live run, in a fixed amount of memory.

mod binaries;
mod event;
mod file;
mod inflate;
mod interpreter;
mod machine;
mod order;
mod reader;
mod records;
mod sample;
mod summary;
mod trace;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use fsprof_common::counter::Counter;

use self::binaries::Recorded;
pub use self::file::{IN_PARTS, MAGIC_SIZE, is_recording};
use self::interpreter::Interpreter;
use self::machine::Machine;
use self::order::Item;
use self::reader::Reader;
use self::trace::Trace;
use crate::analysis::{self, Images};
use crate::image::Root;
use crate::profile::{Loss, Profile, Run};
use crate::spe::Core;
use crate::tally::{Limits, Tally};
use crate::{line_size, symbols};

/// What perf samples at unless it is told otherwise.
const USUAL_FREQUENCY_HZ: u32 = 4000;
const PERIODS_PER_SLOT: u64 = 4;
const NO_MEMORY_SAMPLES: &str = "it has no memory samples; record some with `perf c2c record -- COMMAND`, \
     or profile without a PMU with `sudo fsprof -- COMMAND`";

/// `head` is what has already been read from `file`. Binaries are looked for in `symfs` first.
pub fn read(head: Vec<u8>, file: File, symfs: Option<Root>, in_pairs: bool) -> Result<Profile> {
    let mut reader = Reader::open(head, file)?;
    let (line_size, note_on_lines) =
        line_size::choose([reader.interpreter.machine.line_size], in_pairs);
    let (mut tally, duration) = count(&mut reader, line_size, symfs)?;
    let Reader { interpreter: recording, flaw, .. } = reader;

    let warnings = summary::warnings(&recording, flaw.as_ref());
    for warning in &warnings {
        log::warn!("{warning}");
    }
    let seen = &tally.counts.classes.counters();
    ensure!(seen.get(Counter::Load) + seen.get(Counter::Store) > 0, NO_MEMORY_SAMPLES);

    let duration_s = duration.as_secs_f64();
    let run = Run { duration_s, line_size, ..summary::run(&recording, seen) };
    let (mut profile, images, witnesses) = analysis::measure(&mut tally, run);
    drop(tally);
    profile.threads.iter_mut().for_each(trace::unmask_stand_in);
    profile.notes.splice(0..0, warnings);
    profile.notes.extend(note_on_lines);
    profile.notes.extend(Core::note(summary::cores(&recording)));
    profile.notes.extend(unverified(&recording.machine, &images));
    if let forgotten @ 1.. = profile.totals.forgotten {
        profile.notes.push(format!(
            "the recording has too many distinct accesses to keep: {forgotten} samples of the \
             coldest lines count in the totals, but in no access. Record a narrower target"
        ));
    }
    symbols::name(&mut profile, &images);
    analysis::judge(&mut profile, &witnesses);
    Ok(profile)
}

/// Also gives the time from the first sample to the last.
fn count(reader: &mut Reader, line_size: u16, symfs: Option<Root>) -> Result<(Tally, Duration)> {
    let frequency_hz = summary::frequency_hz(&reader.interpreter).unwrap_or(USUAL_FREQUENCY_HZ);
    let slot_ns = (PERIODS_PER_SLOT * 1_000_000_000).div_ceil(frequency_hz.into());
    let mut tally =
        Tally::new(line_size, slot_ns, Limits::RECORDING, Box::new(Recorded::new(symfs)));
    let (mut first_ns, mut last_ns) = (u64::MAX, 0);
    reader.replay(|item| match item {
        Item::Change(change) => tally.apply(change),
        Item::Sample(entry) => {
            (first_ns, last_ns) = (first_ns.min(entry.first_ns), last_ns.max(entry.first_ns));
            tally.add(&entry);
        }
    })?;
    let Interpreter { gaps, trace, .. } = &reader.interpreter;
    tally.lose(Loss::RingFull, gaps.lost());
    tally.lose(Loss::Throttled, gaps.throttled);
    tally.lose(Loss::Collision, gaps.collisions);
    tally.lose(Loss::Damaged, trace.as_ref().map_or(0, Trace::damaged_records));
    Ok((tally, Duration::from_nanos(last_ns.saturating_sub(first_ns))))
}

/// A note on the files that gave names with no build id to vouch for them.
fn unverified(machine: &Machine, images: &Images) -> Option<String> {
    let files = images.iter().flatten().filter(|image| image.address_of(0).is_some());
    let paths = files.map(|image| image.path()).filter(|path| machine.build_id(path).is_none());
    let paths: Vec<_> = paths.map(Path::to_string_lossy).collect();
    (!paths.is_empty()).then(|| {
        format!(
            "the recording has no build id for {}, so names are wrong if a file has changed \
             since: record with --buildid-mmap",
            paths.join(", ")
        )
    })
}
