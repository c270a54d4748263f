//! `fsprof annotate`: the hot instructions, each with the type and field that it touches.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fsprof_report::{HotFunction, render};

use super::sink::Sink;
use super::{input, sudo_user};
use crate::pipeline::Shown;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A JSON report of fsprof, or a perf.data; `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    input: input::Options,

    /// Show the N hottest functions
    #[arg(long, value_name = "N", default_value = "20")]
    top: NonZeroUsize,

    /// Keep only functions whose name contains TEXT
    #[arg(long, value_name = "TEXT")]
    function: Option<String>,

    /// Write to FILE, whole or not at all [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    user: sudo_user::Options,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut sink = Sink::open(self.output.as_deref(), self.user.sudo_user())?;
        let profile = self.input.load(&self.file, &mut sink, Shown::Everything)?;
        let mut functions = HotFunction::all(&profile);
        if let Some(text) = &self.function {
            functions.retain(|function| function.name.is_some_and(|name| name.contains(text)));
        }
        let text = render::text::annotation(&profile, &functions, self.top.get(), sink.screen());
        sink.write(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
