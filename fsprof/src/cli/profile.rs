//! `fsprof [-- COMMAND]`: profile, then report.

use std::ffi::OsString;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use fsprof_capture::live::Target;
use fsprof_profile::Profile;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::oneshot;

use super::child::{Child, Streams};
use super::ending::{cgroup_removal, interruption, or_never, request_to_end};
use super::{output, sampling, values};
use crate::pipeline::{MeasuredProfile, Options, Session, Shown};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Stop after this long: 10, 2.5, 90s, 5m [default: when the target ends, or at Ctrl-C]
    #[arg(short, long, value_name = "T", value_parser = values::duration, allow_negative_numbers = true)]
    duration: Option<Duration>,

    /// Start sampling this long after the command starts; the duration counts from then
    #[arg(long, value_name = "T", value_parser = values::delay, allow_negative_numbers = true)]
    #[arg(default_value = "0", hide_default_value = true)]
    delay: Duration,

    /// Also record who allocated each contended heap object; this slows every allocation
    #[arg(long)]
    allocations: bool,

    #[command(flatten)]
    sampling: sampling::Options,

    /// Start this command, and profile it with all that it starts; with no target, the whole machine is profiled
    #[arg(last = true, value_name = "COMMAND", group = "target", help_heading = "Target")]
    program: Vec<OsString>,

    #[command(flatten)]
    output: output::Options,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut options = self.sampling.resolve()?;
        if !self.program.is_empty() {
            options.target = Target::Command;
        }
        options.allocations = self.allocations;
        ensure!(
            !self.allocations || options.target.listed().is_some(),
            "--allocations probes single processes: give it a command or --pid"
        );
        let mut destination = self.output.clone().prepare()?;
        destination.sink.keep_private();
        let streams = if destination.needs_stdout_alone() {
            Streams::SparingStdout
        } else {
            Streams::Inherited
        };
        let (profile, failure) = crate::runtime::run(self.sample(&options, &destination, streams))?;
        let profile = name(profile, destination.shown());
        let status = match (destination.sink.occupied(), nothing_to_keep(&profile, failure)) {
            (Some(path), Some(cause)) => {
                log::error!(
                    "{cause}, so {} is left as it was; to write it anyway, remove it first",
                    path.display()
                );
                destination.withhold(&profile)
            }
            _ => destination.deliver(&profile)?,
        };
        Ok(failure.map_or(status, ExitCode::from))
    }

    /// Also gives the status of a command that failed.
    async fn sample(
        &self,
        options: &Options,
        destination: &output::Destination,
        streams: Streams,
    ) -> Result<(MeasuredProfile, Option<u8>)> {
        let interrupted = interruption()?;
        let mut session = Session::start(options)?;
        destination.check_sees_enough(session.run())?;
        if !self.delay.is_zero() {
            session.pause();
        }
        let sudo_user = self.output.user.sudo_user();
        let mut child = Child::start(&self.program, streams, sudo_user, self.allocations)?;
        if let Some(child) = &child {
            session.follow(child.pid());
            child.release();
        }
        // In this order, since a signal from the terminal also ends the command.
        let ending = tokio::select! {
            biased;
            () = interrupted => Ok(Ending::Signal),
            () = or_never(child.as_mut().map(Child::ended_aloud)) => Ok(Ending::Exit),
            () = cgroup_removal(&options.target), if self.duration.is_none() => Ok(Ending::Exit),
            ending = self.keep_time(&mut session) => ending,
        };
        if matches!(ending, Ok(Ending::Exit)) {
            self.warn_if_early(&session, child.is_some());
        }
        let profile = session.finish();
        let reason = match ending {
            Ok(Ending::Duration) => "the duration is over",
            _ => "the run was stopped",
        };
        let failure = match child {
            Some(child) => child.stop(reason).await,
            None => None,
        };
        ending.map(|_| (profile, failure))
    }

    /// Takes the session through the delay and the duration.
    async fn keep_time(&self, session: &mut Session) -> Result<Ending> {
        if session.is_paused() {
            if drain(session, Some(self.delay), &ProgressBar::hidden()).await == Ending::Exit {
                return Ok(Ending::Exit);
            }
            session.resume()?;
        }
        // A command has the terminal to itself, unless it runs against the clock.
        let shows_progress = self.program.is_empty() || self.duration.is_some();
        let progress = if shows_progress { progress(self.duration) } else { ProgressBar::hidden() };
        Ok(drain(session, self.duration, &progress).await)
    }

    fn warn_if_early(&self, session: &Session, is_command: bool) {
        if session.is_paused() {
            log::warn!("the target exited before the delay was over; shorten --delay");
        } else if self.duration.is_some() && !is_command {
            log::warn!(
                "the target exited before the duration was over; the report covers the time \
                 until then"
            );
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Signal,
    Duration,
    Exit,
}

async fn drain(session: &mut Session, time: Option<Duration>, progress: &ProgressBar) -> Ending {
    let time_is_up = or_never(time.map(tokio::time::sleep));
    tokio::pin!(time_is_up);
    while !session.has_ended() {
        tokio::select! {
            () = &mut time_is_up => return Ending::Duration,
            () = session.due() => session.drain(),
        }
        progress.set_message(format!("{} samples", indicatif::HumanCount(session.samples())));
        progress.set_position(milliseconds(progress.elapsed()));
    }
    Ending::Exit
}

/// Why a profile is not worth an earlier one.
fn nothing_to_keep(profile: &Profile, failure: Option<u8>) -> Option<&'static str> {
    /// What shells, `env` and the dynamic loader exit with, after some samples of their own.
    const COULD_NOT_START: [u8; 2] = [126, 127];
    let (is_brief, found_nothing) = (profile.run.duration_s < 1.0, profile.problems.is_empty());
    match failure {
        Some(status) if COULD_NOT_START.contains(&status) && (is_brief || found_nothing) => {
            Some("the command could not start")
        }
        Some(_) if is_brief && found_nothing => Some("the command failed at once"),
        _ => (profile.totals.samples == 0).then_some("the run took no samples"),
    }
}

/// Naming can take long, so Ctrl-C ends its downloads, or else fsprof. No output has been begun yet.
fn name(profile: MeasuredProfile, shown: Shown) -> Profile {
    let (naming, named) = oneshot::channel::<()>();
    let watcher = thread::spawn(move || crate::runtime::run(exit_if_interrupted(named)));
    let mut profile = profile.name_for(shown);
    profile.sources = crate::pipeline::sources::of(&profile);
    drop(naming);
    _ = watcher.join();
    profile
}

async fn exit_if_interrupted(mut done: oneshot::Receiver<()>) -> Result<()> {
    /// `timeout` and some shells send one request twice: to the process, and to its group.
    const ECHO: Duration = Duration::from_millis(250);
    const INTERRUPTED: i32 = 128 + libc::SIGINT;
    let interrupted = async {
        tokio::time::sleep(ECHO).await;
        or_never(request_to_end().ok()).await;
    };
    tokio::select! {
        _ = &mut done => Ok(()),
        () = interrupted => {
            if fsprof_binary::image::abandon_downloads() {
                log::warn!("going on without debuginfod; interrupt again to end without a report");
                return Box::pin(exit_if_interrupted(done)).await;
            }
            log::warn!("interrupted while naming, so there is no report");
            std::process::exit(INTERRUPTED);
        }
    }
}

/// It draws on standard error, and only if that is a terminal. It clears itself when dropped.
fn progress(duration: Option<Duration>) -> ProgressBar {
    let (bar, template) = match duration {
        Some(duration) => (
            ProgressBar::new(milliseconds(duration)),
            "Profiling [{bar:30}] {percent}% {elapsed}, {msg}",
        ),
        None => (
            ProgressBar::no_length(),
            "Profiling {spinner} {elapsed}, {msg}; Ctrl-C for the report",
        ),
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style.progress_chars("=> "))
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
