//! Parses the percentages and times that options take.

use std::time::Duration;

/// Parses a percentage into a fraction of 1.
pub(crate) fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .map(|percent| percent / 100.0)
        .ok_or("expected a percentage from 0 to 100, such as 5 or 0.5")
}

/// Seconds, or a number with a unit.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = delay(text).ok().filter(|it| !it.is_zero());
    time.ok_or("expected a time above zero, such as 10, 2.5, 90s or 5m")
}

/// The same, but it may be zero.
pub(crate) fn delay(text: &str) -> Result<Duration, &'static str> {
    const A_CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.filter(|it| *it <= A_CENTURY).ok_or("expected a time, such as 10, 2.5, 90s or 5m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_become_fractions() {
        assert_eq!(
            ["5", "5%", "0.5", "0", "100"].map(share),
            [0.05, 0.05, 0.005, 0.0, 1.0].map(Ok)
        );
        for bad in ["", "abc", "-1", "101", "nan", "inf", "5%%"] {
            assert!(share(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations_are_seconds_unless_they_have_a_unit() {
        let milliseconds = |text| duration(text).map(|it| it.as_millis());
        assert_eq!(
            ["10", "2.5", "90s", "5m", "1.5s", "200ms"].map(milliseconds),
            [10_000, 2500, 90_000, 300_000, 1500, 200].map(Ok)
        );
        for bad in ["0", "0s", "-1", "abc", "", "nan", "inf", "1e30"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
