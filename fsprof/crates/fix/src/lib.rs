//! Turns the findings of a report into one patch of the user's source. It changes no file.
//!
//! The report says what must change in a layout, as a [`Change`]. This crate finds that declaration,
//! checks that it is still the one that was profiled, and picks a form of the change that keeps the
//! program's behaviour. If it cannot be sure of one, it declines, and says why.
//!
//! | Module | Job |
//! |---|---|
//! | `checkout` | Lists the user's files. No path from a profile is ever opened. |
//! | `source` | Parses one, into a tree and into tokens. |
//! | `edits` | Collects the changes of text, and makes the diff. |
//! | `c`, `rust`, `go`, `java` | Know what is safe in each language. |

#![expect(clippy::missing_errors_doc, reason = "each error says its own cause and cure")]

mod c;
mod checkout;
mod edits;
mod go;
mod java;
mod rust;
mod source;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use fsprof_profile::{Language, Verdict};
use fsprof_report::{Change, Finding, Report};

use self::checkout::Checkout;
use self::edits::Edits;

/// The comments that a patch adds.
const FOR_FIELDS: &str = "Kept apart from the fields before it, to avoid false sharing.";
const FOR_VALUES: &str = "Each one has cache lines of its own, to avoid false sharing.";
const FOR_A_VARIABLE: &str = "Has its own cache line, to avoid false sharing.";

pub struct Options {
    /// The share of the run that a finding must save.
    pub least_saving: f64,
    /// Pairs of a prefix of the profile's paths, and the folder here that stands for it.
    pub prefixes: Vec<(String, PathBuf)>,
}

pub struct Patch {
    /// Empty if no finding has a patch.
    pub diff: Vec<u8>,
    /// For each finding, why it has none.
    pub refusals: Vec<Option<String>>,
}

/// What the module of a language works with.
struct Patcher<'a> {
    checkout: &'a Checkout,
    edits: Edits,
    line_size: u64,
}

/// For the sources below `root`.
pub fn patch(report: &Report, root: &Path, options: &Options) -> Result<Patch> {
    let checkout = Checkout::new(root, &options.prefixes, &report.profile.sources)?;
    let line_size = report.profile.run.line_size.into();
    let (mut accepted, mut diff) = (Vec::new(), Vec::new());
    // Each finding is tried together with those before it, so that the whole is consistent.
    let mut include = |finding: &Finding| -> Result<()> {
        let changes = Change::merged(accepted.iter().chain(changes_of(finding, options)?));
        let whole = apply(&checkout, &changes, line_size)?;
        ensure!(!whole.is_empty(), "its source has the change already: build it and profile again");
        diff = whole;
        accepted = changes;
        Ok(())
    };
    let refusals = report.findings.iter().map(|it| include(it).err().map(|why| format!("{why:#}")));
    Ok(Patch { refusals: refusals.collect(), diff })
}

fn changes_of<'a>(finding: &'a Finding, options: &Options) -> Result<&'a [Change]> {
    match (finding.verdict, finding.saving, finding.changes()) {
        (Verdict::TrueSharing, ..) => bail!("the threads use the same bytes, so no layout helps"),
        (Verdict::Unclear, ..) => bail!("too little was seen of it: profile for longer"),
        (_, Some(saving), _) if saving.estimate < options.least_saving => {
            bail!(
                "it would save only {:.1}%: lower --min-saving to patch it",
                100.0 * saving.estimate
            )
        }
        (_, None, []) => bail!("no other layout would save any time"),
        (.., []) if finding.subject.type_name.is_none() && finding.subject.symbol.is_none() => {
            bail!("its data has no name in the profile: build with debug info")
        }
        (.., []) => bail!("it takes more than a change to one of your declarations"),
        (.., changes) => Ok(changes),
    }
}

fn apply(checkout: &Checkout, changes: &[Change], line_size: u64) -> Result<Vec<u8>> {
    let mut patcher = Patcher { checkout, edits: Edits::default(), line_size };
    for change in changes {
        match change.language() {
            Language::C | Language::Cpp => c::apply(&mut patcher, change)?,
            Language::Rust => rust::apply(&mut patcher, change)?,
            Language::Go => go::apply(&mut patcher, change)?,
            Language::Java => java::apply(&mut patcher, change)?,
            _ => bail!("only C, C++, Rust, Go and Java can be patched"),
        }
    }
    patcher.edits.diff(checkout)
}
