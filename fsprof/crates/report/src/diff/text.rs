//! A comparison as text: the two runs, the score, and a few lines on each problem.

use anstyle::Style;

use super::outcome::{DiffOutcome, Observation};
use super::{Diff, FindingChange};
use crate::render::shorten::shorten;
use crate::render::terminal::Screen;
use crate::render::text::page::{ALARM, CAUTION, FAINT, GOOD, PLAIN, Page, STRONG};
use crate::render::words::{NAME_WIDTH, cost, counted, run_facts, subject};
use crate::{Report, Status};

/// Leaves room for the longest outcome.
const INDENT: usize = 11;
const MAX_FIELDS: usize = 8;

pub fn diff(diff: &Diff, screen: Screen) -> String {
    let mut page = Page::new(screen);
    for (label, report) in ["Before:", "After: "].into_iter().zip(diff.reports) {
        run(&mut page, label, report);
    }
    page.skip();
    page.paragraph(0, STRONG, &score(diff));
    for each in &diff.changes {
        page.skip();
        change(&mut page, each);
    }
    page.skip();
    if diff.hidden > 0 {
        page.paragraph(0, PLAIN, &format!("The filters hide {}.", counted(diff.hidden, "finding")));
    }
    for note in &diff.notes {
        page.item(0, (FAINT, "Note:"), note);
    }
    page.finish()
}

fn run(page: &mut Page, label: &str, report: &Report) {
    page.item(0, (FAINT, label), &run_facts(report.profile).join(" · "));
    if report.status == Status::Inconclusive {
        for doubt in &report.doubts {
            page.item(label.len() + 1, (CAUTION, "Inconclusive."), &doubt.to_string());
        }
    }
}

/// `1 new, 2 fixed.`
fn score(diff: &Diff) -> String {
    let alike = diff.changes.chunk_by(|one, next| one.outcome.name() == next.outcome.name());
    let counts: Vec<_> = alike.map(|it| format!("{} {}", it.len(), it[0].outcome.name())).collect();
    match (counts.is_empty(), diff.hidden) {
        (true, 0) => "Neither run has a finding.".into(),
        (true, _) => "Nothing to show.".into(),
        (false, _) => format!("{}.", counts.join(", ")),
    }
}

fn change(page: &mut Page, change: &FindingChange) {
    let (about, outcome) = (&change.finding.subject, change.outcome);
    let label = format!("{:1$}", outcome.name().to_uppercase(), INDENT - 1);
    let title = format!("{}  {}", subject(about), about.program.unwrap_or_default());
    page.item(0, (style(outcome), &label), &title);
    let [before, after] = change.sides.each_ref().map(side);
    page.phrases([INDENT; 2], " ", &[(PLAIN, before), (STRONG, format!("→ {after}"))]);
    if !change.fields.is_empty() {
        page.item(INDENT, (FAINT, "Fields:"), &fields(change));
    }
    if let Some(reason) = outcome.reason() {
        page.paragraph(INDENT, PLAIN, &reason.to_string());
    }
}

fn side(evidence: &Observation) -> String {
    evidence.findings.first().map_or("not found".into(), |worst| {
        format!("{}, {}", worst.verdict.label(), cost(evidence.report.profile, evidence.cost()))
    })
}

fn fields(change: &FindingChange) -> String {
    let shown = change.fields.iter().take(MAX_FIELDS).map(|field| shorten(field, NAME_WIDTH));
    let others = change.fields.len().saturating_sub(MAX_FIELDS);
    shown.chain((others > 0).then(|| format!("and {others} more"))).collect::<Vec<_>>().join(", ")
}

fn style(outcome: DiffOutcome) -> Style {
    match outcome {
        DiffOutcome::New | DiffOutcome::Worse => ALARM,
        DiffOutcome::Better | DiffOutcome::Fixed => GOOD,
        DiffOutcome::Unsure(_) => CAUTION,
        DiffOutcome::Unchanged => STRONG,
    }
}
