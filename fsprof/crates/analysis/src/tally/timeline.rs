//! Weight over time, in a fixed number of steps that lengthen as the run does.

use super::activity::shift_for;

const STEPS: usize = 32;

/// Times are in slots from the first sample. Most lines are seen once, and need no steps.
#[derive(Clone, Debug, Default)]
pub enum Timeline {
    #[default]
    Empty,
    Once {
        slot: u64,
        weight: u64,
    },
    Steps {
        /// A step is `1 << shift` slots long.
        shift: u32,
        weights: Box<[u64; STEPS]>,
    },
}

impl Timeline {
    pub(crate) fn add(&mut self, slot: u64, weight: u64) {
        match *self {
            Self::Empty => *self = Self::Once { slot, weight },
            Self::Once { slot: first, weight: earlier } => {
                let shift = shift_for(slot, STEPS as u64);
                *self = Self::Steps { shift, weights: Box::new([0; STEPS]) };
                self.add(first, earlier);
                self.add(slot, weight);
            }
            Self::Steps { ref mut shift, ref mut weights } => {
                while slot >> *shift >= STEPS as u64 {
                    let pair = |step: usize| {
                        weights.chunks(2).nth(step).map(|it| it[0].saturating_add(it[1]))
                    };
                    **weights = std::array::from_fn(|step| pair(step).unwrap_or(0));
                    *shift += 1;
                }
                let step = &mut weights[step_of(slot, *shift)];
                *step = step.saturating_add(weight);
            }
        }
    }

    /// That of the step which holds `slot`, if there are steps.
    pub(super) fn weight_at(&self, slot: u64) -> Option<u64> {
        let Self::Steps { shift, weights } = self else { return None };
        weights.get(step_of(slot, *shift)).copied()
    }

    /// The weight in each step up to `last_slot`. Equal arguments give steps of equal length.
    pub(crate) fn steps(&self, last_slot: u64) -> Vec<u64> {
        let mut stretched = self.clone();
        stretched.add(last_slot, 0);
        stretched.add(last_slot, 0);
        match stretched {
            Self::Steps { shift, weights } => weights[..=step_of(last_slot, shift)].to_vec(),
            _ => Vec::new(),
        }
    }
}

fn step_of(slot: u64, shift: u32) -> usize {
    (slot >> shift).try_into().unwrap_or(STEPS - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_lengthen_and_keep_the_weight() {
        let mut timeline = Timeline::default();
        timeline.add(1, 5);
        assert_eq!(timeline.steps(2), [0, 5, 0]);
        timeline.add(3, 7);
        timeline.add(64, 9);
        let steps = timeline.steps(70);
        assert_eq!((steps.len(), steps[0], steps[16]), (18, 12, 9));
    }
}
