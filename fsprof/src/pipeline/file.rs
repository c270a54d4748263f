//! Takes a `perf.data` or a saved profile through the stages that it has not passed yet.

use std::fs::File;
use std::io::{BufReader, Read};
use std::sync::mpsc;
use std::{mem, panic, thread};

use anyhow::{Context, Result, ensure};
use fsprof_analysis::tally::{Limits, Tally};
use fsprof_binary::image::Root;
use fsprof_capture::recording;
use fsprof_capture::recording::{RecordedBinaries, Recording};
use fsprof_profile::{Profile, Run, line_size, saved};

use crate::pipeline::{MeasuredProfile, Shown};

/// Of the events that go from the reader's thread to the tally's.
const BATCH: usize = 2048;
const BATCHES_AHEAD: usize = 8;

/// A recording's binaries are looked for in `symfs` first.
pub(crate) fn read(
    file: File,
    symfs: Option<Root>,
    in_pairs: bool,
    shown: Shown,
) -> Result<Profile> {
    let mut head = Vec::new();
    (&file).take(recording::MAGIC_SIZE).read_to_end(&mut head)?;
    if recording::is_recording(&head) {
        return Ok(measure(Recording::open(head, file)?, symfs, in_pairs)?.name_for(shown));
    }
    let profile = saved::read(BufReader::new(head.chain(file)), fsprof_analysis::handoffs::adopt)?;
    ensure!(
        !in_pairs || profile.run.line_size == line_size::LONGEST,
        "its lines were judged singly when it was saved; profile again with --double-cl"
    );
    Ok(profile)
}

fn measure(
    mut recording: Recording,
    symfs: Option<Root>,
    in_pairs: bool,
) -> Result<MeasuredProfile> {
    let (line_size, note_on_lines) = line_size::choose([recording.line_size()], in_pairs);
    let binaries = Box::new(RecordedBinaries::new(symfs));
    let mut tally = Tally::new(line_size, recording.slot_ns(), Limits::RECORDING, binaries);
    count(&mut recording, &mut tally)?;
    let warnings = recording.warnings();
    for warning in &warnings {
        log::warn!("{warning}");
    }
    let run = Run { line_size, ..recording.run(&tally.counts.classes.counters())? };
    let mut measured = MeasuredProfile::new(&mut tally, run);
    measured.profile.notes.splice(0..0, warnings);
    measured.profile.notes.extend(note_on_lines);
    recording.annotate(&mut measured.profile, &measured.images);
    Ok(measured)
}

/// Reads on one thread, and counts on another.
fn count(recording: &mut Recording, tally: &mut Tally) -> Result<()> {
    let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
    let read = move || {
        let mut batch = Vec::new();
        recording.read_events(|event| {
            batch.push(event);
            if batch.len() == BATCH {
                _ = sender.send(mem::replace(&mut batch, Vec::with_capacity(BATCH)));
            }
        })?;
        _ = sender.send(batch);
        Ok(())
    };
    thread::scope(|scope| {
        let reader = thread::Builder::new().spawn_scoped(scope, read);
        let reader = reader.context("cannot start a thread: raise the limit on processes")?;
        for batch in batches {
            tally.take_all(batch);
        }
        reader.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
