//! Draws the screen: a heading, the list or one finding, and the keys.

use anstream::adapter::WinconBytes;
use anstyle::Effects;
use fsprof_report::Report;
use fsprof_report::render::terminal::{Screen, safe};
use fsprof_report::render::text;
use fsprof_report::render::words::{counted, run_facts};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Cell, Paragraph, Table, TableState, Wrap};

use super::row::{FindingRow, TREND_WIDTH};
use super::state::{ViewMode, ViewState};

/// `report` is `None` until the first profile has come.
pub(crate) fn screen(
    frame: &mut Frame,
    report: Option<&Report>,
    rows: &[FindingRow],
    state: &mut ViewState,
) {
    let rows = state.visible(rows);
    let position = state.position(&rows);
    if state.mode == ViewMode::Detail && position.is_none() {
        state.mode = ViewMode::List;
    }
    let message = state.message.as_deref().map(|message| safe(message).into_owned());
    let message_lines =
        message.as_ref().map_or(0, |it| textwrap::wrap(it, usize::from(frame.area().width)).len());
    let heights = [2, u16::try_from(message_lines).unwrap_or(0), 1].map(Constraint::Length);
    let [top, body, above_keys, bottom] = frame.area().layout(&Layout::vertical([
        heights[0],
        Constraint::Fill(1),
        heights[1],
        heights[2],
    ]));
    frame.render_widget(heading(report, state), top);
    frame.render_widget(
        Paragraph::new(message.unwrap_or_default()).bold().wrap(Wrap { trim: true }),
        above_keys,
    );
    frame.render_widget(keys(state), bottom);

    state.page = body.height;
    let screen = Screen { color: state.color, ..Screen::plain(body.width.into()) };
    match (report, position) {
        (None, _) => frame.render_widget("Sampling…", body),
        (Some(report), Some(position)) if state.mode == ViewMode::Detail => {
            scrolled(frame, body, &text::finding(report, rows[position].index, screen), state);
        }
        (Some(report), _) if report.findings.is_empty() => {
            scrolled(frame, body, &text::report(report, screen), state);
        }
        _ if rows.is_empty() => frame.render_widget("No finding matches the filter.", body),
        _ => {
            let mut selection = TableState::new().with_selected(position.unwrap_or(0));
            frame.render_stateful_widget(
                list(&rows, body.width, state.color),
                body,
                &mut selection,
            );
        }
    }
}

fn heading(report: Option<&Report>, state: &ViewState) -> Line<'static> {
    let mut flags = vec!["fsprof top".to_owned()];
    flags.extend(state.paused.then(|| "PAUSED".into()));
    flags.extend(state.ended.then(|| "TARGET ENDED".into()));
    let mut facts = Vec::new();
    // Without findings the text report is shown, which has these facts itself.
    if let Some(report) = report.filter(|report| !report.findings.is_empty()) {
        let more = if report.doubts.is_empty() { "" } else { ", maybe more" };
        facts.push(counted(report.findings.len(), "finding") + more);
        facts.extend(run_facts(report.profile));
    }
    let flags =
        flags.into_iter().flat_map(|flag| [format!(" {flag} ").bold().reversed(), " ".into()]);
    flags.chain([safe(&facts.join(" · ")).into_owned().into()]).collect()
}

fn keys(state: &ViewState) -> Line<'static> {
    let pause = ("p", if state.paused { "resume" } else { "pause" });
    let common = [pause, ("s", "save"), ("r", "restart"), ("↑↓", "move")];
    let keys = match state.mode {
        ViewMode::Typing => vec![("Enter", "keep"), ("Esc", "clear")],
        ViewMode::List => {
            [&[("q", "quit"), ("Enter", "details"), ("/", "filter")], &common[..]].concat()
        }
        ViewMode::Detail => [&[("q", "quit"), ("Esc", "back")], &common[..]].concat(),
    };
    let filter = match state.mode {
        ViewMode::Typing => Some(format!("Filter: {}▏  ", safe(&state.filter))),
        ViewMode::List if !state.filter.is_empty() => {
            Some(format!("Filter: {}  ", safe(&state.filter)))
        }
        ViewMode::List | ViewMode::Detail => None,
    };
    let keys = keys.into_iter().flat_map(|(key, verb)| [key.bold(), format!(" {verb}  ").dim()]);
    filter.map(Stylize::bold).into_iter().chain(keys).collect()
}

/// A narrow screen does without the columns that matter least.
fn list<'a>(rows: &[&'a FindingRow], width: u16, color: bool) -> Table<'a> {
    let number = |text: &str| Cell::new(Line::from(text.to_owned()).right_aligned());
    let trend_width = u16::try_from(TREND_WIDTH).unwrap_or(0);
    let processes = rows.iter().map(|row| Span::raw(row.processes.as_str()).width()).max();
    let process_width = u16::try_from(processes.unwrap_or(0)).unwrap_or(u16::MAX).min(width / 4);
    let columns = [
        (0, Constraint::Length(3), number("#")),
        (0, Constraint::Length(5), number("cost")),
        (60, Constraint::Length(6), number("saving")),
        (0, Constraint::Length(13), "verdict".into()),
        (0, Constraint::Fill(1), "data".into()),
        (76, Constraint::Length(process_width), "process".into()),
        (96, Constraint::Length(trend_width), "trend".into()),
    ];
    let fits = columns.each_ref().map(|(least_width, ..)| width >= *least_width);
    let rows = rows.iter().map(|row| {
        let tone = if color { style(text::finding::style(row.verdict)) } else { Style::new() };
        let cells = [
            number(&(row.index + 1).to_string()),
            number(&row.cost),
            number(&row.saving),
            Cell::new(row.verdict.label()).style(tone),
            row.data.as_str().into(),
            row.processes.as_str().into(),
            row.trend.as_str().into(),
        ];
        widgets::Row::new(
            cells.into_iter().zip(fits).filter_map(|(cell, fits)| fits.then_some(cell)),
        )
    });
    let shown = columns.into_iter().filter(|(least_width, ..)| width >= *least_width);
    let (widths, titles): (Vec<_>, Vec<_>) = shown.map(|(_, width, title)| (width, title)).unzip();
    Table::new(rows, widths)
        .header(widgets::Row::new(titles).dim())
        .column_spacing(2)
        .highlight_symbol("▶")
        .row_highlight_style(Modifier::BOLD)
}

/// Draws a text report, which may have colours, from the line that the user has scrolled to.
fn scrolled(frame: &mut Frame, area: Rect, text: &str, state: &mut ViewState) {
    state.scroll = state.scroll.min(text.lines().count().saturating_sub(area.height.into()));
    let lines = text.lines().skip(state.scroll).map(|line| {
        let mut parser = WinconBytes::new();
        parser
            .extract_next(line.as_bytes())
            .map(|(it, text)| Span::styled(text, style(it)))
            .collect()
    });
    frame.render_widget(Paragraph::new(lines.collect::<Vec<Line>>()), area);
}

fn style(style: anstyle::Style) -> Style {
    let mut modifier = Modifier::empty();
    modifier.set(Modifier::BOLD, style.get_effects().contains(Effects::BOLD));
    modifier.set(Modifier::DIM, style.get_effects().contains(Effects::DIMMED));
    let color = match style.get_fg_color() {
        Some(anstyle::Color::Ansi(color)) => Color::Indexed(color as u8),
        _ => Color::Reset,
    };
    Style::new().fg(color).add_modifier(modifier)
}
