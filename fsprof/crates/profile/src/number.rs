//! Arithmetic on counts, and lists of numbers.

use anyhow::{Result, ensure};

/// The most that Linux supports.
pub const MAX_CPUS: u32 = 8192;
/// In standard deviations: an interval holds the truth 9 times in 10.
pub const CONFIDENCE: f64 = 1.645;

#[expect(clippy::cast_precision_loss, reason = "no statistic needs more than 52 bits")]
pub fn real(count: u64) -> f64 {
    count as f64
}

/// The nearest count.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub fn whole(number: f64) -> u64 {
    number.round() as u64
}

/// `part / whole`, or 0 if there is no whole.
pub fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// `part / whole`, or 0 if there is no whole.
pub fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { real(part) / real(whole) }
}

pub fn gcd(mut one: u64, mut other: u64) -> u64 {
    while one != 0 {
        (one, other) = (other % one, one);
    }
    other
}

/// Parses `0-3,8`, which is how the kernel lists CPUs and bits.
pub fn ranges(text: &str) -> Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for range in text.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse()?, last.parse()?);
        ensure!(last < MAX_CPUS && numbers.len() < MAX_CPUS as usize, "over {MAX_CPUS} CPUs");
        numbers.extend(first..=last);
    }
    Ok(numbers)
}
