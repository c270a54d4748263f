//! How a live run ends, what it leaves behind, and what it shows meanwhile.

use std::fs;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use fsprof_tests::{Launch, Process, Report, Result, Sandbox, need, paths, wait_until};
use rustix::process::Signal;

use crate::connection;

/// Starts fsprof with no duration, and waits until it has samples.
fn attach(sandbox: &Sandbox, target: &[&str]) -> Result<Process> {
    // Under `nohup` or `&`, the tests themselves inherit signals that are ignored.
    let mut fsprof = sandbox.command("env");
    fsprof.arg("--default-signal").arg(paths::fsprof()?);
    let mut fsprof = fsprof.args(["--format", "json"]).args(target).start()?;
    fsprof.wait_for_events()?;
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(1))?;
    Ok(fsprof)
}

fn assert_reports_on_conn(json: &str) -> Result<()> {
    let report = Report::parse(json)?;
    assert!(report.accesses().any(|a| a.field.as_deref() == Some("bytes_rx")), "{report}");
    Ok(())
}

#[test]
fn an_interrupt_termination_or_hangup_gives_the_report_so_far() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let mut target = sandbox.start(program)?;
    for signal in [Signal::INT, Signal::TERM, Signal::QUIT, Signal::HUP] {
        let fsprof = attach(&sandbox, &["--all", "-p", &target.pid().to_string()])?;
        fsprof.signal(signal)?;
        assert_reports_on_conn(&fsprof.finish()?.success()?.stdout)?;
        assert!(target.is_running()?);
    }
    Ok(())
}

#[test]
fn under_nohup_a_hangup_ends_nothing() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let script = "kill -HUP $PPID $$; sleep 0.5; exit 9";
    let mut nohup = sandbox.command("nohup");
    let outcome = nohup.arg(paths::fsprof()?).args(["--", "sh", "-c", script]).finish()?;
    assert_eq!(outcome.status.code(), Some(9), "{outcome}");
    Ok(())
}

#[test]
fn a_download_shows_progress_and_an_interrupt_skips_it() -> Result<()> {
    let program = need!(connection::build(&["-O2", "-s", "-Wl,--build-id"]));
    let sandbox = need!(Sandbox::new());
    let target = sandbox.start(program)?;
    let silent_server = TcpListener::bind("127.0.0.1:0")?;
    let mut fsprof = sandbox.fsprof()?;
    fsprof.env("DEBUGINFOD_URLS", format!("http://{}", silent_server.local_addr()?));
    fsprof.envs([("DEBUGINFOD_TIMEOUT", "300"), ("DEBUGINFOD_CACHE_PATH", "cache")]);
    fsprof.args(["--all", "-d", "1", "-o", "profile.json", "-p", &target.pid().to_string()]);
    let mut fsprof = fsprof.start()?;

    fsprof.wait_for("debuginfod: no answer yet")?;
    fsprof.signal(Signal::INT)?;
    fsprof.finish()?.success()?;
    let report = Report::open(sandbox.path("profile.json"))?;
    assert!(report.json["notes"].to_string().contains("was interrupted"), "{report}");
    Ok(())
}

#[test]
fn a_target_that_exits_midway_ends_the_run_with_a_report() -> Result<()> {
    let program = need!(connection::build(&["-O2"]));
    let sandbox = need!(Sandbox::with_two_cpus());
    let target = sandbox.start(program)?;
    let fsprof = attach(&sandbox, &["--all", "-d", "1h", "-p", &target.pid().to_string()])?;
    // Nobody reaps it yet, so fsprof must notice the end of a zombie.
    target.signal(Signal::KILL)?;
    assert_reports_on_conn(&fsprof.finish()?.success()?.stdout)
}

#[test]
fn a_command_that_fails_gets_its_report_and_gives_its_status() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    for (script, status) in [("exit 42", 42), ("kill -TERM $$", 128 + 15)] {
        let outcome =
            sandbox.fsprof()?.args(["--format=json", "--", "sh", "-c", script]).finish()?;
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        assert_eq!(Report::parse(&outcome.stdout)?.schema, 2);
    }
    Ok(())
}

#[test]
fn after_kill_9_nothing_stays_loaded_and_the_command_runs_on() -> Result<()> {
    let (program, bpftool) = (need!(connection::build(&["-O2"])), need!(paths::tool("bpftool")));
    let sandbox = need!(Sandbox::with_two_cpus());
    let fsprof = attach(&sandbox, &["--", &program.to_string_lossy()])?;
    let objects = bpf_objects(&fsprof)?;
    let is_loaded = |(kind, id): &(&str, String)| {
        let shown = Command::new(&bpftool).args([kind, "show", "id", id]).finish();
        shown.is_ok_and(|outcome| outcome.status.success())
    };
    assert!(objects.iter().any(|object| object.0 == "prog" && is_loaded(object)), "{objects:?}");

    fsprof.signal(Signal::KILL)?;
    fsprof.finish()?;
    wait_until("BPF objects to go", || Ok((!objects.iter().any(is_loaded)).then_some(())))?;
    assert_eq!(sandbox.cgroup().pids()?.len(), 1);
    sandbox.cgroup().wait_for_cpu_time(Duration::from_millis(200))
}

/// The kind and id of each BPF program and map that a process holds.
fn bpf_objects(process: &Process) -> Result<Vec<(&'static str, String)>> {
    let mut objects = Vec::new();
    for file in fs::read_dir(format!("/proc/{}/fdinfo", process.pid()))? {
        // A descriptor may be closed between the listing and the reading.
        let info = fs::read_to_string(file?.path()).unwrap_or_default();
        for (kind, key) in [("prog", "prog_id:"), ("map", "map_id:")] {
            let ids = info.lines().filter_map(|line| line.strip_prefix(key));
            objects.extend(ids.map(|id| (kind, id.trim().to_owned())));
        }
    }
    Ok(objects)
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() -> Result<()> {
    let (program, script) = (need!(connection::build(&["-O2"])), need!(paths::tool("script")));
    let sandbox = need!(Sandbox::with_two_cpus());
    let target = sandbox.start(program)?;
    let line = format!(r#"stty cols 100 rows 30; "$FSPROF" -d 1 -o out.json -p {}"#, target.pid());
    let run = |command: &mut Command| {
        command.env("FSPROF", paths::fsprof()?).env("TERM", "xterm").finish()?.success()
    };

    let on_terminal = run(sandbox.command(script).args(["-qec", &line, "/dev/null"]))?;
    let redraws = on_terminal.stdout.split('\r').filter(|frame| frame.contains("samples"));
    assert!(redraws.count() >= 2, "{on_terminal}");

    let in_pipe = run(sandbox.command("sh").args(["-c", &line]))?;
    assert!(!in_pipe.stderr.contains(['\r', '\x1b']) && in_pipe.stdout.is_empty(), "{in_pipe}");
    Ok(())
}
