//! How often an access was seen, and what it weighs.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amounts {
    /// Of the access surely happening.
    pub(crate) sightings: u32,
    pub samples: u32,
    pub traps: u32,
    /// Samples at a join that this access may have come before.
    pub(crate) suspicions: u32,
    pub weight: u64,
    /// The weight, if each sample stood for itself alone.
    pub latency: u64,
}

impl Amounts {
    pub(crate) fn add(&mut self, more: &Self) {
        self.sightings = self.sightings.saturating_add(more.sightings);
        self.samples = self.samples.saturating_add(more.samples);
        self.traps = self.traps.saturating_add(more.traps);
        self.suspicions = self.suspicions.saturating_add(more.suspicions);
        self.weight = self.weight.saturating_add(more.weight);
        self.latency = self.latency.saturating_add(more.latency);
    }

    /// How often the access was seen, by any means.
    pub(crate) fn seen(&self) -> u64 {
        u64::from(self.sightings) + u64::from(self.traps)
    }
}
