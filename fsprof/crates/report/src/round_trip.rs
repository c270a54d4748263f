//! Saves reports, damages them, and opens them again.

use std::sync::LazyLock;

use fsprof_profile::saved::SCHEMA;
use fsprof_profile::{Language, Profile};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::fixture::{Fixture, Object};
use crate::render::terminal::Screen;
use crate::render::{json, text};
use crate::{Filter, HotFunction, Report, fixture};

fn read(file: &[u8]) -> anyhow::Result<Profile> {
    fsprof_profile::saved::read(file, fsprof_analysis::handoffs::adopt)
}

fn profile() -> Profile {
    let mut fixture = Fixture::connection(Language::C);
    let job = fixture.layout("struct job", &[("done", 8)]);
    for (thread, offset) in [("a", 0), ("b", 8)] {
        fixture.write(thread, Object::global("jobs", 0x5000, job).times(2), offset);
        fixture.write(thread, Object::heap(0x9000 + offset, job), 0);
    }
    fixture::judged(&fixture.profile)
}

fn saved() -> String {
    String::from_utf8(json::report(&Report::new(&profile(), &Filter::default())).unwrap()).unwrap()
}

#[test]
fn a_profile_survives_an_editor() {
    let windows = format!("\u{feff}{}", saved().replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let sorted = serde_json::from_str::<Value>(&saved()).unwrap().to_string();
    for bytes in [saved().into_bytes(), windows.into_bytes(), utf16, sorted.into_bytes()] {
        assert_eq!(read(bytes.as_slice()).unwrap(), profile());
    }
}

#[test]
fn other_files_are_refused_with_the_reason() {
    for (file, reason) in [
        ("", "it is empty"),
        ("\x7fELF", "neither a saved profile nor a perf.data"),
        (r#"{"name": "package"}"#, "neither a saved profile nor a perf.data"),
        (r#"{"profile": [], "schema": 3}"#, "newer fsprof"),
        (&saved()[..900], "cut short"),
        (&saved().replace(r#""site": 1"#, r#""site": 7"#), "refers to site 7"),
    ] {
        let error = format!("{:#}", read(file.as_bytes()).unwrap_err());
        assert!(error.contains(reason), "{error}");
    }
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(values) => values.iter_mut().flat_map(leaves).collect(),
        Value::Object(members) => members.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| json!({"schema": SCHEMA, "profile": profile()}));

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_opens_can_be_drawn_and_controls_no_terminal(
        changes in prop::collection::vec((
            any::<prop::sample::Index>(),
            prop::sample::select(&[0, 1, 2, 8, 63, 4096, 1 << 39, 1 << 62, u64::MAX][..]),
        ), 1..8),
    ) {
        let mut document = DOCUMENT.clone();
        for (which, number) in changes {
            let before = document.clone();
            let mut leaves = leaves(&mut document);
            let leaf = leaves.swap_remove(which.index(leaves.len()));
            *leaf = match leaf.as_str() {
                _ if number == 2 => Value::Null,
                Some(text) if text.starts_with("0x") => format!("{number:#x}").into(),
                Some(_) => "\x1b[2J\r<計>".repeat(20).into(),
                None => number.into(),
            };
            if read(document.to_string().as_bytes()).is_err() {
                document = before;
            }
        }
        let profile = read(document.to_string().as_bytes()).unwrap();
        let report = Report::new(&profile, &Filter { all: true, ..Filter::default() });
        json::report(&report).unwrap();
        let shown = text::report(&report, Screen::plain(40))
            + &text::annotation(&profile, &HotFunction::all(&profile), 9, Screen::PLAIN);
        prop_assert!(!shown.contains(['\x1b', '\r']));
    }
}
