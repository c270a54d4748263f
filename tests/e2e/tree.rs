//! A command or a pid stands for a whole tree of processes.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use fsprof_tests::{Launch, Process, Report, Result, Sandbox, need, paths};
use rustix::process::Signal;

use crate::connection;

const OPTIONS: [&str; 2] = ["--format=json", "--frequency=2000"];

/// Lets the sandbox run for long enough, and asks fsprof for its report.
fn conclude(sandbox: &Sandbox, fsprof: Process) -> Result<Report> {
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(2))?;
    fsprof.signal(Signal::TERM)?;
    Report::parse(&fsprof.finish()?.success()?.stdout)
}

#[test]
fn a_grandchild_that_exists_is_profiled_and_outlives_the_named_process() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let mut launcher =
        sandbox.command("sh").args(["-c", r#"("$0"; :); :"#]).arg(program).start()?;
    launcher.wait_for("ready")?;
    let pid = launcher.pid().to_string();
    let mut fsprof = sandbox.fsprof()?.args(OPTIONS).args(["-p", &pid]).start()?;
    fsprof.wait_for_events()?;
    drop(launcher);
    connection::assert_found(&conclude(&sandbox, fsprof)?)
}

#[test]
fn a_daemon_is_profiled_after_its_launcher_and_ended_with_the_run() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let mut fsprof =
        sandbox.fsprof()?.args(OPTIONS).args(["--", "setsid", "-f"]).arg(program).start()?;
    fsprof.wait_for("the command has exited and left connection[")?;
    connection::assert_found(&conclude(&sandbox, fsprof)?)?;
    assert_eq!(sandbox.cgroup().pids()?.len(), 0);
    Ok(())
}

#[test]
fn a_run_ends_with_the_last_process_and_has_the_status_of_the_first() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let script = "(sleep 0.3; (sleep 0.3; touch last) &) & exit 7";
    let outcome = sandbox.fsprof()?.args(["--", "sh", "-c", script]).finish()?;
    assert_eq!(outcome.status.code(), Some(7), "{outcome}");
    assert!(sandbox.path("last").exists(), "{outcome}");
    Ok(())
}

#[test]
fn the_duration_ends_aloud_even_what_ignores_sigterm() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let mut fsprof = sandbox.fsprof()?;
    fsprof.args(["-d", "2", "--", "sh", "-c", "trap '' TERM; setsid -f sleep 600; exec sleep 600"]);
    let outcome = fsprof.finish()?;
    for words in ["the duration is over", "SIGTERM to sleep[", "SIGKILL to sleep["] {
        assert!(outcome.status.success() && outcome.stderr.contains(words), "{outcome}");
    }
    assert_eq!(sandbox.cgroup().pids()?.len(), 0);
    Ok(())
}

#[test]
fn a_child_that_fsprof_inherits_is_neither_awaited_nor_ended() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    for rest in ["-- true", "-d 0.2 -- sleep 600"] {
        let line = format!(r#"sleep 600 & exec "$0" {rest}"#);
        sandbox.command("sh").args(["-c", &line]).arg(paths::fsprof()?).read()?;
    }
    assert_eq!(sandbox.cgroup().pids()?.len(), 2);
    Ok(())
}

#[test]
fn a_child_that_moves_to_another_cgroup_alone_is_followed() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let [first, second] = ["first", "second"].map(|name| sandbox.cgroup().child(name));
    let (first, second) = (first?, second?);
    let script = r#"sh -c 'echo 0 > "$1/cgroup.procs"; exec "$0"' "$0" "$1"; :"#;
    let mut fsprof = first.command(paths::fsprof()?);
    fsprof.args(OPTIONS).args(["--", "sh", "-c", script]).arg(program).arg(second.path());
    let mut fsprof = fsprof.start()?;
    fsprof.wait_for("ready")?;
    connection::assert_found(&conclude(&sandbox, fsprof)?)
}

#[test]
fn a_thread_that_moves_to_another_cgroup_alone_is_followed() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let domain = sandbox.cgroup().child("domain")?;
    let (first, second) = (domain.child("first")?, domain.child("second")?);
    for cgroup in [&first, &second] {
        fs::write(cgroup.path().join("cgroup.type"), "threaded")?;
    }
    let mut target = first.command(program).start()?;
    target.wait_for("ready")?;
    let pid = target.pid().to_string();
    let mut fsprof = sandbox.fsprof()?.args(OPTIONS).args(["--delay", "1", "-p", &pid]).start()?;
    fsprof.wait_for_events()?;
    let threads = fs::read_to_string(first.path().join("cgroup.threads"))?;
    for tid in threads.lines().filter(|&tid| tid != pid) {
        fs::write(second.path().join("cgroup.threads"), tid)?;
    }
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(2))?;
    connection::assert_found(&conclude(&sandbox, fsprof)?)
}

#[test]
fn nothing_is_sampled_during_the_delay() -> Result<()> {
    let sandbox = need!(Sandbox::with_two_cpus());
    let script = "touch began; while :; do :; done";
    let mut fsprof = sandbox.fsprof()?;
    let fsprof = fsprof.args(OPTIONS).args(["--delay", "1h", "--", "sh", "-c", script]).start()?;
    sandbox.cgroup().wait_for_cpu_time(Duration::from_millis(1500))?;
    fsprof.signal(Signal::TERM)?;
    let report = Report::parse(&fsprof.finish()?.success()?.stdout)?;
    assert!(fs::exists(sandbox.path("began"))? && report.totals.samples == 0, "{report}");
    Ok(())
}

#[test]
fn what_the_command_started_during_the_delay_is_profiled_after_it() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let mut fsprof = sandbox.fsprof()?;
    fsprof.args(OPTIONS).args(["--delay", "0.3", "--", "setsid", "-f"]).arg(program);
    let mut fsprof = fsprof.start()?;
    fsprof.wait_for("ready")?;
    let report = conclude(&sandbox, fsprof)?;
    assert_eq!(report.accesses().map(|it| it.pid).collect::<BTreeSet<_>>().len(), 1, "{report}");
    connection::assert_found(&report)
}
