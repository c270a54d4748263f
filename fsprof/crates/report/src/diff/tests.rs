//! What becomes of a problem, for each way in which two runs can differ.

use fsprof_profile::{DataName, Frame, Language, Profile, Source};

use super::*;
use crate::fixture::{Fixture, Object};
use crate::render::terminal::Screen;

/// A run with a fight over `fields` in each object, which is a global if it has a name.
fn run(objects: &[(Option<&'static str>, &str, [&str; 2])]) -> Profile {
    let mut fixture = Fixture::new(Language::C);
    for (&(global, type_name, fields), address) in objects.iter().zip((0x4000..).step_by(0x100)) {
        let layout = fixture.layout(type_name, &fields.map(|field| (field, 8)));
        let object = Object { global, ..Object::heap(address, layout) };
        fixture.write("left", object, 0);
        fixture.read("right", object, 8);
    }
    (fixture.profile.totals.samples, fixture.profile.totals.resolved) = (2000, 1880);
    fixture.profile
}

/// One finding, with a tenth of the time.
fn usual() -> Profile {
    run(&[(Some("stats"), "struct stats", ["hits", "limit"])])
}

fn usual_but(change: impl FnOnce(&mut Profile)) -> Profile {
    let mut profile = usual();
    change(&mut profile);
    profile
}

fn fixed() -> Profile {
    usual_but(|it| it.lines[0].verdict = Verdict::Private)
}

fn costing(percent: u64) -> Profile {
    usual_but(|it| (it.lines[0].weight, it.lines[0].samples) = (2000 * percent, 20 * percent))
}

fn stripped(build_id: &str) -> Profile {
    usual_but(|it| {
        it.lines[0].accesses.iter_mut().for_each(|access| access.name = DataName::default());
        it.sites.iter_mut().for_each(|site| site.frames = vec![Frame::default()]);
        it.modules[0].build_id = Some(build_id.into());
    })
}

fn rename(profile: &mut Profile, program: &str) {
    profile.threads.iter_mut().for_each(|thread| thread.program = Some(program.into()));
}

fn compare<T>(before: &Profile, after: &Profile, filter: &Filter, view: fn(&Diff) -> T) -> T {
    let [before, after] = [before, after].map(|it| crate::fixture::report(it, &Filter::default()));
    view(&Diff::new(&before, &after, filter))
}

/// The name of each outcome, or of its reason.
fn names(diff: &Diff) -> Vec<&'static str> {
    let outcomes = diff.changes.iter().map(|change| change.outcome);
    outcomes.map(|it| it.reason().map_or(it.name(), Reason::name)).collect()
}

fn outcomes(before: &Profile, after: &Profile) -> Vec<&'static str> {
    compare(before, after, &Filter::default(), names)
}

#[test]
fn costs_that_differ_beyond_noise_are_changes() {
    assert_eq!(outcomes(&usual(), &fixed()), ["fixed"]);
    assert_eq!(outcomes(&fixed(), &usual()), ["new"]);
    assert_eq!(outcomes(&costing(40), &costing(10)), ["better"]);
    assert_eq!(outcomes(&costing(10), &costing(40)), ["worse"]);
    assert_eq!(outcomes(&costing(3), &costing(2)), ["unchanged"], "too few samples");
    assert_eq!(outcomes(&costing(90), &costing(80)), ["unchanged"], "too small a difference");
    assert!(outcomes(&fixed(), &fixed()).is_empty());
}

#[test]
fn a_change_between_runs_under_unlike_load_gets_a_note() {
    let notes = |percent, seconds| {
        let (mut before, mut after) = (costing(10), costing(percent));
        (before.run.duration_s, after.run.duration_s) = (1.0, seconds);
        compare(&before, &after, &Filter::default(), |diff| diff.notes.concat())
    };
    assert!(notes(40, 2.0).contains("on an idle machine"));
    assert_eq!(notes(40, 1.1), "");
    assert_eq!(notes(10, 2.0), "", "nothing changed");
}

#[test]
fn a_run_that_may_have_missed_a_problem_does_not_prove_it_gone() {
    let fixed_but = |change: fn(&mut Profile)| {
        let mut profile = fixed();
        change(&mut profile);
        profile
    };
    for (after, reason) in [
        (fixed_but(|it| it.totals.samples = 50), "inconclusive-run"),
        (fixed_but(|it| it.totals.never_parallel = true), "inconclusive-run"),
        (fixed_but(|it| it.lines[0].verdict = Verdict::TooFewSamples), "undecided-lines"),
        (fixed_but(|it| it.lines[0].verdict = Verdict::SameCpu), "undecided-lines"),
        (fixed_but(|it| it.run.source = Source::Pebs), "different-sources"),
    ] {
        assert_eq!(outcomes(&usual(), &after), [reason]);
        assert_eq!(outcomes(&after, &usual()), [reason]);
    }
    let short = fixed_but(|it| it.totals.samples = 120);
    assert_eq!(outcomes(&costing(1), &short), ["within-noise"]);
    let serial = usual_but(|it| it.totals.never_parallel = true);
    assert_eq!(outcomes(&costing(40), &serial), ["inconclusive-run"]);
}

#[test]
fn stores_without_latency_are_compared_by_their_samples() {
    let stores = |samples| {
        usual_but(|it| {
            (it.run.source, it.lines[0].weight, it.lines[0].samples) = (Source::Ibs, 0, samples);
        })
    };
    assert_eq!(outcomes(&stores(800), &stores(200)), ["better"]);
    assert_eq!(outcomes(&stores(210), &stores(200)), ["unchanged"]);
}

#[test]
fn data_is_matched_by_name_and_not_by_address() {
    let (stats, fields) = (Some("stats"), ["hits", "limit"]);
    for (after, expected) in [
        (
            run(&[(Some("other"), "T", ["a", "b"]), (stats, "struct stats", fields)]),
            &["new", "unchanged"][..],
        ),
        (run(&[(stats, "struct padded", ["a", "b"])]), &["unchanged"]),
        (run(&[(None, "struct stats", fields)]), &["unchanged"]),
        (run(&[(None, "stats_t", fields)]), &["unchanged"]),
        (run(&[(stats, "struct stats", ["head", "tail"])]), &["new", "fixed"]),
        (run(&[(None, "struct queue", ["head", "tail"])]), &["new", "fixed"]),
    ] {
        assert_eq!(outcomes(&usual(), &after), expected, "{:?}", after.layouts);
    }
}

#[test]
fn globals_of_one_type_are_told_apart() {
    let [first, second] = ["first", "second"].map(|name| (Some(name), "S", ["a", "b"]));
    assert_eq!(outcomes(&run(&[first, second]), &run(&[second])), ["fixed", "unchanged"]);
}

#[test]
fn a_problem_may_be_one_finding_in_one_run_and_two_in_the_other() {
    let [first, second] = ["first", "second"].map(|name| (Some(name), "S", ["a", "b"]));
    let on_the_heap = run(&[(None, "S", ["a", "b"]); 2]);
    assert_eq!(outcomes(&run(&[first, second]), &on_the_heap), ["unchanged"]);
}

#[test]
fn without_names_only_one_build_can_be_matched() {
    assert_eq!(outcomes(&stripped("aa"), &stripped("aa")), ["unchanged"]);
    assert_eq!(outcomes(&stripped("aa"), &stripped("bb")), ["no-names"; 2]);
    assert_eq!(outcomes(&stripped("aa"), &fixed()), ["fixed"]);
}

#[test]
fn programs_are_told_apart_unless_one_replaces_the_other() {
    assert_eq!(outcomes(&usual(), &usual_but(|it| rename(it, "server-v2"))), ["unchanged"]);
    let elsewhere = usual_but(|it| {
        (it.threads[0].program, it.threads[1].program) = (Some("a".into()), Some("b".into()));
    });
    assert_eq!(outcomes(&usual(), &elsewhere), ["new", "program-absent"]);
}

#[test]
fn a_filter_does_not_make_a_finding_seem_fixed() {
    let filter = |min_cost| Filter { min_cost, ..Filter::default() };
    assert_eq!(compare(&costing(40), &costing(10), &filter(0.2), names), ["better"]);
    assert!(compare(&costing(40), &costing(10), &filter(0.5), names).is_empty());
}

#[test]
fn text_and_json_are_pinned() {
    let before = run(&[(Some("stats"), "S", ["a", "b"]), (None, "Pool\x1b[2J", ["free", "used"])]);
    let mut after = run(&[(Some("stats"), "S", ["a", "b"]), (None, "Queue", ["head", "tail"])]);
    (after.lines[0].verdict, after.lines[0].weight) = (Verdict::TrueSharing, 80_000);
    (after.lines[1].samples, after.lines[1].weight) = (2, 200);
    rename(&mut after, "server-v2");
    let filter = Filter::default();
    insta::assert_snapshot!(
        "text",
        compare(&before, &after, &filter, |it| text::diff(it, Screen::PLAIN))
    );
    let json = compare(&before, &after, &filter, |it| json::diff(it).unwrap());
    insta::assert_snapshot!("json", String::from_utf8(json).unwrap());
}
