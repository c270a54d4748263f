//! Runs `cargo install` in the ways that users do, for the tests in `tests/e2e/packages.rs`.
//!
//! This is here because the tests run as root, who must not write to the user's cargo home.

use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::target_dir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Fills `out` with the installations `from-git` and `from-crate`.
pub(crate) fn both_ways(sh: &Shell, out: &Path) -> Result<()> {
    from_git(sh, out)?;
    from_crate(sh, out)
}

/// Installs what is committed.
fn from_git(sh: &Shell, out: &Path) -> Result<()> {
    let url = format!("file://{}", sh.current_dir().display());
    Ok(install(sh, &out.join("from-git")).args(["--git", &url, "fsprof"]).run()?)
}

/// Installs the archives that a registry would serve.
fn from_crate(sh: &Shell, out: &Path) -> Result<()> {
    cmd!(sh, "cargo package --locked --no-verify --allow-dirty -p fsprof-common -p fsprof")
        .run()?;
    let [common, fsprof] = ["fsprof-common", "fsprof"].map(|name| format!("{name}-{VERSION}"));
    for name in [&common, &fsprof] {
        let archive = target_dir(sh).join("package").join(name).with_added_extension("crate");
        // With the fixed date of an archive's files, cargo would take an earlier build for current.
        cmd!(sh, "tar --touch --extract --file {archive} --directory {out}").quiet().run()?;
    }
    let patch = format!("patch.crates-io.fsprof-common.path='{}'", out.join(common).display());
    let install = install(sh, &out.join("from-crate")).args(["--config", &patch]);
    // A packaged crate has lost the workspace's profiles, without which nothing would be shared.
    let install = install.arg("--config").arg(sh.current_dir().join("Cargo.toml"));
    Ok(install.arg("--path").arg(out.join(fsprof)).run()?)
}

/// Shares most of the tests' dependencies. Optimizing them all again would take minutes.
fn install<'a>(sh: &'a Shell, root: &Path) -> Cmd<'a> {
    let target = target_dir(sh);
    cmd!(sh, "cargo install --locked --debug --root {root} --target-dir {target}")
}
