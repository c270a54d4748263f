//! Prints the scores of one set: a row for each case, the five measures, and the verdicts.

use std::fmt;

use fsprof_tests::Status;

use super::case::Answer;
use super::measures::{AdviceOutcome, Comparison};
use super::reading::Reading;
use super::score::Score;
use crate::figures::{Table, float, median, percent};

pub(crate) struct Summary<'a>(pub &'a [Score]);

type Total = fn(&[Comparison]) -> String;

const MEASURES: [(&str, Total); 5] = [
    ("Twin at least 10% faster: half of the gain predicted", |all| {
        share(all.iter().filter_map(Comparison::predicts_half_of_notable_gain))
    }),
    ("Twin gains under 3%: promised 5% or more", |all| {
        share(all.iter().filter_map(Comparison::is_false_promise))
    }),
    ("Measured saving inside the interval", inside),
    ("Median error of the estimate", |all| {
        points(median(all.iter().filter_map(Comparison::error)))
    }),
    ("Advice applied: half of the prediction gained", advice),
];

impl Summary<'_> {
    fn cases(&self) -> Table {
        let mut table = Table::new(&[
            "Program", "Found", "Verdict", "Remedy", "Cost", "Saving", "Measured", "Inside",
            "Faults",
        ]);
        self.0.iter().for_each(|score| table.row(cells(score)));
        table
    }

    fn measures(&self) -> Table {
        let cases: Vec<_> = self.0.iter().filter_map(Score::typical).collect();
        let runs: Vec<_> = self.0.iter().flat_map(Score::runs).collect();
        let mut table = Table::new(&["Measure", "Cases", "Runs"]);
        for (measure, total) in MEASURES {
            table.row([measure.into(), total(&cases), total(&runs)]);
        }
        table
    }

    fn verdicts(&self) -> Table {
        let scores = || self.0.iter();
        let found = |answer| {
            let runs = scores().filter(|score| score.case.answer == answer);
            share(runs.flat_map(Score::originals).filter_map(|run| run.found))
        };
        let twins = || scores().flat_map(Score::twins);
        let all = || scores().flat_map(Score::originals).chain(twins());
        let unmeasured = scores().filter(|score| score.typical().is_none());
        let mut table = Table::new(&["Check", "Runs"]);
        for (check, result) in [
            ("False or mixed sharing found", found(Answer::FalseSharing)),
            ("True sharing found, with a saving under 5%", found(Answer::TrueSharing)),
            ("Twins promised 5% or more", share(twins().map(Reading::promises))),
            (
                "Other programs with nothing to gain, promised 5% or more",
                share(unmeasured.flat_map(Score::originals).map(Reading::promises)),
            ),
            ("With a false alarm", share(all().map(|run| run.false_alarms > 0))),
            ("Inconclusive", share(all().map(|run| run.status == Status::Inconclusive))),
        ] {
            table.row([check, &result]);
        }
        table
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}\n{}", self.cases(), self.measures(), self.verdicts())
    }
}

fn cells(score: &Score) -> [String; 9] {
    let saving = score.saving();
    let [low, likely, high] = [saving.low, saving.likely, saving.high].map(percent);
    [
        format!("`{}`", score.case.name()),
        share(score.originals().filter_map(|run| run.found)),
        score.verdict().unwrap_or_default().into(),
        score.remedy().unwrap_or_default().into(),
        percent(score.cost()),
        if saving.high > 0.0 { format!("{likely} ({low} to {high})") } else { likely },
        score.gain().map(percent).unwrap_or_default(),
        share(score.runs().filter_map(|run| run.is_inside())),
        faults(score).join(", "),
    ]
}

/// Why a case counts against a total.
fn faults(score: &Score) -> Vec<&'static str> {
    let typical = score.typical();
    let advice = typical.and_then(|typical| typical.advice());
    let is_foreseen = typical.and_then(|typical| typical.predicts_half_of_notable_gain());
    let is_false_promise = match typical {
        Some(typical) => typical.is_false_promise() == Some(true),
        None => score.originals().any(Reading::promises),
    };
    let faults = [
        (is_foreseen == Some(false), "under half"),
        (is_false_promise, "false promise"),
        (advice == Some(AdviceOutcome::FellShort), "advice fell short"),
        (advice == Some(AdviceOutcome::Untested), "advice untested"),
        (score.twins().any(Reading::promises), "twin promised"),
        (score.originals().chain(score.twins()).any(|run| run.false_alarms > 0), "false alarm"),
    ];
    faults.into_iter().filter_map(|(applies, fault)| applies.then_some(fault)).collect()
}

fn inside(all: &[Comparison]) -> String {
    let inside = share(all.iter().filter_map(Comparison::is_inside));
    let widths: Vec<f64> = all.iter().filter_map(Comparison::width).collect();
    if widths.is_empty() {
        return inside;
    }
    let mean = widths.iter().sum::<f64>() / float(widths.len() as u64);
    format!("{inside}, mean width {}", points(Some(mean)))
}

fn advice(all: &[Comparison]) -> String {
    let count = |outcome| all.iter().filter(|one| one.advice() == Some(outcome)).count();
    let (delivered, untested) = (count(AdviceOutcome::Delivered), count(AdviceOutcome::Untested));
    let applied = delivered + count(AdviceOutcome::FellShort);
    format!("{delivered} of {applied}; {untested} more not applied by the twin")
}

/// How many are true, or nothing if there are none to count.
fn share(outcomes: impl Iterator<Item = bool>) -> String {
    match outcomes.fold((0, 0), |(yes, all), outcome| (yes + usize::from(outcome), all + 1)) {
        (_, 0) => String::new(),
        (yes, all) => format!("{yes} of {all}"),
    }
}

fn points(share: Option<f64>) -> String {
    share.map(|share| format!("{:.1} points", share * 100.0)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::case::{Case, Remedy};
    use super::super::score::tests::score;
    use super::*;

    fn scores() -> [Score; 5] {
        let split = Case::falsely("a.c", &[Remedy::Split]);
        [
            score(split, &[("split", 0.5, 0.52)]),
            score(split, &[("split", 0.1, 0.6)]),
            score(split, &[("pad-elements", 0.4, 0.4)]),
            score(Case::innocent("b.c").with_twin(&[Remedy::Split]), &[("split", 0.3, -1.0)]),
            score(Case::innocent("c.c"), &[("split", 0.3, 0.0)]),
        ]
    }

    #[test]
    fn each_measure_counts_only_the_cases_that_it_applies_to() {
        let cases: Vec<_> = scores().iter().filter_map(Score::typical).collect();
        assert_eq!(
            MEASURES.map(|(_, total)| total(&cases)),
            [
                "2 of 3",
                "1 of 1",
                "2 of 4, mean width 10.0 points",
                "16.0 points",
                "2 of 3; 1 more not applied by the twin"
            ]
        );
    }

    #[test]
    fn a_row_names_its_faults() {
        assert_eq!(
            scores().map(|score| faults(&score).join(", ")),
            [
                "",
                "under half",
                "advice untested",
                "false promise, advice fell short",
                "false promise"
            ]
        );
    }
}
