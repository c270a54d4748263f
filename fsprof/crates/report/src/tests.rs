//! How lines become findings, and what the filters and the status make of them.

use fsprof_profile::{Address, DropReason, Language, MemoryMode, Source, Unjudged, Verdict};

use super::fixture::{Fixture, Object};
use super::*;
use crate::render::words::percent;

fn subjects(profile: &Profile, filter: &Filter) -> Vec<String> {
    let name =
        |finding: &Finding| finding.subject.symbol.or(finding.subject.type_name).map(Into::into);
    fixture::report(profile, filter)
        .findings
        .iter()
        .map(|it| name(it).unwrap_or_default())
        .collect()
}

/// The connection, and a cheaper pair of objects on the heap.
fn two_problems() -> Profile {
    let mut fixture = Fixture::connection(Language::C);
    let layout = fixture.layout("struct job", &[("done", 8)]);
    fixture.write("a", Object::heap(0x9000, layout), 0);
    fixture.write("b", Object::heap(0x9020, layout), 0);
    fixture.profile
}

#[test]
fn forty_elements_of_one_array_are_one_finding() {
    let mut fixture = Fixture::new(Language::C);
    let layout = fixture.layout("struct slot", &[("count", 8), ("spare", 24)]);
    for element in 0..40 {
        let slots = Object::global("slots", 0x4000, layout).times(40);
        fixture.write(&format!("worker-{element}"), slots, 32 * element);
    }
    fixture.profile.totals.weight *= 4;
    let report = fixture::report(&fixture.profile, &Filter::default());
    let [finding] = report.findings.as_slice() else { panic!("{:?}", report.findings) };
    assert_eq!(
        (finding.subject.symbol, finding.lines.len(), finding.problem.weight * 2),
        (Some("slots"), 20, fixture.profile.totals.weight)
    );
}

#[test]
fn unnamed_lines_are_gathered_by_their_code() {
    let mut fixture = Fixture::new(Language::C);
    let other_code = fixture.site("elsewhere", 0);
    for address in [0x1000, 0x2000] {
        fixture.write("a", Object { address, ..Object::default() }, 0);
        fixture.read("b", Object { address, ..Object::default() }, 8);
    }
    fixture.write("a", Object { address: 0x3000, ..Object::default() }, 0).site = other_code;
    let report = fixture::report(&fixture.profile, &Filter::default());
    assert_eq!(report.findings.iter().map(|it| it.lines.len()).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn an_object_with_both_kinds_of_line_is_mixed() {
    let mut profile = two_problems();
    profile.lines.push(profile.lines[1].clone());
    profile.lines[2].verdict = Verdict::TrueSharing;
    let report =
        fixture::report(&profile, &Filter { types: vec!["job".into()], ..Filter::default() });
    assert_eq!(report.findings[0].verdict, Verdict::Mixed);
}

#[test]
fn what_is_unclear_or_only_stored_to_is_unjudged() {
    let unjudged = |profile: &Profile, mode| {
        fixture::report(profile, &Filter { mode, ..Filter::default() }).saving.unjudged
    };
    let mut profile = two_problems();
    assert!(unjudged(&profile, None) <= 0.0);
    profile.totals.unjudged = Unjudged { lines: 0.125, without_address: 0.25, kernel: 0.25 };
    let modes = [None, Some(MemoryMode::User), Some(MemoryMode::Kernel)];
    assert_eq!(modes.map(|mode| percent(unjudged(&profile, mode))), ["38%", "12%", "25%"]);

    let mut profile = two_problems();
    profile.lines[1].verdict = Verdict::Unclear;
    assert!(unjudged(&profile, None) > 0.05);
    (profile.lines[1].verdict, profile.lines[1].weight) = (Verdict::FalseSharing, 0);
    (profile.run.source, profile.totals.samples) = (Source::Pebs, 1000);
    assert_eq!(percent(unjudged(&profile, None)), "20%");
}

#[test]
fn hardware_gives_a_line_of_stores_no_cost() {
    let mut profile = two_problems();
    (profile.run.source, profile.lines[1].weight) = (Source::Pebs, 0);
    let report = fixture::report(&profile, &Filter::default());
    assert_eq!((report.findings[1].cost, report.findings[1].saving), (None, None));
}

#[test]
fn filters_select_findings() {
    let mut profile = two_problems();
    // In the kernel's direct map, with five levels of page tables.
    profile.lines[1].address = Address(0xff11_0001_0000_9000);
    let none = Filter::default;
    for (filter, kept) in [
        (none(), &["conn", "struct job"][..]),
        (Filter { top: Some(1), ..none() }, &["conn"]),
        (Filter { min_cost: 0.15, ..none() }, &["conn"]),
        (Filter { types: vec!["job".into()], ..none() }, &["struct job"]),
        (Filter { symbols: vec!["nothing".into(), "con".into()], ..none() }, &["conn"]),
        (Filter { mode: Some(MemoryMode::User), ..none() }, &["conn"]),
        (Filter { mode: Some(MemoryMode::Kernel), ..none() }, &["struct job"]),
    ] {
        assert_eq!(subjects(&profile, &filter), kept, "{filter:?}");
    }
}

#[test]
fn top_does_not_hide_savings_from_the_gate() {
    let profile = two_problems();
    let saving = |top| fixture::report(&profile, &Filter { top, ..Filter::default() }).saving.found;
    assert_eq!(saving(Some(1)), saving(None));
}

#[test]
fn a_run_without_findings_is_clean_only_without_doubts() {
    type Change = fn(&mut Profile);
    let cases: [(Change, _); 8] = [
        (|_| (), None),
        (|it| it.totals.losses = [(DropReason::Sideband, it.totals.samples)].into(), None),
        (|profile| profile.totals.samples = 99, Some(Doubt::TooFewSamples(99))),
        (|profile| profile.totals.never_parallel = true, Some(Doubt::NeverParallel)),
        (|it| it.totals.unjudged.without_address = 0.5, Some(Doubt::Unexplained(0.5))),
        (
            |it| it.totals.losses = [(DropReason::MapFull, it.totals.samples)].into(),
            Some(Doubt::Dropped(0.5)),
        ),
        (
            |it| it.totals.losses = [(DropReason::Throttled, it.totals.samples)].into(),
            Some(Doubt::Throttled(0.5)),
        ),
        (|it| it.totals.unjudged.lines = 1.0, Some(Doubt::Undecided(1.0))),
    ];
    for (change, doubt) in cases {
        let mut profile = Fixture::connection(Language::C).profile;
        profile.lines[0].verdict = Verdict::TakesTurns;
        change(&mut profile);
        let report = fixture::report(&profile, &Filter::default());
        assert_eq!(report.doubts, Vec::from_iter(doubt));
        assert_eq!(
            report.status,
            if doubt.is_some() { Status::Inconclusive } else { Status::Clean }
        );
    }
}
