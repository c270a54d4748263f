//! Tries a watchpoint as a round sets it, since the kernel accepts some that do not work.

use std::hint::black_box;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use fsprof_capture::perf::{Event, EventTarget, without_kernel};

use super::round::watchpoint;

/// The kernel disarms the watchpoint after these, so that a store which keeps trapping ends.
const MOST_TRAPS: u16 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WatchpointDefect {
    /// A round would take every line for one that nobody touches.
    NeverFires,
    /// On arm64 the trap comes before the access, and the kernel has to step over it. Some do so
    /// only for events without a BPF program, so that one access spends all the traps of a round.
    Repeats,
}

impl WatchpointDefect {
    fn from_traps_of_one_store(traps: u64) -> Option<Self> {
        match traps {
            0 => Some(Self::NeverFires),
            _ => (traps >= MOST_TRAPS.into()).then_some(Self::Repeats),
        }
    }

    pub(crate) fn cure(self) -> &'static str {
        match self {
            Self::NeverFires => "have the hypervisor pass the debug registers through",
            Self::Repeats => "update the kernel, to Linux 6.6 or a current 6.1",
        }
    }
}

impl fmt::Display for WatchpointDefect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverFires => "the kernel accepts them, but they never fire",
            Self::Repeats => "this kernel does not step over an access that a BPF program traps",
        })
    }
}

impl std::error::Error for WatchpointDefect {}

/// Stores once to a word of this thread that is watched, by `program` if there is one.
pub(crate) fn try_watchpoint(
    program: Option<BorrowedFd<'_>>,
) -> io::Result<Option<WatchpointDefect>> {
    // No other access may come near it: arm64 blames the nearest watchpoint for a wide one.
    #[repr(align(128))]
    struct Alone(AtomicU64);
    // Not on the stack, which the program copies.
    let word = Box::new(Alone(AtomicU64::new(0)));
    let address = word.0.as_ptr().expose_provenance() as u64;
    let event = Event::open(&without_kernel(watchpoint(address)), EventTarget::ThisThread, None)?;
    program.into_iter().try_for_each(|program| event.attach(program))?;
    event.enable_for(MOST_TRAPS)?;
    black_box(&word).0.store(1, Ordering::Relaxed);
    Ok(WatchpointDefect::from_traps_of_one_store(event.count()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_store_must_trap_and_then_be_done() {
        let verdicts = [0, 1, MOST_TRAPS.into()].map(WatchpointDefect::from_traps_of_one_store);
        assert_eq!(
            verdicts,
            [Some(WatchpointDefect::NeverFires), None, Some(WatchpointDefect::Repeats)]
        );
    }
}
