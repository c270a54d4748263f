//! Offsets of which only a part is known.

use fsprof_profile::number::gcd;

/// `offset`, plus an unknown multiple of `stride`. With a stride of 0 it is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StridedOffset {
    pub offset: i64,
    pub(crate) stride: u64,
}

impl StridedOffset {
    pub(crate) const ANY: Self = Self { offset: 0, stride: 1 };

    pub(crate) const fn exactly(offset: i64) -> Self {
        Self { offset, stride: 0 }
    }

    pub(crate) const fn is_exact(self) -> bool {
        self.stride == 0
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { offset: self.offset.wrapping_add(other.offset), ..self.stepping(other.stride) }
    }

    pub(crate) fn times(self, factor: i64) -> Self {
        let stride = self.stride.checked_mul(factor.unsigned_abs()).unwrap_or(1);
        Self { offset: self.offset.wrapping_mul(factor), stride }
    }

    /// The narrowest that covers both.
    pub(crate) fn or(self, other: Self) -> Self {
        self.stepping(other.stride).stepping(self.offset.abs_diff(other.offset))
    }

    /// After `step` has been added any number of times.
    pub(crate) fn stepping(self, step: u64) -> Self {
        Self { stride: gcd(self.stride, step), ..self }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn covers(strided: StridedOffset, value: i64) -> bool {
        value.abs_diff(strided.offset).is_multiple_of(strided.stride)
    }

    fn with_member() -> impl Strategy<Value = (StridedOffset, i64)> {
        (-999..999_i64, 0..99_i64, -9..9_i64).prop_map(|(offset, stride, turns)| {
            (StridedOffset { offset, stride: stride.unsigned_abs() }, offset + stride * turns)
        })
    }

    proptest! {
        #[test]
        fn arithmetic_keeps_every_possible_value(
            (left, a) in with_member(), (right, b) in with_member(), factor in -99..99_i64,
        ) {
            prop_assert!(covers(left.plus(right), a + b));
            prop_assert!(covers(left.times(factor), a * factor));
            prop_assert!(covers(left.or(right), a) && covers(left.or(right), b));
        }
    }
}
