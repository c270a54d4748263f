//! Runs one case once: the original and its twin unprofiled, and under fsprof.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{fmt, fs};

use anyhow::Result;
use fsprof_tests::{Launch, Report, Sandbox, paths};

use super::case::{Case, Variant};
use super::reading::Reading;
use super::testimony::Testimony;
use crate::Options;
use crate::figures::percent;

const UNPROFILED_SECONDS: &str = "1";

pub(crate) struct Round {
    pub original: Reading,
    /// `None` if there is no twin, or it was not profiled.
    pub twin: Option<Reading>,
    /// `None` if there is no twin.
    pub gain: Option<f64>,
}

pub(crate) struct Runner<'a> {
    /// Holds the result of every run. A run whose result is there already is not repeated.
    pub dir: PathBuf,
    pub options: &'a Options,
}

impl Runner<'_> {
    pub(crate) fn play(&self, case: &Case, number: u32) -> Result<Round> {
        let run = |variant| {
            let name = format!("{}-{variant:?}-{number}", case.name()).to_lowercase();
            Run { case, variant, options: self.options, stem: self.dir.join(name) }
        };
        let (original, twin) = (run(Variant::Original), run(Variant::Twin));
        if !case.has_twin() {
            return Ok(Round { original: original.profiled()?, twin: None, gain: None });
        }

        // The host can move the CPUs at any time, which changes what a handoff costs. So the
        // unprofiled runs lie on both sides of the profile, and change sides with each round.
        let (before, reading, after) = if number.is_multiple_of(2) {
            let (after, reading) = (twin.unprofiled()?, original.profiled()?);
            (original.unprofiled()?, reading, after)
        } else {
            (original.unprofiled()?, original.profiled()?, twin.unprofiled()?)
        };
        Ok(Round {
            original: reading,
            twin: (!self.options.skip_twin_profiles).then(|| twin.profiled()).transpose()?,
            gain: Some(before.gain(&after)?),
        })
    }
}

struct Run<'a> {
    case: &'a Case,
    variant: Variant,
    options: &'a Options,
    /// The path of its files, without their extensions.
    stem: PathBuf,
}

impl Run<'_> {
    fn unprofiled(&self) -> Result<Testimony> {
        self.testimony("unprofiled", |sandbox, program| {
            sandbox.command(&program[0]).args(&program[1..]).arg(UNPROFILED_SECONDS).read()
        })
    }

    fn profiled(&self) -> Result<Reading> {
        let profile = self.stem.with_added_extension("json");
        let testimony = self.testimony("out", |sandbox, program| {
            let mut fsprof = self.options.command(sandbox, paths::fsprof()?)?;
            fsprof.args(["--output", "profile.json", "--"]).args(program);
            let output = fsprof.arg(self.case.profiled_seconds().to_string()).read()?;
            fs::copy(sandbox.path("profile.json"), &profile)?;
            Ok(output)
        })?;
        // A kept profile gets the report of the fsprof under test.
        let mut redraw = Command::new(paths::fsprof()?);
        let report = redraw.args(["report", "--format", "json"]).arg(profile).read()?;
        Ok(Reading::new(&Report::parse(&report)?, &testimony, self.case, self.variant))
    }

    /// What the program printed, from its file or else from `launch`.
    fn testimony(
        &self,
        extension: &str,
        launch: impl FnOnce(&Sandbox, Vec<OsString>) -> Result<String>,
    ) -> Result<Testimony> {
        let output = self.stem.with_added_extension(extension);
        if !output.exists() {
            let program = self.case.command(self.variant)?;
            fs::write(&output, launch(&Sandbox::with_two_cpus()?, program)?)?;
        }
        Testimony::parse(&fs::read_to_string(output)?)
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.original)?;
        if let Some(gain) = self.gain {
            write!(f, "; gained {}", percent(gain))?;
        }
        self.twin.iter().try_for_each(|twin| write!(f, "; twin: {twin}"))
    }
}
