//! Who gets the command and the output, and which files a run leaves alone.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use fsprof_tests::{Launch, Result, Sandbox, need, paths};

const EARLIER: &str = "tests/profiles/0.1-connection.json";

/// With the environment that `sudo` gives when `daemon` calls it. Debian's has the ids 1.
fn under_sudo(sandbox: &Sandbox) -> Result<Command> {
    let mut fsprof = sandbox.fsprof()?;
    fsprof.envs([("SUDO_UID", "1"), ("SUDO_GID", "1"), ("SUDO_USER", "daemon"), ("HOME", "/root")]);
    Ok(fsprof)
}

#[test]
fn under_sudo_the_command_and_the_output_are_the_callers() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let groups = Command::new("id").args(["-G", "daemon"]).read()?;
    let home = Command::new("sh").args(["-c", "echo ~daemon"]).read()?;
    let script = ["--", "sh", "-c", "id -u; id -ru; echo $HOME; id -G"];
    let owner = |name| fs::metadata(sandbox.path(name)).map(|file| (file.uid(), file.gid()));

    let shown = under_sudo(&sandbox)?.args(["-o", "own.json"]).args(script).read()?;
    assert_eq!(shown, format!("1\n1\n{home}{groups}"));
    under_sudo(&sandbox)?.args(["report", "own.json", "-o", "own.html"]).read()?;
    assert_eq!([owner("own.json")?, owner("own.html")?], [(1, 1); 2]);

    let shown = under_sudo(&sandbox)?.args(["--as-root", "-o", "root.json"]).args(script).read()?;
    assert!(shown.starts_with("0\n0\n/root\n"), "{shown}");
    assert_eq!(owner("root.json")?.0, 0);
    for name in ["own.json", "own.html", "root.json"] {
        assert_eq!(fs::metadata(sandbox.path(name))?.mode() & 0o777, 0o600, "{name}");
    }
    Ok(())
}

#[test]
fn a_run_with_nothing_to_show_leaves_an_earlier_profile() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let earlier = fs::read(paths::workspace().join(EARLIER))?;
    fs::write(sandbox.path("profile.json"), &earlier)?;
    let mut idle = sandbox.command("sh").args(["-c", "echo ready; exec sleep 600"]).start()?;
    idle.wait_for("ready")?;
    let pid = idle.pid().to_string();
    for (target, status, cause) in [
        (["-d", "0.1", "-p", &pid].as_slice(), 1, "no samples"),
        (&["-d", "0.1", "-p", &pid, "--fail-on", "5"], 4, "no samples"),
        (&["--", "./missing"], 1, "not found"),
        (&["--", "sh", "-c", "./missing"], 127, "could not start"),
        (
            &["--", "sh", "-c", "timeout 1.1 sh -c 'while :; do :; done'; ./missing"],
            127,
            "could not",
        ),
        (&["--", "sh", "-c", "exit 2"], 2, "failed at once"),
    ] {
        let outcome = sandbox.fsprof()?.args(["-o", "profile.json"]).args(target).finish()?;
        assert!(
            outcome.status.code() == Some(status) && outcome.stderr.contains(cause),
            "{outcome}"
        );
        assert!(fs::read(sandbox.path("profile.json"))? == earlier, "{outcome}");
    }
    Ok(())
}

#[test]
fn no_command_writes_over_its_input() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (input, earlier) = (folder.path().join("in.json"), paths::workspace().join(EARLIER));
    fs::copy(&earlier, &input)?;
    symlink("in.json", folder.path().join("link.html"))?;
    for words in [
        "report in.json -o in.json",
        "report in.json -o link.html",
        "report - -o ./in.json",
        "annotate in.json -o in.json",
        "diff link.html in.json -o in.json",
    ] {
        let mut fsprof = Command::new(paths::fsprof()?);
        fsprof.current_dir(&folder).args(words.split(' ')).stdin(File::open(&input)?);
        let outcome = fsprof.finish()?;
        assert!(
            outcome.status.code() == Some(1) && outcome.stderr.contains("own input"),
            "{outcome}"
        );
        assert!(fs::read(&input)? == fs::read(&earlier)?, "{outcome}");
    }
    Ok(())
}

#[test]
fn a_report_that_goes_to_a_file_is_summed_up() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut fsprof = Command::new(paths::fsprof()?);
    fsprof.current_dir(&folder).arg("report").arg(paths::workspace().join(EARLIER));
    assert_eq!(fsprof.finish()?.success()?.stderr, "");
    let outcome = fsprof.args(["-o", "out.html"]).finish()?.success()?;
    for words in ["wrote out.html", "1 finding", "#1 false sharing", "conn (struct net_conn)"] {
        assert!(outcome.stdout.is_empty() && outcome.stderr.contains(words), "{outcome}");
    }
    Ok(())
}

#[test]
fn a_file_in_the_place_of_a_subcommand_gets_a_hint() -> Result<()> {
    for (word, hint) in [
        ("./server", "fsprof -- ./server"),
        ("sleep", "fsprof -- sleep"),
        (EARLIER, "fsprof report tests/"),
    ] {
        let mut fsprof = Command::new(paths::fsprof()?);
        let outcome =
            fsprof.current_dir(paths::workspace()).args(["-d", "1", word, "-x"]).finish()?;
        assert!(outcome.status.code() == Some(2) && outcome.stderr.contains(hint), "{outcome}");
    }
    Ok(())
}
