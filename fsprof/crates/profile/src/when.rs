//! The parts of a run in which some accesses were seen.

use super::Access;

/// Fewer sightings than this leave steps empty by chance.
const DENSE: u64 = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct When {
    /// 0 if unknown.
    steps: u32,
    sightings: u64,
}

impl When {
    pub fn new(steps: u32, sightings: u64) -> Self {
        Self { steps, sightings }
    }

    /// Traps come in bursts, so they add steps but do not vouch for the gaps.
    pub fn of(access: &Access) -> Self {
        Self::new(access.steps, access.reads.max(access.writes))
    }

    pub fn add(&mut self, other: Self) {
        self.steps |= other.steps;
        self.sightings = self.sightings.saturating_add(other.sightings);
    }

    /// Whether both were seen in one step, or may have been.
    pub fn meets(self, other: Self) -> bool {
        self.steps == 0 || other.steps == 0 || self.steps & other.steps != 0
    }

    /// Whether one of the two was seen often enough to show that the other happened without it.
    pub fn misses(self, other: Self) -> bool {
        !self.meets(other) && self.sightings.max(other.sightings) >= DENSE
    }

    /// The part of its steps that `other` shares; 1 if too little was seen to tell.
    pub fn shared_with(self, other: Self) -> f64 {
        if self.steps == 0 || other.steps == 0 || other.sightings < DENSE {
            return 1.0;
        }
        f64::from((self.steps & other.steps).count_ones()) / f64::from(self.steps.count_ones())
    }

    /// Whether they belong to different phases of the run. Those meet where one turns into the next.
    pub fn is_apart_from(self, other: Self) -> bool {
        const AT_THE_EDGES: f64 = 0.25;
        self.shared_with(other).max(other.shared_with(self)) <= AT_THE_EDGES
    }
}
