//! Runs `cargo install` as a user of a registry does, for the tests in `tests/e2e/packages.rs`.
//!
//! This is here because the tests run as root, who must not write to the user's cargo home.

use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::{crates, target_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Unpacks the archives that a registry would serve, and installs them as `from-crate` in `out`.
pub(crate) fn from_crates(sh: &Shell, out: &Path) -> Result<()> {
    let selection = crates::selection(sh)?;
    cmd!(sh, "cargo package --locked --no-verify --allow-dirty {selection...}").run()?;
    let mut install = install(sh, &out.join("from-crate"));
    for name in crates::published(sh)? {
        let folder = format!("{name}-{VERSION}");
        let archive = target_dir(sh).join("package").join(&folder).with_added_extension("crate");
        // With the fixed date of an archive's files, cargo would take an earlier build for current.
        cmd!(sh, "tar --touch --extract --file {archive} --directory {out}").quiet().run()?;
        let source = out.join(folder);
        install = if name == "fsprof" {
            install.arg("--path").arg(source)
        } else {
            install.arg(format!("--config=patch.crates-io.{name}.path='{}'", source.display()))
        };
    }
    // A packaged crate has lost the workspace's profiles, without which nothing would be shared.
    Ok(install.arg("--config").arg(sh.current_dir().join("Cargo.toml")).run()?)
}

/// Shares the dependencies with the other builds, and compiles the rest in the quickest way.
fn install<'a>(sh: &'a Shell, root: &Path) -> Cmd<'a> {
    let target = target_dir(sh);
    cmd!(sh, "cargo install --locked --debug --root {root} --target-dir {target}")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
}
