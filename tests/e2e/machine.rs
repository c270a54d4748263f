//! Whole-machine runs and pid namespaces, in a guest.
//!
//! An emulator has no caches, so these tests check verdicts and names but no costs.

use fsprof_tests::{Guest, GuestRun, Kernel, Report, Result, Verdict, Workload, need, paths};

use crate::connection;

/// The name that a workload runs under, its source, a flag, and the verdict that it must get.
const CASES: [(&str, &str, &str, Option<Verdict>); 8] = [
    ("connection", "connection.c", "-O2", Some(Verdict::FalseSharing)),
    ("padded", "connection.c", "-DFIXED", None),
    ("elements", "contended/array_elements.c", "-O0", Some(Verdict::FalseSharing)),
    ("mutexes", "contended/mutex_array.c", "-O2", Some(Verdict::FalseSharing)),
    ("segment", "contended/sysv_segment.c", "-O2", Some(Verdict::FalseSharing)),
    ("counter", "contended/atomic_counter.c", "-O2", Some(Verdict::TrueSharing)),
    ("copies", "uncontended/forked_copies.c", "-O2", None),
    ("readers", "uncontended/read_only.c", "-O2", None),
];

#[test]
fn linux_6_12() -> Result<()> {
    check(&need!(run(Kernel::V6_12)))
}

/// One boot serves all the scenarios.
fn run(kernel: Kernel) -> Result<GuestRun> {
    let scenarios = paths::workspace().join("tests/e2e/machine.sh");
    let mut guest = Guest::new(kernel)?.copy(scenarios, "/machine.sh")?;
    for (name, source, flag, _) in CASES {
        guest = guest.program(Workload::new(source).flags([flag]).named(name).build()?)?;
    }
    let names = CASES.map(|case| case.0).join(" ");
    let script = format!(
        "sh -e /machine.sh whole_machine {names}
         unshare --pid --fork --mount-proc sh -e /machine.sh from_inside"
    );
    guest.run(&script)?.success()
}

fn check(run: &GuestRun) -> Result<()> {
    let pid = |name| anyhow::Ok(run.read(&format!("{name}.pid"))?.trim().parse::<u32>()?);

    let machine = run.report("machine.json")?;
    assert_eq!(machine.json["without_bpf"], serde_json::Value::Null, "{machine}");
    for (name, _, _, expected) in CASES {
        assert_eq!(verdicts(&machine, pid(name)?), expected.as_slice(), "{name}: {machine}");
    }
    assert_eq!(verdicts(&machine, pid("nested")?), [Verdict::FalseSharing], "{machine}");

    let (inside, target) = (run.report("inside.json")?, pid("inside")?);
    assert!(inside.accesses().all(|access| access.pid == Some(target)), "{target}: {inside}");
    connection::assert_found(&inside)
}

/// The verdicts of the findings in which a process, which must have been sampled, takes part.
fn verdicts(report: &Report, pid: u32) -> Vec<Verdict> {
    assert!(report.accesses().any(|access| access.pid == Some(pid)), "no {pid}: {report}");
    let findings = report.findings.iter();
    let own = findings.filter(|finding| report.accesses_of(finding).any(|a| a.pid == Some(pid)));
    own.map(|finding| finding.verdict.clone()).collect()
}
