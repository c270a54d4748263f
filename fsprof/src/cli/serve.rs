//! `fsprof serve`: profiles for ever, and publishes each window over HTTP.

use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::ending::interruption;
use super::{sampling, values};
use crate::pipeline;
use crate::pipeline::{MeasuredProfile, Session};
use crate::serve::{self, Publisher, Reader, Readers};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to answer; 0.0.0.0:9464 or [::]:9464 opens the metrics to the network
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9464", value_parser = address)]
    listen: SocketAddr,

    /// How long each window lasts
    #[arg(long, value_name = "T", default_value = "60s", value_parser = values::duration)]
    window: Duration,

    /// The most label sets to keep; the cheapest beyond it are added up as program="(other)"
    #[arg(long, value_name = "N", default_value_t = 200)]
    max_series: usize,

    /// Forget a label set that has not been contended for this long
    #[arg(long, value_name = "T", default_value = "15m", value_parser = values::duration)]
    expire: Duration,

    /// Show the names in /metrics to these too: user names, uids or `everyone`
    ///
    /// The user `prometheus` and the readers of /report see them anyway, and so does everyone once
    /// --listen opens the metrics to the network. Others get only totals.
    #[arg(long, value_name = "USER", value_delimiter = ',')]
    metrics_for: Vec<Reader>,

    /// Give /report to these too: user names, uids or `everyone`, which includes remote clients
    ///
    /// It holds addresses, pids, paths and layouts. Root and the user who started fsprof, with or
    /// without sudo, get it anyway.
    #[arg(long, value_name = "USER", value_delimiter = ',', conflicts_with = "no_report")]
    report_for: Vec<Reader>,

    /// Turn /report off, even for root
    #[arg(long)]
    no_report: bool,

    #[command(flatten)]
    sampling: sampling::Options,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let options = self.sampling.resolve()?;
        let listener = TcpListener::bind(self.listen).map_err(|error| {
            anyhow!("cannot listen on {}: {error}; give --listen another address", self.listen)
        })?;
        allow_all_descriptors();
        crate::runtime::run(self.serve(options, listener)).map(|()| ExitCode::SUCCESS)
    }

    async fn serve(&self, mut options: pipeline::Options, listener: TcpListener) -> Result<()> {
        let interrupted = interruption()?;
        let mut session = Session::start(&options)?;
        let publisher = Publisher::new(self.publisher_options(), session.run().clone());
        let address = listener.local_addr()?;
        let granted =
            Readers { of_names: self.metrics_for.clone(), of_report: self.report_for.clone() };
        publisher.serve(listener, granted)?;
        // Unlike `eprintln!`, this survives a log on a full disk.
        _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("fsprof: serving http://{address}/metrics\n").as_bytes(),
        );
        tokio::pin!(interrupted);
        loop {
            options.target = tokio::select! {
                () = &mut interrupted => break,
                () = roll_windows(&mut session, &publisher, self.window) => {
                    log::warn!("the target has exited, so there is nothing to serve");
                    break;
                }
                successor = self.sampling.target.successor(&options.target) => successor,
            };
            log::warn!("the pod was made anew; profiling the new one");
            let last = session.finish();
            session = Session::start(&options)?;
            tokio::task::spawn_blocking(publishing(last, &publisher));
        }
        Ok(())
    }

    fn publisher_options(&self) -> serve::Options {
        serve::Options {
            window: self.window,
            max_series: self.max_series,
            series_lifetime: self.expire,
            serves_report: !self.no_report,
        }
    }
}

/// A window lasts until the one before it has been named, so slow naming builds no backlog.
async fn roll_windows(session: &mut Session, publisher: &Arc<Publisher>, window: Duration) {
    let mut ends = interval_at(Instant::now() + window, window);
    ends.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut naming = JoinSet::new();
    while !session.has_ended() {
        tokio::select! {
            () = session.due() => session.drain(),
            _ = ends.tick(), if naming.is_empty() => {
                naming.spawn_blocking(publishing(session.roll(), publisher));
            }
            Some(named) = naming.join_next() => {
                if let Err(error) = named {
                    log::warn!("a window was lost: {error}");
                }
            }
        }
        publisher.beat(session.stoppage().map(Into::into));
    }
}

/// The job of naming a window and posting it, for a thread that may block.
fn publishing(profile: MeasuredProfile, publisher: &Arc<Publisher>) -> impl FnOnce() + use<> {
    let publisher = Arc::clone(publisher);
    move || {
        if let Err(error) = publisher.publish(&profile.name_contended()) {
            log::warn!("a window was lost: {error:#}");
        }
        release_freed_memory();
    }
}

/// glibc keeps what is freed, so the agent would stay as large as in its busiest window.
fn release_freed_memory() {
    // SAFETY: it takes the allocator's own locks, and touches no memory that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Each container that has been sampled takes a descriptor, and no child inherits the limit.
fn allow_all_descriptors() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // The old limit is as a rule enough.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(|mut all| all.next());
    found.ok_or("expected a host and a port, such as 127.0.0.1:9464 or 0.0.0.0:9464")
}
