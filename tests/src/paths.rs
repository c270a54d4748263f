//! Where the tests find fsprof, their tools and their inputs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::Unavailable;

/// The root of the checkout.
pub fn workspace() -> PathBuf {
    // Cargo's value at run time stays right when a target directory is copied or shared.
    let package = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let package = Path::new(&package);
    package.ancestors().find(|dir| dir.join("Cargo.lock").exists()).unwrap_or(package).to_owned()
}

/// The binary under test: `$FSPROF`, or else the debug build.
pub fn fsprof() -> Result<PathBuf> {
    let path = env::var_os("FSPROF")
        .map_or_else(|| target().join("debug/fsprof"), |path| workspace().join(path));
    ensure!(path.is_file(), "{} is missing: run `cargo build`", path.display());
    Ok(path)
}

/// A program that `cargo xtask cross` has built for arm64: `fsprof`, or its `unit-tests`.
pub fn cross_built(name: &str) -> Result<PathBuf> {
    let path = target().join("aarch64-unknown-linux-gnu/debug").join(name);
    let missing = format!("{} is missing: run `cargo xtask cross`", path.display());
    ensure!(path.is_file(), Unavailable::Required(missing));
    Ok(path)
}

/// `gcc`, `g++`, `objdump` or `strip`, for arm64.
pub fn cross_tool(name: &str) -> Result<PathBuf> {
    Ok(bundle("gcc-arm64")?.join("bin").join(name))
}

/// A directory for what is worth keeping from one test run to the next.
pub fn cache(name: impl AsRef<Path>) -> Result<PathBuf> {
    let path = target().join("e2e").join(name);
    fs::create_dir_all(&path).with_context(|| format!("creating {}", path.display()))?;
    Ok(path)
}

/// A program on `PATH`, or at a path of its own.
pub fn tool(name: impl AsRef<Path>) -> Result<PathBuf> {
    let name = name.as_ref();
    let search = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&search).map(|dir| dir.join(name)).find(|path| path.is_file());
    Ok(found.ok_or_else(|| not_set_up(name))?)
}

/// The root of a bundle of packages that `cargo xtask setup` unpacks without installing.
pub fn bundle(name: &str) -> Result<PathBuf> {
    let tools = env::var_os("FSPROF_TOOLS")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache/fsprof-tools")))
        .context("there is no home directory: set FSPROF_TOOLS")?;
    let root = tools.join("bundles").join(name);
    ensure!(root.is_dir(), not_set_up(&root));
    Ok(root)
}

/// The `java` of JDK 17, 21 or 25.
pub fn java(version: u32) -> Result<PathBuf> {
    tool(bundle(&format!("jdk-{version}"))?.join("lib/jvm/bin/java"))
}

/// Free-threaded Python 3.13 or 3.14, by its minor version.
pub fn python(minor: u32) -> Result<PathBuf> {
    tool(bundle(&format!("python-3.{minor}"))?.join("bin/python"))
}

/// A recording that is not part of the repository, from `$FSPROF_RECORDINGS` or else from
/// `shared/recordings` beside the checkout. Only a machine with neither may skip its test.
pub fn recording(name: &str) -> Result<PathBuf> {
    let (given, shared) = (env::var_os("FSPROF_RECORDINGS"), workspace().join("../shared"));
    let nowhere = format!("there is no {}, and FSPROF_RECORDINGS is not set", shared.display());
    ensure!(given.is_some() || shared.exists(), Unavailable::Optional(nowhere));
    let path = given.map_or(shared.join("recordings"), |dir| workspace().join(dir)).join(name);
    ensure!(path.is_file(), "there is no {}", path.display());
    Ok(path)
}

fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn not_set_up(what: &Path) -> Unavailable {
    Unavailable::Required(format!("{} is missing: run `cargo xtask setup`", what.display()))
}
