//! Each mistake in a live run gets one message, with cause and cure, and the right exit status.

use std::{fs, io};

use fsprof_tests::{Launch, Outcome, Result, Sandbox, need};

/// One more than the kernel ever hands out.
const NO_PID: &str = "4194304";

#[track_caller]
fn assert_refused(outcome: &Outcome, status: i32, words: &[&str]) {
    let message = &outcome.stderr;
    assert_eq!(outcome.status.code(), Some(status), "{outcome}");
    let starts = message.lines().filter(|l| l.starts_with("fsprof: ") || l.starts_with("error: "));
    assert_eq!(starts.count(), 1, "{outcome}");
    assert!(message.lines().count() <= 4 && outcome.stdout.is_empty(), "{outcome}");
    for word in words {
        assert!(message.contains(word), "no {word:?} in {outcome}");
    }
}

#[test]
fn no_such_pid() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let outcome = sandbox.fsprof()?.args(["-d", "1", "-p", NO_PID]).finish()?;
    assert_refused(&outcome, 1, &[NO_PID]);
    Ok(())
}

#[test]
fn a_command_that_cannot_run() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    fs::write(sandbox.path("data"), "")?;
    for command in ["no-such-command", "./data"] {
        let outcome = sandbox.fsprof()?.args(["-o", "out.json", "--", command]).finish()?;
        assert_refused(&outcome, 1, &[command]);
        assert!(!sandbox.path("out.json").exists());
    }
    Ok(())
}

#[test]
fn a_value_that_makes_no_sense() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let cases = [
        ("--duration", ["0", "abc", "-1", "nan", "1e999"].as_slice()),
        ("--frequency", &["0", "fast"]),
        ("--overhead", &["0", "101", "nan"]),
        ("--source", &["magic"]),
    ];
    for (option, values) in cases {
        for value in values {
            let argument = format!("{option}={value}");
            let outcome = sandbox.fsprof()?.args([&argument, "--", "echo", "ran"]).finish()?;
            assert_refused(&outcome, 2, &[option, value]);
        }
    }
    Ok(())
}

#[test]
fn an_unwritable_output_is_found_before_the_command_runs() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    fs::create_dir(sandbox.path("folder"))?;
    for output in ["missing/out.json", "folder", "/proc/out.json"] {
        let outcome = sandbox.fsprof()?.args(["-o", output, "--", "echo", "ran"]).finish()?;
        assert_refused(&outcome, 1, &[output, "-o"]);
    }
    Ok(())
}

#[test]
fn a_closed_pipe() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let (_, unread) = io::pipe()?;
    let output = sandbox.fsprof()?.args(["--", "true"]).stdout(unread).output()?;
    let outcome = Outcome {
        command: "fsprof -- true, into a closed pipe".into(),
        status: output.status,
        stdout: String::new(),
        stderr: String::from_utf8(output.stderr)?,
    };
    assert_refused(&outcome, 1, &["pipe", "-o"]);
    Ok(())
}
