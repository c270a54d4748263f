//! Profiles the bundled workload and shows its finding.

use anyhow::Result;
use clap::Args;
use xshell::{Shell, cmd};

use crate::root::as_root;
use crate::{crates, target_dir};

const SECONDS: &str = "3";

#[derive(Args)]
pub(crate) struct Options {
    /// Profile the padded twin, in which nothing is contended.
    #[arg(long)]
    fixed: bool,
    /// More options for fsprof, after `--`.
    #[arg(last = true)]
    fsprof_options: Vec<String>,
}

pub(crate) fn run(sh: &Shell, options: &Options) -> Result<()> {
    let built = crates::build_release(sh, &[])?;
    let program = sh.create_dir(target_dir(sh).join("demo"))?.join("connection");
    let fixed = options.fixed.then_some("-DFIXED");
    cmd!(
        sh,
        "cc -O2 -g -pthread -D_GNU_SOURCE {fixed...} -o {program} tests/workloads/connection.c"
    )
    .run()?;
    let is_ready = cmd!(sh, "{built} doctor").quiet().output().is_ok();
    let fsprof = if is_ready { sh.cmd(built) } else { as_root(sh)?.arg(built) };
    Ok(fsprof.args(&options.fsprof_options).arg("--").arg(program).arg(SECONDS).run()?)
}
