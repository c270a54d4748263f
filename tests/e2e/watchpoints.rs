//! A target that holds some of the four watchpoint slots of x86-64, or all of them.

use fsprof_tests::{Report, Result, Sandbox, Verdict, Workload, need};

fn profile(held: u32, flags: &[&str]) -> Result<Report> {
    let program =
        Workload::new("held_slots.c").flags(["-O2", &format!("-DHELD={held}")]).build()?;
    let sandbox = Sandbox::with_two_cpus()?;
    let target = sandbox.start(program)?;
    sandbox.profile(&target).args(["--source", "timer", "--all"]).args(flags).seconds(3.0).run()
}

fn says_that_slots_are_held(report: &Report) -> bool {
    report.json["notes"].to_string().contains("a debugger or another profiler holds the slots")
}

fn trapped_fields(report: &Report) -> Vec<Option<&str>> {
    report.accesses().filter(|it| it.traps > Some(0)).map(|it| it.field.as_deref()).collect()
}

#[test]
fn two_free_slots_find_a_hidden_writer() -> Result<()> {
    let report = need!(profile(2, &[]));
    assert!(!says_that_slots_are_held(&report), "{report}");
    let finding = report.only_finding()?;
    assert_eq!(finding.verdict, Verdict::FalseSharing, "{report}");
    assert_eq!(report.fields_of(finding), ["last_refill", "rate"].into(), "{report}");
    assert_eq!(trapped_fields(&report), [Some("last_refill")], "{report}");
    Ok(())
}

#[test]
fn with_no_free_slot_the_timer_goes_on_and_a_note_says_so() -> Result<()> {
    let report = need!(profile(4, &[]));
    assert!(says_that_slots_are_held(&report), "{report}");
    assert!(trapped_fields(&report).is_empty(), "{report}");
    let mut reads = report.accesses().filter(|it| it.field.as_deref() == Some("rate"));
    assert!(reads.any(|it| it.reads > 20), "{report}");
    Ok(())
}

#[test]
fn no_watch_sets_none() -> Result<()> {
    let report = need!(profile(2, &["--no-watch"]));
    assert!(report.accesses().any(|it| it.reads > 100), "{report}");
    assert!(trapped_fields(&report).is_empty(), "{report}");
    Ok(())
}

#[test]
fn a_line_beside_the_stack_pointer_of_its_user_keeps_its_cost() -> Result<()> {
    let program = need!(Workload::new("contended/own_stack.c").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let target = sandbox.start(program)?;
    let report = sandbox.profile(&target).args(["--user-only"]).run()?;
    let finding = report.only_finding()?;
    assert!(finding.verdict == Verdict::FalseSharing && finding.cost > Some(0.1), "{report}");
    Ok(())
}
