//! One download. It runs on a thread of its own, so that the caller can time it, show its progress
//! and abandon it, however the server behaves.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail, ensure};
use ureq::Agent;

use super::progress::Progress;

/// What a server must send within each timeout.
const LEAST_BYTES: u64 = 100 << 10;
const PIECE_BYTES: usize = 64 << 10;
const PIECES_AHEAD: usize = 16;
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DownloadLimits {
    pub timeout: Option<Duration>,
    pub(crate) max_time: Option<Duration>,
    pub(crate) max_size: u64,
}

/// The error for a server that would delay the next request as it has this one.
#[derive(Debug)]
pub(crate) struct Unresponsive(String);

impl fmt::Display for Unresponsive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

enum Message {
    Size(Option<u64>),
    Piece(Vec<u8>),
    End(Result<(), ureq::Error>),
}

#[derive(Debug)]
pub(crate) struct Downloader {
    agent: Agent,
    limits: DownloadLimits,
    running: AtomicUsize,
    is_abandoned: AtomicBool,
}

impl Downloader {
    pub(crate) fn new(agent: Agent, limits: DownloadLimits) -> Self {
        Self { agent, limits, running: 0.into(), is_abandoned: false.into() }
    }

    /// If a download is running, fails it and all later ones, and says so.
    pub(crate) fn abandon(&self) -> bool {
        self.running.load(Ordering::Relaxed) > 0 && !self.is_abandoned.swap(true, Ordering::Relaxed)
    }

    /// Gives `false` if the server does not have it.
    pub(crate) fn copy(
        &self,
        url: String,
        file: &mut impl Write,
        progress: Progress,
    ) -> Result<bool> {
        self.check_wanted()?;
        let (agent, (sender, messages)) = (self.agent.clone(), mpsc::sync_channel(PIECES_AHEAD));
        let receive = move || _ = sender.send(Message::End(receive(&agent, &url, &sender)));
        thread::Builder::new().name("debuginfod".into()).spawn(receive)?;
        self.running.fetch_add(1, Ordering::Relaxed);
        let outcome = self.store(&messages, file, progress);
        self.running.fetch_sub(1, Ordering::Relaxed);
        outcome
    }

    fn store(
        &self,
        messages: &mpsc::Receiver<Message>,
        file: &mut impl Write,
        mut progress: Progress,
    ) -> Result<bool> {
        let (start, mut pace, mut size) = (Instant::now(), Pace::default(), None);
        loop {
            match messages.recv_timeout(TICK) {
                Ok(Message::Size(announced)) => size = announced,
                Ok(Message::Piece(piece)) => {
                    file.write_all(&piece).context("cannot store the download")?;
                    pace.add(piece.len() as u64, start.elapsed());
                }
                Ok(Message::End(Ok(()))) => return Ok(true),
                Ok(Message::End(Err(ureq::Error::StatusCode(404)))) => return Ok(false),
                Ok(Message::End(Err(ureq::Error::StatusCode(status @ (..502 | 505..))))) => {
                    bail!("it answered with status {status}")
                }
                Ok(Message::End(Err(error))) => bail!(Unresponsive(error.to_string())),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the download broke off"),
            }
            let max_size = self.limits.max_size;
            ensure!(
                pace.received.max(size.unwrap_or(0)) <= max_size,
                "the file is larger than DEBUGINFOD_MAXSIZE ({max_size} bytes)"
            );
            pace.check(self.limits, start.elapsed())?;
            self.check_wanted()?;
            progress.show(pace.received, size);
        }
    }

    fn check_wanted(&self) -> Result<()> {
        ensure!(!self.is_abandoned.load(Ordering::Relaxed), "the download was interrupted");
        Ok(())
    }
}

/// Ends early once nobody listens.
fn receive(agent: &Agent, url: &str, to: &SyncSender<Message>) -> Result<(), ureq::Error> {
    let body = agent.get(url).call()?.into_body();
    let mut message = Message::Size(body.content_length());
    let (mut content, mut buffer) = (body.into_reader(), vec![0; PIECE_BYTES]);
    while to.send(message).is_ok() {
        message = Message::Piece(match content.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => buffer[..length].to_vec(),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Vec::new(),
            Err(error) => return Err(error.into()),
        });
    }
    Ok(())
}

/// Times are from the start of the request.
#[derive(Default)]
struct Pace {
    received: u64,
    /// When the server had last sent another `LEAST_BYTES`.
    last_advance: Duration,
}

impl Pace {
    fn add(&mut self, bytes: u64, now: Duration) {
        if (self.received + bytes) / LEAST_BYTES > self.received / LEAST_BYTES {
            self.last_advance = now;
        }
        self.received += bytes;
    }

    fn check(&self, limits: DownloadLimits, now: Duration) -> Result<()> {
        let exceeded = |limit: Option<Duration>, time| limit.filter(|&limit| time > limit);
        if let Some(limit) = exceeded(limits.timeout, now.saturating_sub(self.last_advance)) {
            let seconds = limit.as_secs();
            bail!(Unresponsive(format!(
                "it sent under 100 KiB in {seconds} s (DEBUGINFOD_TIMEOUT)"
            )));
        }
        if let Some(limit) = exceeded(limits.max_time, now) {
            bail!(Unresponsive(format!("it took over {} s (DEBUGINFOD_MAXTIME)", limit.as_secs())));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second in which a server that sends so much in each is given up, within an hour.
    fn given_up(bytes: impl Fn(u64) -> u64, timeout: u64, max_time: u64) -> Option<u64> {
        let limit = |seconds| (seconds > 0).then(|| Duration::from_secs(seconds));
        let limits =
            DownloadLimits { timeout: limit(timeout), max_time: limit(max_time), max_size: 0 };
        let mut pace = Pace::default();
        (1..3600).find(|&second| {
            pace.add(bytes(second), Duration::from_secs(second));
            pace.check(limits, Duration::from_secs(second)).is_err()
        })
    }

    #[test]
    fn the_timeout_is_for_each_100_kib() {
        assert_eq!(given_up(|_| 0, 90, 0), Some(91));
        assert_eq!(given_up(|_| 1000, 90, 0), Some(91));
        assert_eq!(given_up(|_| 2000, 90, 0), None);
        assert_eq!(given_up(|second| if second > 89 { 1 << 20 } else { 0 }, 90, 0), None);
        assert_eq!(given_up(|second| if second > 10 { 0 } else { 1 << 20 }, 90, 0), Some(101));
        assert_eq!(given_up(|_| 0, 0, 0), None);
        assert_eq!(given_up(|_| 1 << 20, 90, 300), Some(301));
    }
}
