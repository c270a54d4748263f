//! Every rule of `data_src`, every format, and every kind of mapping, against the installed perf.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use fsprof_tests::perf_data::{
    Compression, Fields, Format, Mapping, Recording, Sample, Thread, Transport,
};
use fsprof_tests::{Launch, Report, Result, Verdict, need, paths};
use serde_json::json;

use super::oracle::{Display, Oracle};
use super::{
    CODE, HEAP, LOCAL_HITM, MAIN, WORKER, anonymous, fight, fsprof_report, notes, record, report,
};

const OTHER: Thread = Thread { pid: 200, tid: 200, cpu: 3 };
const SEGMENT: u64 = 0x7000_0000;

/// Each level with each snoop and each way of being remote, in `perf_mem_data_src`'s bits.
fn every_rule() -> impl Iterator<Item = u64> {
    let with = |words: Vec<u64>, choices: &[u64]| -> Vec<u64> {
        words.iter().flat_map(|word| choices.iter().map(move |choice| word | choice)).collect()
    };
    let mut levels: Vec<u64> = (8..=18).map(|bit| 1 << bit).collect();
    // None, "not available", and the pair that early Zen reports.
    levels.extend([0, 1 << 5, 1 << 11 | 1 << 15]);
    let (load, store, prefetch) = (1 << 1, 1 << 2, 1 << 3);
    let words = with(levels, &[load, store, load | store, prefetch]);
    let words = with(words, &[0, 1 << 6, 1 << 7]);
    let words = with(words, &[0, 1 << 21, 1 << 23, 1 << 21 | 1 << 23]);
    let words = with(words, &[0, 1 << 39]);
    let words = with(words, &[0, 1 << 37, 1 << 37 | 1 << 43]);
    // perf counts RAM that is both local and remote twice. No CPU reports it.
    let words = words.into_iter().filter(|word| word & (1 << 12 | 1 << 37) != 1 << 12 | 1 << 37);
    let locked_and_blocked = [0, 1 << 25, 1 << 41, 1 << 42, 1 << 25 | 1 << 41].into_iter().cycle();
    words.zip(locked_and_blocked).map(|(word, extra)| word | extra)
}

/// Spreads the rules over 61 lines, with some samples that have no address or no mapping.
fn sample_every_rule(recording: &mut Recording) -> Result<()> {
    for (data_src, index) in every_rule().zip(0_u32..) {
        let thread = [MAIN, WORKER][index as usize % 2];
        let address = HEAP + u64::from(index % 61 * 64 + index % 2 * 8);
        // perf alone lists lines for operations that are neither loads nor stores.
        let address = if index % 53 == 0 || data_src & 0b110 == 0 { 0 } else { address };
        let ip = if index % 47 == 0 { 0x1000 } else { CODE } + u64::from(thread.tid);
        let thread = Thread { cpu: thread.cpu + index % 7 / 6, ..thread };
        recording.period = 1 + u64::from(index % 97);
        recording.sample(thread, Sample { ip, address, data_src, weight: 30 + index % 401 })?;
        if index % 500 == 0 {
            recording.end_round()?;
        }
    }
    Ok(())
}

fn assert_equals_perf(perf: &Path, recording: &Path, display: Display) -> Result<usize> {
    Oracle::ask(perf, recording, display)?.assert_agrees(&report(recording)?)
}

#[test]
fn every_rule_and_every_mean_equals_perf() -> Result<()> {
    let perf = need!(paths::tool("perf"));
    let made = record(Format::default(), sample_every_rule)?;
    assert!(assert_equals_perf(&perf, &made.path, Display::Hitm)? >= 61);
    assert!(assert_equals_perf(&perf, &made.path, Display::Peer)? >= 61);
    let counters = report(&made.path)?.json["totals"]["counters"].take();
    let mut counts = counters.as_object().unwrap().values();
    assert!(counts.all(|count| count.as_u64() > Some(0)), "a rule was not tried: {counters}");
    Ok(())
}

#[test]
fn every_format_equals_perf() -> Result<()> {
    let perf = need!(paths::tool("perf"));
    for format in [
        Format { fields: Fields::Old, ..Format::default() },
        Format { fields: Fields::Mixed, ..Format::default() },
        Format { compression: Compression::Zstd, ..Format::default() },
    ] {
        let made = record(format, sample_every_rule)?;
        assert!(assert_equals_perf(&perf, &made.path, Display::Hitm)? >= 61, "{format:?}");
    }
    Ok(())
}

/// `perf c2c report` itself reads neither pipes nor, before 6.16, aligned compression.
#[test]
fn a_pipe_reads_like_a_file() -> Result<()> {
    let expected = report(&record(Format::default(), sample_every_rule)?.path)?.json;
    for (transport, compression) in [
        (Transport::File, Compression::None),
        (Transport::Pipe, Compression::None),
        (Transport::Pipe, Compression::AlignedZstd),
    ] {
        let format = Format { transport, compression, ..Format::default() };
        let made = record(format, sample_every_rule)?;
        let mut piped = Command::new("sh");
        piped.args(["-c", r#"cat "$1" | "$0" report --all --format json -"#]);
        piped.arg(paths::fsprof()?).arg(&made.path);
        for command in [&mut piped, fsprof_report("-")?.stdin(File::open(&made.path)?)] {
            let json = Report::parse(&command.read()?)?.json;
            assert!(json["totals"] == expected["totals"], "{format:?}: {}", json["totals"]);
            assert!(json["lines"] == expected["lines"], "{format:?}");
        }
    }
    Ok(())
}

/// Two processes map the same object, the second at `second_start`, and use one line of it.
fn two_processes(mapping: Mapping<'_>, second_start: u64) -> Result<super::Made> {
    record(Format::default(), |recording| {
        recording.fork(MAIN, OTHER)?;
        recording.map(MAIN, mapping)?;
        recording.map(OTHER, Mapping { start: second_start, ..mapping })?;
        fight(recording, MAIN, mapping.start + 0x40)?;
        fight(recording, OTHER, second_start + 0x48)
    })
}

fn segment(path: &'static str, mode: &'static str) -> Mapping<'static> {
    Mapping { path, mode, inode: 7, offset: 0, ..anonymous(SEGMENT) }
}

#[test]
fn processes_meet_in_shared_memory_as_they_do_in_perf() -> Result<()> {
    let perf = need!(paths::tool("perf"));
    for (mapping, second_start, lines) in [
        (segment("/dev/shm/ring", "rw-s"), 2 * SEGMENT, 1),
        (segment("/memfd:ring (deleted)", "rw-s"), 2 * SEGMENT, 1),
        (segment("/SYSV0000002a (deleted)", "rw-s"), SEGMENT, 1),
        (segment("/dev/zero (deleted)", "rw-s"), SEGMENT, 1),
        (anonymous(SEGMENT), SEGMENT, 2),
    ] {
        let made = two_processes(mapping, second_start)?;
        assert_eq!(assert_equals_perf(&perf, &made.path, Display::Hitm)?, lines, "{mapping:?}");
    }
    Ok(())
}

#[test]
fn where_perf_gets_a_mapping_wrong_fsprof_differs() -> Result<()> {
    let perf = need!(paths::tool("perf"));
    for (mapping, perf_lines, our_lines) in [
        (segment("/gone/server", "rw-p"), 1, 2),
        (segment("/SYSV0000002a (deleted)", "rw-s"), 2, 1),
    ] {
        let made = two_processes(mapping, 2 * SEGMENT)?;
        let oracle = Oracle::ask(&perf, &made.path, Display::Hitm)?;
        assert_eq!(oracle.total("Total Shared Cache Lines")?, perf_lines);
        let report = report(&made.path)?;
        assert_eq!(report.lines.len(), our_lines, "{report}");
        let shared = |line: &fsprof_tests::Line| line.verdict == Verdict::FalseSharing;
        assert_eq!(report.lines.iter().any(shared), our_lines == 1, "{report}");
    }
    Ok(())
}

#[test]
fn a_mapping_from_a_later_buffer_still_comes_first() -> Result<()> {
    let perf = need!(paths::tool("perf"));
    let made = record(Format::default(), |recording| {
        let mapped_ns = recording.now_ns;
        recording.now_ns += 1;
        fight(recording, WORKER, SEGMENT)?;
        recording.end_round()?;
        recording.now_ns = mapped_ns;
        recording.map(MAIN, anonymous(SEGMENT))?;
        recording.end_round()
    })?;
    assert_eq!(assert_equals_perf(&perf, &made.path, Display::Hitm)?, 1);
    assert_eq!(report(&made.path)?.json["totals"]["counters"]["nomap"], 0);
    Ok(())
}

#[test]
fn filtered_samples_are_not_lost() -> Result<()> {
    let made = record(Format::default(), |recording| {
        fight(recording, MAIN, HEAP)?;
        recording.skip(MAIN, 7, false)?;
        recording.skip(MAIN, 1_000_000, true)
    })?;
    assert_eq!(report(&made.path)?.totals.dropped, 7);
    Ok(())
}

#[test]
fn a_guests_samples_are_counted_as_in_perf_and_cost_the_host_nothing() -> Result<()> {
    let perf = need!(paths::tool("perf"));
    let made = record(Format::default(), |recording| {
        fight(recording, MAIN, HEAP)?;
        fight(recording, WORKER, HEAP + 8)?;
        let load = Sample { ip: CODE, address: HEAP, data_src: LOCAL_HITM, weight: 900 };
        (0..100).try_for_each(|_| recording.guest_load(WORKER, load))
    })?;
    let (report, oracle) = (report(&made.path)?, Oracle::ask(&perf, &made.path, Display::Hitm)?);
    assert_eq!(report.totals.transfers.lcl_hitm, Some(oracle.total("Load Local HITM")?));
    let finding = report.only_finding()?;
    assert_eq!((&finding.verdict, finding.cost), (&Verdict::FalseSharing, Some(1.0)), "{report}");
    assert_eq!((report.lines.len(), report.lines[0].samples), (1, 80));
    assert_eq!(report.json["profile"]["unexplained"], json!([]));
    assert!(notes(&report).contains("100 samples are of virtual machines"), "{}", notes(&report));
    Ok(())
}

#[test]
fn transfers_give_a_verdict_with_or_without_a_cpu_field() -> Result<()> {
    for fields in [Fields::Usual, Fields::Old] {
        for (second, verdict) in [(8, Verdict::FalseSharing), (0, Verdict::TrueSharing)] {
            let made = record(Format { fields, ..Format::default() }, |recording| {
                fight(recording, MAIN, HEAP)?;
                fight(recording, WORKER, HEAP + second)?;
                recording.lose(MAIN, 5)
            })?;
            let report = report(&made.path)?;
            assert_eq!(report.only_finding()?.verdict, verdict, "{report}");
            assert_eq!(report.totals.dropped, 5);
        }
    }
    Ok(())
}
