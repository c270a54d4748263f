//! Who uses which bytes, and which of them would be better off in different lines.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::{Access, Line, When};

use crate::ThreadGroup;

/// Pairs of spots are compared, so only the hottest of a line are.
const MAX_SPOTS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Users {
    pub writers: ThreadGroup,
    /// The writers included.
    pub all: ThreadGroup,
    /// Where the layout that won the replay puts their accesses. Empty if it has no say.
    pub parts: BTreeSet<u16>,
}

impl Users {
    pub(crate) fn add(&mut self, access: &Access) {
        self.all.insert(access.thread);
        self.parts.extend(access.part);
        if access.is_write() {
            self.writers.insert(access.thread);
        }
    }

    pub(crate) fn only_reading(&self) -> ThreadGroup {
        &self.all - &self.writers
    }

    /// Whether data with these users and data with the `other` users should not share a line.
    pub(crate) fn clash(&self, other: &Self) -> bool {
        if self.parts.is_empty() || other.parts.is_empty() {
            return self.differ(other);
        }
        let is_written = !self.writers.is_empty() || !other.writers.is_empty();
        self.parts.is_disjoint(&other.parts) && is_written && (&self.all | &other.all).len() > 1
    }

    pub(crate) fn are_alike(&self, other: &Self) -> bool {
        (&self.writers, &self.all) == (&other.writers, &other.all)
    }

    /// Whether the threads alone show a clash.
    ///
    /// Sampling misses some of the threads in a crowd, so two crowds of writers count as one
    /// unless they have no thread in common.
    pub(crate) fn differ(&self, other: &Self) -> bool {
        let private = |users: &Self| users.all.len() == 1;
        if self.all.is_empty() || other.all.is_empty() {
            return false;
        }
        match (self.writers.len(), other.writers.len()) {
            (0, 0) => false,
            (0, _) => !(private(self) && self.all == other.writers),
            (_, 0) => other.differ(self),
            (1, 1) if self.writers == other.writers => private(self) != private(other),
            (1, _) | (_, 1) => true,
            _ => self.writers.is_disjoint(&other.writers),
        }
    }
}

/// The accesses to one range of bytes in a line.
#[derive(Clone, Debug)]
pub(crate) struct ByteRangeUse<'a> {
    pub line: &'a Line,
    /// The best named of them, and of those the hottest.
    pub access: &'a Access,
    pub users: Users,
    pub weight: u64,
    pub atomic: bool,
    pub when: When,
}

impl<'a> ByteRangeUse<'a> {
    /// The hottest first.
    pub(crate) fn all(line: &'a Line) -> Vec<Self> {
        // The larger type is the outer one.
        let merit = |it: &Access| (it.name.layout.is_some(), it.name.type_size, it.heat());
        let mut spots = BTreeMap::new();
        for access in &line.accesses {
            let (users, when) = (Users::default(), When::default());
            let fresh = || Self { line, access, users, weight: 0, atomic: false, when };
            let spot = spots.entry((access.offset, access.size)).or_insert_with(fresh);
            spot.users.add(access);
            spot.when.add(When::of(access));
            // Accesses that were never blamed still count for something.
            spot.weight += access.weight + 1;
            spot.atomic |= access.atomic;
            if merit(access) > merit(spot.access) {
                spot.access = access;
            }
        }
        let mut spots: Vec<_> = spots.into_values().collect();
        spots.sort_by_key(|spot| Reverse(spot.weight));
        spots.truncate(MAX_SPOTS);
        spots
    }

    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        self.is_beside(other) && self.users.clash(&other.users)
    }

    fn is_beside(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.access.bytes(), other.access.bytes());
        ours.end <= theirs.start || theirs.end <= ours.start
    }

    pub(crate) fn is_truly_shared(&self) -> bool {
        !self.users.writers.is_empty() && self.users.all.len() > 1
    }
}

/// Two spots of one line that clash. The first is at the lower offset.
pub(crate) type Clash<'a> = [ByteRangeUse<'a>; 2];

pub(crate) fn clashes<'a>(spots: &[ByteRangeUse<'a>]) -> Vec<Clash<'a>> {
    let pairs = spots.iter().flat_map(|low| spots.iter().map(move |high| (low, high)));
    let mut found: Vec<Clash> = pairs
        .filter(|(low, high)| low.access.offset < high.access.offset && low.clashes_with(high))
        .map(|(low, high)| [low.clone(), high.clone()])
        .collect();
    // The line is contended, but not necessarily by all who use it in the course of a run.
    let is_timely = |[low, high]: &Clash| !low.when.is_apart_from(high.when);
    if found.iter().any(is_timely) {
        found.retain(is_timely);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn users(writers: &[usize], readers: &[usize]) -> Users {
        let all = writers.iter().chain(readers).copied().collect();
        Users { writers: writers.iter().copied().collect(), all, ..Users::default() }
    }

    #[test]
    fn which_users_clash() {
        for (one, other, clash, case) in [
            (users(&[], &[1]), users(&[], &[2]), false, "readers"),
            (users(&[1], &[]), users(&[], &[]), false, "unused data"),
            (users(&[1], &[]), users(&[], &[1]), false, "one thread"),
            (users(&[1], &[]), users(&[], &[2]), true, "a writer and a reader"),
            (users(&[1], &[]), users(&[2], &[]), true, "two writers"),
            (users(&[1], &[2]), users(&[2], &[1]), true, "head and tail"),
            (users(&[1], &[2]), users(&[1], &[2]), false, "a message of two words"),
            (users(&[1], &[2]), users(&[1], &[]), true, "published and private"),
            (users(&[1, 2], &[]), users(&[], &[1, 2]), true, "a lock beside a table"),
            (users(&[1, 2], &[]), users(&[2, 3], &[]), false, "a lock and its data"),
            (users(&[1, 2], &[]), users(&[3, 4], &[]), true, "producers and consumers"),
        ] {
            assert_eq!([one.clash(&other), other.clash(&one)], [clash; 2], "{case}");
        }
    }
}
