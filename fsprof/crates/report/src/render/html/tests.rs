//! What the page says, and that a program's text stays text in it.

use fsprof_profile::{Language, Verdict};

use super::*;
use crate::Filter;
use crate::fixture::{Fixture, Object};

fn page(profile: &Profile) -> String {
    report(&crate::fixture::report(profile, &Filter { all: true, ..Filter::default() })).unwrap()
}

#[test]
fn a_finding_has_its_cost_code_chart_and_fix() {
    let mut profile = Fixture::connection(Language::C).profile;
    (profile.totals.timeline, profile.lines[0].timeline) = (vec![100, 100], vec![10, 30]);
    let page = page(&profile);
    for part in ["<b>20%</b>", "main.c:101", "at most 29%", "_Alignas(64)", "Today", "Proposed"] {
        assert!(page.contains(part), "no {part} in {page}");
    }
}

#[test]
fn nothing_contended_differs_from_could_not_tell() {
    let mut profile = Fixture::connection(Language::C).profile;
    profile.lines[0].verdict = Verdict::TakesTurns;
    assert!(page(&profile).contains("<h1>Nothing is contended</h1>"));
    profile.totals.samples = 9;
    let page = page(&profile);
    assert!(page.contains("<h1>Could not tell") && page.contains("Too few samples: 9"), "{page}");
}

#[test]
fn names_bring_neither_markup_nor_controls() {
    const NAME: &str = "\"'><q>\u{202e}\x1b";
    let mut fixture = Fixture::new(Language::Cpp);
    let object = Object::global(NAME, 0x4000, fixture.layout(NAME, &[(NAME, 8), ("plain", 8)]));
    fixture.write(NAME, object, 0).site = fixture.site(NAME, 0);
    fixture.read("reader", object, 8);
    fixture.profile.notes.push(NAME.into());
    let page = page(&fixture.profile);
    assert!(page.contains("&#34;&#39;&#62;&#60;q&#62;\\u{202e}\\u{1b}"), "{page}");
    assert!(!page.contains("<q") && !page.contains(['\u{202e}', '\x1b']), "{page}");
}

#[test]
fn a_container_is_named_with_both_pids() {
    let page = page(&Fixture::connection(Language::C).contained("web").profile);
    assert!(page.contains("server[4112] in web (pid 1)"), "{page}");
}
