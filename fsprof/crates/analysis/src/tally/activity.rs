//! When an access was seen, in a fixed number of steps that lengthen as the run does.

/// Times are in slots from the first sample.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    /// A step is `1 << shift` slots long.
    shift: u32,
    steps: u32,
}

impl Activity {
    pub(crate) fn add(&mut self, slot: u64) {
        self.stretch(slot);
        self.steps |= 1 << (slot >> self.shift);
    }

    /// A bit for each step. Equal arguments give steps of equal length.
    pub(crate) fn steps(mut self, last_slot: u64) -> u32 {
        self.stretch(last_slot);
        self.steps
    }

    fn stretch(&mut self, slot: u64) {
        if self.steps == 0 {
            self.shift = shift_for(slot, u32::BITS.into());
        }
        while slot >> self.shift >= u32::BITS.into() {
            let pair = |step: u32| u32::from(self.steps >> (2 * step) & 3 != 0) << step;
            self.steps = (0..u32::BITS / 2).map(pair).sum();
            self.shift += 1;
        }
    }
}

/// The least shift that brings `slot` below `steps`, which is a power of two.
pub(crate) fn shift_for(slot: u64, steps: u64) -> u32 {
    u64::BITS - (slot / steps).leading_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_lengthen_and_keep_their_place() {
        let mut activity = Activity::default();
        activity.add(1);
        activity.add(9);
        assert_eq!(activity.steps(31), 1 << 1 | 1 << 9);
        activity.add(64);
        assert_eq!(activity.steps(70), 1 << 0 | 1 << 2 | 1 << 16);
        assert_eq!(activity.steps(u64::MAX), 1);
    }
}
