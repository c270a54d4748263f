//! What the user is looking at, and what each key does to it.

use fsprof_profile::Address;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::row::FindingRow;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ViewMode {
    #[default]
    List,
    /// The list, while keys edit the filter.
    Typing,
    Detail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Save,
    Restart,
    Quit,
}

#[derive(Debug, Default)]
pub(crate) struct ViewState {
    pub(crate) mode: ViewMode,
    /// A line of the chosen finding, which keeps the choice as ranks change. `None` is the first.
    pub(crate) chosen: Option<Address>,
    pub(crate) filter: String,
    pub(crate) paused: bool,
    /// Whether the target has.
    pub(crate) ended: bool,
    /// Shown until the next key.
    pub(crate) message: Option<String>,
    /// How many lines of a text lie above the screen.
    pub(crate) scroll: usize,
    /// The height of the list or text when it was last drawn.
    pub(crate) page: u16,
    pub(crate) color: bool,
}

impl ViewState {
    pub(crate) fn visible<'a>(&self, rows: &'a [FindingRow]) -> Vec<&'a FindingRow> {
        rows.iter().filter(|row| row.matches(&self.filter)).collect()
    }

    /// Of the chosen finding, if it is still among `rows`.
    pub(crate) fn position(&self, rows: &[&FindingRow]) -> Option<usize> {
        rows.iter().position(|row| self.chosen.is_none_or(|line| row.lines.contains(&line)))
    }

    pub(crate) fn press(&mut self, key: KeyEvent, rows: &[FindingRow]) -> Option<Action> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Action::Quit);
        }
        match (self.mode, key.code) {
            (ViewMode::Typing, KeyCode::Char(character)) => self.filter.push(character),
            (ViewMode::Typing, KeyCode::Backspace) => _ = self.filter.pop(),
            (ViewMode::Typing, KeyCode::Enter)
            | (
                ViewMode::Detail,
                KeyCode::Esc | KeyCode::Enter | KeyCode::Left | KeyCode::Backspace,
            ) => {
                (self.mode, self.scroll) = (ViewMode::List, 0);
            }
            (_, KeyCode::Esc) => (self.mode, self.filter) = (ViewMode::List, String::new()),
            (ViewMode::List, KeyCode::Enter | KeyCode::Right) => {
                self.step(0, rows);
                self.mode = ViewMode::Detail;
            }
            (_, KeyCode::Char('/' | 'f')) => self.mode = ViewMode::Typing,
            (_, KeyCode::Char('p' | ' ')) => self.paused = !self.paused,
            (_, KeyCode::Char('r')) if !self.ended => {
                self.paused = false;
                return Some(Action::Restart);
            }
            (_, KeyCode::Char('s')) => return Some(Action::Save),
            (_, KeyCode::Char('q')) => return Some(Action::Quit),
            (_, code) => self.step(self.distance(code)?, rows),
        }
        None
    }

    fn distance(&self, key: KeyCode) -> Option<isize> {
        let page = isize::try_from(self.page).ok()?;
        match key {
            KeyCode::Up | KeyCode::Char('k') => Some(-1),
            KeyCode::Down | KeyCode::Char('j') => Some(1),
            KeyCode::PageUp => Some(-page),
            KeyCode::PageDown => Some(page),
            KeyCode::Home | KeyCode::Char('g') => Some(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => Some(isize::MAX),
            _ => None,
        }
    }

    /// Moves through the list, or through the text that stands in its place.
    fn step(&mut self, distance: isize, rows: &[FindingRow]) {
        let rows = self.visible(rows);
        if self.mode == ViewMode::Detail || rows.is_empty() {
            self.scroll = self.scroll.saturating_add_signed(distance);
        } else {
            let target = self.position(&rows).unwrap_or(0).saturating_add_signed(distance);
            self.chosen = rows[target.min(rows.len() - 1)].lines.first().copied();
            self.scroll = 0;
        }
    }
}
