//! Builds fsprof for the arm64 guest.
//!
//! It uses the dev profile and the usual target directory, so that build scripts and macros are
//! those that the host's build has compiled already.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Cmd, Shell, cmd};

use crate::bpf_toolchain::install_library_source;
use crate::packages::CROSS_COMPILER;
use crate::steps::Lacking;
use crate::{crates, runner, setup, target_dir, tools_dir};

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// The host's build optimizes these, but the arm64 guest spends little time in them.
const UNOPTIMIZED: [&str; 5] =
    ["fsprof-names", "fsprof-report", "fsprof-runtimes", "iced-x86", "zlib-rs"];

#[derive(Args)]
pub(crate) struct Options {
    /// Build the unit tests of the crate `fsprof` instead, as `unit-tests` beside fsprof.
    #[arg(long)]
    unit_tests: bool,
}

pub(crate) fn run(sh: &Shell, options: &Options) -> Result<()> {
    if let Err(error) = setup::run(sh) {
        eprintln!("warning: {error:#}");
    }
    let built = if options.unit_tests { build_unit_tests(sh) } else { build(sh) };
    println!("{}", built?.display());
    Ok(())
}

/// Gives the binary's path.
pub(crate) fn build(sh: &Shell) -> Result<PathBuf> {
    cargo(sh, "build")?.args(["--package", "fsprof"]).run()?;
    Ok(output_dir(sh).join("fsprof"))
}

/// Gives the test binary's path.
pub(crate) fn build_unit_tests(sh: &Shell) -> Result<PathBuf> {
    let messages = cargo(sh, "test")?
        .args(["--package", "fsprof", "--lib", "--no-run"])
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let built = messages.lines().find_map(|message| runner::member(message, "executable"));
    let path = output_dir(sh).join("unit-tests");
    sh.copy_file(built.context("cargo named no test binary")?, &path)?;
    Ok(path)
}

/// Covers the code that only arm64 compiles.
pub(crate) fn lint(sh: &Shell) -> Result<()> {
    let clippy = cargo(sh, "clippy")?.args(crates::selection(sh)?).arg("--all-targets");
    Ok(clippy.args(["--", "-D", "warnings"]).run()?)
}

fn output_dir(sh: &Shell) -> PathBuf {
    target_dir(sh).join(TARGET).join("debug")
}

fn cargo<'a>(sh: &'a Shell, verb: &str) -> Result<Cmd<'a>> {
    let tools = tools_dir()?.join("bundles").join(CROSS_COMPILER).join("bin");
    ensure!(tools.is_dir(), Lacking("the cross compiler for arm64".into()));
    let flags = [
        format!("--sysroot={}", sysroot(sh)?.display()),
        format!("-Clinker={}", tools.join("gcc").display()),
        "-Cdebuginfo=0".to_owned(),
        "-Cdebug-assertions=off".to_owned(),
    ];
    let levels = UNOPTIMIZED.map(|it| format!("--config=profile.dev.package.{it}.opt-level=0"));
    Ok(cmd!(sh, "cargo {verb} --locked --target {TARGET}")
        .args(crates::optimization(sh)?)
        .args(levels)
        .quiet()
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // For the C and assembly in `ring`.
        .env(format!("CC_{TARGET}"), tools.join("gcc"))
        .env(format!("AR_{TARGET}"), tools.join("ar")))
}

/// A sysroot with the target's standard library: rustup's if it can be had, else one built once.
pub(crate) fn sysroot(sh: &Shell) -> Result<PathBuf> {
    let libraries = |sysroot: &Path| sysroot.join("lib/rustlib").join(TARGET).join("lib");
    let usual = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?);
    let version = cmd!(sh, "rustc --version").read()?.replace(['(', ')'], "").replace(' ', "-");
    let tools = tools_dir()?;
    let own = sh.create_dir(tools.join("sysroots").join(version))?;
    // Checkouts share the tools.
    let lock = File::open(&own)?;
    lock.lock()?;

    if libraries(&own).is_dir() {
        return Ok(own);
    }
    let from_rustup = cmd!(sh, "timeout 60 rustup target add {TARGET}");
    if libraries(&usual).is_dir() || (from_rustup.run().is_ok() && libraries(&usual).is_dir()) {
        return Ok(usual);
    }
    let work = own.join("partial");
    let built = build_std(sh, &install_library_source(sh, &usual, &tools)?, &work)?;
    sh.create_dir(own.join("lib/rustlib").join(TARGET))?;
    fs::rename(built, libraries(&own))?;
    sh.remove_path(work)?;
    Ok(own)
}

/// Builds an empty crate with `-Zbuild-std`, and gives the directory of its dependencies.
///
/// Using that flag on fsprof itself would take `RUSTC_BOOTSTRAP`, on which the build scripts of
/// the host's macros depend: each build would undo the other's.
fn build_std(sh: &Shell, source: &Path, work: &Path) -> Result<PathBuf> {
    const MANIFEST: &str = "package = { name = 'empty', edition = '2024' }\n[workspace]\n";
    sh.write_file(work.join("Cargo.toml"), MANIFEST)?;
    sh.write_file(work.join("src/lib.rs"), "")?;
    let _dir = sh.push_dir(work);
    cmd!(sh, "cargo build --release --target {TARGET} -Zbuild-std=std,test --target-dir target")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
        .run()?;
    Ok(work.join("target").join(TARGET).join("release/deps"))
}
