//! The ways to name a target, the ways in which it changes, and the forms of its binary.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use fsprof_tests::{Launch, Profiling, Report, Result, Sandbox, Verdict, Workload, need};
use rustix::process::Signal;

use crate::connection;

fn profile(program: &Path) -> Result<Report> {
    let sandbox = Sandbox::with_two_cpus()?;
    let target = sandbox.start(program)?;
    sandbox.profile(&target).densely().run()
}

#[test]
fn a_command_is_followed_through_fork_and_exec() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let script = r#""$0" 1 && exec "$0" 0"#;
    let report = run_command(&sandbox, &["sh", "-c", script, &program.to_string_lossy()])?;
    connection::assert_found(&report)
}

#[test]
fn a_command_of_200_ms_is_named_in_full() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    connection::assert_found(&run_command(&sandbox, &[&program.to_string_lossy(), "0.2"])?)
}

/// Profiles a command that ends by itself.
fn run_command(sandbox: &Sandbox, command: &[&str]) -> Result<Report> {
    Report::parse(&sandbox.fsprof()?.args(["-F2000", "--format=json", "--"]).args(command).read()?)
}

#[test]
fn only_the_named_processes_are_profiled() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let [first, second, _bystander] = [(); 3].map(|()| sandbox.start(&program));
    let (first, second) = (first?, second?);
    let list = format!("{},{}", first.pid(), second.pid());
    let report = Profiling::new(&sandbox).args(["--all", "-p", &list]).densely().run()?;
    let pids: BTreeSet<_> = report.accesses().filter_map(|access| access.pid).collect();
    assert_eq!(pids, [first.pid(), second.pid()].into(), "{report}");
    Ok(())
}

/// Attaches to `late_start.c` while it is idle, and then lets it start the contention.
fn assert_found_after(change: &str, file: &Path) -> Result<()> {
    let launcher = need!(Workload::new("targets/late_start.c").build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let mut target = sandbox.command(launcher).arg(change).arg(file).start()?;
    target.wait_for("ready")?;
    let mut fsprof = sandbox
        .fsprof()?
        .args(["-F2000", "--format=json", "-p", &target.pid().to_string()])
        .start()?;
    fsprof.wait_for_events()?;
    target.signal(Signal::USR1)?;
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(2))?;
    fsprof.signal(Signal::INT)?;
    connection::assert_found(&Report::parse(&fsprof.finish()?.success()?.stdout)?)
}

#[test]
fn later_threads_are_profiled() -> Result<()> {
    assert_found_after("threads", &need!(connection::build_library()))
}

#[test]
fn a_later_child_is_profiled() -> Result<()> {
    assert_found_after("child", &need!(connection::build_library()))
}

#[test]
fn a_library_from_dlopen_is_named() -> Result<()> {
    assert_found_after("dlopen", &need!(connection::build_library()))
}

#[test]
fn a_process_is_followed_through_exec() -> Result<()> {
    assert_found_after("exec", &need!(connection::build(&["-O2"])))
}

#[test]
fn an_executable_at_a_fixed_address_is_named() -> Result<()> {
    let program = need!(connection::build(&["-O2", "-fno-pie", "-no-pie"]));
    connection::assert_found(&need!(profile(&program)))
}

#[test]
fn a_static_executable_from_clang_is_named() -> Result<()> {
    let workload = Workload::new("connection.c").compiler("clang").flags(["-O1", "-static"]);
    connection::assert_found(&need!(profile(&need!(workload.build()))))
}

#[test]
fn a_shared_library_is_named() -> Result<()> {
    let library = need!(connection::build_library());
    let program = Workload::new("targets/library_user.c").flags([library]).build()?;
    connection::assert_found(&need!(profile(&program)))
}

#[test]
fn without_debug_info_the_symbol_is_named() -> Result<()> {
    let report = need!(profile(&need!(connection::build(&["-O2", "-g0"]))));
    let finding = report.only_finding()?;
    assert_eq!(finding.verdict, Verdict::FalseSharing, "{report}");
    assert_eq!((finding.symbol.as_deref(), finding.type_name.as_deref()), (Some("conn"), None));
    for access in report.accesses_of(finding) {
        assert_eq!(access.symbol.as_deref(), Some("conn"), "{access}");
        assert!(access.function.is_some() && access.field.is_none() && access.line.is_none());
    }
    Ok(())
}

#[test]
fn without_symbols_the_mapping_is_named() -> Result<()> {
    let program = need!(Workload::new("connection.c").flags(["-O2", "-s"]).named("bare").build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let target = sandbox.start(program)?;
    let report = sandbox.profile(&target).densely().run()?;
    let finding = report.only_finding()?;
    assert_eq!((&finding.verdict, &finding.symbol), (&Verdict::FalseSharing, &None), "{report}");
    let offsets: BTreeSet<_> = report.accesses_of(finding).map(|access| access.offset).collect();
    assert_eq!(offsets, [0, 4, 8, 10, 12, 16, 24, 60].into(), "{report}");

    let text = sandbox.fsprof()?.args(["report", "profile.json"]).read()?;
    let heading = text.lines().find(|line| line.contains("FALSE SHARING"));
    assert!(heading.is_some_and(|heading| heading.contains("data in bare")), "{text}");
    Ok(())
}
