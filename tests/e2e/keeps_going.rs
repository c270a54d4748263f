//! Whatever the target or the machine does, fsprof ends with a report that is right.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use fsprof_tests::{Launch, Process, Report, Result, Sandbox, Workload, need, paths};
use rustix::process::Signal;
use rustix::thread::sched_getcpu;

const EVERYTHING: [&str; 2] = ["--all", "--format=json"];
const FOR_EVER: &str = "120000";
const A_WHILE: Duration = Duration::from_millis(700);

/// A program that works on one global of this name.
pub(crate) fn phase(name: &str) -> Workload {
    Workload::new("phase.c").flags(["-O2", "-no-pie", &format!("-DNAME={name}")]).named(name)
}

/// The globals that phases worked on. Each must be named after the function that used it.
pub(crate) fn symbols(report: &Report) -> BTreeSet<&str> {
    let writes = report.accesses().filter(|access| access.writes > 0 && access.size == Some(8));
    let counted = writes.filter(|access| access.field.as_deref() == Some("hits"));
    // The kernel clears a new program's globals.
    let counted = counted.filter(|access| access.module.as_deref() != Some("[kernel]"));
    let symbols = counted.filter_map(|access| {
        let worked_on = access.function.as_deref().and_then(|it| it.strip_prefix("work_on_"));
        assert_eq!(access.symbol.as_deref(), worked_on, "{access} in {report}");
        worked_on
    });
    symbols.collect()
}

fn report(fsprof: &mut Command) -> Result<Report> {
    Report::parse(&fsprof.read()?)
}

fn attach(mut fsprof: Command, target: &Process) -> Result<Process> {
    let mut fsprof = fsprof.args(EVERYTHING).arg(format!("--pid={}", target.pid())).start()?;
    fsprof.wait_for_events()?;
    Ok(fsprof)
}

fn interrupt(fsprof: Process) -> Result<Report> {
    fsprof.signal(Signal::INT)?;
    Report::parse(&fsprof.finish()?.success()?.stdout)
}

fn start_phase(sandbox: &Sandbox, program: &std::path::Path) -> Result<Process> {
    let mut target = sandbox.command(program).arg(FOR_EVER).start()?;
    target.wait_for("ready")?;
    Ok(target)
}

#[test]
fn a_thousand_short_processes_a_second() -> Result<()> {
    let (churn, brief) = (need!(Workload::new("churn.c").build()), need!(phase("brief").build()));
    let sandbox = need!(Sandbox::new());
    let mut fsprof = sandbox.fsprof()?;
    fsprof.args(EVERYTHING).arg("--").arg(churn).args(["1000", "2000"]).arg(brief).arg("1");
    let report = report(&mut fsprof)?;
    assert_eq!(symbols(&report), ["brief"].into(), "{report}");
    let pids: BTreeSet<_> = report.accesses().map(|access| access.pid).collect();
    assert!(pids.len() > 50, "{report}");
    Ok(())
}

#[test]
fn a_pid_that_is_used_again() -> Result<()> {
    let same_pid = need!(Workload::new("same_pid.c").build());
    let phases = [need!(phase("first").build()), need!(phase("second").build())];
    let sandbox = need!(Sandbox::new());
    let report =
        report(sandbox.fsprof()?.args(EVERYTHING).arg("--").arg(same_pid).arg("400").args(phases))?;
    assert_eq!(symbols(&report), ["first", "second"].into(), "{report}");
    let counted = report.accesses().filter(|access| access.field.as_deref() == Some("hits"));
    assert_eq!(counted.map(|access| access.pid).collect::<BTreeSet<_>>().len(), 1, "{report}");
    assert!(report.findings.is_empty(), "{report}");
    Ok(())
}

#[test]
fn a_target_that_execs() -> Result<()> {
    let (first, second) = (need!(phase("first").build()), need!(phase("second").build()));
    let sandbox = need!(Sandbox::new());
    let mut fsprof = sandbox.fsprof()?;
    let report =
        report(fsprof.args(EVERYTHING).arg("--").arg(first).arg("400").arg(second).arg("400"))?;
    assert_eq!(symbols(&report), ["first", "second"].into(), "{report}");
    Ok(())
}

#[test]
fn a_binary_that_is_replaced_during_the_run_or_before_it() -> Result<()> {
    let (first, second) = (need!(phase("first").build()), need!(phase("second").build()));
    let sandbox = need!(Sandbox::new());
    let server = sandbox.path("server");
    sandbox.command("cp").arg(first).arg(&server).read()?;
    let target = start_phase(&sandbox, &server)?;
    for _ in 0..2 {
        let fsprof = attach(sandbox.fsprof()?, &target)?;
        fs::remove_file(&server)?;
        fs::copy(&second, &server)?;
        sandbox.cgroup().wait_for_cpu_time(A_WHILE)?;
        let report = interrupt(fsprof)?;
        assert_eq!(symbols(&report), ["first"].into(), "{report}");
    }
    Ok(())
}

#[test]
fn full_maps_and_rings_are_counted() -> Result<()> {
    let (crowd, churn) =
        (need!(Workload::new("crowd.c").build()), need!(Workload::new("churn.c").build()));
    let after = need!(phase("after").build());
    let sandbox = need!(Sandbox::new());
    let load = sandbox.cgroup().child("load")?;
    let mut fsprof = sandbox.fsprof()?;
    let mut fsprof =
        fsprof.args(EVERYTHING).args(["-F5000", "--cgroup"]).arg(load.path()).start()?;
    fsprof.wait_for_events()?;
    // Each CPU has a ledger of its own, which holds four seconds of samples.
    let cpu = sched_getcpu().to_string();
    let mut scattering = load.command("taskset").args(["-c", &cpu]).arg(crowd).start()?;
    scattering.wait_for("ready")?;
    // Samples reach a ledger only once fsprof has caught up, and has compiled their recipe.
    for _ in 0..3 {
        load.wait_for_cpu_time(A_WHILE)?;
        fsprof.wait_for_events()?;
    }

    // Nothing is drained meanwhile.
    fsprof.signal(Signal::STOP)?;
    load.command(churn).args(["100000", "2000", "/bin/true"]).read()?;
    load.wait_for_cpu_time(Duration::from_secs(12))?;
    fsprof.signal(Signal::CONT)?;
    assert!(scattering.is_running()?);
    drop(scattering);
    load.command(after).arg("1500").read()?;

    let report = interrupt(fsprof)?;
    let losses = &report.json["profile"]["totals"]["losses"];
    assert!(["map_full", "sideband"].iter().all(|it| losses[it].as_u64() > Some(0)), "{losses}");
    assert!(report.totals.dropped > 0 && symbols(&report).contains("after"), "{report}");
    Ok(())
}

#[test]
fn five_thousand_threads_take_no_descriptors() -> Result<()> {
    let crowd = need!(Workload::new("crowd.c").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::new());
    let mut target = sandbox.start(crowd)?;
    let limited = |descriptors: usize| -> Result<Command> {
        let mut fsprof = sandbox.command("prlimit");
        fsprof.arg(format!("--nofile={descriptors}")).arg(paths::fsprof()?);
        Ok(fsprof)
    };
    let cpus = fs::read_to_string("/proc/cpuinfo")?.matches("processor\t").count();
    let fsprof = attach(limited(32 + 5 * cpus)?, &target)?;
    sandbox.cgroup().wait_for_cpu_time(2 * A_WHILE)?;
    let report = interrupt(fsprof)?;
    let scattered =
        report.accesses().filter(|access| access.function.as_deref() == Some("scatter"));
    assert!(scattered.map(|access| access.tid).collect::<BTreeSet<_>>().len() > 20, "{report}");

    for descriptors in [5, 31] {
        let outcome =
            limited(descriptors)?.args(["-d1", &format!("--pid={}", target.pid())]).finish()?;
        assert!(
            outcome.status.code() == Some(1) && outcome.stderr.contains("ulimit -n"),
            "{outcome}"
        );
    }
    assert!(target.is_running()?);
    Ok(())
}

#[test]
fn two_at_once() -> Result<()> {
    let first = need!(phase("first").build());
    let sandbox = need!(Sandbox::new());
    let mut target = start_phase(&sandbox, &first)?;
    let both = [attach(sandbox.fsprof()?, &target)?, attach(sandbox.fsprof()?, &target)?];
    sandbox.cgroup().wait_for_cpu_time(2 * A_WHILE)?;
    for fsprof in both {
        let report = interrupt(fsprof)?;
        assert!(symbols(&report) == ["first"].into() && report.totals.dropped == 0, "{report}");
    }
    assert!(target.is_running()?);
    Ok(())
}

#[test]
fn a_full_disk_leaves_the_old_report() -> Result<()> {
    const SCRIPT: &str = r#"
        mkdir disk && mount -t tmpfs -o size=8k none disk && echo old >disk/report.json
        head -c 4096 /dev/zero >disk/filler
        "$0" -o disk/report.json -- "$1" 100; echo $? $(ls -A disk) $(cat disk/report.json)
        "$0" -o disk/report.json -- "$1" 100 2>>disk/filler; echo $?
    "#;
    let first = need!(phase("first").build());
    let sandbox = need!(Sandbox::new());
    let mut shell = sandbox.command("unshare");
    let outcome =
        shell.args(["--mount", "sh", "-c", SCRIPT]).arg(paths::fsprof()?).arg(first).finish()?;
    assert_eq!(outcome.stdout, "1 filler report.json old\n1\n", "{outcome}");
    assert!(outcome.stderr.contains("make room"), "{outcome}");
    Ok(())
}
