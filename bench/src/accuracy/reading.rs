//! What one report says, checked against the answer for its program.

use std::fmt;

use fsprof_tests::{Finding, Report, Status, Verdict};

use super::case::{Answer, Case, Variant};
use super::measures::{Estimate, PROMISE};
use super::testimony::Testimony;
use crate::figures::percent;

#[derive(Clone, Debug)]
pub(crate) struct Reading {
    /// Whether it shows what the program was written to show. `None` if that is nothing.
    pub found: Option<bool>,
    pub false_alarms: usize,
    pub status: Status,
    /// That of the main finding, or else the report's status.
    pub verdict: &'static str,
    /// That of the main finding.
    pub remedy: Option<String>,
    /// Over all findings, as is the saving.
    pub cost: f64,
    pub saving: Estimate,
}

impl Reading {
    pub(crate) fn new(
        report: &Report,
        testimony: &Testimony,
        case: &Case,
        variant: Variant,
    ) -> Self {
        let answer = if variant == Variant::Twin { Answer::Nothing } else { case.answer };
        let findings = || report.findings.iter();
        let is_on_culprit = |finding: &Finding| {
            let mut addresses = report.accesses_of(finding).filter_map(|access| {
                u64::from_str_radix(access.address.strip_prefix("0x")?, 16).ok()
            });
            addresses.any(|address| testimony.blames(address))
                || testimony.blames_type(finding.type_name.as_ref())
        };
        let is_answer = |finding: &&Finding| {
            is_right(&finding.verdict, answer, case.shares_truly) && is_on_culprit(finding)
        };
        // A contended lock also shares the kernel's queue of its waiters, which is no culprit.
        let is_fair = |finding: &&Finding| {
            finding.verdict == Verdict::TrueSharing
                && (case.shares_truly || answer == Answer::TrueSharing)
        };

        let hit = findings().find(is_answer);
        let main = hit.or_else(|| findings().find(|f| is_on_culprit(f))).or(findings().next());
        let savings = findings().filter_map(|finding| finding.saving.as_ref());
        let saving = savings.fold(Estimate::default(), |sum, saving| Estimate {
            low: sum.low + saving.low,
            likely: sum.likely + saving.estimate,
            high: sum.high + saving.high,
        });
        Self {
            found: match answer {
                Answer::FalseSharing => Some(hit.is_some()),
                Answer::TrueSharing => Some(hit.is_some() && saving.likely < PROMISE),
                Answer::Nothing | Answer::Sleeping => None,
            },
            false_alarms: findings().filter(|f| !is_answer(f) && !is_fair(f)).count(),
            status: report.status,
            verdict: main.map_or(status_name(report.status), |main| verdict_name(&main.verdict)),
            remedy: main.and_then(|main| Some(main.advice.as_ref()?.remedy.clone())),
            cost: findings().filter_map(|finding| finding.cost).fold(0.0, |sum, cost| sum + cost),
            saving,
        }
    }

    pub(crate) fn promises(&self) -> bool {
        self.saving.likely >= PROMISE
    }
}

fn is_right(verdict: &Verdict, answer: Answer, shares_truly: bool) -> bool {
    match (answer, verdict) {
        (Answer::TrueSharing, Verdict::TrueSharing)
        | (Answer::FalseSharing, Verdict::FalseSharing) => true,
        (Answer::FalseSharing, Verdict::Mixed) => shares_truly,
        _ => false,
    }
}

fn verdict_name(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::FalseSharing => "false-sharing",
        Verdict::TrueSharing => "true-sharing",
        Verdict::Mixed => "mixed",
        Verdict::Unclear => "unclear",
        Verdict::Uncontended(_) => "other",
    }
}

fn status_name(status: Status) -> &'static str {
    match status {
        Status::Contended => "contended",
        Status::Clean => "clean",
        Status::Inconclusive => "inconclusive",
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cost, saving) = (percent(self.cost), percent(self.saving.likely));
        write!(f, "{}, cost {cost}, saving {saving}", self.verdict)?;
        if self.found == Some(false) {
            write!(f, ", MISSED")?;
        }
        if self.false_alarms > 0 {
            write!(f, ", FALSE ALARMS: {}", self.false_alarms)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Result;

    use super::super::case::Remedy;
    use super::*;

    const FALSELY: Case = Case::falsely("a.c", &[Remedy::Split]);
    const TRULY: Case = Case::truly("a.c");
    const CULPRIT: usize = 0;
    const ELSEWHERE: usize = 1;

    /// A finding's verdict, line and saving. Each costs a quarter of the time.
    type Sketch = (&'static str, usize, Option<f64>);

    fn read(case: Case, variant: Variant, findings: &[Sketch]) -> Result<Reading> {
        let finding = |&(verdict, line, saving): &Sketch| {
            let saving = saving.map_or("null".into(), |likely| {
                let (low, high) = (likely / 2.0, likely * 2.0);
                format!(r#"{{"low": {low}, "estimate": {likely}, "high": {high}}}"#)
            });
            format!(
                r#"{{"verdict": "{verdict}", "lines": [{line}], "cost": 0.25, "saving": {saving},
                    "advice": {{"summary": "", "remedy": "for line {line}"}}}}"#
            )
        };
        let line = |address| {
            format!(
                r#"{{"address": "{address}", "verdict": "mixed", "shared_memory": false,
                    "samples": 1, "accesses": [{{"address": "{address}", "offset": 0, "reads": 1,
                    "writes": 1, "mean_latency": null}}]}}"#
            )
        };
        let report = Report::parse(&format!(
            r#"{{"schema": 1, "source": "timer", "status": "clean", "duration_s": 2,
                "totals": {{"samples": 1, "resolved": 1, "dropped": 0}},
                "findings": [{}], "lines": [{}]}}"#,
            findings.iter().map(finding).collect::<Vec<_>>().join(","),
            ["0x1000", "0x2000"].map(line).join(","),
        ))?;
        Ok(Reading::new(&report, &Testimony::parse("culprit 4096 64")?, &case, variant))
    }

    #[test]
    fn a_case_is_found_by_the_right_verdict_on_its_culprit() -> Result<()> {
        for (case, finding, found, false_alarms) in [
            (FALSELY, ("false-sharing", CULPRIT, Some(0.2)), true, 0),
            (FALSELY, ("false-sharing", ELSEWHERE, Some(0.2)), false, 1),
            (FALSELY, ("mixed", CULPRIT, Some(0.2)), false, 1),
            (FALSELY.and_truly(), ("mixed", CULPRIT, Some(0.2)), true, 0),
            (FALSELY.and_truly(), ("true-sharing", CULPRIT, None), false, 0),
            (TRULY, ("true-sharing", CULPRIT, None), true, 0),
            (TRULY, ("true-sharing", ELSEWHERE, None), false, 0),
            (TRULY, ("true-sharing", CULPRIT, Some(0.05)), false, 0),
            (TRULY, ("mixed", CULPRIT, Some(0.01)), false, 1),
        ] {
            let reading = read(case, Variant::Original, &[finding])?;
            let outcome = (reading.found, reading.false_alarms);
            assert_eq!(outcome, (Some(found), false_alarms), "{case:?}, {finding:?}");
        }
        Ok(())
    }

    #[test]
    fn a_twin_may_show_only_the_true_sharing_that_stays() -> Result<()> {
        let finding = [("true-sharing", CULPRIT, None)];
        assert_eq!(read(TRULY, Variant::Twin, &finding)?.false_alarms, 1);
        assert_eq!(read(FALSELY.and_truly(), Variant::Twin, &finding)?.false_alarms, 0);
        Ok(())
    }

    #[test]
    fn the_prediction_is_the_sum_over_findings_and_the_remedy_is_the_culprit_s() -> Result<()> {
        let findings = [
            ("true-sharing", ELSEWHERE, None),
            ("false-sharing", ELSEWHERE, Some(0.125)),
            ("false-sharing", CULPRIT, Some(0.25)),
        ];
        let reading = read(FALSELY, Variant::Original, &findings)?;
        assert_eq!(reading.saving, Estimate { low: 0.1875, likely: 0.375, high: 0.75 });
        assert!((reading.cost - 0.75).abs() < 1e-9);
        assert_eq!(reading.remedy.as_deref(), Some("for line 0"));
        Ok(())
    }

    #[test]
    fn a_report_without_findings_predicts_nothing() -> Result<()> {
        let reading = read(FALSELY, Variant::Original, &[])?;
        assert_eq!(reading.to_string(), "clean, cost 0%, saving 0%, MISSED");
        Ok(())
    }
}
