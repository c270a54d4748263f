//! What the text report looks like, and that it fits whatever it is given.

use fsprof_common::counter::{Class, Counter};
use fsprof_profile::{DropReason, Fix, HotSite, Language, Module, OperandName, Source, Verdict};
use textwrap::core::display_width;

use super::*;
use crate::fixture::{Fixture, Object};
use crate::render::words;
use crate::{Filter, fixture};

fn text(profile: &Profile, screen: Screen) -> String {
    report(&crate::fixture::report(profile, &Filter { all: true, ..Filter::default() }), screen)
}

/// A pool of threads on a lock in a library, and long names on the heap.
fn crowded() -> Profile {
    let mut fixture = Fixture::connection(Language::Cpp);
    fixture.profile.totals.weight *= 2;
    fixture.profile.modules.push(Module { path: "/lib/libc.so.6".into(), ..Module::default() });
    let (site, caller) = (fixture.site("pthread_mutex_lock", 1), fixture.site("enqueue", 0));
    let lock = Object::global("queue_lock", 0x5000, fixture.layout("pthread_mutex_t", &[]));
    for worker in 0..12 {
        let access = fixture.write(&format!("worker-{worker}"), lock, 0);
        (access.site, access.caller) = (site, Some(caller));
    }
    let line = &mut fixture.profile.lines[1];
    (line.verdict, line.shared_memory, line.siblings_only) = (Verdict::TrueSharing, true, true);

    let name =
        "engine::detail::Slot<std::pair<std::basic_string<char>, engine::Session<計数>>, 16>";
    let site = fixture.site(&format!("{name}::record(std::chrono::nanoseconds, bool)"), 0);
    let layout = fixture.layout(name, &[("frames_received_since_the_last_keepalive", 8)]);
    fixture.write("io-0", Object::heap(0x9000, layout), 0).site = site;
    fixture.write("io-1", Object::heap(0x9020, layout), 0).traps = 40;
    fixture.profile.notes.push("no debug info for libc.so.6: install libc6-dbg".into());
    fixture.profile
}

#[test]
fn a_connection() {
    insta::assert_snapshot!(text(&Fixture::connection(Language::C).profile, Screen::PLAIN));
}

#[test]
fn a_narrow_terminal() {
    insta::assert_snapshot!(text(&Fixture::connection(Language::C).profile, Screen::plain(56)));
}

#[test]
fn crowds_callers_and_long_names() {
    let all = Filter { top: Some(3), ..Filter::default() };
    insta::assert_snapshot!(report(&fixture::report(&crowded(), &all), Screen::PLAIN));
}

#[test]
fn by_default_lesser_findings_are_only_listed() {
    let text = text(&crowded(), Screen::PLAIN);
    assert!(text.contains("#3  false sharing") && !text.contains("#3  FALSE"), "{text}");
    assert!(text.contains("--top 3 shows every finding in full"), "{text}");
}

#[test]
fn processes_are_called_processes() {
    let mut profile = Fixture::connection(Language::C).profile;
    profile.threads[1].pid += 1;
    let text = text(&profile, Screen::PLAIN);
    assert!(text.contains("process  code") && !text.contains("thread"), "{text}");
}

#[test]
fn hardware_counters_on_long_lines() {
    let mut fixture = Fixture::new(Language::C);
    let run = &mut fixture.profile.run;
    (run.source, run.reports_hitm, run.line_size) = (Source::Pebs, true, 128);
    let ring = fixture.layout("struct ring", &[("head", 8), ("spare", 88), ("tail", 8)]);
    let transfer = Class::NONE.with(Counter::Load).with(Counter::RemoteHitm);
    fixture.write("producer", Object::heap(0x9000, ring), 0).weight = 0;
    fixture.read("consumer", Object::heap(0x9000, ring), 96).counters.add(transfer, 40, 9000);
    fixture.profile.lines[0].counters.add(transfer, 40, 9000);
    fixture.profile.totals.counters = fixture.profile.lines[0].counters.clone();
    insta::assert_snapshot!(text(&fixture.profile, Screen::PLAIN));
}

#[test]
fn thin_sharing() {
    let mut fixture = Fixture::new(Language::C);
    let cells = Object::heap(0x10_0000, fixture.layout("double", &[])).times(1 << 17);
    fixture.write("even", cells, 16);
    fixture.write("odd", cells, 24);
    let mut profile = fixture::judged(&fixture.profile);
    let problem = &mut profile.problems[0];
    (problem.fix, problem.stride, problem.spread) = (Some(Fix::Regroup), Some(16), 16_384);
    insta::assert_snapshot!(text(&profile, Screen::PLAIN));
}

#[test]
fn nothing_contended_differs_from_could_not_tell() {
    let mut fixture = Fixture::connection(Language::C);
    fixture.profile.lines[0].verdict = Verdict::TakesTurns;
    let clean = text(&fixture.profile, Screen::PLAIN);
    let (site, weight) = (fixture.site("interpret", 0), fixture.profile.totals.weight / 2);
    fixture.profile.lines.clear();
    fixture.profile.totals.unjudged.without_address = 0.5;
    fixture.profile.unexplained.push(HotSite { site, samples: 3000, weight });
    insta::assert_snapshot!([clean, text(&fixture.profile, Screen::PLAIN)].join("\n\n"));
}

#[test]
fn a_clean_run_claims_only_what_was_measured() {
    let mut profile = Fixture::new(Language::C).profile;
    profile.totals.unjudged.lines = 0.1;
    assert!(
        text(&profile, Screen::PLAIN).contains("No contention was found. 10% of the run could")
    );
    profile.totals.asleep_on_locks = Some(0.6);
    assert!(text(&profile, Screen::PLAIN).contains("The threads sleep on a lock for about 60%"));
}

#[test]
fn annotated_instructions() {
    let mut profile = Fixture::connection(Language::C).profile;
    profile.sites[0].instruction = Some("mov eax,[rdi]".into());
    profile.sites[1].instruction = Some("mov [rdi+rcx+4],al".into());
    let (type_name, field) = ("struct flex".into(), Some("data[]".into()));
    profile.sites[1].operand = Some(OperandName { type_name, offset: 4, field });
    insta::assert_snapshot!(annotation(&profile, &HotFunction::all(&profile), 9, Screen::PLAIN));
}

#[test]
fn every_width_is_respected() {
    let profile = crowded();
    for width in 40..=100 {
        let text = text(&profile, Screen::plain(width));
        assert!(text.lines().all(|line| display_width(line) <= width), "{width}:\n{text}");
    }
}

#[test]
fn colour_adds_nothing_but_colour() {
    let profile = crowded();
    let coloured = text(&profile, Screen { color: true, ..Screen::PLAIN });
    assert!(coloured.contains('\x1b'));
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), text(&profile, Screen::PLAIN));
}

#[test]
fn many_programs_still_show_their_containers() {
    let mut fixture = Fixture::connection(Language::C);
    fixture.read("third", Object::global("conn", 0x4000, 0), 0);
    let mut profile = fixture.contained("web").profile;
    for (thread, pid) in profile.threads.iter_mut().zip(1..) {
        (thread.pid, thread.program) = (pid, Some(pid.to_string()));
    }
    let processes = |profile: &Profile| words::processes(profile, &[&profile.lines[0]]);
    assert_eq!(processes(&profile), "3 processes in web");
    profile.threads[0].container = None;
    assert_eq!(processes(&profile), "3 processes in web and the host");
}

#[test]
fn lost_news_is_shown_apart_from_dropped_samples() {
    let mut profile = Fixture::connection(Language::C).profile;
    profile.totals.losses = [(DropReason::NoThread, 2), (DropReason::Sideband, 7)].into();
    let facts = run_facts(&profile).join("; ");
    assert!(facts.ends_with("2 dropped (no thread: 2); 7 records of mappings and threads lost"));
}

#[test]
fn refused_recipes_are_shown_and_are_no_dropped_samples() {
    let mut profile = Fixture::connection(Language::C).profile;
    profile.totals.recipe_failures = 3;
    let facts = run_facts(&profile).join("; ");
    assert!(facts.ends_with(" 0 dropped; 3 recipes not installed"), "{facts}");
}
