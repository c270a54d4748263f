//! What the analysis concluded about each piece of contended data.

use serde::{Deserialize, Serialize};

use super::Verdict;

/// The contended lines of one object, array or type, taken together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// At least one, the worst first. They stand for lines that the profile does not hold.
    pub lines: Vec<usize>,
    pub verdict: Verdict,
    /// About how many lines there are in all.
    pub spread: u64,
    /// Over all of them.
    pub samples: u64,
    pub weight: u64,
    /// The share of the run that is lost to handoffs. `None` if the source cannot measure it.
    pub cost: Option<Interval>,
    /// The part of that which the fix recovers.
    pub saving: Option<Interval>,
    /// The layout that won the replay. `None` if none beat today's.
    pub fix: Option<Fix>,
    /// Whether that layout also parts the elements of arrays within an object.
    pub parts_elements: bool,
    /// If threads take alternate elements, the bytes between those of one thread.
    pub stride: Option<u64>,
}

/// A change of layout. [`super::Access::part`] says what it keeps together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fix {
    /// Each element, allocation or variable gets lines of its own.
    PartObjects,
    /// Each group of fields gets lines of its own.
    PartFields,
    /// The fields of part 0 stay in a dense array, and the others leave it.
    MoveOut,
    /// The elements of each thread are put side by side.
    Regroup,
}

/// An estimate, and the range in which the truth is likely to lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Interval {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub const fn exactly(value: f64) -> Self {
        Self { estimate: value, low: value, high: value }
    }

    #[must_use]
    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        self.join(self, |value, _| change(value))
    }

    /// Combines each end with the same end of `other`.
    #[must_use]
    pub fn join(self, other: Self, by: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            estimate: by(self.estimate, other.estimate),
            low: by(self.low, other.low),
            high: by(self.high, other.high),
        }
    }
}

impl std::ops::Mul<f64> for Interval {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self.map(|value| value * factor)
    }
}

impl std::ops::Add for Interval {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.join(other, |one, other| one + other)
    }
}

impl std::iter::Sum for Interval {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| sum + part)
    }
}
