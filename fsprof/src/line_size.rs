//! The size by which cache lines are judged, in a live run and in a recording.

const USUAL: u32 = 64;
const SHORTEST: u32 = 32;
const LONGEST: u16 = 128;

/// Takes the first plausible claim, and adds a note if lines are too long to be judged whole.
pub fn choose(claims: impl IntoIterator<Item = Option<u32>>) -> (u16, Option<String>) {
    let is_plausible = |size: &u32| size.is_power_of_two() && *size >= SHORTEST;
    let size = claims.into_iter().flatten().find(is_plausible).unwrap_or(USUAL);
    let note = (size > LONGEST.into()).then(|| {
        format!(
            "The profiled machine's lines are {size} bytes. They are judged in parts of {LONGEST}, \
             so contention between parts goes unseen, and padding needs {size} bytes."
        )
    });
    (size.try_into().unwrap_or(LONGEST).min(LONGEST), note)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_size_is_the_first_plausible_claim() {
        assert_eq!(choose([Some(128), Some(64)]), (128, None));
        assert_eq!(choose([Some(0), Some(128)]), (128, None));
        assert_eq!(choose([Some(96), None]), (64, None));
        let (size, note) = choose([None, Some(256)]);
        assert!(size == 128 && note.is_some_and(|note| note.contains("256 bytes")));
    }
}
