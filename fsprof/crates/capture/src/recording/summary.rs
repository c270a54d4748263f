//! What a profile says of a recording as a whole: its source, and what is missing from it.

use fsprof_common::counter::Counter;
use fsprof_common::data_src::ibs_reports_hitm;
use fsprof_profile::{Counters, Run, Source};
use perf_event_open_sys::bindings as perf;

use super::event::RecordedEvent;
use super::header::Damage;
use super::parser::RecordParser;
use super::spe_trace::SpeTrace;
use crate::spe::CoreFamily;

pub(crate) fn run(recording: &RecordParser, seen: &Counters) -> Run {
    let source = source(recording);
    let (reports_hitm, reports_peer) = reports_transfers(recording, source, seen);
    Run {
        source,
        reports_hitm,
        reports_peer,
        frequency_hz: frequency_hz(recording),
        cpus: recording.host.cpus(),
        ..Run::default()
    }
}

/// Whether every CPU tells of HITMs, and of peers.
fn reports_transfers(recording: &RecordParser, source: Source, seen: &Counters) -> (bool, bool) {
    let cores = cores(recording);
    if !cores.is_empty() {
        // Transfers that one kind of core has shown say nothing of another kind.
        let all = |reports: fn(CoreFamily) -> bool| cores.iter().copied().all(reports);
        return (all(CoreFamily::reports_hitm), all(CoreFamily::reports_peer));
    }
    let is_known_for_hitm = match source {
        Source::Ibs => {
            let model = recording.host.amd_model();
            model.is_some_and(|(family, model)| ibs_reports_hitm(family, model))
        }
        Source::Spe => false,
        _ => true,
    };
    let has = |counters: &[_]| counters.iter().any(|&each| seen.get(each) > 0);
    (
        is_known_for_hitm || has(&[Counter::LocalHitm, Counter::RemoteHitm, Counter::OtherHitm]),
        has(&[Counter::LocalPeer, Counter::RemotePeer]),
    )
}

/// Those behind its SPE trace, if it has one.
pub(crate) fn cores(recording: &RecordParser) -> Vec<CoreFamily> {
    recording.trace.as_ref().map(SpeTrace::cores).unwrap_or_default()
}

pub(crate) fn frequency_hz(recording: &RecordParser) -> Option<u32> {
    let event = recording.events.iter().find(|event| event.samples_memory())?;
    event.frequency_hz?.try_into().ok().filter(|&frequency| frequency > 0)
}

fn source(recording: &RecordParser) -> Source {
    // IBS is a PMU without event codes. AMD's core PMU hands its precise events over to it.
    let is_ibs = |event: &RecordedEvent| match event.pmu {
        perf::PERF_TYPE_HARDWARE | perf::PERF_TYPE_RAW => {
            event.precise && recording.host.amd_model().is_some()
        }
        pmu => pmu >= perf::PERF_TYPE_MAX && event.config.trailing_zeros() >= 16,
    };
    if recording.trace.is_some() || recording.host.midr().is_some() {
        Source::Spe
    } else if recording.events.iter().any(|event| event.samples_memory() && is_ibs(event)) {
        Source::Ibs
    } else {
        Source::Pebs
    }
}

/// What the numbers lack, each as a sentence with cause and cure.
pub(crate) fn warnings(recording: &RecordParser, damage: Option<&Damage>) -> Vec<String> {
    let counted = [
        (recording.losses.unreadable_records, "records are damaged and were skipped"),
        (
            recording.losses.impossible_latencies,
            "samples claim an impossible latency or period, and count without a cost",
        ),
        (
            recording.losses.from_guests,
            "samples are of virtual machines, and are in the counters but in no line or cost: \
             profile those from inside",
        ),
        (
            recording.trace.as_ref().map_or(0, |trace| trace.samples_without_thread),
            "SPE samples name no thread, so each CPU counts as one, and a thread that moved can \
             look like two: record as root with a newer perf, or add --switch-events",
        ),
        (
            recording.trace.as_ref().map_or(0, SpeTrace::damaged_records),
            "records of the SPE trace are damaged and were skipped",
        ),
        (
            recording.order.late_mappings(),
            "mappings come too long after their samples, which may lack names: \
             record with smaller buffers (perf record -m)",
        ),
    ];
    let counted = counted.into_iter().filter(|&(count, _)| count > 0);
    let counted = counted.map(|(count, what)| format!("{count} {what}"));
    let foreign = recording.host.foreign_architecture().map(|name| {
        format!(
            "the recording is from {name:?}, whose PMU fsprof does not know; \
             its samples are counted and shown as those of pebs"
        )
    });
    damage.map(describe).into_iter().chain(foreign).chain(counted).collect()
}

fn describe(damage: &Damage) -> String {
    let partial = "this report has the samples up to there";
    match damage {
        Damage::Killed => format!(
            "the recording is unfinished, as when perf is killed; {partial}. End perf with Ctrl-C"
        ),
        Damage::Truncated => format!("the recording is truncated; {partial}. Copy it again"),
        Damage::SectionsMissing => "the recording is truncated or damaged after its last sample, \
            so build ids or the machine's topology may be missing. Copy it again"
            .into(),
        Damage::Damaged(how) => {
            format!("the recording is damaged ({how}); {partial}. Copy it again")
        }
    }
}
