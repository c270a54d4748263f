//! Decides what became of one problem between two runs.

use std::fmt;

use fsprof_profile::number::{CONFIDENCE, ratio, real};
use fsprof_profile::{Interval, Line};

use crate::{Doubt, Finding, Report};

/// A run that has none of something can still have been due so many samples, once in 20.
const MISSED_BY_CHANCE: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DiffOutcome {
    New,
    Worse,
    Better,
    Fixed,
    Unchanged,
    Unsure(Reason),
}

/// Why two runs do not show what became of a problem.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reason {
    /// The run in which it costs less, or nothing, may have missed it.
    Doubt(Doubt),
    WithinNoise,
    Undecided,
    ProgramAbsent,
    Nameless,
    OtherSource,
}

/// What one run saw of a problem.
pub(crate) struct Observation<'a> {
    pub report: &'a Report<'a>,
    /// The worst first.
    pub findings: Vec<&'a Finding<'a>>,
    /// Lines of the same data, on which the run gave contention no chance to show.
    pub(crate) undecided: Vec<&'a Line>,
}

/// What shares are taken of.
#[derive(Clone, Copy)]
enum Scale {
    Cost,
    /// For a problem of stores alone, to which hardware gives no cost.
    Samples,
}

/// A cost has changed if its two intervals do not meet.
pub(crate) fn judge(before: &Observation, after: &Observation) -> DiffOutcome {
    if before.is_hardware() != after.is_hardware() {
        return DiffOutcome::Unsure(Reason::OtherSource);
    }
    let mut findings = before.findings.iter().chain(&after.findings);
    let scale = if findings.all(|it| it.cost.is_some()) { Scale::Cost } else { Scale::Samples };
    let fell = after.findings.is_empty()
        || !before.findings.is_empty()
            && after.share(scale).estimate < before.share(scale).estimate;
    let (dear, cheap) = if fell { (before, after) } else { (after, before) };

    // The cheaper run is charged with all that it may have overlooked.
    let missed = ratio(MISSED_BY_CHANCE, cheap.report.profile.totals.samples);
    let room = dear.share(scale).low - cheap.share(scale).high - missed;
    let is_apart =
        room > cheap.undecided_share(scale).max(cheap.report.profile.totals.unjudged.lines);

    if cheap.findings.is_empty() {
        match cheap.report.doubts.first() {
            Some(&doubt) => DiffOutcome::Unsure(Reason::Doubt(doubt)),
            None if room <= 0.0 => DiffOutcome::Unsure(Reason::WithinNoise),
            None if !is_apart => DiffOutcome::Unsure(Reason::Undecided),
            None if fell => DiffOutcome::Fixed,
            None => DiffOutcome::New,
        }
    } else if is_apart {
        match cheap.doubt_beyond(dear) {
            Some(doubt) => DiffOutcome::Unsure(Reason::Doubt(doubt)),
            None if fell => DiffOutcome::Better,
            None => DiffOutcome::Worse,
        }
    } else {
        DiffOutcome::Unchanged
    }
}

impl Observation<'_> {
    /// `None` if there is no finding, or the source cannot measure it.
    pub(crate) fn cost(&self) -> Option<f64> {
        self.findings.iter().filter_map(|finding| finding.cost).reduce(|sum, cost| sum + cost)
    }

    pub(crate) fn samples(&self) -> u64 {
        self.findings.iter().map(|finding| finding.samples).sum()
    }

    fn is_hardware(&self) -> bool {
        self.report.profile.run.source.is_hardware()
    }

    fn share(&self, scale: Scale) -> Interval {
        match scale {
            Scale::Cost => self.findings.iter().filter_map(|it| it.problem.cost).sum(),
            Scale::Samples => {
                let (estimate, all) = (real(self.samples()), self.report.profile.totals.samples);
                let error = CONFIDENCE * estimate.sqrt();
                Interval { estimate, low: estimate - error, high: estimate + error } * ratio(1, all)
            }
        }
    }

    fn undecided_share(&self, scale: Scale) -> f64 {
        let (profile, lines) = (self.report.profile, self.undecided.iter());
        match scale {
            Scale::Cost => profile.share(lines.map(|line| line.weight).sum()),
            Scale::Samples => ratio(lines.map(|line| line.samples).sum(), profile.totals.samples),
        }
    }

    /// A doubt that both runs have does not explain a difference between them.
    fn doubt_beyond(&self, other: &Self) -> Option<Doubt> {
        let is_shared =
            |doubt: &Doubt| other.report.doubts.iter().any(|it| it.name() == doubt.name());
        self.report.doubts.iter().copied().find(|doubt| !is_shared(doubt))
    }
}

impl DiffOutcome {
    /// Its place in a list: bad news comes first.
    pub(crate) fn order(self) -> usize {
        match self {
            Self::New => 0,
            Self::Worse => 1,
            Self::Better => 2,
            Self::Fixed => 3,
            Self::Unsure(_) => 4,
            Self::Unchanged => 5,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Worse => "worse",
            Self::Better => "better",
            Self::Fixed => "fixed",
            Self::Unsure(_) => "unsure",
            Self::Unchanged => "unchanged",
        }
    }

    pub(crate) fn reason(self) -> Option<Reason> {
        if let Self::Unsure(reason) = self { Some(reason) } else { None }
    }
}

impl Reason {
    /// Its name in JSON.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Doubt(_) => "inconclusive-run",
            Self::WithinNoise => "within-noise",
            Self::Undecided => "undecided-lines",
            Self::ProgramAbsent => "program-absent",
            Self::Nameless => "no-names",
            Self::OtherSource => "different-sources",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Doubt(doubt) => return write!(formatter, "One run may have missed it. {doubt}"),
            Self::WithinNoise => {
                "Only one run found it, with a cost that may be too small for the other to \
                 show. Profile for longer, or raise --frequency."
            }
            Self::Undecided => {
                "The data is hot in both runs, but in one its threads did not run side by side, or \
                 had too few samples to judge. Profile for longer, on CPUs that are otherwise idle."
            }
            Self::ProgramAbsent => {
                "Its program was not sampled in the later run. Profile the same work in both."
            }
            Self::Nameless => {
                "Each run has a finding that the other lacks, and there are no names to show \
                 whether they are one. Build with -g, and do not strip."
            }
            Self::OtherSource => {
                "One run measured CPU time and the other load latency. Give both the same --source."
            }
        })
    }
}
