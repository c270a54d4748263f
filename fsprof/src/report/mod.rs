//! What a profile means: its findings, their advice, and whether the run can be trusted.
//!
//! A [`Report`] is a pure view of a [`Profile`], and every output is drawn from one.

mod advice;
mod cast;
mod filter;
mod finding;
#[cfg(test)]
pub mod fixture;
mod instructions;
mod labels;
mod lookup;
pub mod saved;
mod schema_1;
pub mod spelling;
mod stake;
mod status;
#[cfg(test)]
mod tests;
mod usage;
mod validate;

use std::cmp::Reverse;

pub use self::advice::{Advice, Member, Remedy, Shape};
pub use self::cast::{Cast, Threads};
pub use self::filter::{Filter, Mode};
pub use self::finding::{Finding, Subject};
pub use self::instructions::{HotFunction, Instruction};
pub use self::labels::Labels;
pub use self::lookup::Code;
pub use self::stake::{LEAST_UNJUDGED, Stake};
pub use self::status::{Doubt, MIN_SAMPLES, Status};
pub use self::usage::Usage;
use crate::profile::{Line, Profile};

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
    pub other_lines: Vec<&'a Line>,
    /// What fixing all false sharing would save.
    pub saving: Stake,
    /// What contention of any kind costs.
    pub cost: Stake,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, filter: &Filter) -> Self {
        let found = profile.problems.len();
        let doubts = Doubt::all(profile);

        let mut findings: Vec<_> =
            profile.problems.iter().map(|problem| Finding::new(profile, problem)).collect();
        findings.retain(|finding| filter.keeps(&finding.lines, finding.cost.unwrap_or(0.0)));
        let saving = Stake::saving(profile, &findings, filter.mode);
        let cost = Stake::cost(profile, &findings, filter.mode);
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
