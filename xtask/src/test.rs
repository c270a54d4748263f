//! Sets the machine up, builds everything as the user, and runs the tests as root.
//!
//! Until the tests of contention, two things always run at once, so that no CPU is idle.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use xshell::{Shell, cmd};

use crate::root::as_root;
use crate::runner::{self, Job};
use crate::steps::{Steps, lower_priority, side_by_side};
use crate::{bpf, crates, cross, dist, install, lint, setup};

#[derive(Args)]
pub(crate) struct Options {
    /// Run only the tests whose names contain one of these, and check no BPF object.
    filters: Vec<String>,
    /// Run the linters too, in the CPU time that the tests leave.
    #[arg(long)]
    lint: bool,
}

pub(crate) fn run(sh: &Shell, options: &Options) -> Result<()> {
    // Asks for a password, if at all, before the build's output can bury the prompt.
    as_root(sh)?.arg("true").quiet().run()?;
    let steps = Steps::new();
    if let Some((jobs, fsprof)) = build(sh, &steps, options) {
        let packages = sh.create_temp_dir()?;
        sh.set_var("FSPROF", &fsprof);
        sh.set_var("FSPROF_PACKAGES", packages.path());
        test(sh, &steps, options, jobs, |sh| package(sh, &steps, &fsprof, packages.path()));
    }
    let outcome = steps.finish();
    for name in runner::skipped() {
        eprintln!("SKIPPED {name}");
    }
    outcome
}

/// Gives the tests, and the binary under test.
fn build(sh: &Shell, steps: &Steps, options: &Options) -> Option<(Vec<Job>, PathBuf)> {
    let is_full_run = options.filters.is_empty();
    let for_the_host = |sh: &Shell| {
        let jobs = steps.run("build the tests", || runner::build(sh, &options.filters))?;
        let given = sh.var_os("FSPROF").map(|path| sh.current_dir().join(path));
        Some((jobs, given.or_else(|| steps.run("build fsprof", || crates::build_optimized(sh)))?))
    };
    let (built, ()) = side_by_side(sh, for_the_host, |sh| {
        steps.run("set up", || setup::run(sh));
        if is_full_run {
            steps.run("get Rust's library for arm64", || cross::sysroot(sh));
        }
    });
    let (jobs, fsprof) = built?;
    let for_arm64 = |sh: &Shell| {
        if jobs.iter().any(|job| job.name.starts_with("arm64::")) {
            steps.run("build fsprof for arm64", || cross::build(sh));
        }
    };
    side_by_side(sh, for_arm64, |sh| {
        if is_full_run {
            steps.run("check the BPF objects", || bpf::check_all(sh));
        }
    });
    Some((jobs, fsprof))
}

fn test(
    sh: &Shell,
    steps: &Steps,
    options: &Options,
    jobs: Vec<Job>,
    package: impl FnOnce(&Shell) + Send,
) {
    let (mut later, now): (Vec<_>, _) =
        jobs.into_iter().partition(|job| job.name.starts_with("packages::"));
    let needs_packages = !later.is_empty();
    let together =
        |sh: &Shell| steps.run("run tests", || runner::run_together(sh, now, &mut later));
    side_by_side(sh, together, |sh| {
        if let Err(error) = lower_priority(sh) {
            eprintln!("warning: builds will compete with the tests: {error}");
        }
        if needs_packages {
            package(sh);
        }
        if options.filters.is_empty() {
            steps.run("check the Kubernetes manifest", || check_manifest(sh));
        }
        if options.lint {
            lint::all(sh, steps);
        }
    });
    steps.run("run tests of contention", || runner::run_alone(sh, &later));
}

/// Makes what `tests/e2e/packages.rs` tries.
fn package(sh: &Shell, steps: &Steps, fsprof: &Path, out: &Path) {
    steps.run("cargo install from crates", || install::from_crates(sh, out));
    steps.run("build the tarball and the .deb", || dist::package(sh, fsprof, out));
}

fn check_manifest(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo test --locked --quiet --package fsprof-manifest-check").run()?)
}
