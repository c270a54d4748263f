//! Builds fsprof for release, and runs the benchmarks on it as root.

use std::ffi::OsString;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::root::as_user_with_root;
use crate::{crates, target_dir};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Names of benchmarks, and their options
    #[arg(allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) fn soak(sh: &Shell, minutes: u32) -> Result<()> {
    run(sh, &Options { args: vec!["soak".into(), format!("--rounds={minutes}").into()] })
}

pub(crate) fn run(sh: &Shell, options: &Options) -> Result<()> {
    let target = target_dir(sh);
    if sh.var_os("FSPROF").is_none() {
        sh.set_var("FSPROF", crates::build_release(sh, &[])?);
    }
    cmd!(sh, "cargo build --locked --bin fsprof-bench").run()?;
    let bench = as_user_with_root(sh, &target)?.arg(target.join("debug/fsprof-bench"));
    Ok(bench.args(&options.args).quiet().run()?)
}
