//! A finding's cost over time, as a bar for each step of the run.

use fsprof_profile::Profile;

use crate::render::words::percent;

pub(crate) struct Chart {
    /// Each step's cost, and that as a part of the highest.
    pub(crate) bars: Vec<(String, f64)>,
    pub peak: String,
    /// The length of the run, if that is known.
    pub end: Option<String>,
}

impl Chart {
    /// `None` if there is nothing to draw.
    pub(crate) fn new(profile: &Profile, costs: &[f64]) -> Option<Self> {
        let peak = costs.iter().copied().fold(0.0, f64::max);
        (costs.len() > 1 && peak > 0.0).then(|| Self {
            bars: costs.iter().map(|&cost| (percent(cost), cost / peak)).collect(),
            peak: percent(peak),
            end: profile.seconds().map(|seconds| format!("{seconds:.1} s")),
        })
    }
}
