//! `fsprof doctor`: what works on this machine, and how to get the rest.

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use fsprof_capture::live::Target;
use fsprof_report::render::terminal::safe;

use super::sink::Sink;
use crate::doctor::{self, Check, CheckOutcome, Diagnosis};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if fsprof cannot profile here, or cannot read a given process."
)]
pub(crate) struct Args {
    /// Also look for the debug info of these processes
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,

    /// How to print the checks
    #[arg(long, value_name = "F", default_value = "text")]
    format: Format,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let processes = Target::processes(&self.pid)?;
        let diagnosis = doctor::examine(processes.listed().unwrap_or_default());
        let sink = Sink::open(None, None)?;
        let output = match self.format {
            Format::Text => text(&diagnosis, sink.screen().width),
            Format::Json => serde_json::to_string_pretty(&diagnosis)? + "\n",
        };
        sink.write(output.as_bytes())?;
        Ok(if diagnosis.ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn text(diagnosis: &Diagnosis, width: usize) -> String {
    let rows: String = diagnosis.checks.iter().map(|check| row(check, width)).collect();
    let verdict = if diagnosis.ready { "is ready to profile" } else { "cannot profile yet" };
    format!("{rows}\nfsprof {verdict}.\n")
}

fn row(check: &Check, width: usize) -> String {
    let outcome = match check.outcome {
        CheckOutcome::Works => "ok",
        CheckOutcome::Missing => "missing",
        CheckOutcome::Fails => "FAILS",
        CheckOutcome::Untried => "untried",
    };
    let heading = format!("{outcome:8} {:12} ", check.name);
    let margin = " ".repeat(heading.len());
    let paragraph = |indent, text: &str| {
        let layout =
            textwrap::Options::new(width).initial_indent(indent).subsequent_indent(&margin);
        let layout = layout.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(&safe(text), layout) + "\n"
    };
    let cure = check.cure.as_ref().map(|cure| paragraph(&margin, &format!("cure: {cure}")));
    paragraph(&heading, &check.detail) + &cure.unwrap_or_default()
}
