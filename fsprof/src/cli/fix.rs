//! `fsprof fix`: prints the patch for a profile's findings.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use fsprof_fix::{Options, Patch};
use fsprof_report::render::terminal::safe;
use fsprof_report::render::words::subject;
use fsprof_report::{Filter, Report};

use super::sink::Sink;
use super::{input, values};
use crate::pipeline::Shown;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A JSON report of fsprof, or a perf.data; `-` for standard input
    profile: PathBuf,

    /// Leave the findings alone that would save less
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = values::share)]
    min_saving: f64,

    /// Take the profile's paths that start with OLD to be in the directory NEW. It can be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = prefix)]
    prefix_map: Vec<(String, PathBuf)>,

    #[command(flatten)]
    input: input::Options,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut sink = Sink::open(None, None)?;
        let profile = self.input.load(&self.profile, &mut sink, Shown::Everything)?;
        let report = Report::new(&profile, &Filter::default());
        let root = std::env::current_dir().context("cannot find the current directory")?;
        let options = Options { least_saving: self.min_saving, prefixes: self.prefix_map };
        let patch = fsprof_fix::patch(&report, &root, &options)?;
        explain(&report, &patch)?;
        if io::stdout().is_terminal() {
            let text = String::from_utf8_lossy(&patch.diff).replace('\t', "    ");
            let lines: Vec<_> = text.lines().map(|line| format!("{}\n", safe(line))).collect();
            sink.write(lines.concat().as_bytes())?;
        } else {
            sink.write(&patch.diff)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn explain(report: &Report, patch: &Patch) -> Result<()> {
    let mut errors = io::stderr().lock();
    for (index, (finding, refusal)) in report.findings.iter().zip(&patch.refusals).enumerate() {
        let title =
            format!("#{} {} of {}", index + 1, finding.verdict.label(), subject(&finding.subject));
        let Some(why) = refusal else {
            writeln!(errors, "fsprof: {}: patched", safe(&title))?;
            continue;
        };
        writeln!(errors, "fsprof: {}: no patch, since {}", safe(&title), safe(why))?;
        if let Some(advice) = finding.advice_in_words() {
            writeln!(errors, "  By hand: {}", safe(advice))?;
        }
    }
    if report.findings.is_empty() {
        writeln!(errors, "fsprof: the profile has no findings, so there is nothing to patch")?;
    }
    Ok(())
}

fn prefix(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (old, new) = text.split_once('=').ok_or("expected OLD=NEW, such as /build/app=.")?;
    Ok((old.into(), new.into()))
}
