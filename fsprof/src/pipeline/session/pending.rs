//! What a drain has read, and holds until all can be put in order of time.

use fsprof_capture::event::{Change, StackCopy};
use fsprof_capture::live::bpf::{Origin, TimerRecord};
use fsprof_common::sighting::Entry;
use fsprof_common::snapshot::Snapshot;

pub(crate) enum PendingEvent {
    Change(Change),
    /// From a ledger, with the origin of its recipe if it is the timer's.
    Entry(Entry, Option<Origin>),
    /// One sample from a ledger. It has one time, so no mapping cuts it.
    Single(TimerRecord),
    /// The part of an entry that shares its time slot with a mapping of its addresses.
    Straddling(Entry, Option<Origin>),
    /// An entry that BPF has not seen, and need not be told to ignore.
    Traced(Entry),
    Snapshot(Box<Snapshot>),
    /// A timer sample from a ring, with its weight.
    Whole(Box<StackCopy>, u64),
    Stack(Box<StackCopy>),
    /// So many allocations before this were not reported.
    LostAllocations(u64),
    /// The sideband from before this is incomplete, even of a process that it announced.
    Gap,
}
