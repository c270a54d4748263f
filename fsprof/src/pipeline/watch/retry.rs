//! Where a trap comes before its store, one store can trap until the budget is spent. That would
//! make the rarest write look like a fast one.
//!
//! A trap makes a store-exclusive fail, so its loop comes round again.

use fsprof_common::sighting::{Sighting, Usage};
use fsprof_common::snapshot::Snapshot;

/// A store that is tried again traps within this time.
const AT_ONCE_NS: u64 = 50_000;

/// Whether some of the traps of one word and CPU, in order of time, may be the same store.
pub(crate) fn is_among(accesses: &[(&Snapshot, Sighting)]) -> bool {
    let stores: Vec<_> = accesses.iter().filter(|(_, access)| access.usage.writes()).collect();
    stores.array_windows().any(|[(first, _), (next, store)]| {
        // A loop may count its attempts, so an atomic's registers prove no progress.
        (next.task, next.ip()) == (first.task, first.ip())
            && next.time_ns - first.time_ns < AT_ONCE_NS
            && store.usage == Usage::Atomic
    })
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use fsprof_common::recipe::slot;

    use super::*;

    #[test]
    fn only_an_atomic_that_traps_again_at_once_may_be_one_store() {
        let is_retry = |usage, change: fn(&mut Snapshot, u8)| {
            let mut traps = [Snapshot::zeroed(); 8];
            (0..).zip(&mut traps).for_each(|(round, trap)| change(trap, round));
            let store = Sighting { usage, ..Sighting::default() };
            is_among(&traps.each_ref().map(|trap| (trap, store)))
        };
        let count: fn(&mut Snapshot, u8) = |trap, round| trap.registers[3] = round.into();
        assert!(!is_retry(Usage::Write, |trap, round| trap.time_ns = round.into()));
        assert!(!is_retry(Usage::Atomic, |trap, round| trap.time_ns = AT_ONCE_NS << round));
        assert!(is_retry(Usage::Atomic, count));
        assert!(!is_retry(Usage::Atomic, |trap, round| trap.task.tid = round.into()));
        let ip = |trap: &mut Snapshot, round: u8| {
            trap.registers[usize::from(slot::IP)] = round.into();
        };
        assert!(!is_retry(Usage::Atomic, ip));
    }
}
