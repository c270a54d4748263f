//! `fsprof diff`: compares two saved profiles or recordings.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use fsprof_report::diff::Diff;
use fsprof_report::{Filter, Report, diff};

use super::sink::Sink;
use super::{input, output, sudo_user};
use crate::pipeline::Shown;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(mut_arg("all", |all| all.hide(true)))]
pub(crate) struct Args {
    /// The earlier run: a JSON report of fsprof, or a perf.data; `-` for standard input
    before: PathBuf,

    /// The later run
    after: PathBuf,

    #[command(flatten)]
    input: input::Options,

    /// Write to FILE, whole or not at all [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// [default: by the extension of -o, else text]
    #[arg(long, value_name = "FORMAT")]
    format: Option<Format>,

    #[command(flatten)]
    user: sudo_user::Options,

    #[command(flatten)]
    filter: output::FilterOptions,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        ensure!(
            self.before != *"-" || self.after != *"-",
            "standard input holds one profile: name a file for the other"
        );
        let format = self.format()?;
        let mut sink = Sink::open(self.output.as_deref(), self.user.sudo_user())?;
        let profiles = [
            self.input.load(&self.before, &mut sink, Shown::Everything)?,
            self.input.load(&self.after, &mut sink, Shown::Everything)?,
        ];
        let [before, after] = profiles.each_ref().map(|it| Report::new(it, &Filter::default()));
        let diff = Diff::new(&before, &after, &self.filter.into());
        let bytes = match format {
            Format::Text => diff::text::diff(&diff, sink.screen()).into_bytes(),
            Format::Json => diff::json::diff(&diff)?,
        };
        sink.write(&bytes)?;
        Ok(ExitCode::SUCCESS)
    }

    fn format(&self) -> Result<Format> {
        match (self.format, self.output.as_deref().and_then(output::Format::of)) {
            (Some(format), _) => Ok(format),
            (None, None | Some(output::Format::Text)) => Ok(Format::Text),
            (None, Some(output::Format::Json)) => Ok(Format::Json),
            (None, Some(_)) => {
                bail!("diff writes only text and JSON: give -o a .txt or .json file")
            }
        }
    }
}
