//! `fsprof top`: samples as a profile run does, and hands the view a new profile every second.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use fsprof_capture::live::Target;
use fsprof_profile::Profile;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::child::{Child, Streams};
use super::ending::{cgroup_removal, interruption, or_never};
use super::sink::Sink;
use super::{output, sampling, sudo_user, values};
use crate::pipeline;
use crate::pipeline::Session;
use crate::top::{Request, View};

const REFRESH: Duration = Duration::from_secs(1);
const SLOWEST_REFRESH: Duration = Duration::from_secs(3);
/// After a refresh, the next waits this many times as long as that one took, within those limits.
const REST: u32 = 3;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Quit after this long: 10, 2.5, 90s, 5m [default: at the key q]
    #[arg(short, long, value_name = "T", value_parser = values::duration, allow_negative_numbers = true)]
    duration: Option<Duration>,

    /// Where the key s saves, in the format of the extension [default: fsprof-TIME.json]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    user: sudo_user::Options,

    #[command(flatten)]
    sampling: sampling::Options,

    /// Start this command, without input or output, and watch it; with no target, the whole machine
    #[arg(last = true, value_name = "COMMAND", group = "target", help_heading = "Target")]
    program: Vec<OsString>,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut options = self.sampling.resolve()?;
        if !self.program.is_empty() {
            options.target = Target::Command;
        }
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal; for a file or a pipe, use `fsprof --duration 10`"
        );
        if let Some(path) = &self.output {
            let is_file = matches!(Sink::open(Some(path), None)?, Sink::File(..));
            ensure!(is_file, "top saves only to a regular file; give -o the name of one");
        }
        crate::runtime::run(self.watch(&options))
    }

    async fn watch(self, options: &pipeline::Options) -> Result<ExitCode> {
        let stop = stop(self.duration)?;
        let mut session = Session::start(options)?;
        let mut view = View::open(Box::new(move |it| save(it, self.output.as_deref(), self.user)))?;
        let mut child = Child::start(&self.program, Streams::None, self.user.sudo_user(), false)?;
        if let Some(child) = &child {
            session.follow(child.pid());
        }
        let ended = async {
            tokio::select! {
                () = cgroup_removal(&options.target) => {}
                () = or_never(child.as_mut().map(Child::ended)) => {}
            }
        };
        let fed = tokio::select! {
            () = stop => Ok(()),
            fed = feed(&mut view, session, ended) => fed,
        };
        let closed = view.close();
        let failure = match child {
            Some(child) => child.stop("top has quit").await,
            None => None,
        };
        fed.and(closed).map(|()| failure.map_or(ExitCode::SUCCESS, ExitCode::from))
    }
}

/// Catches, from now on, every signal that asks a program to end and would leave the terminal raw.
fn stop(duration: Option<Duration>) -> Result<impl Future<Output = ()>> {
    let interrupted = interruption()?;
    let mut quit = signal(SignalKind::quit())?;
    Ok(async move {
        tokio::select! {
            () = interrupted => {}
            _ = quit.recv() => {}
            () = or_never(duration.map(sleep)) => {}
        }
    })
}

/// Keeps the view supplied until the user quits. The last profile stays up after the target ends.
async fn feed(
    view: &mut View,
    mut session: Session,
    ended: impl Future<Output = ()>,
) -> Result<()> {
    let (mut naming, mut began) = (JoinSet::new(), Instant::now());
    let refresh = sleep(REFRESH / 2);
    tokio::pin!(ended, refresh);
    while !session.has_ended() {
        tokio::select! {
            () = &mut ended => break,
            () = session.due() => session.drain(),
            () = &mut refresh, if naming.is_empty() => {
                began = Instant::now();
                let unnamed = session.snapshot();
                naming.spawn_blocking(|| unnamed.name());
            }
            Some(profile) = naming.join_next() => {
                view.show(profile?);
                refresh.set(sleep((began.elapsed() * REST).clamp(REFRESH, SLOWEST_REFRESH)));
            }
            request = view.request() => match request {
                Request::Restart => drop(session.roll()),
                Request::Quit => return Ok(()),
            },
        }
    }
    let unnamed = session.finish();
    tokio::select! {
        profile = spawn_blocking(|| unnamed.name()) => view.show_last(profile?),
        () = view.quit() => {}
    }
    view.quit().await;
    Ok(())
}

fn save(profile: &Profile, path: Option<&Path>, user: sudo_user::Options) -> Result<String> {
    let path = path.map_or_else(name_by_time, Path::to_path_buf);
    let name = path.display().to_string();
    let mut destination =
        output::Options { output: Some(path), user, ..Default::default() }.prepare()?;
    ensure!(
        profile.totals.samples > 0 || destination.sink.occupied().is_none(),
        "there are no samples, so {name} is left as it was"
    );
    destination.sink.keep_private();
    destination.save(profile)?;
    Ok(name)
}

/// `fsprof-20260131T120000Z.json`.
fn name_by_time() -> PathBuf {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    format!("fsprof-{}.json", time.replace(['-', ':'], "")).into()
}
