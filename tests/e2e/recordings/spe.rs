//! Made-up Arm SPE traces, which perf decodes on any architecture.

use std::collections::BTreeSet;
use std::process::Command;

use fsprof_tests::perf_data::{Fields, Format, Recording, Thread};
use fsprof_tests::{Launch, Result, Status, Verdict, need, paths};

use super::oracle::{Display, Oracle};
use super::{CODE, HEAP, MAIN, Made, WORKER, notes, record, report};

const NEOVERSE_N1: u64 = 0x413f_d0c1;
const UNLISTED_CORE: u64 = 0x610f_0220;
const UNLISTED_NOTE: &str = "2 of the CPUs are of a kind whose SPE data sources are unknown";

/// Flags of a stretch of trace.
const TRUNCATED: u64 = 1;
const COLLISION: u64 = 8;

const LOAD: u8 = 0;
const STORE: u8 = 1;
/// Data sources, as a Neoverse numbers them.
const L1: u8 = 0x0;
const LOCAL_PEER: u8 = 0x9;
const REMOTE_PEER: u8 = 0xd;

#[derive(Clone, Copy)]
enum Threads {
    InContextPackets,
    InSwitchRecords,
    Nowhere,
}

/// Has both threads load and store, from every source and with every cache event.
fn trace(midr: u64, threads: Threads) -> Result<Made> {
    record(Format { midr: Some(midr), ..Format::default() }, |recording| {
        if matches!(threads, Threads::InSwitchRecords) {
            recording.switch_to(MAIN)?;
            recording.switch_to(WORKER)?;
        }
        (0..1400).try_for_each(|index| operation(recording, threads, index))
    })
}

fn operation(recording: &mut Recording, threads: Threads, index: u16) -> Result<()> {
    let nth = |choices: &[u16]| choices[usize::from(index) % choices.len()].to_le_bytes();
    let Thread { tid, cpu, .. } = [MAIN, WORKER][usize::from(index % 2)];
    let (non_secure, tag) = (1 << 63, 0x0b << 56);
    let address = HEAP + u64::from(index % 13 * 64 + index % 2 * 8);
    let mut packets = vec![0xb0];
    packets.extend((non_secure | (CODE + 4 * u64::from(tid))).to_le_bytes());
    if matches!(threads, Threads::InContextPackets) {
        packets.push(0x65);
        packets.extend(tid.to_le_bytes());
    }
    let (load, store, branch) = (0x0049, 0x0149, 0x004a);
    packets.extend(nth(&[load, load, load, store, branch]));
    packets.push(0x52);
    packets.extend(nth(&[0x002, 0x006, 0x00e, 0x10e, 0x30e, 0x316, 0x036]));
    packets.extend([0x99, 9, 0, 0x98]);
    packets.extend((40 + index % 300).to_le_bytes());
    packets.push(0xb2);
    packets.extend((tag | address).to_le_bytes());
    packets.extend([0, 0, 0x53]);
    packets.extend(nth(&[0x0, 0x8, 0x9, 0xa, 0xb, 0xc, 0xd, 0xe, 0x5]));
    recording.trace(cpu, &packets)
}

/// One record, whose events say that it went to L1.
fn access(thread: Thread, kind: u8, address: u64, source: u8, latency: u16) -> Vec<u8> {
    let packets: [(u8, &[u8]); 7] = [
        (0xb0, &(CODE + 4 * u64::from(thread.tid)).to_le_bytes()),
        (0x65, &thread.tid.to_le_bytes()),
        (0x49, &[kind]),
        (0x42, &[0x06]),
        (0x98, &latency.to_le_bytes()),
        (0xb2, &address.to_le_bytes()),
        (0x43, &[source]),
    ];
    packets.into_iter().flat_map(|(header, payload)| [&[header], payload].concat()).collect()
}

#[test]
fn peer_snoops_equal_perf() -> Result<()> {
    let perf = need!(paths::tool("perf"));
    for threads in [Threads::InContextPackets, Threads::InSwitchRecords] {
        let made = trace(NEOVERSE_N1, threads)?;
        let report = report(&made.path)?;
        assert_eq!(Oracle::ask(&perf, &made.path, Display::Peer)?.assert_agrees(&report)?, 13);
        assert_eq!(report.source, "spe");
        assert!(report.lines.iter().all(|line| line.verdict == Verdict::FalseSharing), "{report}");
        let seen: BTreeSet<_> = report.accesses().map(|access| (access.pid, access.tid)).collect();
        assert_eq!(seen, [MAIN, WORKER].map(|each| (Some(each.pid), Some(each.tid))).into());
    }
    Ok(())
}

#[test]
fn transfers_between_unknown_threads_are_still_found() -> Result<()> {
    let report = report(&trace(NEOVERSE_N1, Threads::Nowhere)?.path)?;
    assert_eq!(report.lines.len(), 13);
    assert!(report.lines.iter().all(|line| line.verdict == Verdict::FalseSharing), "{report}");
    assert!(report.accesses().all(|access| access.tid.is_none()), "{report}");
    assert!(notes(&report).contains("SPE samples name no thread"), "{report}");
    Ok(())
}

#[test]
fn an_unlisted_core_gives_cache_levels_as_in_perf() -> Result<()> {
    let perf = need!(paths::tool("perf"));
    let made = trace(UNLISTED_CORE, Threads::InContextPackets)?;
    let oracle = Oracle::ask(&perf, &made.path, Display::Peer)?;
    let report = report(&made.path)?;
    assert_eq!(oracle.assert_agrees(&report)?, 0);
    assert!(notes(&report).contains(UNLISTED_NOTE), "{}", notes(&report));
    assert!(oracle.total("Load LLC hit")? > 0);
    Ok(())
}

#[test]
fn losses_are_dropped_samples_and_leave_no_clean_report() -> Result<()> {
    const NO_PACKET: u8 = 0xff;
    for (flags, is_damaged, dropped, status) in [
        (0, false, 0, Status::Clean),
        (0, true, 1000, Status::Inconclusive),
        (COLLISION, false, 1000, Status::Inconclusive),
        (COLLISION | TRUNCATED, true, 3000, Status::Inconclusive),
    ] {
        let made = record(Format { midr: Some(NEOVERSE_N1), ..Format::default() }, |recording| {
            for thread in [MAIN, WORKER].repeat(500) {
                recording.trace(thread.cpu, &access(thread, LOAD, HEAP, L1, 4))?;
                recording.flag_trace(thread, 64, flags)?;
                if is_damaged {
                    recording.trace(thread.cpu, &[NO_PACKET])?;
                }
            }
            Ok(())
        })?;
        let report = report(&made.path)?;
        let found = (report.totals.samples, report.totals.dropped, report.status);
        assert_eq!(found, (1000, dropped, status), "flags {flags}, damaged: {is_damaged}");
    }
    Ok(())
}

#[test]
fn the_last_record_of_a_partial_stretch_is_not_taken_as_whole() -> Result<()> {
    const END: [u8; 1] = [0x01];
    let record_at = |address| [&access(MAIN, LOAD, address, L1, 4)[..], &END].concat();
    let (sound, last) = (record_at(HEAP), record_at(HEAP + 64));
    for kept in 1..=last.len() {
        let made = record(Format { midr: Some(NEOVERSE_N1), ..Format::default() }, |recording| {
            recording.trace(MAIN.cpu, &access(MAIN, LOAD, HEAP, L1, 4))?;
            recording.broken_trace(MAIN, &[&sound, &last[..kept]].concat(), &sound)
        })?;
        let report = report(&made.path)?;
        let samples: Vec<_> = report.lines.iter().map(|line| line.samples).collect();
        assert_eq!((samples, report.totals.dropped), (vec![3], 1), "with {kept} bytes");
    }
    Ok(())
}

#[test]
fn vain_restarts_on_a_full_buffer_are_one_loss() -> Result<()> {
    // The old fields name no CPU, as when a trace follows threads.
    for fields in [Fields::Usual, Fields::Old] {
        let format = Format { midr: Some(NEOVERSE_N1), fields, ..Format::default() };
        let made = record(format, |recording| {
            recording.flag_trace(MAIN, 64, TRUNCATED)?;
            for _ in 0..100 {
                recording.trace(WORKER.cpu, &access(WORKER, LOAD, HEAP, L1, 4))?;
                recording.flag_trace(WORKER, 64, 0)?;
                recording.flag_trace(MAIN, 0, TRUNCATED)?;
            }
            recording.flag_trace(WORKER, 0, TRUNCATED)
        })?;
        assert_eq!(report(&made.path)?.totals.dropped, 2, "{fields:?}");
    }
    Ok(())
}

/// CPU 0 is a Neoverse N1, and the others are unlisted.
fn on_mixed_cores(script: impl FnOnce(&mut Recording) -> Result<()>) -> Result<Made> {
    let format =
        Format { midr: Some(NEOVERSE_N1), other_midr: Some(UNLISTED_CORE), ..Format::default() };
    record(format, |recording| {
        recording.trace(0, &access(MAIN, LOAD, HEAP + 4096, LOCAL_PEER, 100))?;
        script(recording)
    })
}

#[test]
fn a_listed_core_does_not_refute_contention_on_unlisted_ones() -> Result<()> {
    let made = on_mixed_cores(|recording| {
        for _ in 0..1000 {
            recording.trace(1, &access(MAIN, LOAD, HEAP, L1, 100))?;
            recording.trace(2, &access(WORKER, STORE, HEAP + 8, L1, 100))?;
            recording.now_ns += 500_000;
        }
        Ok(())
    })?;
    let report = report(&made.path)?;
    let line = report.lines.iter().find(|line| line.address == format!("{HEAP:#x}"));
    assert_eq!(line.map(|line| &line.verdict), Some(&Verdict::FalseSharing), "{report}");
    assert_eq!(report.json["reports_peer"], false);
    assert_eq!(report.totals.transfers.lcl_peer, Some(1));
    assert!(notes(&report).contains(UNLISTED_NOTE), "{}", notes(&report));
    Ok(())
}

#[test]
fn unlisted_cores_that_gave_no_trace_do_not_count() -> Result<()> {
    let made = on_mixed_cores(|recording| recording.trace(0, &access(MAIN, LOAD, HEAP, L1, 4)))?;
    let report = report(&made.path)?;
    assert_eq!(report.json["reports_peer"], true);
    assert!(!notes(&report).contains("data sources"), "{}", notes(&report));
    Ok(())
}

#[test]
fn the_text_gives_local_and_remote_peers_with_their_latencies() -> Result<()> {
    let made = record(Format { midr: Some(NEOVERSE_N1), ..Format::default() }, |recording| {
        let loads = [(LOCAL_PEER, 100), (LOCAL_PEER, 140), (REMOTE_PEER, 330), (L1, 6)];
        for (source, latency) in loads.repeat(50) {
            recording.trace(MAIN.cpu, &access(MAIN, LOAD, HEAP, source, latency))?;
            recording.trace(WORKER.cpu, &access(WORKER, STORE, HEAP + 8, L1, 0))?;
        }
        // A load of another line sets the totals apart.
        recording.trace(MAIN.cpu, &access(MAIN, LOAD, HEAP + 64, REMOTE_PEER, 840))
    })?;
    let mut fsprof = Command::new(paths::fsprof()?);
    let text = fsprof.arg("report").arg(&made.path).env_remove("DEBUGINFOD_URLS").read()?;
    let (totals, finding) = text.split_once("FALSE SHARING").unwrap_or_default();
    for (part, expected) in [
        (totals, "100 local peer (120 cycles)"),
        (totals, "51 remote peer (340 cycles)"),
        (finding, "100 local peer (120 cycles)"),
        (finding, "50 remote peer (330 cycles)"),
        (finding, "other loads 6 cycles"),
        (finding, " 100+50 "),
    ] {
        assert!(part.contains(expected), "no {expected:?} in:\n{text}");
    }
    assert!(!text.contains("HITM"), "{text}");
    Ok(())
}
