//! One finding: what and how bad, its worst lines, why they are contended, and the fix.

use anstyle::Style;
use fsprof_profile::{Line, Profile, Verdict};

use super::page::{ALARM, CAUTION, COOL, FAINT, GOOD, PLAIN, Page, STRONG};
use super::table::{Cell, Column, Table};
use super::{INDENT, layout, line};
use crate::render::shorten::file_name;
use crate::render::words::{
    abridge, allocations, cost, distinct_lines, explanation, other_lines, percent, place,
    processes, subject, win,
};
use crate::{Advice, Finding, Subject, ThreadLabels};

/// It starts no further cache line once it has taken `room` lines of text.
pub(crate) fn draw(
    page: &mut Page,
    profile: &Profile,
    finding: &Finding,
    number: usize,
    room: usize,
) {
    let thread_labels = ThreadLabels::new(profile, finding.accesses());
    let mut title = vec![
        (STRONG, format!("#{number}")),
        (style(finding.verdict), finding.verdict.label().to_uppercase()),
        (STRONG, cost(profile, finding.cost)),
    ];
    title.extend(identity(profile, &finding.subject, &finding.lines));
    page.skip();
    page.phrases([0, INDENT], "  ", &title);

    lines(page, profile, finding, &thread_labels, page.height() + room);
    let shape = finding.advice.as_ref().and_then(|advice| advice.layout.as_ref());
    if let Some(shape) = shape.filter(|shape| shape.members.len() > 1) {
        page.skip();
        layout::draw(page, shape, profile.run.line_size.into());
    }
    page.skip();
    page.item(INDENT, (STRONG, "Why:"), &abridge(profile, &explanation(profile, finding), finding));
    for allocation in allocations(profile, finding) {
        page.item(INDENT, (STRONG, "Made:"), &allocation);
    }
    if let Some(advice) = &finding.advice {
        fix(page, profile, advice, finding);
    }
    if let Some(saving) = finding.saving {
        page.item(INDENT, (STRONG, "Win:"), &win(profile, saving));
    }
}

/// A row for each finding. It names their processes only if those differ.
pub fn index(page: &mut Page, profile: &Profile, findings: &[Finding]) {
    use Column::{Name, Number};
    let columns = [Number(""), Name("verdict"), Number("cost"), Number("saving"), Name("data")];
    let mut table = Table::new(columns.into_iter().chain([Name("code")]));
    let programs: Vec<_> = findings.iter().map(|it| processes(profile, &it.lines)).collect();
    let differ = programs.iter().any(|it| *it != programs[0]);
    for (index, finding) in findings.iter().enumerate() {
        let share = |share: Option<f64>| share.map_or("·".into(), percent);
        let figures = [
            format!("#{}", index + 1),
            finding.verdict.label().into(),
            share(finding.cost),
            share(finding.saving.map(|saving| saving.estimate)),
        ];
        let program = if differ { format!("  {}", programs[index]) } else { String::new() };
        let data = Cell::new(&subject(&finding.subject), &program);
        let code = finding.subject.code.map(|code| place(&code)).unwrap_or_default();
        table.row(figures.map(Cell::from).into_iter().chain([data, code.into()]));
    }
    table.draw(page, 0);
}

/// The data, the `S` flag of shared memory, and the processes.
pub fn identity(profile: &Profile, about: &Subject, lines: &[&Line]) -> Vec<(Style, String)> {
    let mut parts = vec![(PLAIN, subject(about))];
    parts.extend(lines.iter().any(|line| line.shared_memory).then(|| (CAUTION, "S".into())));
    parts.push((FAINT, processes(profile, lines)));
    parts
}

pub fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::FalseSharing | Verdict::Mixed => ALARM,
        _ => CAUTION,
    }
}

fn lines(
    page: &mut Page,
    profile: &Profile,
    finding: &Finding,
    thread_labels: &ThreadLabels,
    end: usize,
) {
    let mut shown = 0;
    for line in distinct_lines(finding) {
        if shown > 0 && page.height() > end {
            break;
        }
        shown += 1;
        page.skip();
        line::describe(page, profile, line);
        line::draw(page, profile, line, thread_labels);
    }
    if let Some(others) = other_lines(finding, shown) {
        page.skip();
        page.paragraph(INDENT, PLAIN, &others);
    }
}

fn fix(page: &mut Page, profile: &Profile, advice: &Advice, finding: &Finding) {
    const LABEL: &str = "Fix:";
    let indent = INDENT + LABEL.len() + 1;
    page.item(INDENT, (GOOD, LABEL), &abridge(profile, &advice.summary, finding));
    if let Some((file, line)) = &advice.declaration {
        let place = format!("{}:{line}", file_name(file));
        let text =
            if advice.code.is_empty() { format!("Declared at {place}.") } else { place + ":" };
        page.paragraph(indent, FAINT, &text);
    }
    for code in &advice.code {
        page.paragraph(indent + INDENT, COOL, &abridge(profile, code, finding));
    }
}
