//! What the screen shows after each sequence of keys, at any size.

use fsprof_profile::Language;
use fsprof_report::fixture::{Fixture, Object};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode::{self, Char, Down, End, Enter, Esc};

use super::*;

/// `conn`, then a cheaper `queue`.
fn profile() -> Profile {
    let mut fixture = Fixture::connection(Language::C);
    let layout = fixture.layout("struct\x1b[2J", &[("head", 8), ("tail", 8)]);
    fixture.write("producer", Object::global("queue", 0x8000, layout), 0);
    fixture.write("consumer", Object::global("queue", 0x8000, layout), 8);
    fixture.profile.totals.timeline = vec![100; 4];
    fixture.profile.lines[0].timeline = vec![10, 20, 30, 40];
    fixture.profile
}

fn screen(profile: &Profile, state: &mut ViewState, keys: &[KeyCode], size: (u16, u16)) -> String {
    let report = fsprof_report::fixture::report(profile, &Filter::default());
    let rows = FindingRow::all(&report);
    for &key in keys {
        state.press(key.into(), &rows);
    }
    let mut terminal = Terminal::new(TestBackend::new(size.0, size.1)).unwrap();
    terminal.draw(|frame| draw::screen(frame, Some(&report), &rows, state)).unwrap();
    // The test backend cannot print a screen without columns.
    if size.0 == 0 { String::new() } else { terminal.backend().to_string() }
}

fn after(keys: &[KeyCode]) -> String {
    screen(&profile(), &mut ViewState { color: true, ..ViewState::default() }, keys, (100, 12))
}

#[test]
fn the_list_and_a_finding_are_pinned() {
    insta::assert_snapshot!([after(&[]), after(&[Down, Enter])].join("\n"));
}

#[test]
fn a_filter_takes_keys_as_text_until_it_is_kept_or_cleared() {
    let typed = [Char('/'), Char('Q'), Char('u')];
    let filtered = after(&typed);
    assert!(filtered.contains("queue") && !filtered.contains("conn"), "{filtered}");
    assert!(after(&[&typed[..], &[Enter, Enter]].concat()).contains("#2  FALSE SHARING"));
    assert_eq!(after(&[&typed[..], &[Esc]].concat()), after(&[]));
    assert!(after(&[Char('/'), Char('!'), Enter, Enter]).contains("No finding matches"));
}

#[test]
fn the_choice_follows_a_finding_whose_rank_changes() {
    let (mut profile, mut state) = (profile(), ViewState::default());
    screen(&profile, &mut state, &[Down, Enter], (100, 12));
    profile.lines[1].weight *= 4;
    let shown = screen(&profile, &mut state, &[], (100, 12));
    assert!(shown.contains("#1  FALSE SHARING  39% of CPU time  queue"), "{shown}");
}

#[test]
fn scrolling_stops_at_the_last_line() {
    let shown = after(&[Enter, End, Down]);
    assert!(shown.lines().nth(10).is_some_and(|line| line.contains("Win:")), "{shown}");
}

#[test]
fn any_size_will_do() {
    for size in [(0, 0), (1, 1), (3, 2), (20, 4), (59, 5), (300, 90)] {
        for keys in [&[][..], &[Enter, End], &[Char('/'), Char('界')]] {
            let mut state =
                ViewState { message: Some("Saved a file".into()), ..ViewState::default() };
            let shown = screen(&profile(), &mut state, keys, size);
            assert!(size.0 < 20 || shown.contains("fsprof top"), "{shown}");
        }
    }
}

#[test]
fn a_container_is_named_with_both_pids_and_can_be_searched_for() {
    let profile = Fixture::connection(Language::C).contained("web").profile;
    for keys in [&[Char('/'), Char('w'), Char('e'), Char('b')][..], &[Enter]] {
        let shown = screen(&profile, &mut ViewState::default(), keys, (120, 12));
        assert!(shown.contains("server[4112] in web (pid 1)"), "{shown}");
    }
}
