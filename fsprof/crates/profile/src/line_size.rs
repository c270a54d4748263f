//! The size by which cache lines are judged, in a live run and in a recording.

const USUAL: u32 = 64;
const SHORTEST: u32 = 32;
pub const LONGEST: u16 = 128;

/// Takes the first plausible claim, and adds a note if lines are judged by another size.
pub fn choose(
    claims: impl IntoIterator<Item = Option<u32>>,
    in_pairs: bool,
) -> (u16, Option<String>) {
    let is_plausible = |size: &u32| size.is_power_of_two() && *size >= SHORTEST;
    let size = claims.into_iter().flatten().find(is_plausible).unwrap_or(USUAL);
    let (unit, what) =
        if in_pairs { (size.saturating_mul(2), "pairs of lines") } else { (size, "lines") };
    let note = if unit > LONGEST.into() {
        Some(format!(
            "The profiled machine's {what} are {unit} bytes. They are judged in parts of \
             {LONGEST}, so contention between parts goes unseen, and padding needs {unit} bytes."
        ))
    } else {
        in_pairs.then(|| {
            format!(
                "Each line of {unit} bytes here is an aligned pair of the machine's. Its halves \
                 contend only on a processor that fetches both together."
            )
        })
    };
    (unit.try_into().unwrap_or(LONGEST).min(LONGEST), note)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_size_is_the_first_plausible_claim() {
        assert_eq!(choose([Some(128), Some(64)], false), (128, None));
        assert_eq!(choose([Some(0), Some(128)], false), (128, None));
        assert_eq!(choose([Some(96), None], false), (64, None));
        let (size, note) = choose([None, Some(256)], false);
        assert!(size == 128 && note.is_some_and(|note| note.contains("256 bytes")));
    }

    #[test]
    fn a_pair_is_twice_as_long_if_that_can_be_judged() {
        let (size, note) = choose([Some(64)], true);
        assert!(size == 128 && note.is_some_and(|note| note.contains("aligned pair")));
        let (size, note) = choose([Some(128)], true);
        assert!(size == 128 && note.is_some_and(|note| note.contains("pairs of lines are 256")));
    }
}
