//! Takes a `perf.data` or a saved profile through the stages that it has not passed yet.

use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Result, ensure};
use fsprof_analysis::tally::{Limits, Tally};
use fsprof_binary::image::Root;
use fsprof_capture::recording;
use fsprof_capture::recording::{RecordedBinaries, Recording};
use fsprof_profile::{Profile, Run, line_size, saved};

use crate::pipeline::MeasuredProfile;

/// A recording's binaries are looked for in `symfs` first.
pub(crate) fn read(file: File, symfs: Option<Root>, in_pairs: bool) -> Result<Profile> {
    let mut head = Vec::new();
    (&file).take(recording::MAGIC_SIZE).read_to_end(&mut head)?;
    if recording::is_recording(&head) {
        return Ok(measure(Recording::open(head, file)?, symfs, in_pairs)?.name());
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
    recording.read_events(|event| tally.take(event))?;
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
