//! Reads the profile back out of a JSON report.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

pub use super::schema_1::{Adopt, Schema1Line};
use super::{schema_1, validate};
use crate::Profile;

/// The version of the JSON report. It rises only if an older fsprof would misread a newer file.
pub const SCHEMA: u64 = 2;

const MAX_BYTES: u64 = 1 << 30;
const UNSOUND: &str = "the profile is damaged, so save it again";
const FOREIGN: &str = "it is neither a saved profile nor a perf.data; \
    make one with `fsprof -o FILE.json` or `perf c2c record`";

#[derive(Deserialize)]
struct SavedHeader {
    schema: Option<u64>,
}

#[derive(Deserialize)]
struct Body {
    profile: Profile,
}

pub fn read(mut input: impl BufRead, adopt: Adopt) -> Result<Profile> {
    // A glance at the start refuses a large file of another kind without reading it.
    let start = input.fill_buf()?;
    ensure!(!start.is_empty(), "it is empty; save a profile with `fsprof -o FILE.json`");
    ensure!(text(start).trim_start().chars().next().is_none_or(|first| first == '{'), FOREIGN);

    let mut bytes = Vec::new();
    let mut input = input.take(MAX_BYTES);
    input.read_to_end(&mut bytes)?;
    ensure!(input.limit() > 0, "a saved profile is smaller than 1 GiB, and this file is not");
    parse(&text(&bytes), adopt)
}

/// UTF-8, or what a byte-order mark says.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

fn parse(text: &str, adopt: Adopt) -> Result<Profile> {
    // The version is read on its own, since a newer profile need not parse as this one does.
    let schema = serde_json::from_str::<SavedHeader>(text).map_err(|error| damaged(&error))?.schema;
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
        schema_1::migrate(&mut profile, &extras, adopt).context(UNSOUND)?;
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
