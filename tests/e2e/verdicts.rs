//! Small programs with known answers, profiled at default settings.

use std::collections::BTreeSet;

use fsprof_tests::{Report, Result, Sandbox, Status, Verdict, Workload, need};

use crate::connection;

/// Makes a test of each case at each level. A case takes the compiler's optimization flag.
macro_rules! cases {
    ($levels:tt: $($case:ident),* $(,)?) => {$(cases!($case at $levels);)*};
    ($case:ident at [$($level:ident = $flag:literal),*]) => {
        mod $case {$(
            #[test]
            fn $level() -> super::Result<()> {
                super::need!(super::$case($flag));
                Ok(())
            }
        )*}
    };
}

cases! {
    [unoptimized = "-O0", optimized = "-O2"]:
    a_connection_shares_its_first_line,
    a_padded_connection_is_clean,
    one_thread_shows_both_its_fields,
    array_elements_are_false_sharing,
    neighbouring_globals_are_false_sharing,
    processes_meet_in_a_sysv_segment,
    one_atomic_counter_is_true_sharing,
    a_skipped_store_is_no_finding,
}

// These turn on timing, mappings or libc, and not on the workload's own instructions.
cases! {
    [optimized = "-O2"]:
    neighbouring_mutexes_are_false_sharing,
    one_mutex_is_true_sharing,
    long_turns_are_no_finding,
    threads_on_one_cpu_are_no_finding,
    a_migrating_thread_is_no_finding,
    read_only_data_is_no_finding,
    a_rare_write_is_no_finding,
    copies_after_fork_are_no_finding,
    reused_memory_is_no_finding,
    misses_in_separate_halves_are_no_finding,
}

/// Profiles a workload, with every sampled line of its own listed.
fn profile(source: &str, flags: &[&str]) -> Result<Report> {
    let program = Workload::new(source).flags(flags).build()?;
    let sandbox = Sandbox::with_two_cpus()?;
    let target = sandbox.start(program)?;
    let report = sandbox.profile(&target).args(["--all", "--user-only"]).run()?;
    assert_eq!(report.totals.dropped, 0, "{report}");
    Ok(report)
}

/// Checks that the one finding has this verdict and involves exactly these symbols.
pub(crate) fn assert_finding(report: &Report, verdict: &Verdict, symbols: &[&str]) -> Result<()> {
    let finding = report.only_finding()?;
    assert_eq!(&finding.verdict, verdict, "{report}");
    let seen: BTreeSet<_> =
        report.accesses_of(finding).filter_map(|a| a.symbol.as_deref()).collect();
    assert_eq!(seen, symbols.iter().copied().collect(), "{report}");
    let threads: BTreeSet<_> = report.accesses_of(finding).map(|access| access.tid).collect();
    assert_eq!(threads.len(), 2, "{report}");
    assert!(finding.cost.is_some_and(|cost| cost > 0.0 && cost <= 1.0), "{report}");
    Ok(())
}

/// Checks that fsprof saw the symbol, and so had the chance to be wrong about it.
fn assert_clean(report: &Report, symbol: &str) {
    assert_eq!((report.status, report.findings.len()), (Status::Clean, 0), "{report}");
    let mut symbols = report.accesses().filter_map(|access| access.symbol.as_deref());
    assert!(symbols.any(|seen| seen.starts_with(symbol)), "{report}");
}

fn a_connection_shares_its_first_line(level: &str) -> Result<()> {
    let report = profile("connection.c", &[level])?;
    connection::assert_found(&report)?;
    assert_finding(&report, &Verdict::FalseSharing, &["conn"])
}

fn a_padded_connection_is_clean(level: &str) -> Result<()> {
    assert_clean(&profile("connection.c", &[level, "-DFIXED"])?, "conn");
    Ok(())
}

fn one_thread_shows_both_its_fields(level: &str) -> Result<()> {
    for shift in ["-DSHIFT=0", "-DSHIFT=29", "-DSHIFT=55"] {
        let report = profile("uncontended/one_thread.c", &[level, shift, "-fno-align-loops"])?;
        assert_clean(&report, "pair");
        let pair = report.accesses().filter(|access| access.symbol.as_deref() == Some("pair"));
        let fields: BTreeSet<_> = pair.map(|a| (a.offset, a.field.as_deref())).collect();
        assert_eq!(fields, [(0, Some("first")), (8, Some("second"))].into(), "{shift}: {report}");
    }
    Ok(())
}

fn array_elements_are_false_sharing(level: &str) -> Result<()> {
    let report = profile("contended/array_elements.c", &[level])?;
    assert_finding(&report, &Verdict::FalseSharing, &["stats[0]", "stats[1]"])?;
    let finding = report.only_finding()?;
    assert_eq!(finding.type_name.as_deref(), Some("struct worker_stats"), "{report}");
    assert_eq!(report.fields_of(finding), ["bytes", "requests"].into(), "{report}");
    Ok(())
}

fn neighbouring_globals_are_false_sharing(level: &str) -> Result<()> {
    let report = profile("contended/neighbours.c", &[level])?;
    assert_finding(&report, &Verdict::FalseSharing, &["cache_hits", "log_sequence"])
}

fn neighbouring_mutexes_are_false_sharing(level: &str) -> Result<()> {
    let report = profile("contended/mutex_array.c", &[level])?;
    assert_finding(&report, &Verdict::FalseSharing, &["locks[0]", "locks[1]"])
}

fn processes_meet_in_a_sysv_segment(level: &str) -> Result<()> {
    let report = profile("contended/sysv_segment.c", &[level])?;
    let finding = report.only_finding()?;
    assert_eq!(finding.verdict, Verdict::FalseSharing, "{report}");
    assert!(report.lines_of(finding).all(|line| line.shared_memory), "{report}");
    let pids: BTreeSet<_> = report.accesses_of(finding).map(|access| access.pid).collect();
    // All but the last three digits of an address give its page.
    let pages: BTreeSet<_> =
        report.accesses_of(finding).map(|a| &a.address[..a.address.len() - 3]).collect();
    assert_eq!((pids.len(), pages.len()), (2, 2), "{report}");
    Ok(())
}

fn one_atomic_counter_is_true_sharing(level: &str) -> Result<()> {
    let report = profile("contended/atomic_counter.c", &[level])?;
    assert_finding(&report, &Verdict::TrueSharing, &["requests"])
}

fn one_mutex_is_true_sharing(level: &str) -> Result<()> {
    let report = profile("contended/one_mutex.c", &[level])?;
    assert_finding(&report, &Verdict::TrueSharing, &["lock"])
}

fn long_turns_are_no_finding(level: &str) -> Result<()> {
    assert_clean(&profile("uncontended/long_turns.c", &[level])?, "pair");
    Ok(())
}

fn threads_on_one_cpu_are_no_finding(level: &str) -> Result<()> {
    let report = profile("uncontended/one_cpu.c", &[level])?;
    // On two CPUs these threads would contend, so "clean" would mislead.
    assert_eq!((report.status, report.findings.len()), (Status::Inconclusive, 0), "{report}");
    Ok(())
}

fn a_migrating_thread_is_no_finding(level: &str) -> Result<()> {
    assert_clean(&profile("uncontended/migrating.c", &[level])?, "pair");
    Ok(())
}

fn read_only_data_is_no_finding(level: &str) -> Result<()> {
    assert_clean(&profile("uncontended/read_only.c", &[level])?, "pair");
    Ok(())
}

fn a_rare_write_is_no_finding(level: &str) -> Result<()> {
    assert_clean(&profile("uncontended/rare_write.c", &[level])?, "pair");
    Ok(())
}

fn copies_after_fork_are_no_finding(level: &str) -> Result<()> {
    assert_clean(&profile("uncontended/forked_copies.c", &[level])?, "pair");
    Ok(())
}

fn reused_memory_is_no_finding(level: &str) -> Result<()> {
    let report = profile("uncontended/reused_memory.c", &[level])?;
    let own = report.accesses().filter(|a| a.function.as_deref() == Some("count_briefly"));
    let mut types = own.filter_map(|access| access.type_name.as_deref());
    assert!(types.all(|name| !name.starts_with("struct")), "{report}");
    assert_eq!((report.status, report.findings.len()), (Status::Clean, 0), "{report}");
    let mut users = report.lines.iter().map(|line| {
        line.accesses.iter().filter(|a| a.writes > 0).map(|a| a.tid).collect::<BTreeSet<_>>()
    });
    assert!(users.any(|writers| writers.len() == 2), "no line had both writers: {report}");
    Ok(())
}

fn misses_in_separate_halves_are_no_finding(level: &str) -> Result<()> {
    assert_clean(&profile("uncontended/own_halves.c", &[level])?, "table");
    Ok(())
}

fn a_skipped_store_is_no_finding(level: &str) -> Result<()> {
    assert_clean(&profile("uncontended/skipped_store.c", &[level])?, "pair");
    Ok(())
}
