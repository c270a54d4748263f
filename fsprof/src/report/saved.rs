//! Reads the profile back out of a JSON report.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::{schema_1, validate};
use crate::profile::Profile;

/// The version of the JSON report. It rises only if an older fsprof would misread a newer file.
pub const SCHEMA: u64 = 2;

const MAX_BYTES: u64 = 1 << 30;
const UNSOUND: &str = "the profile is damaged, so save it again";
const FOREIGN: &str = "it is neither a saved profile nor a perf.data; \
    make one with `fsprof -o FILE.json` or `perf c2c record`";

#[derive(Deserialize)]
struct Header {
    schema: Option<u64>,
}

#[derive(Deserialize)]
struct Body {
    profile: Profile,
}

pub fn read(mut input: impl BufRead) -> Result<Profile> {
    // A glance at the start refuses a large file of another kind without reading it.
    let start = input.fill_buf()?;
    ensure!(!start.is_empty(), "it is empty; save a profile with `fsprof -o FILE.json`");
    ensure!(text(start).trim_start().chars().next().is_none_or(|first| first == '{'), FOREIGN);

    let mut bytes = Vec::new();
    let mut input = input.take(MAX_BYTES);
    input.read_to_end(&mut bytes)?;
    ensure!(input.limit() > 0, "a saved profile is smaller than 1 GiB, and this file is not");
    parse(&text(&bytes))
}

/// UTF-8, or what a byte-order mark says.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

fn parse(text: &str) -> Result<Profile> {
    // The version is read on its own, since a newer profile need not parse as this one does.
    let schema = serde_json::from_str::<Header>(text).map_err(|error| damaged(&error))?.schema;
    match schema {
        Some(1..=SCHEMA) => {}
        Some(newer) if newer > SCHEMA => bail!(
            "it has schema {newer}, and this fsprof reads up to schema {SCHEMA}; \
             open it with a newer fsprof"
        ),
        _ => bail!(FOREIGN),
    }
    let Body { mut profile } = serde_json::from_str(text).map_err(|error| damaged(&error))?;
    validate::profile(&profile).context(UNSOUND)?;
    if schema == Some(1) {
        let extras = serde_json::from_str(text).map_err(|error| damaged(&error))?;
        schema_1::migrate(&mut profile, &extras).context(UNSOUND)?;
    }
    Ok(profile)
}

fn damaged(error: &serde_json::Error) -> anyhow::Error {
    if error.is_eof() {
        anyhow!("it is cut short at line {}; copy or save it again", error.line())
    } else {
        anyhow!("it is not as fsprof saved it: {error}; use the original, or profile again")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::profile::Language;
    use crate::render::terminal::Screen;
    use crate::render::{json, text};
    use crate::report::fixture::{self, Fixture, Object};
    use crate::report::{Filter, HotFunction, Report};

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
        String::from_utf8(json::report(&Report::new(&profile(), &Filter::default())).unwrap())
            .unwrap()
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

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 256,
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
            let mut document = json!({"schema": SCHEMA, "profile": profile()});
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
                if parse(&document.to_string()).is_err() {
                    document = before;
                }
            }
            let profile = parse(&document.to_string()).unwrap();
            let report = Report::new(&profile, &Filter { all: true, ..Filter::default() });
            json::report(&report).unwrap();
            let shown = text::report(&report, Screen::plain(40))
                + &text::annotation(&profile, &HotFunction::all(&profile), 9, Screen::PLAIN);
            prop_assert!(!shown.contains(['\x1b', '\r']));
        }
    }
}
