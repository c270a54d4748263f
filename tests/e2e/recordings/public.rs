//! Recordings from real machines, each beside what perf 6.12 printed for it.

use std::fs;

use fsprof_tests::{Launch, Result, Verdict, need, paths};

use super::oracle::{Display, Oracle};
use super::{fsprof_report, report};

#[test]
fn real_recordings_equal_perf() -> Result<()> {
    for (name, source, lines) in [("amd-ibs", "ibs", 2), ("intel-perf-mem", "pebs", 0)] {
        let report = report(&need!(paths::recording(&format!("{name}.data"))))?;
        let text = fs::read_to_string(need!(paths::recording(&format!("{name}.c2c.txt"))))?;
        assert_eq!(Oracle { text, display: Display::Hitm }.assert_agrees(&report)?, lines);
        assert_eq!(report.source, source);
    }
    Ok(())
}

#[test]
fn two_transfers_among_many_stores_to_one_word_are_true_sharing() -> Result<()> {
    let report = report(&need!(paths::recording("amd-ibs.data")))?;
    assert_eq!(report.findings[0].verdict, Verdict::TrueSharing, "{report}");
    Ok(())
}

#[test]
fn recordings_of_other_things_get_the_command_for_memory() -> Result<()> {
    for kind in ["armv7", "auxtrace", "hybrid", "pipe"] {
        let recording = need!(paths::recording(&format!("no-memory-{kind}.data")));
        let outcome = fsprof_report(recording)?.finish()?;
        assert_eq!(outcome.status.code(), Some(1), "{outcome}");
        assert!(outcome.stderr.contains("no memory samples"), "{outcome}");
        assert!(outcome.stderr.contains("perf c2c record"), "{outcome}");
    }
    Ok(())
}
