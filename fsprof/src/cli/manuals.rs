//! `fsprof completions` and `fsprof man-pages`: the command line, described for shells and `man`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::command;
use super::sink::Sink;

#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell to complete for
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command(), "fsprof", &mut script);
        Sink::Stdout.write(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub(crate) struct ManPages {
    /// Where to write them, such as ~/.local/share/man/man1
    directory: PathBuf,
}

impl ManPages {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self { directory } = self;
        fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(command(), &directory))
            .with_context(|| {
                format!("cannot write to {}; name a directory that you own", directory.display())
            })?;
        Ok(ExitCode::SUCCESS)
    }
}
