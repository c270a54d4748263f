//! The text report. It fits 100 columns, and reads as well in a bug report as on a terminal.

mod annotation;
mod byte_map;
pub mod finding;
mod layout;
mod line;
pub mod page;
mod runs;
mod table;
#[cfg(test)]
mod tests;

use fsprof_profile::Profile;

use self::page::{CAUTION, FAINT, GOOD, PLAIN, Page, STRONG};
use self::table::{Cell, Column, Table};
use super::terminal::Screen;
use super::words::{cost, counted, counter_facts, no_findings, percent, run_facts, sleep};
use crate::{HotFunction, Report, Status, Subject, ThreadLabels};

/// How many of the hottest are listed.
pub const UNEXPLAINED_SITES: usize = 5;

const INDENT: usize = 4;
/// Unless the reader asks for more: how many findings are listed, and the height of the page past
/// which no further one is drawn in full.
const DEFAULT_TOP: usize = 8;
const SCREEN: usize = 36;
/// Nor is one that costs less than this share of the worst.
const LESSER: f64 = 0.25;
const ROOM_FOR_LINES: usize = 12;
const ANY_ROOM: usize = 1 << 16;

pub fn report(report: &Report, screen: Screen) -> String {
    let (mut page, profile) = (Page::new(screen), report.profile);
    header(&mut page, profile);
    page.skip();
    match report.status {
        Status::Contended => findings(&mut page, report),
        Status::Clean => match no_findings(report) {
            (heading, None) => page.paragraph(0, GOOD, &format!("{heading}.")),
            (heading, Some(more)) => page.paragraph(0, CAUTION, &format!("{heading}. {more}")),
        },
        Status::Inconclusive => {
            page.paragraph(0, CAUTION, "Could not tell whether anything is contended.");
        }
    }
    if let Some(sleep) = sleep(profile).filter(|_| report.status != Status::Clean) {
        page.skip();
        page.paragraph(0, CAUTION, &sleep);
    }
    if report.findings.iter().any(|finding| !finding.changes().is_empty()) {
        page.skip();
        page.paragraph(0, FAINT, "For a patch, save the profile with -o FILE.json, and run: fsprof fix FILE.json | git apply");
    }
    doubts(&mut page, report);
    other_lines(&mut page, report);
    notes(&mut page, profile);
    page.finish()
}

/// The finding at `index` of the report, in full.
pub fn finding(report: &Report, index: usize, screen: Screen) -> String {
    let mut page = Page::new(screen);
    finding::draw(&mut page, report.profile, &report.findings[index], index + 1, ANY_ROOM);
    page.finish()
}

/// The instructions of the `top` first of `functions`.
pub fn annotation(
    profile: &Profile,
    functions: &[HotFunction],
    top: usize,
    screen: Screen,
) -> String {
    let mut page = Page::new(screen);
    header(&mut page, profile);
    for function in functions.iter().take(top) {
        annotation::draw(&mut page, profile, function);
    }
    page.skip();
    if functions.is_empty() {
        page.paragraph(0, CAUTION, "There is no sampled memory access to show.");
    } else if functions.len() > top {
        let others = counted(functions.len() - top, "colder function");
        page.paragraph(0, PLAIN, &format!("And {others}: raise --top to see them."));
    }
    notes(&mut page, profile);
    page.finish()
}

fn header(page: &mut Page, profile: &Profile) {
    page.facts(0, run_facts(profile));
    if profile.run.source.is_hardware() {
        page.facts(0, counter_facts(profile, &profile.totals.counters));
    }
}

fn findings(page: &mut Page, report: &Report) {
    let most = report.top.unwrap_or(DEFAULT_TOP).min(report.findings.len());
    let (shown, lesser) = report.findings.split_at(most);
    if shown.len() > 1 {
        finding::index(page, report.profile, shown);
    }
    let mut drawn = 0;
    for each in shown {
        let is_lesser =
            each.cost.zip(shown[0].cost).is_some_and(|(own, worst)| own < worst * LESSER);
        if report.top.is_none() && drawn > 0 && (is_lesser || page.height() > SCREEN) {
            break;
        }
        drawn += 1;
        let room = if report.top.is_some() { ANY_ROOM } else { ROOM_FOR_LINES };
        finding::draw(page, report.profile, each, drawn, room);
    }
    if lesser.is_empty() && drawn < shown.len() {
        page.skip();
        page.paragraph(0, PLAIN, &format!("--top {} shows every finding in full.", shown.len()));
    } else if !lesser.is_empty() {
        let cost = cost(
            report.profile,
            lesser.iter().filter_map(|it| it.cost).reduce(|sum, cost| sum + cost),
        );
        let (lesser, all) = (counted(lesser.len(), "lesser finding"), report.findings.len());
        page.skip();
        page.paragraph(0, PLAIN, &format!("And {lesser}: {cost}. --top {all} shows them all."));
    }
    if report.hidden > 0 {
        page.skip();
        page.paragraph(
            0,
            PLAIN,
            &format!("The filters hide {}.", counted(report.hidden, "finding")),
        );
    }
}

fn doubts(page: &mut Page, report: &Report) {
    let profile = report.profile;
    if report.doubts.is_empty() {
        return;
    }
    if report.status == Status::Contended {
        page.skip();
        page.paragraph(0, CAUTION, "There may be more.");
    }
    for doubt in &report.doubts {
        page.item(2, (FAINT, "-"), &doubt.to_string());
    }
    let mut table = Table::new([Column::Number("cost"), Column::Name("hottest unexplained code")]);
    for hot in profile.unexplained.iter().take(UNEXPLAINED_SITES) {
        let cost = percent(profile.share(hot.weight));
        table.row([cost.into(), Cell::code("", &profile.code(hot.site))]);
    }
    page.skip();
    table.draw(page, INDENT);
}

fn other_lines(page: &mut Page, report: &Report) {
    let profile = report.profile;
    if !report.other_lines.is_empty() {
        page.skip();
        page.paragraph(0, STRONG, "Sampled lines that are not contended");
    }
    for &each in &report.other_lines {
        let mut title = vec![
            (STRONG, each.verdict.label().to_uppercase()),
            (PLAIN, cost(profile, profile.cost(each.weight))),
        ];
        title.extend(finding::identity(profile, &Subject::of(profile, &[each]), &[each]));
        page.skip();
        page.phrases([0, INDENT], "  ", &title);
        line::describe(page, profile, each);
        line::accesses(page, profile, each, &ThreadLabels::new(profile, &each.accesses));
    }
}

fn notes(page: &mut Page, profile: &Profile) {
    page.skip();
    for note in &profile.notes {
        page.item(0, (FAINT, "Note:"), note);
    }
}
