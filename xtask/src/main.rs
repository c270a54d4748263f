//! Project chores, run as `cargo xtask TASK`.

mod apt;
mod bench;
mod bpf;
mod bpf_toolchain;
mod crates;
mod cross;
mod demo;
mod dist;
mod install;
mod lint;
mod packages;
mod root;
mod runner;
mod setup;
mod steps;
mod test;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

/// Set-up, builds, tests and benchmarks for fsprof.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Fetch the Debian packages that the tests and linters need.
    Setup,
    /// Set up, check the committed BPF objects, and run every test.
    Test(test::Options),
    /// Check formatting, and run the linters of every language.
    Lint,
    /// Profile a bundled workload and show its finding.
    Demo(demo::Options),
    /// Build a Debian package and a tarball in target/dist.
    Dist,
    /// Rebuild the committed BPF objects from fsprof-ebpf.
    Bpf(bpf::Options),
    /// Build fsprof for the arm64 guest.
    Cross(cross::Options),
    /// Measure accuracy, speed and memory. `bench --help` lists the benchmarks.
    #[command(disable_help_flag = true)]
    Bench(bench::Options),
    /// Run `fsprof serve` among short processes, and fail if its memory or descriptors grow.
    Soak {
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        minutes: u32,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(workspace_root()?);
    forget_own_package();
    root::refuse_sudo(&sh)?;
    match task {
        Task::Setup => setup::run(&sh),
        Task::Test(options) => test::run(&sh, &options),
        Task::Lint => lint::run(&sh),
        Task::Demo(options) => demo::run(&sh, &options),
        Task::Dist => dist::run(&sh),
        Task::Bpf(options) => bpf::run(&sh, &options),
        Task::Cross(options) => cross::run(&sh, &options),
        Task::Bench(options) => bench::run(&sh, &options),
        Task::Soak { minutes } => bench::soak(&sh, minutes),
    }
}

fn workspace_root() -> Result<PathBuf> {
    // Cargo's value at run time stays right when a target directory is shared between checkouts.
    let manifest_dir = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
    Ok(Path::new(&manifest_dir).join("..").canonicalize()?)
}

/// `cargo run` describes xtask in these variables. The build script of `ring` depends on them, so
/// builds from here and builds by hand would each undo the other's.
fn forget_own_package() {
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            // SAFETY: no other thread has started yet.
            unsafe { env::remove_var(name) };
        }
    }
}

/// Where downloaded and locally built tools are kept.
fn tools_dir() -> Result<PathBuf> {
    env::var_os("FSPROF_TOOLS")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache/fsprof-tools")))
        .context("there is no home directory: set FSPROF_TOOLS")
}

/// Where cargo puts what it builds.
fn target_dir(sh: &Shell) -> PathBuf {
    let configured = sh.var_os("CARGO_TARGET_DIR");
    sh.current_dir().join(configured.unwrap_or_else(|| "target".into()))
}
