//! `fsprof doctor` on this machine. `production` runs it with other privileges and lockdown.

use fsprof_tests::{Launch, Result, Sandbox, Workload, need, paths};
use serde_json::Value;

#[test]
fn tries_each_thing_and_cures_what_is_missing() -> Result<()> {
    let named = need!(Workload::new("connection.c").named("named").build());
    let bare = need!(Workload::new("connection.c").flags(["-g0"]).build());
    let sandbox = need!(Sandbox::new());
    let targets = [sandbox.start(&named)?, sandbox.start(&bare)?];
    let pids = format!("--pid={},{}", targets[0].pid(), targets[1].pid());
    let output = sandbox.fsprof()?.args(["doctor", "--format=json", &pids]).read()?;
    let diagnosis: Value = serde_json::from_str(&output)?;
    let checks = diagnosis["checks"].as_array().map_or(&[][..], Vec::as_slice);
    let outcome = |name: &str, detail: &str| {
        let is_meant =
            |it: &&Value| it["name"] == name && it["detail"].to_string().contains(detail);
        checks.iter().find(is_meant).and_then(|check| check["outcome"].as_str())
    };

    for name in
        ["privileges", "BTF", "BPF", "perf events", "timer", "watchpoints", "openat2", "process"]
    {
        assert_eq!(outcome(name, ""), Some("works"), "{name} in {output}");
    }
    for name in ["lockdown", "pebs", "ibs", "cgroups", "pids", "kernel code"] {
        assert!(matches!(outcome(name, ""), Some("works" | "missing")), "{name} in {output}");
    }
    assert_eq!(outcome("spe", ""), None, "{output}");
    assert_eq!(outcome("debug info", "/named"), Some("works"), "{output}");
    assert_eq!(outcome("debug info", "/connection"), Some("missing"), "{output}");
    for check in checks {
        assert_eq!(check["outcome"] == "works", check["cure"].is_null(), "{check}");
    }
    Ok(())
}

#[test]
fn without_privileges_it_is_ready_and_says_what_to_grant() -> Result<()> {
    need!(crate::unprivileged::allowed());
    let sandbox = need!(Sandbox::new());
    let fsprof = sandbox.path("fsprof");
    sandbox.command("cp").arg(paths::fsprof()?).arg(&fsprof).read()?;
    let outcome = sandbox.unprivileged(fsprof).arg("doctor").finish()?;
    assert_eq!(outcome.status.code(), Some(0), "{outcome}");
    for text in [
        "missing  BPF",
        "cure: run fsprof with sudo, or grant it",
        "only for your own",
        "ok       timer",
        "ok       watchpoints",
    ] {
        assert!(outcome.stdout.contains(text), "{outcome}");
    }
    Ok(())
}

#[test]
fn notices_a_pid_namespace_and_a_blocked_openat2() -> Result<()> {
    let blocker = need!(Workload::new("no_openat2.c").build());
    let sandbox = need!(Sandbox::new());
    let mut doctor = sandbox.command("unshare");
    doctor.args(["--pid", "--fork", "--mount-proc"]).arg(blocker).arg(paths::fsprof()?);
    let output = doctor.arg("doctor").read()?;
    for text in ["missing  pids", "hostPID", "missing  openat2", "RestrictSUIDSGID"] {
        assert!(output.contains(text), "{output}");
    }
    Ok(())
}
