//! Says what a profile means, in every output format.
//!
//! A [`Report`] is a pure view of a profile: its findings, their advice in the program's own
//! language, and whether the run can be trusted. [`render`] draws one as text, JSON, HTML or pprof,
//! and [`diff`] compares two. This crate opens no file, and changes no verdict.

#![expect(clippy::missing_errors_doc, reason = "each error says its own cause and cure")]
#![expect(clippy::must_use_candidate, reason = "only fsprof's own crates call this one")]

mod access_totals;
mod advice;
pub mod diff;
mod familiar;
mod field_labels;
mod filter;
mod finding;
mod finding_total;
#[cfg(any(test, feature = "fixture"))]
pub mod fixture;
mod instructions;
pub mod render;
#[cfg(test)]
mod round_trip;
pub(crate) mod spelling;
mod status;
mod subject;
#[cfg(test)]
mod tests;
mod thread_labels;
mod user_code;

use std::cmp::Reverse;

use fsprof_profile::{Line, Profile};

pub(crate) use self::access_totals::AccessTotals;
pub(crate) use self::advice::{Advice, Member, Remedy, Shape};
pub use self::advice::{Change, Declared, TypeChange};
pub(crate) use self::field_labels::FieldLabels;
pub use self::filter::Filter;
pub use self::finding::Finding;
pub use self::finding_total::{FindingTotal, LEAST_UNJUDGED};
pub use self::instructions::HotFunction;
pub(crate) use self::instructions::HotInstruction;
pub use self::spelling::unqualified;
pub use self::status::{Doubt, Status};
pub(crate) use self::subject::Subject;
pub(crate) use self::thread_labels::{ThreadGroup, ThreadLabels};

#[derive(Debug)]
pub struct Report<'a> {
    pub profile: &'a Profile,
    /// Of the whole run, whatever the filter leaves out.
    pub status: Status,
    /// Why contention may have been missed. An inconclusive run has at least one.
    pub doubts: Vec<Doubt>,
    /// The worst first.
    pub findings: Vec<Finding<'a>>,
    /// How many findings the filter left out.
    pub hidden: usize,
    /// How many findings the reader asked for.
    pub top: Option<usize>,
    /// The lines that are not contended, if the filter asks for them; the costliest first.
    pub(crate) other_lines: Vec<&'a Line>,
    /// What fixing all false sharing would save.
    pub saving: FindingTotal,
    /// What contention of any kind costs.
    pub cost: FindingTotal,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, filter: &Filter) -> Self {
        let found = profile.problems.len();
        let doubts = Doubt::all(profile);

        let mut findings: Vec<_> =
            profile.problems.iter().map(|problem| Finding::new(profile, problem)).collect();
        findings.retain(|finding| filter.keeps(&finding.lines, finding.cost.unwrap_or(0.0)));
        let saving = FindingTotal::saving(profile, &findings, filter.mode);
        let cost = FindingTotal::cost(profile, &findings, filter.mode);
        findings.truncate(filter.top.unwrap_or(usize::MAX));

        Self {
            profile,
            status: Status::new(found, &doubts),
            doubts,
            hidden: found - findings.len(),
            top: filter.top,
            findings,
            other_lines: if filter.all { other_lines(profile, filter) } else { Vec::new() },
            saving,
            cost,
        }
    }
}

fn other_lines<'a>(profile: &'a Profile, filter: &Filter) -> Vec<&'a Line> {
    let mut lines: Vec<_> = (profile.lines.iter())
        .filter(|line| !line.verdict.is_contended())
        .filter(|line| filter.keeps(&[line], profile.share(line.weight)))
        .collect();
    lines.sort_by_key(|line| Reverse(line.rank()));
    lines.truncate(filter.top.unwrap_or(usize::MAX));
    lines
}
