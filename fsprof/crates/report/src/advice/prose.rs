//! The sentences that say who does what to whom.

use std::collections::BTreeSet;

use super::clash::{ByteRangeUse, Clash};
use crate::{FieldLabels, ThreadGroup, ThreadLabels};

const MAX_NAMES: usize = 3;

/// `a, b and c`, without repeats. Past `most` names, the rest are counted.
pub(crate) fn list(names: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut seen = BTreeSet::new();
    let mut names: Vec<_> = names.into_iter().filter(|name| seen.insert(name.clone())).collect();
    if names.len() > most.saturating_add(1) {
        let others = names.drain(most..).count();
        names.push(format!("{others} more"));
    }
    match names.as_slice() {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}

pub(crate) fn name(spot: &ByteRangeUse) -> String {
    FieldLabels::new(spot.line).of(spot.access).unwrap_or_else(|| match spot.access.bytes() {
        bytes if bytes.len() == 1 => format!("offset {}", bytes.start),
        bytes => format!("bytes {}-{}", bytes.start, bytes.end - 1),
    })
}

/// `"packets" writes bytes_rx and last_ack while "lookup" only reads saddr.`
pub(crate) fn conflict(thread_labels: &ThreadLabels, [low, high]: &Clash) -> String {
    if !low.users.differ(&high.users) {
        let threads = thread_labels.phrase(&(&low.users.all | &high.users.all));
        return format!("While one of {threads} uses {}, another uses {}.", name(low), name(high));
    }
    let (first, second) = if low.users.writers.is_empty() { (high, low) } else { (low, high) };
    format!("{} while {}.", side(thread_labels, first, second), side(thread_labels, second, first))
}

/// What the users of `spot` do to it and to its like, as far as that clashes with `rival`.
fn side(thread_labels: &ThreadLabels, spot: &ByteRangeUse, rival: &ByteRangeUse) -> String {
    let mut alike = ByteRangeUse::all(spot.line);
    alike.retain(|other| other.users.are_alike(&spot.users) && other.clashes_with(rival));
    alike.retain(|other| other.access == spot.access || !other.when.is_apart_from(rival.when));
    alike.sort_by_key(|other| other.access.offset);
    let names = list(alike.iter().map(name), MAX_NAMES);
    if spot.users.writers.is_empty() {
        format!("{} {names}", doing(thread_labels, &spot.users.all, "only read"))
    } else {
        format!("{} {names}", doing(thread_labels, &spot.users.writers, "write"))
    }
}

/// `"producer" writes head, which "consumer" reads.`
pub(crate) fn sharing(thread_labels: &ThreadLabels, spot: &ByteRangeUse) -> String {
    let (writers, readers) = (&spot.users.writers, spot.users.only_reading());
    let verb = match writers.len() {
        1 => "write",
        2 => "both write",
        _ => "all write",
    };
    let writing = format!("{} {}", doing(thread_labels, writers, verb), name(spot));
    if readers.is_empty() {
        format!("{writing}.")
    } else {
        format!("{writing}, which {}.", doing(thread_labels, &readers, "read"))
    }
}

fn doing(thread_labels: &ThreadLabels, threads: &ThreadGroup, verb: &str) -> String {
    format!("{} {verb}{}", thread_labels.phrase(threads), if threads.len() == 1 { "s" } else { "" })
}
