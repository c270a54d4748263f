//! What every way of profiling `connection.c` must find.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fsprof_tests::{Access, Report, Result, Status, Verdict, Workload};

pub(crate) fn build(flags: &[&str]) -> Result<PathBuf> {
    Workload::new("connection.c").flags(flags).build()
}

/// As a shared library whose `serve` is the program's `main`.
pub(crate) fn build_library() -> Result<PathBuf> {
    let flags = ["-O2", "-shared", "-fPIC", "-Dmain=serve"];
    Workload::new("connection.c").flags(flags).named("libconnection.so").build()
}

pub(crate) fn written(access: &Access) -> bool {
    access.writes > 0 || access.traps.is_some_and(|traps| traps > 0)
}

/// One finding: false sharing in the first line of `conn`, with each side's fields and code.
pub(crate) fn assert_found(report: &Report) -> Result<()> {
    let finding = report.only_finding()?;
    assert_eq!(report.status, Status::Contended);
    assert_eq!(finding.verdict, Verdict::FalseSharing, "{report}");
    assert_eq!(finding.symbol.as_deref(), Some("conn"), "{report}");
    assert_eq!(finding.type_name.as_deref(), Some("struct net_conn"), "{report}");
    assert_eq!(finding.lines.len(), 1, "{report}");

    let (writes, reads): (Vec<_>, Vec<_>) = report.accesses_of(finding).partition(|a| written(a));
    let fields = |side: &[&Access]| -> BTreeSet<_> {
        side.iter().map(|a| (a.offset, a.field.clone().unwrap_or_default())).collect()
    };
    let named = |fields: &[(u16, &str)]| fields.iter().map(|&(at, f)| (at, f.to_owned())).collect();
    let counters = [(16, "bytes_rx"), (24, "packets_rx"), (60, "last_ack")];
    let identity = [(0, "saddr"), (4, "daddr"), (8, "sport"), (10, "dport"), (12, "state")];
    assert_eq!(fields(&writes), named(&counters), "{report}");
    assert!(fields(&reads).is_superset(&named(&identity)), "{report}");

    for access in report.accesses_of(finding) {
        let function = if access.offset < 16 { "find_conn" } else { "receive" };
        assert_eq!(access.function.as_deref(), Some(function), "{access}");
        assert_eq!(access.type_offset, Some(access.offset.into()), "{access}");
        assert!(access.file.as_deref().is_some_and(|f| f.ends_with("connection.c")), "{access}");
        assert_source_mentions_field(access);
    }
    Ok(())
}

fn assert_source_mentions_field(access: &Access) {
    let source = include_str!("../workloads/connection.c");
    let text = access.line.and_then(|line| source.lines().nth(line as usize - 1));
    let mentioned = text.zip(access.field.as_deref()).is_some_and(|(text, f)| text.contains(f));
    assert!(mentioned, "{access} points at {text:?}");
}
