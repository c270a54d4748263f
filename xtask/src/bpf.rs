//! Builds, checks and lints the BPF objects.
//!
//! The objects are committed, one for each architecture, so that building fsprof itself needs
//! only stable Rust.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use object::{Object, ObjectSection};
use xshell::{Cmd, Shell, cmd};

use crate::bpf_toolchain::Toolchain;
use crate::target_dir;

const TARGET: &str = "bpfel-unknown-none";

#[derive(Args, Default)]
pub(crate) struct Options {
    /// Change nothing; fail if a committed object is not what the source gives.
    #[arg(long)]
    check: bool,
    /// Run clippy on fsprof-ebpf instead of building it.
    #[arg(long, conflicts_with = "check")]
    clippy: bool,
    /// Only this architecture.
    #[arg(long)]
    arch: Option<Arch>,
}

/// An architecture that has an object of its own, because register layouts differ.
#[derive(Clone, Copy, ValueEnum)]
enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    fn committed_object(self) -> PathBuf {
        format!("fsprof/crates/capture/bpf/{}.o", self.name()).into()
    }
}

pub(crate) fn run(sh: &Shell, options: &Options) -> Result<()> {
    let toolchain = Toolchain::install(sh)?;
    let step = match (options.check, options.clippy) {
        (true, _) => check,
        (_, true) => clippy,
        _ => update,
    };
    let one = options.arch.as_ref().map(std::slice::from_ref);
    one.unwrap_or(Arch::value_variants()).iter().try_for_each(|&arch| step(sh, &toolchain, arch))
}

pub(crate) fn check_all(sh: &Shell) -> Result<()> {
    run(sh, &Options { check: true, ..Options::default() })
}

pub(crate) fn lint_all(sh: &Shell) -> Result<()> {
    run(sh, &Options { clippy: true, ..Options::default() })
}

fn update(sh: &Shell, toolchain: &Toolchain, arch: Arch) -> Result<()> {
    let object = build(sh, toolchain, arch)?;
    let path = arch.committed_object();
    // An untouched file spares fsprof a rebuild.
    if sh.read_binary_file(&path).ok().as_ref() != Some(&object) {
        sh.write_file(&path, &object)?;
        eprintln!("wrote {} ({} bytes)", path.display(), object.len());
    }
    Ok(())
}

fn check(sh: &Shell, toolchain: &Toolchain, arch: Arch) -> Result<()> {
    let path = arch.committed_object();
    let (committed, built) = (sh.read_binary_file(&path)?, build(sh, toolchain, arch)?);
    let (committed, built) = (sections(&committed)?, sections(&built)?);
    let differing: BTreeSet<_> = committed
        .keys()
        .chain(built.keys())
        .filter(|&name| committed.get(name) != built.get(name))
        .collect();
    ensure!(
        differing.is_empty(),
        "{} differs from its source in {differing:?}: run `cargo xtask bpf` with Rust {} and \
         commit the result",
        path.display(),
        env!("CARGO_PKG_RUST_VERSION"),
    );
    Ok(())
}

fn clippy(sh: &Shell, toolchain: &Toolchain, arch: Arch) -> Result<()> {
    let clippy = cargo(sh, toolchain, arch, "clippy")?;
    Ok(clippy.args(["-D", "warnings"]).run()?)
}

/// The contents of every section but the symbol tables, whose mangled names hold a hash of
/// where `rust-src` is installed.
fn sections(object: &[u8]) -> Result<BTreeMap<&str, &[u8]>> {
    let mut contents = BTreeMap::new();
    for section in object::File::parse(object)?.sections() {
        let name = section.name()?;
        if !matches!(name, ".strtab" | ".symtab") {
            contents.insert(name, section.data()?);
        }
    }
    Ok(contents)
}

fn build(sh: &Shell, toolchain: &Toolchain, arch: Arch) -> Result<Vec<u8>> {
    cargo(sh, toolchain, arch, "rustc")?.run()?;
    let linked = build_dir(sh).join(TARGET).join("ebpf/fsprof-ebpf");
    let stripped = linked.with_extension("o");
    toolchain.strip(sh, &linked, &stripped)?;
    Ok(sh.read_binary_file(stripped)?)
}

fn build_dir(sh: &Shell) -> PathBuf {
    target_dir(sh).join("bpf")
}

/// A cargo subcommand on fsprof-ebpf, with `core` built from source. Further arguments go to the
/// compiler.
fn cargo<'a>(sh: &'a Shell, toolchain: &Toolchain, arch: Arch, verb: &str) -> Result<Cmd<'a>> {
    let mut flags = vec![
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // BTF records file names, which must not depend on who builds, or where.
        remap(&sh.current_dir(), "/fsprof"),
        remap(&toolchain.library_source, "/rust"),
    ];
    let registries = sh.read_dir(cargo_home()?.join("registry/src"))?;
    flags.extend(registries.iter().map(|registry| remap(registry, "/deps")));

    let inherited = sh.var_os("PATH").unwrap_or_default();
    let path = std::iter::once(toolchain.linker_dir.clone()).chain(env::split_paths(&inherited));
    Ok(cmd!(sh, "cargo {verb} -p fsprof-ebpf --profile ebpf")
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(build_dir(sh))
        // Among the flags of all crates, the architecture would have `core` built once for each.
        .args(["--", &format!("--cfg=bpf_target_arch=\"{}\"", arch.name())])
        .env("AYA_BPF_TARGET_ARCH", arch.name())
        .env("PATH", env::join_paths(path)?)
        .env("RUSTC_BOOTSTRAP", "1")
        // Cargo's only way to name a library source outside the sysroot.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &toolchain.library_source)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

fn remap(from: &Path, to: &str) -> String {
    format!("--remap-path-prefix={}={to}", from.display())
}

fn cargo_home() -> Result<PathBuf> {
    let home = env::var_os("CARGO_HOME").context("run this as `cargo xtask`")?;
    Ok(home.into())
}
