//! A comparison as JSON. Scripts rely on every name here, and `docs/views.md` describes them.

use std::collections::BTreeSet;

use fsprof_profile::{Source, Verdict};
use serde::Serialize;

use super::Diff;
use super::outcome::{Observation, Reason};
use crate::{Report, Status};

const SCHEMA: u64 = 1;

#[derive(Serialize)]
struct Document<'a> {
    schema: u64,
    before: Run,
    after: Run,
    changes: Vec<Change<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct Run {
    source: Source,
    status: Status,
    duration_s: Option<f64>,
    samples: u64,
}

#[derive(Serialize)]
struct Change<'a> {
    #[serde(rename = "change")]
    outcome: &'static str,
    reason: Option<&'static str>,
    message: Option<String>,
    program: Option<&'a str>,
    symbol: Option<&'a str>,
    #[serde(rename = "type")]
    type_name: Option<&'a str>,
    fields: &'a BTreeSet<&'a str>,
    function: Option<&'a str>,
    before: Option<Side>,
    after: Option<Side>,
}

#[derive(Serialize)]
struct Side {
    verdict: Verdict,
    cost: Option<f64>,
    samples: u64,
}

pub fn diff(diff: &Diff) -> serde_json::Result<Vec<u8>> {
    let [before, after] = diff.reports.map(Run::new);
    let changes = diff.changes.iter().map(Change::new).collect();
    let document = Document { schema: SCHEMA, before, after, changes, notes: &diff.notes };
    let mut bytes = serde_json::to_vec_pretty(&document)?;
    bytes.push(b'\n');
    Ok(bytes)
}

impl Run {
    fn new(report: &Report) -> Self {
        let profile = report.profile;
        Self {
            source: profile.run.source,
            status: report.status,
            duration_s: profile.seconds(),
            samples: profile.totals.samples,
        }
    }
}

impl<'a> Change<'a> {
    fn new(change: &'a super::FindingChange<'a>) -> Self {
        let (subject, reason) = (change.finding.subject, change.outcome.reason());
        let [before, after] = change.sides.each_ref().map(Side::new);
        Self {
            outcome: change.outcome.name(),
            reason: reason.map(Reason::name),
            message: reason.map(|reason| reason.to_string()),
            program: subject.program,
            symbol: subject.symbol,
            type_name: subject.type_name,
            fields: &change.fields,
            function: subject.code.and_then(|code| code.function),
            before,
            after,
        }
    }
}

impl Side {
    fn new(evidence: &Observation) -> Option<Self> {
        let verdict = evidence.findings.first()?.verdict;
        Some(Self { verdict, cost: evidence.cost(), samples: evidence.samples() })
    }
}
