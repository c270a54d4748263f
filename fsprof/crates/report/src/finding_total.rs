//! Adds up the findings, beside what the run may hide.

use fsprof_profile::number::ratio;
use fsprof_profile::{Basis, MemoryMode, Profile, Unjudged, Verdict};

use super::Finding;

/// Every run has a few samples that cannot be judged. Below this share they go unmentioned.
pub const LEAST_UNJUDGED: f64 = 0.01;

/// Shares of the run, over the findings that the filter keeps, however few of them are shown.
#[derive(Clone, Copy, Debug)]
pub struct FindingTotal {
    /// `None` if no finding has one.
    pub found: Option<f64>,
    /// How much more there may be, in time that could not be judged.
    pub unjudged: f64,
}

impl FindingTotal {
    pub(super) fn saving(
        profile: &Profile,
        findings: &[Finding],
        mode: Option<MemoryMode>,
    ) -> Self {
        let hidden = |finding: &Finding| match finding.verdict {
            Verdict::TrueSharing => None,
            Verdict::Unclear => unmeasured(profile, finding).or(finding.cost),
            _ => unmeasured(profile, finding),
        };
        let found = findings.iter().filter_map(|finding| Some(finding.saving?.estimate));
        Self::new(found, unseen(profile, mode) + findings.iter().filter_map(hidden).sum::<f64>())
    }

    pub(super) fn cost(profile: &Profile, findings: &[Finding], mode: Option<MemoryMode>) -> Self {
        let hidden: f64 = findings.iter().filter_map(|it| unmeasured(profile, it)).sum();
        Self::new(findings.iter().filter_map(|it| it.cost), unseen(profile, mode) + hidden)
    }

    fn new(shares: impl Iterator<Item = f64>, unjudged: f64) -> Self {
        let found = shares.reduce(|sum, share| (sum + share).min(1.0));
        Self { found, unjudged: unjudged.min(1.0) }
    }
}

/// The share of the run that is in no finding, and may be lost to contention.
fn unseen(profile: &Profile, mode: Option<MemoryMode>) -> f64 {
    let Unjudged { lines, without_address, kernel } = profile.totals.unjudged;
    let unjudged = match mode {
        None => lines + without_address,
        Some(MemoryMode::User) => (lines + without_address - kernel).max(0.0),
        Some(MemoryMode::Kernel) => kernel,
    };
    unjudged + profile.totals.share_dropped()
}

/// Hardware gives stores no latency, so only their share of the samples says how much they matter.
fn unmeasured(profile: &Profile, finding: &Finding) -> Option<f64> {
    let is_only_stores =
        profile.run.reports_transfers() && !finding.basis.contains(&Basis::Transfers);
    (finding.cost.is_none() || is_only_stores)
        .then(|| ratio(finding.samples, profile.totals.samples))
}
