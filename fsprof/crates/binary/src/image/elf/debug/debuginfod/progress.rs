//! Shows on standard error that fsprof is waiting for a download, and how far that has come.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

/// Most requests are over by then, and need no mention.
const QUIET_START: Duration = Duration::from_secs(1);
/// Between two lines, where standard error is no terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Progress {
    subject: String,
    bar: ProgressBar,
    due: Instant,
}

impl Progress {
    pub(crate) fn new(subject: String) -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { subject, bar, due: Instant::now() + QUIET_START }
    }

    pub(crate) fn show(&mut self, received: u64, size: Option<u64>) {
        // `fsprof top` turns the log off while it has the screen.
        if Instant::now() < self.due || !log::log_enabled!(log::Level::Info) {
            return;
        }
        let state = match (received, size) {
            (0, None) => "no answer yet".to_owned(),
            (_, None) => HumanBytes(received).to_string(),
            (_, Some(size)) => format!("{} of {}", HumanBytes(received), HumanBytes(size)),
        };
        let text =
            format!("debuginfod: {state}, {} s; {}", self.bar.elapsed().as_secs(), self.subject);
        if self.bar.is_hidden() {
            self.due = Instant::now() + LINE_INTERVAL;
            log::info!("{text}");
        } else {
            self.bar.set_message(text);
            self.bar.tick();
        }
    }
}
