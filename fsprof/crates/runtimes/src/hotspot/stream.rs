//! The JVM's packed numbers, in which it keeps fields, scopes and line numbers.

/// A number takes up to five bytes. One below this ends it.
const LAST_BYTE_BELOW: u8 = 192;
const BITS_OF_A_BYTE: u32 = 6;

pub(super) struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// From JDK 20 on, no byte of a number is 0.
    least: u8,
}

impl<'a> Stream<'a> {
    pub(super) fn new(bytes: &'a [u8], version: u32) -> Self {
        Self { bytes: bytes.iter(), least: (version >= 20).into() }
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.bytes.next().copied()
    }

    pub(super) fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for place in 0..5 {
            let byte = self.byte()?;
            let digit = u32::from(byte.checked_sub(self.least)?);
            sum = sum.wrapping_add(digit << (BITS_OF_A_BYTE * place));
            if byte < LAST_BYTE_BELOW {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    pub(super) fn signed(&mut self) -> Option<i32> {
        let folded = self.unsigned()?;
        Some((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_each_release_packs_them() {
        for (version, bytes, number) in [
            (17, &[0][..], Some(0)),
            (17, &[191], Some(191)),
            (17, &[192, 1], Some(256)),
            (21, &[1], Some(0)),
            (21, &[192, 2], Some(255)),
            (21, &[0], None),
            (21, &[200], None),
        ] {
            assert_eq!(Stream::new(bytes, version).unsigned(), number, "{version} {bytes:?}");
        }
        assert_eq!(Stream::new(&[3], 17).signed(), Some(-2));
    }
}
