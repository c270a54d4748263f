//! Opens a profile of schema 1, which has verdicts on lines, but no problems and no traces.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::validate;
use crate::{Profile, Unjudged, Verdict};

const NOTE: &str = "This profile was saved before fsprof measured handoffs. Its verdicts are as \
    they were then, and its costs and savings rest on its samples alone. Profile again to measure \
    them.";

/// What a profile of schema 1 has in place of a witness.
#[derive(Clone, Copy, Default)]
pub struct Schema1Line {
    /// The part of the line's cost that is false sharing, if it is mixed.
    pub false_share: f64,
    pub displaced_weight: u64,
    /// If it is one of a sweep: its number, stride and weight, and how many lines it covers.
    pub sweep: Option<(usize, [u64; 3])>,
}

/// Makes problems of the lines of such a profile.
pub type Adopt = fn(&mut Profile, &[Schema1Line]);

/// The members that later schemas lack.
#[derive(Deserialize)]
pub(crate) struct Document {
    profile: Extras,
}

#[derive(Deserialize)]
struct Extras {
    lines: Vec<Line>,
    sweeps: Vec<Sweep>,
}

#[derive(Deserialize)]
struct Line {
    false_share: f64,
    displaced_weight: u64,
    sweep: Option<usize>,
}

#[derive(Deserialize)]
struct Sweep {
    stride: u64,
    span: u64,
    weight: u64,
}

pub(crate) fn migrate(
    profile: &mut Profile,
    Document { profile: extras }: &Document,
    adopt: Adopt,
) -> Result<()> {
    let earlier = |&Line { false_share, displaced_weight, sweep }: &Line| {
        validate::share(false_share)?;
        let sweep = sweep.map(|number| {
            let Sweep { stride, span, weight } =
                extras.sweeps.get(number).context("a sweep is missing")?;
            anyhow::Ok((number, [*stride, *weight, span / u64::from(profile.run.line_size)]))
        });
        anyhow::Ok(Schema1Line { false_share, displaced_weight, sweep: sweep.transpose()? })
    };
    let earlier: Vec<_> = extras.lines.iter().map(earlier).collect::<Result<_>>()?;
    adopt(profile, &earlier);

    let undecided = profile.lines.iter().filter(|line| line.verdict == Verdict::TooFewSamples);
    let is_in_kernel = |site: usize| fsprof_common::is_kernel(profile.sites[site].address.0);
    let kernel = profile.unexplained.iter().filter(|hot| is_in_kernel(hot.site));
    profile.totals.unjudged = Unjudged {
        lines: profile.share(undecided.map(|line| line.weight).sum()),
        without_address: profile.share(profile.totals.unexplained_weight),
        kernel: profile.share(kernel.map(|hot| hot.weight).sum()),
    };
    profile.notes.push(NOTE.into());
    validate::profile(profile)
}
