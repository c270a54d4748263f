//! Sets the machine up, builds everything as the user, and runs the tests as root.

use std::thread;

use anyhow::{Result, anyhow};
use clap::Args;
use xshell::{Shell, cmd};

use crate::root::{as_root, is_root};
use crate::{bpf, cross, dist, install, setup, target_dir};

#[derive(Args)]
pub(crate) struct Options {
    /// Run only the tests whose names contain one of these, and check no BPF object.
    filters: Vec<String>,
}

pub(crate) fn run(sh: &Shell, options: &Options) -> Result<()> {
    let filters = &options.filters;
    // Asks for a password, if at all, before the build's output can bury the prompt.
    as_root(sh)?.arg("true").quiet().run()?;
    let selects = |name| filters.is_empty() || filters.iter().any(|it| it.starts_with(name));
    let packages = sh.create_temp_dir()?;
    // A debug build is too slow for the emulated guests, and triples the time of the other tests.
    // Every build leaves a core idle at times, which the other can use.
    let optimized = beside(sh, dist::build_release, || {
        // Set-up mostly waits for downloads, and the build needs none of them.
        beside(sh, setup::run, || Ok(cmd!(sh, "cargo build --locked --bins --tests").run()?))?;
        if filters.is_empty() {
            bpf::check_all(sh)?;
            cmd!(sh, "cargo test --locked --package fsprof-manifest-check").run()?;
        }
        if selects("packages") {
            install::both_ways(sh, packages.path())?;
        }
        if selects("arm64") {
            cross::build(sh)?;
        }
        Ok(())
    })?;
    let mut test = cmd!(sh, "cargo test --no-fail-fast");
    test = test.env("FSPROF", sh.var_os("FSPROF").unwrap_or_else(|| optimized.clone().into()));
    if selects("packages") {
        dist::package(sh, &optimized, packages.path())?;
        test = test.env("FSPROF_PACKAGES", packages.path());
    }
    if !is_root(sh)? {
        test = test.arg("--config").arg(sudo_runner(sh)?);
    }
    let outcome = test.arg("--").args(filters).run();
    hand_back_cache(sh)?;
    Ok(outcome?)
}

/// Does both at once, and gives the result of `side`.
fn beside<T: Send>(
    sh: &Shell,
    side: fn(&Shell) -> Result<T>,
    main: impl FnOnce() -> Result<()>,
) -> Result<T> {
    thread::scope(|scope| {
        let second_shell = sh.clone();
        let side = scope.spawn(move || side(&second_shell));
        main()?;
        side.join().map_err(|_| anyhow!("a step of the build panicked"))?
    })
}

/// Cargo configuration that runs test binaries under sudo, with the user's tools still in reach.
fn sudo_runner(sh: &Shell) -> Result<String> {
    let path = format!("PATH={}:/usr/sbin:/sbin", sh.var("PATH")?);
    let home = format!("HOME={}", sh.var("HOME")?);
    // Snapshot tests would otherwise leave root's files among the sources.
    let runner = ["sudo", "--preserve-env", "env", &path, &home, "INSTA_UPDATE=no"];
    Ok(format!("target.'cfg(unix)'.runner={runner:?}"))
}

/// Gives what the tests built as root to the owner of the checkout, who can then delete it.
fn hand_back_cache(sh: &Shell) -> Result<()> {
    let cache = target_dir(sh).join("e2e");
    if cache.exists() {
        as_root(sh)?.args(["chown", "-R", "--reference=."]).arg(cache).quiet().run()?;
    }
    Ok(())
}
