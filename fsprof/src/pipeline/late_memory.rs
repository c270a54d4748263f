//! Memory for the recipe of a sample that came through a ring, long after it was taken.
//!
//! What the sample did not bring along may have changed since. So a word counts only if it has had
//! one value at several drains, the first of them before the sample.

use std::cell::RefCell;
use std::io::IoSliceMut;

use fsprof_capture::event::StackCopy;
use fsprof_common::recipe::TargetMemory;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

/// Each change doubles this for its word, so one that alternates is soon given up.
const AGREEING_READS: u8 = 3;
const MOST_WORDS: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct LateMemory {
    /// By process, address and size.
    words: RefCell<FxHashMap<(u32, u64, u8), Word>>,
    now_ns: u64,
}

#[derive(Clone, Copy)]
struct Word {
    value: Option<u64>,
    /// The drains at which it was first and last seen to have that value.
    since_ns: u64,
    until_ns: u64,
    reads: u8,
    needed: u8,
}

impl LateMemory {
    /// Begins a drain, of samples that were all taken before this time.
    pub(crate) fn advance(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
    }

    /// The memory as `sample` saw it, as far as that can be known.
    pub(crate) fn at<'a>(&'a self, sample: &'a StackCopy) -> impl TargetMemory {
        AtSample { late: self, sample }
    }

    fn value(
        &self,
        key: (u32, u64, u8),
        time_ns: u64,
        read: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        let mut words = self.words.borrow_mut();
        if words.len() >= MOST_WORDS {
            words.retain(|_, word| word.reads > 1 || word.needed > AGREEING_READS);
            if words.len() >= MOST_WORDS / 2 {
                words.clear();
            }
        }
        let new = Word { value: None, since_ns: 0, until_ns: 0, reads: 0, needed: AGREEING_READS };
        let word = words.entry(key).or_insert(new);
        if word.needed == u8::MAX {
            return None;
        }
        if std::mem::replace(&mut word.until_ns, self.now_ns) != self.now_ns {
            let value = read();
            if word.reads == 0 || value != word.value {
                word.needed = word.needed.saturating_mul(if word.reads == 0 { 1 } else { 2 });
                (word.value, word.since_ns, word.reads) = (value, self.now_ns, 0);
            }
            word.reads = word.reads.saturating_add(1);
        }
        word.value.filter(|_| word.reads >= word.needed && word.since_ns <= time_ns)
    }
}

struct AtSample<'a> {
    late: &'a LateMemory,
    sample: &'a StackCopy,
}

impl TargetMemory for AtSample<'_> {
    fn read(&self, address: u64, bytes: u8) -> Option<u64> {
        let (task, time_ns) = (self.sample.header.task, self.sample.header.time_ns);
        let now = || {
            let mut value = [0; 8];
            fill(task.tid, address, value.get_mut(..bytes.into())?)?;
            Some(u64::from_le_bytes(value))
        };
        let late = || self.late.value((task.pid, address, bytes), time_ns, now);
        self.sample.read(address, bytes).or_else(late)
    }
}

/// With what a thread's memory holds now.
pub(crate) fn fill(tid: u32, address: u64, bytes: &mut [u8]) -> Option<()> {
    let from = [RemoteIoVec { base: address.try_into().ok()?, len: bytes.len() }];
    let read =
        process_vm_readv(Pid::from_raw(tid.cast_signed()), &mut [IoSliceMut::new(bytes)], &from);
    (read == Ok(from[0].len)).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a sample gets that is taken just before each drain, if those find these values.
    fn seen(values: impl IntoIterator<Item = u64>) -> Vec<Option<u64>> {
        let mut memory = LateMemory::default();
        let drain = |(value, nth): (u64, u64)| {
            memory.advance(10 * nth);
            memory.value((1, 8, 8), 10 * nth - 1, || Some(value))
        };
        values.into_iter().zip(1..).map(drain).collect()
    }

    #[test]
    fn a_word_counts_once_it_has_stayed_and_not_after_it_has_changed() {
        assert_eq!(seen([7, 7, 7, 7, 8, 8, 8]), [None, None, Some(7), Some(7), None, None, None]);
        assert_eq!(seen([7, 8, 8, 8, 8, 8, 8]).last(), Some(&Some(8)));
    }

    #[test]
    fn a_word_that_alternates_is_given_up() {
        let mut random = fastrand::Rng::with_seed(1);
        let values = seen((0..10_000).map(|_| random.u64(..2)));
        assert!(values.iter().flatten().count() < 5, "{values:?}");
    }
}
