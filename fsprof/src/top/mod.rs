//! The live view: findings ranked on a full screen, and keys to look into them.
//!
//! It runs on threads of its own, so that neither a slow terminal nor a save holds up the drain.

mod draw;
mod fullscreen;
mod row;
mod state;
#[cfg(test)]
mod tests;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use fsprof_profile::Profile;
use fsprof_report::render::terminal::Screen;
use fsprof_report::{Filter, Report};
use ratatui::crossterm::event;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use self::fullscreen::Fullscreen;
use self::row::FindingRow;
use self::state::{Action, ViewState};

/// Saves a profile, and returns the name of the file.
pub(crate) type Save = Box<dyn Fn(&Profile) -> Result<String> + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// Forget the samples so far.
    Restart,
    Quit,
}

enum UiEvent {
    Terminal(event::Event),
    Profile(Box<Profile>),
    Ended,
    Close,
}

/// Has the terminal until it is closed or dropped.
pub(crate) struct View {
    events: Sender<UiEvent>,
    requests: UnboundedReceiver<Request>,
    painter: Option<JoinHandle<Result<()>>>,
}

impl View {
    pub(crate) fn open(save: Save) -> Result<Self> {
        let screen = Fullscreen::enter().context("cannot take over the terminal")?;
        let ((events, inbox), (outbox, requests)) = (mpsc::channel(), unbounded_channel());
        let keys = events.clone();
        // Nothing waits for this thread: a read from a terminal that has hung up may never return.
        thread::spawn(move || {
            while keys.send(event::read().map_or(UiEvent::Close, UiEvent::Terminal)).is_ok() {}
        });
        let state = ViewState { color: Screen::of_stdout().color, ..ViewState::default() };
        let painter = Painter { screen, state, inbox, outbox, save };
        Ok(Self { events, requests, painter: Some(thread::spawn(|| painter.run())) })
    }

    pub(crate) fn show(&self, profile: Profile) {
        self.send(UiEvent::Profile(profile.into()));
    }

    /// Shows the profile of a target that has ended.
    pub(crate) fn show_last(&self, profile: Profile) {
        self.show(profile);
        self.send(UiEvent::Ended);
    }

    /// Waits for the user to ask for something. It can be cancelled and called again.
    pub(crate) async fn request(&mut self) -> Request {
        self.requests.recv().await.unwrap_or(Request::Quit)
    }

    /// Waits for the user to quit.
    pub(crate) async fn quit(&mut self) {
        while self.request().await != Request::Quit {}
    }

    /// Gives the terminal back.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.send(UiEvent::Close);
        let Some(painter) = self.painter.take() else { return Ok(()) };
        painter.join().unwrap_or_else(|_| Err(anyhow!("the view crashed; please report this")))
    }

    fn send(&self, event: UiEvent) {
        // If the painter is gone, `request` tells of it.
        let _ = self.events.send(event);
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

struct Painter {
    screen: Fullscreen,
    state: ViewState,
    inbox: Receiver<UiEvent>,
    outbox: UnboundedSender<Request>,
    save: Save,
}

impl Painter {
    fn run(mut self) -> Result<()> {
        let mut shown = None;
        while let Some(next) = self.present(shown.as_deref())? {
            shown = Some(next);
        }
        Ok(())
    }

    /// Shows one profile until it is time for the next, which it returns, or time to quit.
    fn present(&mut self, profile: Option<&Profile>) -> Result<Option<Box<Profile>>> {
        let report = profile.map(|profile| Report::new(profile, &Filter::default()));
        let rows = report.as_ref().map(FindingRow::all).unwrap_or_default();
        let mut next = None;
        while next.is_none() || self.state.paused {
            (self.screen.terminal)
                .draw(|frame| draw::screen(frame, report.as_ref(), &rows, &mut self.state))
                .context("cannot draw on the terminal")?;
            match self.inbox.recv().unwrap_or(UiEvent::Close) {
                UiEvent::Profile(profile) => next = Some(profile),
                UiEvent::Ended => self.state.ended = true,
                UiEvent::Terminal(event::Event::Key(key)) => match self.state.press(key, &rows) {
                    Some(Action::Save) => self.state.message = Some(self.save(profile)),
                    Some(Action::Restart) => _ = self.outbox.send(Request::Restart),
                    Some(Action::Quit) => return Ok(None),
                    None => {}
                },
                UiEvent::Terminal(_) => {}
                UiEvent::Close => return Ok(None),
            }
        }
        Ok(next)
    }

    fn save(&self, profile: Option<&Profile>) -> String {
        match profile.map(&self.save) {
            Some(Ok(name)) => format!("Saved {name}"),
            Some(Err(error)) => format!("Not saved: {error:#}"),
            None => "There is nothing to save yet".into(),
        }
    }
}
