//! `fsprof fix` as a user runs it. `advice` checks that its patches cure.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use fsprof_tests::{Launch, Outcome, Report, Result, Sandbox, Workload, need, paths};
use tempfile::NamedTempFile;

fn fix(report: &Report, dir: &Path, options: &[&str]) -> Result<Outcome> {
    let profile = NamedTempFile::new()?;
    fs::write(&profile, report.json.to_string())?;
    let mut fsprof = Command::new(paths::fsprof()?);
    fsprof.arg("fix").arg(profile.path()).args(options).current_dir(dir).finish()?.success()
}

/// Fails if there is no patch.
pub(crate) fn apply(report: &Report, dir: &Path) -> Result<()> {
    let (outcome, patch) = (fix(report, dir, &[])?, NamedTempFile::new()?);
    anyhow::ensure!(!outcome.stdout.is_empty(), "{}\n{report}", outcome.stderr);
    fs::write(&patch, outcome.stdout)?;
    Command::new(paths::tool("git")?).arg("apply").arg(patch.path()).current_dir(dir).read()?;
    Ok(())
}

#[test]
fn only_the_source_that_was_profiled_is_patched() -> Result<()> {
    let program = need!(Workload::new("advice/ring.cc").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let target = sandbox.start(program)?;
    let report = sandbox.profile(&target).args(["--user-only"]).densely().run()?;
    drop(target);
    let drawn = sandbox.fsprof()?.args(["report", "profile.json"]).read()?;
    assert!(drawn.contains("fsprof fix"), "{drawn}");
    let original = paths::workspace().join("tests/workloads/advice/ring.cc");
    let text = fs::read_to_string(&original)?;
    let checkout = |name: &str, path: &str, text: &str| -> Result<_> {
        let file = sandbox.path(name).join(path);
        fs::create_dir_all(file.with_file_name(""))?;
        fs::write(&file, text)?;
        Ok((sandbox.path(name), file))
    };
    let refusal = |dir: &Path, options: &[&str]| -> Result<String> {
        let outcome = fix(&report, dir, options)?;
        assert_eq!(outcome.stdout, "", "{}", outcome.stderr);
        Ok(outcome.stderr)
    };

    let (dir, file) = checkout("plain", "src/ring.cc", &text)?;
    assert!(refusal(&dir, &["--min-saving=100"])?.contains("lower --min-saving"));
    apply(&report, &dir)?;
    let patched = fs::read_to_string(file)?;
    assert_eq!(patched.lines().count(), text.lines().count() + 1, "{patched}");
    assert!(refusal(&dir, &[])?.contains("has changed since the profile"));

    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let (dir, file) = checkout("windows", "my code/ring.cc", &from_windows(&text))?;
    apply(&report, &dir)?;
    assert_eq!(fs::read_to_string(file)?, from_windows(&patched));

    let (dir, _) = checkout("vendored", "third_party/ring.cc", &text)?;
    assert!(refusal(&dir, &[])?.contains("is vendored code"));

    let (dir, _) = checkout("twice", "a/ring.cc", &text)?;
    checkout("twice", "b/ring.cc", &text)?;
    assert!(refusal(&dir, &[])?.contains("add --prefix-map"));
    let map = |to: &str| format!("--prefix-map={}={to}", original.with_file_name("").display());
    assert!(fix(&report, &dir, &[&map("b")])?.stdout.starts_with("--- a/b/ring.cc\n"));

    let (dir, _) = checkout("linked", "main.c", "")?;
    symlink(&original, dir.join("ring.cc"))?;
    for options in [&[][..], &[map("../plain/src").as_str()]] {
        assert!(refusal(&dir, options)?.contains("is not under this directory"));
    }
    Ok(())
}
