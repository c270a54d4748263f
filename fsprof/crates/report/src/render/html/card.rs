//! What the page shows of one finding, or of one line that is not contended.

use fsprof_profile::{Line, Profile, Verdict};

use super::chart::Chart;
use super::layout::Picture;
use super::line::LineView;
use crate::render::words::{
    abridge, allocations, distinct_lines, explanation, other_lines, percent, processes, subject,
    win,
};
use crate::{Advice, Finding, Subject, ThreadLabels};

/// Lines beyond these would make a large page, and tell nothing new.
const MAX_FOLDED_LINES: usize = 12;

#[derive(Default)]
pub(crate) struct Card<'a> {
    /// From 1, for a finding.
    pub(crate) rank: usize,
    pub verdict: Verdict,
    pub title: String,
    /// The names in `title`, however long.
    pub(crate) full_title: String,
    pub processes: String,
    pub(crate) shared_memory: bool,
    pub cost: Option<f64>,
    pub saving: Option<f64>,
    pub lines: Vec<LineView>,
    /// Lines that only show the same fields again.
    pub(crate) folded_lines: Vec<LineView>,
    pub(crate) omitted_lines: Option<String>,
    pub why: Option<String>,
    pub(crate) allocations: Vec<String>,
    pub(crate) fix: Option<FixView<'a>>,
    pub(crate) chart: Option<Chart>,
}

pub(crate) struct FixView<'a> {
    pub(crate) advice: &'a Advice,
    pub summary: String,
    pub(crate) win: Option<String>,
    /// Today's layout, then the proposed one, as far as they are known.
    pub layouts: Vec<Picture<'a>>,
}

impl<'a> Card<'a> {
    pub(crate) fn of_finding(profile: &Profile, finding: &'a Finding, rank: usize) -> Self {
        let mut card = Self {
            rank,
            verdict: finding.verdict,
            cost: finding.cost,
            saving: finding.saving.map(|saving| saving.estimate),
            why: Some(abridge(profile, &explanation(profile, finding), finding)),
            allocations: allocations(profile, finding),
            fix: finding.advice.as_ref().map(|advice| FixView::new(profile, finding, advice)),
            ..Self::titled(profile, &finding.subject, &finding.lines)
        };
        let thread_labels = ThreadLabels::new(profile, finding.accesses());
        card.add_lines(profile, finding, &thread_labels);
        card.chart = Chart::new(profile, &finding.cost_over_time(profile));
        card
    }

    fn add_lines(&mut self, profile: &Profile, finding: &Finding, thread_labels: &ThreadLabels) {
        let shown = distinct_lines(finding);
        let is_shown = |line: &Line| shown.iter().any(|&it| std::ptr::eq(it, line));
        let folded = finding.lines.iter().filter(|line| !is_shown(line)).take(MAX_FOLDED_LINES);
        let view = |line: &&Line| LineView::new(profile, line, thread_labels);
        self.lines = shown.iter().map(view).collect();
        self.folded_lines = folded.map(view).collect();
        self.omitted_lines = other_lines(finding, self.lines.len() + self.folded_lines.len());
    }

    pub(crate) fn of_line(profile: &Profile, line: &Line) -> Self {
        Self {
            verdict: line.verdict,
            cost: profile.cost(line.weight),
            lines: vec![LineView::new(profile, line, &ThreadLabels::new(profile, &line.accesses))],
            ..Self::titled(profile, &Subject::of(profile, &[line]), &[line])
        }
    }

    fn titled(profile: &Profile, about: &Subject, lines: &[&Line]) -> Self {
        let names: Vec<_> =
            about.name().into_iter().chain(about.type_name.map(Into::into)).collect();
        Self {
            title: subject(about),
            full_title: names.join(": "),
            processes: processes(profile, lines),
            shared_memory: lines.iter().any(|line| line.shared_memory),
            ..Self::default()
        }
    }

    /// The class that gives the verdict its colour.
    pub(crate) fn tone(&self) -> &'static str {
        match self.verdict {
            Verdict::FalseSharing | Verdict::Mixed => "curable",
            Verdict::TrueSharing => "inherent",
            _ => "neutral",
        }
    }

    pub(crate) fn cost_text(&self) -> String {
        self.cost.map_or("–".into(), percent)
    }

    pub(crate) fn saving_text(&self) -> String {
        self.saving.map_or("–".into(), percent)
    }
}

impl<'a> FixView<'a> {
    fn new(profile: &Profile, finding: &Finding, advice: &'a Advice) -> Self {
        let shapes = [("Today", &advice.layout), ("Proposed", &advice.proposed)];
        let layouts = shapes.into_iter().filter_map(|(title, shape)| {
            Some(Picture::new(title, shape.as_ref()?, profile.run.line_size.into()))
        });
        Self {
            advice,
            summary: abridge(profile, &advice.summary, finding),
            win: finding.saving.map(|saving| win(profile, saving)),
            layouts: layouts.collect(),
        }
    }
}
