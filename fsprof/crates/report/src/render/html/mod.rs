//! The HTML report: one file that fetches nothing, and reads well without its script.
//!
//! The types here hold plain text and numbers. The templates make the markup, and all the text that
//! they are given goes through [`HtmlEscaper`].

mod byte_map;
mod card;
mod chart;
mod layout;
mod line;
#[cfg(test)]
mod tests;

use std::fmt;

use askama::Template;
use askama::filters::{Escaper, Html};
use fsprof_profile::Profile;

use self::card::Card;
use super::terminal::safe;
use super::words::{counted, no_findings, percent, place, run_facts};
use crate::{Report, Status};

const STYLE: &str = include_str!("report.css");
const SCRIPT: &str = include_str!("report.js");
const MAX_UNEXPLAINED: usize = 10;

/// Escapes markup, and spells out the characters that would reorder or hide the text around them.
#[derive(Clone, Copy)]
pub(crate) struct HtmlEscaper;

impl Escaper for HtmlEscaper {
    fn write_escaped_str<W: fmt::Write>(&self, out: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(out, &safe(text))
    }
}

#[derive(Template)]
#[template(path = "report.html")]
struct HtmlPage<'a> {
    report: &'a Report<'a>,
    profile: &'a Profile,
    headline: String,
    facts: Vec<String>,
    findings: Vec<Card<'a>>,
    other_lines: Vec<Card<'a>>,
    /// Each a cost, a function and its place.
    unexplained: Vec<[String; 3]>,
}

pub fn report(report: &Report) -> askama::Result<String> {
    let profile = report.profile;
    let findings = report.findings.iter().zip(1..);
    let unexplained = profile.unexplained.iter().take(MAX_UNEXPLAINED).map(|hot| {
        let code = profile.code(hot.site);
        [percent(profile.share(hot.weight)), code.function.unwrap_or_default().into(), place(&code)]
    });
    let document = HtmlPage {
        report,
        profile,
        headline: headline(report),
        facts: run_facts(profile),
        findings: findings
            .map(|(finding, rank)| Card::of_finding(profile, finding, rank))
            .collect(),
        other_lines: report.other_lines.iter().map(|line| Card::of_line(profile, line)).collect(),
        unexplained: unexplained.collect(),
    };
    document.render()
}

fn headline(report: &Report) -> String {
    let found = counted(report.findings.len() + report.hidden, "finding");
    match (report.status, report.saving.found) {
        (Status::Clean, _) => match no_findings(report) {
            (heading, None) => heading.into(),
            (heading, Some(more)) => format!("{heading}. {more}"),
        },
        (Status::Inconclusive, _) => "Could not tell whether anything is contended".into(),
        (Status::Contended, None) => found,
        (Status::Contended, Some(saving)) => {
            let (saving, unit) = (percent(saving), report.profile.cost_unit());
            format!("{found}. Fixing false sharing would save about {saving} of {unit}.")
        }
    }
}
