//! Keeps what was sampled before a mapping apart from what was sampled after it.
//!
//! The kernel adds up equal sightings between two drains, and cannot see that another library or
//! file has taken their addresses meanwhile. But an entry says in which time slots it was hit, so
//! it is cut at the slots of new mappings, and each part is counted in its turn. A sample in the
//! very slot in which its memory was replaced can be of either side, and gets no address.

use std::collections::BTreeMap;
use std::ops::Range;

use fsprof_capture::event::Change;
use fsprof_capture::live::bpf::Origin;
use fsprof_common::sighting::{Entry, Role, SLOTS_PER_ENTRY, Sighting};

use super::pending::PendingEvent;

use super::KERNEL_START;

pub(crate) struct Remaps {
    slot_ns: u64,
    /// The latest mappings that replaced something else: time, pid and addresses, in order.
    replacements: Vec<(u64, u32, Range<u64>)>,
}

impl Remaps {
    pub(crate) fn new(slot_ns: u64) -> Self {
        Self { slot_ns, replacements: Vec::new() }
    }

    /// Cuts each entry whose code or data is mapped anew while it lasts.
    pub(crate) fn cut(&self, events: &mut Vec<(u64, PendingEvent)>) {
        let mappings = events.iter().filter_map(|(time_ns, event)| match event {
            PendingEvent::Change(Change::Map { pid, mapping }) => Some((*time_ns, *pid, mapping)),
            _ => None,
        });
        let Some(last_ns) = mappings.clone().map(|(time_ns, ..)| time_ns).max() else { return };
        let mut users = BTreeMap::new();
        for (index, (_, event)) in events.iter().enumerate() {
            if let PendingEvent::Entry(entry @ Entry { count: 2.., .. }, _) = event {
                let Sighting { task, ip, address, caller, .. } = entry.sighting;
                users.extend([ip, address, caller].map(|it| ((task.pid, it, index), entry)));
            }
        }
        let mut cuts = BTreeMap::<usize, u128>::new();
        for (time_ns, pid, mapping) in mappings.filter(|(.., it)| it.start < it.end) {
            for (&(.., index), entry) in users.range((pid, mapping.start, 0)..(pid, mapping.end, 0))
            {
                let slot = (time_ns / self.slot_ns).wrapping_sub(entry.first_ns / self.slot_ns);
                if time_ns >= entry.first_ns && slot < SLOTS_PER_ENTRY {
                    *cuts.entry(index).or_default() |= 1 << slot;
                }
            }
        }
        for (index, cuts) in cuts.into_iter().rev() {
            if let (_, PendingEvent::Entry(entry, origin)) = events.swap_remove(index) {
                self.split(&entry, origin, cuts, last_ns, events);
            }
        }
    }

    /// Takes the mappings that replace something else, in order of time.
    pub(crate) fn note(&mut self, time_ns: u64, pid: u32, addresses: Range<u64>) {
        self.replacements.push((time_ns, pid, addresses));
    }

    /// What can be said of an [`PendingEvent::Straddling`], once the mappings of its slot are noted.
    pub(crate) fn resolve(&self, mut entry: Entry) -> Option<Entry> {
        let slot = entry.first_ns / self.slot_ns;
        let first = self.replacements.partition_point(|it| it.0 / self.slot_ns < slot);
        let Sighting { task, ip, address, caller, role, .. } = entry.sighting;
        let is_replaced = |address| {
            let mut since = self.replacements[first..].iter();
            since.any(|(_, pid, addresses)| *pid == task.pid && addresses.contains(&address))
        };
        if is_replaced(caller) {
            entry.sighting.caller = 0;
        }
        if is_replaced(ip) {
            entry.sighting.ip = 0;
            without_address(entry)
        } else if role.has_address() && is_replaced(address) {
            without_address(entry)
        } else {
            Some(entry)
        }
    }

    /// All that came before this time has been counted.
    pub(crate) fn forget_before(&mut self, time_ns: u64) {
        self.replacements.retain(|it| it.0 / self.slot_ns >= time_ns / self.slot_ns);
    }

    /// `cuts` has a bit for each slot with a mapping, the last of which came at `last_ns`.
    fn split(
        &self,
        entry: &Entry,
        origin: Option<Origin>,
        cuts: u128,
        last_ns: u64,
        parts: &mut Vec<(u64, PendingEvent)>,
    ) {
        let all = u128::from(entry.slots[1]) << 64 | u128::from(entry.slots[0]);
        // Of the whole, in the slots that are left. Every slot has had at least one sample.
        let count_in = |slots: u128| {
            u64::from(entry.count) * u64::from(slots.count_ones()) / u64::from(all.count_ones())
        };
        let sum_in = |slots, whole: u64| {
            let share = u128::from(whole) * u128::from(count_in(slots));
            u64::try_from(share / u128::from(entry.count)).unwrap_or(whole)
        };
        let mut left = all;
        while left != 0 {
            let first = left.trailing_zeros();
            let until_cut = (cuts >> first).trailing_zeros();
            let own = (left >> first) & (u128::MAX >> (128 - until_cut.clamp(1, 128)));
            let rest = left & !(own << first);
            let part = Entry {
                first_ns: entry.first_ns + u64::from(first) * self.slot_ns,
                slots: bytemuck::cast(own),
                count: (count_in(left) - count_in(rest)).try_into().unwrap_or(entry.count),
                weight: sum_in(left, entry.weight) - sum_in(rest, entry.weight),
                latency: sum_in(left, entry.latency) - sum_in(rest, entry.latency),
                ..*entry
            };
            let start_ns = part.first_ns - part.first_ns % self.slot_ns;
            parts.push(if until_cut > 0 || first == 0 && part.count == 1 {
                (start_ns.max(entry.first_ns), PendingEvent::Entry(part, origin))
            } else {
                ((start_ns + self.slot_ns - 1).min(last_ns), PendingEvent::Straddling(part, origin))
            });
            left = rest;
        }
    }
}

/// What is left of an entry whose address cannot be trusted: its samples.
pub(crate) fn without_address(mut entry: Entry) -> Option<Entry> {
    let role = &mut entry.sighting.role;
    *role = if *role == Role::Blamed { Role::NoAddress } else { *role };
    role.is_sample().then_some(entry)
}

/// What is left of an entry if it is unknown which kernel module lay at `addresses`.
pub(crate) fn unnamed_within(addresses: &Range<u64>, mut entry: Entry) -> Option<Entry> {
    let sighting = &mut entry.sighting;
    if addresses.contains(&sighting.caller) {
        sighting.caller = 0;
    }
    if addresses.contains(&sighting.ip) {
        sighting.ip = KERNEL_START;
    } else if !addresses.contains(&sighting.address) {
        return Some(entry);
    }
    without_address(entry)
}

#[cfg(test)]
mod tests {
    use fsprof_capture::event::Mapping;
    use fsprof_common::sighting::{Sighting, Task};

    use super::*;

    const SLOT_NS: u64 = 100;
    const CODE: Range<u64> = 0x1000..0x2000;
    const DATA: Range<u64> = 0x4000..0x5000;

    #[test]
    fn a_sample_where_a_module_has_just_been_loaded_counts_without_its_names() {
        let seen = |ip, address| {
            let sighting = Sighting { ip, address, role: Role::Blamed, ..Sighting::default() };
            let left = unnamed_within(&CODE, Entry::single(sighting, 0, 0, 1)).unwrap().sighting;
            (left.ip, left.role)
        };
        assert_eq!(seen(CODE.start, DATA.start), (KERNEL_START, Role::NoAddress));
        assert_eq!(seen(CODE.end, CODE.start), (CODE.end, Role::NoAddress));
        assert_eq!(seen(CODE.end, DATA.start), (CODE.end, Role::Blamed));
    }

    /// Hit in slots 10 to 19, from time 1050 on.
    fn entry(count: u32) -> Entry {
        let task = Task { pid: 7, tid: 7, generation: 0 };
        let sighting =
            Sighting { task, ip: CODE.start, address: DATA.start, ..Sighting::default() };
        let weight = u64::from(count) * 3;
        Entry { slots: [0x3ff, 0], count, ..Entry::single(sighting, 1050, 0, weight) }
    }

    /// The samples in the order in which they are counted, with a `|` for each mapping.
    fn replay(whole: Entry, mappings: &[(u64, u32, Range<u64>)], replaces: bool) -> String {
        let mut events = vec![(whole.first_ns, PendingEvent::Entry(whole, None))];
        events.extend(mappings.iter().map(|&(time_ns, pid, Range { start, end })| {
            let mapping = Mapping { start, end, ..Mapping::default() };
            (time_ns, PendingEvent::Change(Change::Map { pid, mapping }))
        }));
        let mut remaps = Remaps::new(SLOT_NS);
        remaps.cut(&mut events);
        events.sort_by_key(|&(time_ns, _)| time_ns);
        let (mut shown, mut weight, mut slots) = (String::new(), 0, 0);
        for (time_ns, event) in events {
            let part = match event {
                PendingEvent::Entry(part, _) => part,
                PendingEvent::Straddling(part, _) => remaps.resolve(part).unwrap(),
                PendingEvent::Change(Change::Map { pid, mapping }) => {
                    if replaces {
                        remaps.note(time_ns, pid, mapping.start..mapping.end);
                    }
                    shown.push('|');
                    continue;
                }
                _ => unreachable!(),
            };
            let sign = if part.sighting.role.has_address() { "x" } else { "?" };
            shown += &sign.repeat(part.count as usize);
            assert_eq!(part.latency, part.weight);
            weight += part.weight;
            slots |= part.slots[0] << (part.first_ns / SLOT_NS - 10);
        }
        assert_eq!((weight, slots), (whole.weight, whole.slots[0]));
        shown
    }

    #[test]
    fn samples_are_counted_on_their_own_side_of_a_mapping() {
        assert_eq!(replay(entry(10), &[(1320, 7, CODE)], true), "xxx|?xxxxxx");
        assert_eq!(replay(entry(10), &[(1320, 7, DATA), (1790, 7, DATA)], true), "xxx|?xxx|?xx");
        assert_eq!(replay(entry(20), &[(1950, 7, DATA)], true), "xxxxxxxxxxxxxxxxxx|??");
        assert_eq!(replay(entry(10), &[(1060, 7, DATA)], true), "x|xxxxxxxxx");
    }

    #[test]
    fn a_mapping_that_replaces_nothing_costs_no_address() {
        assert_eq!(replay(entry(10), &[(1320, 7, DATA)], false), "xxx|xxxxxxx");
        assert_eq!(
            replay(entry(10), &[(1320, 8, DATA), (1420, 7, 0x8000..0x9000)], true),
            "xxxxxxxxxx||"
        );
        assert_eq!(replay(entry(10), &[(1040, 7, DATA)], true), "|xxxxxxxxxx");
    }
}
