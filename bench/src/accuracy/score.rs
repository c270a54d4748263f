//! Sums up the rounds of one case.

use super::case::{Answer, Case};
use super::measures::{Comparison, Estimate};
use super::reading::Reading;
use super::round::Round;
use crate::figures::median;

pub(crate) struct Score {
    pub case: Case,
    pub rounds: Vec<Round>,
}

impl Score {
    pub(crate) fn new(case: Case) -> Self {
        Self { case, rounds: Vec::new() }
    }

    pub(crate) fn originals(&self) -> impl Iterator<Item = &Reading> + Clone {
        self.rounds.iter().map(|round| &round.original)
    }

    pub(crate) fn twins(&self) -> impl Iterator<Item = &Reading> {
        self.rounds.iter().filter_map(|round| round.twin.as_ref())
    }

    pub(crate) fn gain(&self) -> Option<f64> {
        median(self.rounds.iter().filter_map(|round| round.gain))
    }

    pub(crate) fn cost(&self) -> f64 {
        self.median_of(|reading| reading.cost)
    }

    pub(crate) fn saving(&self) -> Estimate {
        Estimate {
            low: self.median_of(|reading| reading.saving.low),
            likely: self.median_of(|reading| reading.saving.likely),
            high: self.median_of(|reading| reading.saving.high),
        }
    }

    pub(crate) fn verdict(&self) -> Option<&str> {
        commonest(&self.originals().map(|reading| reading.verdict))
    }

    pub(crate) fn remedy(&self) -> Option<&str> {
        commonest(&self.originals().map(|reading| reading.remedy.as_deref())).flatten()
    }

    /// The median report against the median gain.
    pub(crate) fn typical(&self) -> Option<Comparison> {
        self.compare(self.cost(), self.saving(), self.remedy(), self.gain()?)
    }

    /// Each report against the gain of its own round, when the CPUs most likely lay as it saw them.
    pub(crate) fn runs(&self) -> impl Iterator<Item = Comparison> {
        self.rounds.iter().filter_map(|Round { original, gain, .. }| {
            self.compare(original.cost, original.saving, original.remedy.as_deref(), (*gain)?)
        })
    }

    fn compare(
        &self,
        cost: f64,
        saving: Estimate,
        remedy: Option<&str>,
        gain: f64,
    ) -> Option<Comparison> {
        (self.case.answer != Answer::Sleeping).then(|| Comparison {
            cost,
            saving,
            gain,
            twin_unshares: self.case.twin_unshares(),
            twin_applies_remedy: remedy.map(|remedy| self.case.twin_applies(remedy)),
        })
    }

    fn median_of(&self, part: fn(&Reading) -> f64) -> f64 {
        median(self.originals().map(part)).unwrap_or(0.0)
    }
}

fn commonest<T: PartialEq>(values: &(impl Iterator<Item = T> + Clone)) -> Option<T> {
    values.clone().max_by_key(|value| values.clone().filter(|other| other == value).count())
}

#[cfg(test)]
pub(crate) mod tests {
    use fsprof_tests::Status;

    use super::super::case::Remedy;
    use super::super::measures::AdviceOutcome::{Delivered, FellShort, Untested};
    use super::*;

    /// A score from each round's remedy, saving and gain. Intervals reach 5 points to each side.
    pub(crate) fn score(case: Case, rounds: &[(&str, f64, f64)]) -> Score {
        let round = |&(remedy, likely, gain): &(&str, f64, f64)| Round {
            original: Reading {
                found: (case.answer == Answer::FalseSharing).then_some(true),
                false_alarms: 0,
                status: Status::Contended,
                verdict: "false-sharing",
                remedy: Some(remedy.into()),
                cost: likely,
                saving: Estimate { low: likely - 0.05, likely, high: likely + 0.05 },
            },
            twin: None,
            gain: case.has_twin().then_some(gain),
        };
        Score { case, rounds: rounds.iter().map(round).collect() }
    }

    #[test]
    fn a_run_is_judged_by_its_round_and_a_case_by_its_medians() {
        let rounds = [("move-out", 0.4, 0.0), ("move-out", 0.9, 0.9), ("split", 0.3, 0.4)];
        let score = score(Case::falsely("a.c", &[Remedy::MoveOut]), &rounds);
        let advice: Vec<_> = score.runs().filter_map(|run| run.advice()).collect();
        assert_eq!(advice, [FellShort, Delivered, Untested]);
        let typical = score.typical().map(|typical| (typical.error(), typical.advice()));
        assert_eq!(typical, Some((Some(0.0), Some(Delivered))));
    }

    #[test]
    fn nothing_is_compared_without_a_twin_or_with_one_that_only_waits_less() {
        for case in [Case::innocent("a.c"), Case::sleeping("a.c")] {
            let score = score(case, &[("share-less", 0.1, 0.4)]);
            assert!(score.typical().is_none() && score.runs().next().is_none(), "{case:?}");
        }
    }
}
