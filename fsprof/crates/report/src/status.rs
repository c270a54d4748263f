//! Tells "nothing is contended" from "could not tell", and says why.

use std::fmt;

use fsprof_profile::{DropReason, Profile, Unjudged};
use serde::Serialize;

/// With fewer, a line that takes a tenth of the time has too few samples for a verdict.
const MIN_SAMPLES: u64 = 100;
/// The share of a run that may go unseen, for any one reason, in a run that is called clean.
const MAX_UNSEEN: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Contended,
    Clean,
    Inconclusive,
}

impl Status {
    pub(super) fn new(findings: usize, doubts: &[Doubt]) -> Self {
        match (findings, doubts) {
            (1.., _) => Self::Contended,
            (0, []) => Self::Clean,
            (0, _) => Self::Inconclusive,
        }
    }
}

/// A reason why contention may have been missed. It displays as sentences with cause and cure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    TooFewSamples(u64),
    NeverParallel,
    /// This share of the weight may have been waiting for memory, at an unknown address.
    Unexplained(f64),
    /// This share of the weight is on lines that were neither watched nor sampled enough.
    Undecided(f64),
    /// This share of the samples could not be counted.
    Dropped(f64),
    /// The same, mostly because the kernel paused the events.
    Throttled(f64),
}

impl Doubt {
    pub(super) fn all(profile: &Profile) -> Vec<Self> {
        let totals = &profile.totals;
        let Unjudged { lines: undecided, without_address: unexplained, .. } = totals.unjudged;
        let dropped = totals.share_dropped();
        let throttled = totals.losses.get(&DropReason::Throttled).copied().unwrap_or(0);
        let loss = if throttled > totals.dropped() / 2 { Self::Throttled } else { Self::Dropped };
        let too_few = totals.samples < MIN_SAMPLES;
        [
            too_few.then_some(Self::TooFewSamples(totals.samples)),
            totals.never_parallel.then_some(Self::NeverParallel),
            (!too_few && unexplained > MAX_UNSEEN).then_some(Self::Unexplained(unexplained)),
            (!too_few && undecided > MAX_UNSEEN).then_some(Self::Undecided(undecided)),
            (dropped > MAX_UNSEEN).then_some(loss(dropped)),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::TooFewSamples(_) => "too-few-samples",
            Self::NeverParallel => "never-parallel",
            Self::Unexplained(_) => "unexplained-time",
            Self::Undecided(_) => "undecided-lines",
            Self::Dropped(_) | Self::Throttled(_) => "dropped-samples",
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TooFewSamples(samples) => write!(
                formatter,
                "Too few samples: {samples}, of the {MIN_SAMPLES} or more that it takes. \
                 Profile for longer while the target is busy, or raise --frequency."
            ),
            Self::NeverParallel => formatter.write_str(
                "Several threads were busy, but hardly ever on different CPUs at once, so \
                 contention may be missed or misjudged. Give the target two or more CPUs that are otherwise idle.",
            ),
            Self::Unexplained(share) => write!(
                formatter,
                "{:.0}% of the time may have gone to memory whose address could not be \
                 recovered. A hardware source (pebs, ibs or spe) would see it.",
                share * 100.0
            ),
            Self::Undecided(share) => write!(
                formatter,
                "{:.0}% of the cost is on lines of which too little was seen to judge. Profile \
                 for longer, on CPUs that are otherwise idle.",
                share * 100.0
            ),
            Self::Throttled(share) => write!(
                formatter,
                "{:.0}% of the samples were dropped, as the kernel paused the events. Raise the \
                 sysctl kernel.perf_event_max_sample_rate, or lower --frequency.",
                share * 100.0
            ),
            Self::Dropped(share) => write!(
                formatter,
                "{:.0}% of the samples were dropped. Lower --frequency, or narrow the target.",
                share * 100.0
            ),
        }
    }
}
