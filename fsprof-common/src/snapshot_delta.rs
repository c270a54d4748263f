//! A snapshot crosses to user space as the words in which it differs from its CPU's last one.
//!
//! The traps of a loop differ in a few registers, and no snapshot uses all of its members.

use core::hint::black_box;

use bytemuck::{Pod, Zeroable, cast_mut, cast_ref};

use crate::snapshot::Snapshot;

const WORDS: usize = size_of::<Snapshot>() / size_of::<u64>();
/// A record starts with a bit for each word that follows, and has the CPU in the bits after those.
const MASKS: usize = 3;
const CPU_SHIFT: u32 = 32;
const _: () = assert!(WORDS <= (MASKS - 1) * 64 + CPU_SHIFT as usize);

/// One CPU's.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Encoder {
    pub next: Snapshot,
    sent: Snapshot,
    /// 1 while user space lacks `sent`.
    is_lost: u64,
    /// A power of two, so that a mask shows the verifier that an index is in range.
    record: [u64; 256],
}

impl Encoder {
    /// Hands the record of `next` to `deliver`, which gives `None` if there is no room for it.
    pub fn send(&mut self, deliver: impl FnOnce(&[u64]) -> Option<()>) -> Option<()> {
        let next: &[u64; WORDS] = cast_ref(&self.next);
        let sent: &mut [u64; WORDS] = cast_mut(&mut self.sent);
        [self.record[0], self.record[1]] = [0; 2];
        self.record[2] = u64::from(self.next.cpu) << CPU_SHIFT;
        let mut length = MASKS;
        for index in 0..WORDS {
            let difference = core::mem::replace(&mut sent[index], next[index]) ^ next[index];
            let difference = difference | self.is_lost;
            // A branch here would have the verifier follow every length at every word.
            let differs = (difference | black_box(difference.wrapping_neg())) >> 63;
            self.record[index / 64] |= differs << (index % 64);
            self.record[length & 255] = next[index];
            length += (differs & 1) as usize;
        }
        let outcome = deliver(&self.record[..length & 255]);
        self.is_lost = outcome.is_none().into();
        outcome
    }
}

/// The CPU that a record is from.
#[must_use]
pub fn cpu_of(record: &[u64]) -> Option<u32> {
    Some((record.get(MASKS - 1)? >> CPU_SHIFT) as u32)
}

/// Turns that CPU's `last` snapshot into its next.
pub fn apply(record: &[u64], last: &mut Snapshot) -> Option<()> {
    let (masks, mut rest) = record.split_first_chunk::<MASKS>()?;
    for (index, word) in cast_mut::<_, [u64; WORDS]>(last).iter_mut().enumerate() {
        if masks[index / 64] >> (index % 64) & 1 != 0 {
            *word = *rest.split_off_first()?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use bytemuck::bytes_of;

    use super::*;

    #[test]
    fn only_changes_cross_and_a_lost_record_spoils_no_later_one() {
        let (mut encoder, mut last) = (Encoder::zeroed(), Snapshot::zeroed());
        let mut cross = |encoder: &mut Encoder| {
            let mut words = 0;
            let outcome = encoder.send(|record| {
                assert_eq!(cpu_of(record), Some(9));
                words = record.len() - MASKS;
                apply(record, &mut last)
            });
            assert_eq!((outcome, bytes_of(&last)), (Some(()), bytes_of(&encoder.next)));
            words
        };
        (encoder.next.cpu, encoder.next.classes.words[31]) = (9, 1 << 63);
        encoder.next.stack.bytes[255] = 1;
        assert_eq!([cross(&mut encoder), cross(&mut encoder)], [3, 0]);

        encoder.next.registers[3] = 8;
        assert_eq!(encoder.send(|_| None), None);
        assert_eq!([cross(&mut encoder), cross(&mut encoder)], [WORDS, 0]);
    }
}
