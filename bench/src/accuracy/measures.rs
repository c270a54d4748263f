//! The five measures, each as a judgement of one prediction against one measured gain.
//!
//! A judgement is `None` where its measure does not apply.

/// A twin that is this many times as fast must have been predicted.
const NOTABLE_SPEED_UP: f64 = 1.1;
/// A twin that gains less has gained nothing.
const NEGLIGIBLE_GAIN: f64 = 0.03;
/// A prediction of this much is a promise.
pub(crate) const PROMISE: f64 = 0.05;

/// Shares of the time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Estimate {
    pub low: f64,
    pub likely: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AdviceOutcome {
    Delivered,
    FellShort,
    /// The twin makes another change, so it says nothing about the advice.
    Untested,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Comparison {
    pub cost: f64,
    pub saving: Estimate,
    /// Negative if the twin is slower.
    pub gain: f64,
    pub twin_unshares: bool,
    /// `None` if the report gives no advice.
    pub twin_applies_remedy: Option<bool>,
}

impl Comparison {
    /// Unsharing removes all contention, and a new layout only the false part.
    fn predicted(&self) -> f64 {
        if self.twin_unshares { self.cost } else { self.saving.likely }
    }

    /// A twin that is slower has saved nothing.
    fn saved(&self) -> f64 {
        self.gain.max(0.0)
    }

    /// Rightly predicting nothing is easy, and would flatter the error and the intervals.
    fn has_stakes(&self) -> bool {
        self.predicted() > 0.0 || self.gain >= NEGLIGIBLE_GAIN
    }

    pub(crate) fn predicts_half_of_notable_gain(&self) -> Option<bool> {
        let is_notable = self.gain >= 1.0 - 1.0 / NOTABLE_SPEED_UP;
        is_notable.then(|| self.predicted() >= self.gain / 2.0)
    }

    pub(crate) fn is_false_promise(&self) -> Option<bool> {
        (self.gain < NEGLIGIBLE_GAIN).then(|| self.predicted().max(self.saving.likely) >= PROMISE)
    }

    /// The cost has no interval, so this does not apply to a twin that unshares.
    pub(crate) fn is_inside(&self) -> Option<bool> {
        let Estimate { low, high, .. } = self.saving;
        (self.has_stakes() && !self.twin_unshares).then(|| (low..=high).contains(&self.saved()))
    }

    /// A missing interval is not a narrow one.
    pub(crate) fn width(&self) -> Option<f64> {
        let Estimate { low, high, .. } = self.saving;
        (self.is_inside().is_some() && high > 0.0).then_some(high - low)
    }

    pub(crate) fn error(&self) -> Option<f64> {
        self.has_stakes().then(|| (self.predicted() - self.saved()).abs())
    }

    pub(crate) fn advice(&self) -> Option<AdviceOutcome> {
        if !self.twin_applies_remedy? {
            return Some(AdviceOutcome::Untested);
        }
        let is_delivered = self.gain >= self.predicted() / 2.0;
        let outcome =
            if is_delivered { AdviceOutcome::Delivered } else { AdviceOutcome::FellShort };
        (self.predicted() > 0.0).then_some(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The interval reaches half of the estimate to each side.
    fn padding(likely: f64, gain: f64) -> Comparison {
        let saving = Estimate { low: likely * 0.5, likely, high: likely * 1.5 };
        let twin_applies_remedy = Some(true);
        Comparison { cost: 0.9, saving, gain, twin_unshares: false, twin_applies_remedy }
    }

    fn unsharing(cost: f64, gain: f64) -> Comparison {
        Comparison { cost, twin_unshares: true, ..padding(0.0, gain) }
    }

    #[test]
    fn half_of_the_gain_of_a_twin_that_is_a_tenth_faster_must_be_predicted() {
        assert_eq!(padding(0.0, 0.09).predicts_half_of_notable_gain(), None);
        assert_eq!(padding(0.0, 0.092).predicts_half_of_notable_gain(), Some(false));
        assert_eq!(padding(0.24, 0.5).predicts_half_of_notable_gain(), Some(false));
        assert_eq!(padding(0.25, 0.5).predicts_half_of_notable_gain(), Some(true));
        assert_eq!(unsharing(0.25, 0.5).predicts_half_of_notable_gain(), Some(true));
    }

    #[test]
    fn a_promise_is_false_if_the_twin_gains_nothing() {
        assert_eq!(padding(0.5, 0.03).is_false_promise(), None);
        assert_eq!(padding(0.05, 0.029).is_false_promise(), Some(true));
        assert_eq!(padding(0.049, -6.0).is_false_promise(), Some(false));
        assert_eq!(unsharing(0.47, 0.0).is_false_promise(), Some(true));
        let saves_without_cost = Comparison { cost: 0.0, twin_unshares: true, ..padding(0.1, 0.0) };
        assert_eq!(saves_without_cost.is_false_promise(), Some(true));
    }

    #[test]
    fn a_miss_is_outside_and_has_no_width() {
        let judge = |it: Comparison| (it.is_inside(), it.width(), it.error());
        assert_eq!(judge(padding(0.5, 0.75)), (Some(true), Some(0.5), Some(0.25)));
        assert_eq!(judge(padding(0.5, 0.125)), (Some(false), Some(0.5), Some(0.375)));
        assert_eq!(judge(padding(0.0, 0.5)), (Some(false), None, Some(0.5)));
        assert_eq!(judge(padding(0.0, 0.01)), (None, None, None));
        assert_eq!(judge(unsharing(0.75, 0.5)), (None, None, Some(0.25)));
    }

    #[test]
    fn a_slower_twin_has_saved_nothing() {
        let saving = Estimate { low: 0.0, likely: 0.02, high: 0.04 };
        let slower = Comparison { saving, ..padding(0.0, -6.0) };
        assert_eq!((slower.is_inside(), slower.error()), (Some(true), Some(0.02)));
    }

    #[test]
    fn only_advice_that_the_twin_applies_can_deliver() {
        assert_eq!(padding(0.5, 0.25).advice(), Some(AdviceOutcome::Delivered));
        assert_eq!(padding(0.5, 0.24).advice(), Some(AdviceOutcome::FellShort));
        assert_eq!(unsharing(0.5, 0.24).advice(), Some(AdviceOutcome::FellShort));
        assert_eq!(padding(0.0, 0.5).advice(), None);
        let with = |twin_applies_remedy| Comparison { twin_applies_remedy, ..padding(0.5, 0.5) };
        assert_eq!(with(Some(false)).advice(), Some(AdviceOutcome::Untested));
        assert_eq!(with(None).advice(), None);
    }
}
