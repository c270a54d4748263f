//! What `fsprof serve` shows: the sampling loop posts to a [`Publisher`], and HTTP clients read it.

mod history;
mod http;
mod labels;
mod metrics;
mod peer;
mod readers;
mod series;

use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use fsprof_profile::{Profile, Run};
use fsprof_report::{Filter, Report, render};
use hyper::StatusCode;

use self::history::History;
use self::http::Route;
use self::readers::Clearance;
pub(crate) use self::readers::{Reader, Readers};

/// Many times the interval between two drains.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// How long reporting on a window may take, on top of the window itself.
const LONGEST_REPORTING: Duration = Duration::from_mins(5);
const REPORT_REFUSED: &str = "the report holds addresses and layouts of other users' programs. Ask \
    for it at localhost, as root or as the user who started fsprof; or start fsprof with \
    --report-for USER";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) window: Duration,
    pub(crate) max_series: usize,
    pub(crate) series_lifetime: Duration,
    pub(crate) serves_report: bool,
}

pub(crate) struct Publisher {
    options: Options,
    state: Mutex<PublishedState>,
}

struct PublishedState {
    history: History,
    report: Option<Bytes>,
    drained: Instant,
    published: Instant,
    /// Why no event is counting.
    stoppage: Option<String>,
}

impl Publisher {
    pub(crate) fn new(options: Options, run: Run) -> Arc<Self> {
        let history = History::new(run, options.max_series, options.series_lifetime);
        let now = Instant::now();
        let state =
            PublishedState { history, report: None, drained: now, published: now, stoppage: None };
        Arc::new(Self { options, state: Mutex::new(state) })
    }

    pub(crate) fn serve(self: &Arc<Self>, listener: TcpListener, granted: Readers) -> Result<()> {
        let readers = granted.with_defaults(http::is_on_network(listener.local_addr()?));
        let (publisher, warning) = (Arc::clone(self), Once::new());
        let page = move |path: &str, user| {
            let clearance = readers.clearance(user);
            if let ("/metrics", Clearance::Totals, Some(uid)) = (path, clearance, user) {
                // Once, or a client could fill the log.
                warning.call_once(|| {
                    log::warn!(
                        "uid {uid} gets metrics without names; if it is your scraper, add \
                         --metrics-for {uid}"
                    );
                });
            }
            publisher.page(path, clearance, Instant::now())
        };
        http::spawn(listener, Box::new(page))
    }

    /// Notes that the kernel was just drained, and why it is not sampling, if it is not.
    pub(crate) fn beat(&self, stoppage: Option<String>) {
        let mut state = self.state();
        (state.drained, state.stoppage) = (Instant::now(), stoppage);
    }

    /// Adds a finished window.
    pub(crate) fn publish(&self, profile: &Profile) -> Result<()> {
        let report = Report::new(profile, &Filter::default());
        let json = self.options.serves_report.then(|| render::json::report(&report)).transpose()?;
        let mut state = self.state();
        state.history.add(&report);
        (state.report, state.published) = (json.map(Bytes::from), Instant::now());
        Ok(())
    }

    fn page(&self, path: &str, clearance: Clearance, now: Instant) -> Route {
        let state = self.state();
        let ailment = state.ailment(self.options.window, now);
        match (path, &state.report) {
            ("/", _) => Route::text(StatusCode::OK, "fsprof serves /metrics, /report and /healthz"),
            ("/healthz", _) => match ailment {
                None => Route::text(StatusCode::OK, "ok"),
                // The reason can name a cgroup.
                Some(_) if clearance < Clearance::Names => {
                    Route::text(StatusCode::SERVICE_UNAVAILABLE, "not sampling; root can see why")
                }
                Some(ailment) => Route::text(StatusCode::SERVICE_UNAVAILABLE, &ailment),
            },
            ("/metrics", _) => match metrics::page(&state.history, clearance, ailment.is_none()) {
                Ok(text) => Route::of(metrics::CONTENT_TYPE, text.into()),
                Err(error) => Route::text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            },
            ("/report", _) if !self.options.serves_report => {
                Route::text(StatusCode::NOT_FOUND, "turned off by --no-report")
            }
            ("/report", _) if clearance < Clearance::Report => {
                Route::text(StatusCode::FORBIDDEN, REPORT_REFUSED)
            }
            ("/report", Some(json)) => Route::of("application/json", json.clone()),
            ("/report", None) => {
                Route::text(StatusCode::SERVICE_UNAVAILABLE, "the first window has not ended yet")
            }
            _ => Route::text(StatusCode::NOT_FOUND, "try /metrics, /report or /healthz"),
        }
    }

    // Counters that a panic left half updated are still better than no answer.
    fn state(&self) -> MutexGuard<'_, PublishedState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PublishedState {
    fn ailment(&self, window: Duration, now: Instant) -> Option<String> {
        let (silence, wait) = (now - self.drained, now - self.published);
        if silence > LONGEST_SILENCE {
            Some(format!("no samples have been collected for {} s", silence.as_secs()))
        } else if wait > window.saturating_add(LONGEST_REPORTING) {
            Some(format!("no window has been finished for {} s", wait.as_secs()))
        } else {
            self.stoppage.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn publisher(serves_report: bool) -> Arc<Publisher> {
        let options =
            Options { window: MINUTE, max_series: 1, series_lifetime: MINUTE, serves_report };
        Publisher::new(options, Run::default())
    }

    #[test]
    fn health_fails_when_any_stage_stops() {
        let (publisher, start) = (publisher(true), Instant::now());
        let health = |after| {
            let page = publisher.page("/healthz", Clearance::Names, start + after);
            (page.status.as_u16(), String::from_utf8(page.body.into()).unwrap())
        };
        assert_eq!(health(Duration::ZERO), (200, "ok\n".into()));
        assert!(matches!(health(MINUTE), (503, text) if text.starts_with("no samples")));
        publisher.state().drained = start + 10 * MINUTE;
        assert!(matches!(health(10 * MINUTE), (503, text) if text.starts_with("no window")));
        publisher.beat(Some("the cgroup is gone".into()));
        assert_eq!(health(Duration::ZERO), (503, "the cgroup is gone\n".into()));
        let page = publisher.page("/healthz", Clearance::Totals, start);
        assert!(page.status == 503 && !page.body.escape_ascii().to_string().contains("cgroup"));
    }

    #[test]
    fn the_report_comes_with_the_first_window_to_those_who_may_see_it() {
        for (serves_report, clearance, before, after) in [
            (true, Clearance::Report, 503, 200),
            (true, Clearance::Names, 403, 403),
            (true, Clearance::Totals, 403, 403),
            (false, Clearance::Report, 404, 404),
        ] {
            let publisher = publisher(serves_report);
            assert_eq!(publisher.page("/report", clearance, Instant::now()).status, before);
            publisher.publish(&Profile::default()).unwrap();
            assert_eq!(publisher.page("/report", clearance, Instant::now()).status, after);
        }
    }
}
