//! Ordinary programs of the accuracy corpus: what they are promised, and what they are advised.

use fsprof_tests::{Finding, Launch, Report, Result, Sandbox, Verdict, Workload, need, paths};

/// Gives the report, and the text of it.
fn profile(source: &str) -> Result<(Report, String)> {
    let source = paths::workspace().join("bench/corpus").join(source);
    let program = Workload::new(source).flags(["-O2", "-lm"]).build()?;
    let sandbox = Sandbox::with_two_cpus()?;
    let saved = sandbox.path("profile.json");
    sandbox.fsprof()?.arg("--output").arg(&saved).arg("--").arg(program).arg("4").read()?;
    Ok((Report::open(&saved)?, sandbox.fsprof()?.arg("report").arg(&saved).read()?))
}

fn saving(report: &Report) -> f64 {
    report.findings.iter().filter_map(|it| Some(it.saving.as_ref()?.estimate)).sum()
}

fn worst(report: &Report) -> &Finding {
    report.findings.first().unwrap_or_else(|| panic!("no finding: {report}"))
}

fn assert_advised(source: &str, verdicts: &[Verdict], remedies: &[&str]) -> Result<()> {
    let (report, _) = need!(profile(source));
    let finding = worst(&report);
    assert!(verdicts.contains(&finding.verdict), "{report}");
    assert!(finding.advice.as_ref().is_some_and(|it| remedies.contains(&&*it.remedy)), "{report}");
    let saving = finding.saving.as_ref().map(|saving| saving.estimate);
    assert!(saving <= finding.cost && finding.cost > Some(0.0), "{report}");
    assert_eq!(saving.is_none(), finding.verdict == Verdict::TrueSharing, "{report}");
    Ok(())
}

fn assert_no_promise(source: &str) -> Result<()> {
    let (report, _) = need!(profile(source));
    assert!(report.totals.samples > 100 && saving(&report) < 0.05, "{report}");
    Ok(())
}

#[test]
fn hashed_slots_with_one_owner_each_are_false_sharing() -> Result<()> {
    assert_advised("hashed_owner.c", &[Verdict::FalseSharing], &["partition", "pad-elements"])
}

#[test]
fn a_histogram_is_true_sharing() -> Result<()> {
    assert_advised("histogram.c", &[Verdict::TrueSharing], &["share-less"])
}

#[test]
fn a_counter_beside_the_links_of_a_list_is_parted() -> Result<()> {
    assert_advised("list_walk.c", &[Verdict::FalseSharing, Verdict::Mixed], &["split"])
}

#[test]
fn constants_beside_a_shared_counter_are_parted() -> Result<()> {
    assert_advised("config_beside_counter.c", &[Verdict::Mixed], &["split"])
}

#[test]
fn a_written_field_leaves_the_array_that_is_scanned() -> Result<()> {
    assert_advised("snapshot.c", &[Verdict::FalseSharing], &["move-out"])
}

#[test]
fn contiguous_halves_are_promised_nothing() -> Result<()> {
    assert_no_promise("stencil_halves.c")
}

#[test]
fn turns_under_a_mutex_are_promised_nothing() -> Result<()> {
    assert_no_promise("short_turns.c")
}

#[test]
fn swapped_buffers_are_promised_nothing() -> Result<()> {
    assert_no_promise("double_buffer.c")
}

#[test]
fn a_nearly_private_atomic_costs_little() -> Result<()> {
    let (report, _) = need!(profile("own_atomic.c"));
    let cost: f64 = report.findings.iter().filter_map(|finding| finding.cost).sum();
    assert!(report.totals.resolved > 100 && cost < 0.05, "{report}");
    Ok(())
}

#[test]
fn threads_that_sleep_on_a_lock_are_said_to() -> Result<()> {
    let (report, text) = need!(profile("sleeping_mutex.c"));
    assert!(
        text.split_whitespace().collect::<Vec<_>>().join(" ").contains("sleep on a lock"),
        "{report}"
    );
    Ok(())
}
