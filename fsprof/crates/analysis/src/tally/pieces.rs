//! Cuts an access at the boundaries of lines.

use smallvec::SmallVec;

/// The part of an access that lies in one line.
pub(crate) struct LinePiece {
    pub start: u64,
    pub offset: u16,
    pub size: u16,
    /// The bytes that lie in earlier lines.
    pub(crate) skipped: u16,
}

pub(crate) fn pieces(offset: u64, size: u16, line_size: u16) -> SmallVec<[LinePiece; 2]> {
    const MOST_LINES: usize = 8;
    let piece = |skipped: u16| {
        let first = offset.wrapping_add(skipped.into());
        let offset = u16::try_from(first % u64::from(line_size)).unwrap_or(0);
        let size = (size - skipped).min(line_size - offset);
        LinePiece { start: first - u64::from(offset), offset, size, skipped }
    };
    let next =
        |last: &LinePiece| Some(last.skipped + last.size).filter(|&done| done < size).map(piece);
    std::iter::successors(Some(piece(0)), next).take(MOST_LINES).collect()
}
