//! `fsprof report`: draws a saved profile or a recording.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::{input, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A JSON report of fsprof, or a perf.data; `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    input: input::Options,

    #[command(flatten)]
    output: output::Options,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut destination = self.output.prepare()?;
        let shown = destination.shown();
        let profile = self.input.load(&self.file, &mut destination.sink, shown)?;
        destination.deliver(&profile)
    }
}
