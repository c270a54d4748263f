//! `fsprof top` in tmux, on a server of the test's own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use fsprof_tests::{Launch, Report, Result, Sandbox, need, paths, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use super::two_problems;

/// Runs its arguments, notes how they left the terminal, and keeps the pane open.
const SCRIPT: &str = r#"stty -g >before; sh -c 'echo $$ >pid; exec "$@"' sh "$@"; status=$?
stty -g >after; echo "status $status"; exec sleep 600"#;

struct Tmux<'a> {
    sandbox: &'a Sandbox,
    binary: PathBuf,
}

impl<'a> Tmux<'a> {
    /// The server lives in the sandbox, and ends with it.
    fn top(sandbox: &'a Sandbox, args: &[&str]) -> Result<Self> {
        let tmux = Self { sandbox, binary: paths::tool("tmux")? };
        let mut command = tmux.command();
        command.args(["new-session", "-d", "-x", "160", "-y", "40", "sh", "-c", SCRIPT, "sh"]);
        command.arg(paths::fsprof()?).arg("top").args(args).read()?;
        Ok(tmux)
    }

    fn command(&self) -> Command {
        let mut command = self.sandbox.command(&self.binary);
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.sandbox.path("tmux.socket"));
        command
    }

    fn run(&self, args: &[&str]) -> Result<String> {
        self.command().args(args).read()
    }

    /// Sends `keys`, and waits for a screen that `is_it`.
    fn until(&self, keys: &[&str], is_it: impl Fn(&str) -> bool) -> Result<String> {
        self.run(&[&["send-keys"], keys].concat())?;
        let mut screen = String::new();
        let found = wait_until("another screen", || {
            screen = self.run(&["capture-pane", "-p"])?;
            Ok(is_it(&screen).then_some(()))
        });
        found.with_context(|| screen.clone()).map(|()| screen)
    }

    fn expect(&self, keys: &[&str], text: &str) -> Result<String> {
        self.until(keys, |screen| screen.contains(text))
    }

    fn pid(&self) -> Result<Pid> {
        let number = fs::read_to_string(self.sandbox.path("pid"))?.trim().parse()?;
        Pid::from_raw(number).context("no pid")
    }

    /// Waits for fsprof to exit with `status`, and checks the terminal that it left.
    fn assert_restored(&self, keys: &[&str], status: u8) -> Result<String> {
        let screen = self.expect(keys, "status ")?;
        assert!(screen.contains(&format!("status {status}")), "{screen}");
        let modes = self.run(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"])?;
        assert_eq!(modes.trim(), "0 1", "the alternate screen, and the cursor");
        assert_eq!(fs::read(self.sandbox.path("before"))?, fs::read(self.sandbox.path("after"))?);
        Ok(screen)
    }
}

#[test]
fn ranks_explains_filters_pauses_and_saves() -> Result<()> {
    let program = need!(two_problems().build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let target = sandbox.start(program)?;
    let tmux = need!(Tmux::top(&sandbox, &["-p", &target.pid().to_string(), "-o", "saved.json"]));

    tmux.expect(&[], "fsprof top")?;
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(7))?;
    let screen = tmux.run(&["capture-pane", "-p"])?;
    assert!(screen.contains("ring (struct ring)") && screen.contains("true sharing"), "{screen}");
    tmux.until(&["/", "head", "Enter"], |it| it.contains("ring") && !it.contains("operations"))?;
    tmux.until(&["Enter"], |it| it.contains("WWWWWWWW") && it.contains("Fix:"))?;
    let paused = tmux.expect(&["p"], "PAUSED")?;
    for (width, height) in [("30", "5"), ("1", "1"), ("160", "40")] {
        tmux.run(&["resize-window", "-x", width, "-y", height])?;
    }
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(3))?;
    tmux.until(&[], |screen| screen == paused)?;

    tmux.expect(&["s"], "Saved saved.json")?;
    let saved = Report::open(sandbox.path("saved.json"))?;
    assert!(saved.findings.len() >= 2, "{saved}");
    let samples = format!("· {} samples", saved.totals.samples);
    assert!(paused.replace(',', "").contains(&samples), "{paused}{saved}");

    drop(target);
    tmux.until(&["p"], |it| it.contains("TARGET ENDED") && it.contains("Fix:"))?;
    tmux.assert_restored(&["q"], 0)?;
    Ok(())
}

#[test]
fn restores_the_terminal_after_any_signal() -> Result<()> {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT] {
        let sandbox = need!(Sandbox::new());
        let tmux = need!(Tmux::top(&sandbox, &["--", "sh", "-c", "echo noise; exec sleep 600"]));
        let screen = tmux.expect(&[], "fsprof top")?;
        assert!(!screen.contains("noise"), "{screen}");
        kill_process(tmux.pid()?, signal)?;
        tmux.assert_restored(&[], 0)?;
    }
    Ok(())
}

#[test]
fn restores_the_terminal_before_an_error() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let screen = need!(Tmux::top(&sandbox, &["--", "./missing"])).assert_restored(&[], 1)?;
    assert!(screen.contains("cannot run ./missing"), "{screen}");
    Ok(())
}

#[test]
fn ends_with_its_terminal() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let tmux = need!(Tmux::top(&sandbox, &["--", "sleep", "600"]));
    tmux.expect(&[], "fsprof top")?;
    tmux.run(&["kill-server"])?;
    wait_until("fsprof to end", || Ok(sandbox.cgroup().pids()?.is_empty().then_some(())))
}

#[test]
fn needs_a_terminal() -> Result<()> {
    let outcome = Command::new(paths::fsprof()?).args(["top", "--", "true"]).finish()?;
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("terminal"), "{outcome}");
    Ok(())
}
