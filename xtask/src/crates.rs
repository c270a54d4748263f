//! The crates that make up fsprof, and the builds of its binary.

use std::env::consts::ARCH;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{setup, target_dir};

/// The names of those that a registry would hold.
pub(crate) fn published(sh: &Shell) -> Result<Vec<String>> {
    let folders = sh.read_dir("fsprof/crates")?;
    let stages = folders.iter().filter_map(|folder| folder.file_name());
    let stages = stages.map(|stage| format!("fsprof-{}", stage.display()));
    Ok(stages.chain(["fsprof-common", "fsprof"].map(String::from)).collect())
}

/// Cargo's options that select them all.
pub(crate) fn selection(sh: &Shell) -> Result<Vec<String>> {
    Ok(published(sh)?.iter().map(|name| format!("--package={name}")).collect())
}

/// Cargo's options that make these crates fast enough for an emulated guest. The dependencies
/// stay as the dev profile has them, so that one build of those serves every purpose.
pub(crate) fn optimization(sh: &Shell) -> Result<Vec<String>> {
    let options = |name: String| {
        // Below level 2, a crate calls its dependencies' unoptimized copies of generic code.
        let level = match name.as_str() {
            "fsprof-fix" => "opt-level=0",
            "fsprof-profile" | "fsprof-report" => "opt-level=1",
            _ => "opt-level=2",
        };
        let settings = [level, "debug=false", "debug-assertions=false"];
        settings.map(|setting| format!("--config=profile.dev.package.{name}.{setting}"))
    };
    Ok(published(sh)?.into_iter().flat_map(options).collect())
}

/// Builds the binary that the tests run, and gives its path.
pub(crate) fn build_optimized(sh: &Shell) -> Result<PathBuf> {
    // Without the old glibc, only the test of that is skipped.
    let (optimization, link) = (optimization(sh)?, old_glibc(sh).unwrap_or_default());
    cmd!(sh, "cargo rustc --locked --package fsprof --bin fsprof {optimization...} -- {link...}")
        .quiet()
        .run()?;
    // The next dev build replaces the original.
    let (built, kept) = (target_dir(sh).join("debug/fsprof"), optimized(sh));
    cmd!(sh, "install -D {built} {kept}").quiet().run()?;
    Ok(kept)
}

fn optimized(sh: &Shell) -> PathBuf {
    target_dir(sh).join("optimized/fsprof")
}

/// Builds the binary that users get, with more options for rustc, and gives its path.
pub(crate) fn build_release(sh: &Shell, options: &[String]) -> Result<PathBuf> {
    cmd!(sh, "cargo rustc --locked --release --package fsprof --bin fsprof -- {options...}")
        .run()?;
    Ok(target_dir(sh).join("release/fsprof"))
}

/// The options of rustc that link against glibc 2.17, so that the binary runs on any later one.
pub(crate) fn old_glibc(sh: &Shell) -> Result<Vec<String>> {
    let package = format!("sysroot_linux-{}=2.17", ARCH.replace("x86_64", "64"));
    let bundle = setup::conda_bundle(sh, "glibc-2.17", &[&package, "libgcc"])?;
    let root = bundle.join(format!("{ARCH}-conda-linux-gnu/sysroot"));
    let (root, bundle) = (root.display(), bundle.display());
    let arguments = [
        format!("--sysroot={root}"),
        format!("-B{root}/usr/lib64"),
        format!("-L{root}/usr/lib64"),
        format!("-L{root}/lib64"),
        format!("-L{bundle}/lib"),
    ];
    Ok(arguments.map(|argument| format!("-Clink-arg={argument}")).into())
}
