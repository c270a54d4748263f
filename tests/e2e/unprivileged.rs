//! Runs by a user with no capability, and on the oldest kernel.

use std::fs;

use anyhow::{Context, ensure};
use fsprof_tests::{
    Guest, Kernel, Launch, Process, Report, Result, Sandbox, Status, Unavailable, Verdict,
    Workload, need, paths,
};

use crate::connection;

/// Changing the setting is for a guest.
pub(crate) fn allowed() -> Result<()> {
    let level: i32 = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?.trim().parse()?;
    ensure!(level == 2, Unavailable::Required("kernel.perf_event_paranoid=2".into()));
    Ok(())
}

/// `limits` are options of `prlimit`.
fn fsprof(sandbox: &Sandbox, limits: &[&str]) -> Result<std::process::Command> {
    allowed()?;
    let mut command = sandbox.without_capabilities("prlimit")?;
    command.args(limits).arg("--").arg(paths::fsprof()?).arg("--output=profile.json");
    Ok(command)
}

fn report(sandbox: &Sandbox) -> Result<Report> {
    let report = Report::open(sandbox.path("profile.json"))?;
    assert_eq!(report.json["without_bpf"], "not permitted", "{report}");
    Ok(report)
}

fn start(sandbox: &Sandbox, program: &std::path::Path) -> Result<Process> {
    let mut process = sandbox.without_capabilities(program)?.start()?;
    process.wait_for("ready")?;
    Ok(process)
}

#[test]
fn a_command_is_followed_into_its_children_and_watched() -> Result<()> {
    let program = need!(Workload::new("connection.c").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let mut command = need!(fsprof(&sandbox, &["--memlock=65536"]));
    command.args(["--", "sh", "-c", r#""$0" 1.5; true"#]).arg(program).read()?;
    let report = report(&sandbox)?;
    connection::assert_found(&report)?;
    assert!(report.json["findings"][0]["basis"].to_string().contains("watchpoints"), "{report}");
    assert_ne!(report.json["stacks"][0], serde_json::Value::Null, "{report}");
    let drawn = sandbox.fsprof()?.args(["report", "profile.json"]).read()?;
    assert!(drawn.contains("blind to the kernel and other users"), "{drawn}");
    Ok(())
}

#[test]
fn a_running_process_is_profiled_after_a_delay() -> Result<()> {
    let program = need!(Workload::new("contended/atomic_counter.c").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let pid = start(&sandbox, &program).map(|it| (format!("--pid={}", it.pid()), it))?;
    need!(fsprof(&sandbox, &[])).args(["--delay=0.1", "--duration=1", &pid.0]).read()?;
    assert_eq!(report(&sandbox)?.only_finding()?.verdict, Verdict::TrueSharing);
    Ok(())
}

#[test]
fn a_thousand_threads_fit_or_the_limit_is_named() -> Result<()> {
    let program = need!(Workload::new("sleepers.c").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::new());
    let target = start(&sandbox, &program)?;
    let options = ["--duration=1".into(), format!("--pid={}", target.pid())];
    let refusal = need!(fsprof(&sandbox, &["--nofile=1024"])).args(&options).finish()?;
    assert_eq!(refusal.status.code(), Some(1), "{refusal}");
    assert!(
        ["1001 threads", "ulimit -n"].iter().all(|it| refusal.stderr.contains(it)),
        "{refusal}"
    );

    let launch = ["--delay=0.5", "--duration=0.5", "--"];
    fsprof(&sandbox, &["--nofile=1024"])?.args(launch).arg(&program).read()?;
    fsprof(&sandbox, &["--nofile=1024:", "--memlock=65536"])?.args(&options).read()?;
    let report = report(&sandbox)?;
    assert!(report.totals.samples > 0 && report.status != Status::Contended, "{report}");
    Ok(())
}

#[test]
fn what_takes_root_is_refused_with_the_cure() -> Result<()> {
    let program = need!(Workload::new("sleepers.c").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::new());
    let roots = sandbox.start(program)?;
    let cgroup = format!("--cgroup={}", sandbox.cgroup().path().display());
    for (options, cause) in [
        (&[format!("--pid={}", roots.pid()).as_str()][..], "another user's"),
        (&[&cgroup], "a machine or a cgroup"),
        (&["--kernel-only", "--", "true"], "does not see the kernel's data"),
        (&["--allocations", "--", "true"], "--allocations needs BPF"),
    ] {
        let outcome = need!(fsprof(&sandbox, &[])).arg("--duration=1").args(options).finish()?;
        assert_eq!(
            (outcome.status.code(), outcome.stderr.lines().count()),
            (Some(1), 1),
            "{outcome}"
        );
        assert!(outcome.stderr.contains(cause) && outcome.stderr.contains("sudo"), "{outcome}");
    }
    Ok(())
}

#[test]
fn linux_5_10_with_each_privilege() -> Result<()> {
    const SCRIPT: &str = r#"
        as_user() { /usr/bin/setpriv --reuid 1000 --regid 1000 --clear-groups "$@"; }
        options="-F200 --format json"
        as_user fsprof -- true 2>paranoid.txt && exit 1
        sysctl -q -w kernel.perf_event_paranoid=2
        as_user fsprof $options -d3 -- atomic_counter >user.json
        unshare --pid --fork --mount-proc fsprof $options --user-only -d3 -- atomic_counter >bpf.json
        mount -t tmpfs none /sys/kernel/btf
        atomic_counter &
        fsprof $options -d3 >root.json"#;
    let program = need!(Workload::new("contended/atomic_counter.c").flags(["-O2"]).build());
    let guest =
        need!(Guest::new(Kernel::V5_10)).program(program)?.program(paths::tool("setpriv")?)?;
    let run = guest.run(SCRIPT)?.success()?;
    let refusal = run.read("paranoid.txt")?;
    assert!(refusal.contains("with sudo") && refusal.contains("paranoid=2"), "{refusal}");
    for (name, reason) in [
        ("bpf.json", None),
        ("user.json", Some("not permitted")),
        ("root.json", Some("the kernel has no usable BTF")),
    ] {
        let report = run.report(name)?;
        assert_eq!(report.json["without_bpf"].as_str(), reason, "{report}");
        assert_eq!(report.only_finding().context(name)?.verdict, Verdict::TrueSharing, "{report}");
    }
    Ok(())
}
