//! Puts samples and changes in order of time.
//!
//! perf copies one CPU's buffer after another, so a sample can precede the mapping that it lies
//! in. It marks the end of each such round, and nothing comes more than one round late.

use std::mem;

use fsprof_common::sighting::{Entry, Sighting};

use crate::event::{CallChain, Change};

/// Past this many, the older half goes on its way whether or not its round has ended.
const MAX_WAITING: usize = 1 << 19;
/// No clock is at 292 years: perf writes -1 for a time that it does not know.
const NO_TIME_NS: u64 = 1 << 63;

#[derive(Debug, PartialEq)]
pub(crate) enum OrderedEvent {
    Change(Change),
    Sample(Entry, Option<CallChain>),
}

/// An [`Entry`] of one sample, in less room.
#[derive(Clone, Debug)]
struct QueuedSample {
    sighting: Sighting,
    chain: Option<CallChain>,
    time_ns: u64,
    period: u64,
    latency: u32,
    cpu: u32,
}

#[derive(Debug, Default)]
pub(crate) struct TimeOrder {
    samples: Vec<QueuedSample>,
    changes: Vec<(u64, Change)>,
    latest_ns: u64,
    latest_of_last_round_ns: u64,
    /// Set when all that happened up to this time is here.
    complete_ns: Option<u64>,
    /// Up to when samples were released only for want of room.
    forced_ns: u64,
    late_mappings: u64,
}

impl TimeOrder {
    #[inline]
    pub(crate) fn push_sample(
        &mut self,
        time_ns: Option<u64>,
        sighting: Sighting,
        cpu: u32,
        latency: u64,
        period: u64,
    ) {
        let (time_ns, latency) = (self.stamp(time_ns), u32::try_from(latency).unwrap_or(u32::MAX));
        self.samples.push(QueuedSample { sighting, chain: None, time_ns, period, latency, cpu });
    }

    /// Adds it to the sample that was pushed last.
    pub(crate) fn push_chain(&mut self, chain: Option<CallChain>) {
        if let Some(sample) = self.samples.last_mut() {
            sample.chain = chain;
        }
    }

    pub(crate) fn push_change(&mut self, time_ns: Option<u64>, change: Change) {
        let time_ns = self.stamp(time_ns);
        let late = (1..self.forced_ns).contains(&time_ns) && matches!(change, Change::Map { .. });
        self.late_mappings += u64::from(late);
        self.changes.push((time_ns, change));
    }

    pub(crate) fn end_round(&mut self) {
        self.complete_ns = Some(mem::replace(&mut self.latest_of_last_round_ns, self.latest_ns));
    }

    pub(crate) fn end(&mut self) {
        self.complete_ns = Some(u64::MAX);
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.complete_ns.is_some() || self.samples.len() + self.changes.len() >= MAX_WAITING
    }

    /// Mappings that came after samples which may lie in them had been released.
    pub(crate) fn late_mappings(&self) -> u64 {
        self.late_mappings
    }

    /// Hands over what is due. At equal times, changes come first.
    pub(crate) fn release(&mut self, mut deliver: impl FnMut(OrderedEvent)) {
        self.samples.sort_by_key(|sample| sample.time_ns);
        self.changes.sort_by_key(|&(time_ns, _)| time_ns);
        let until_ns = self.complete_ns.take().unwrap_or_else(|| self.make_room());
        let due = self.changes.partition_point(|&(time_ns, _)| time_ns <= until_ns);
        let mut changes = self.changes.drain(..due).peekable();
        let due = self.samples.partition_point(|sample| sample.time_ns <= until_ns);
        for QueuedSample { sighting, chain, time_ns, period, latency, cpu } in
            self.samples.drain(..due)
        {
            while let Some((_, change)) = changes.next_if(|&(changed, _)| changed <= time_ns) {
                deliver(OrderedEvent::Change(change));
            }
            let entry = Entry::single(sighting, time_ns, cpu, latency.into());
            deliver(OrderedEvent::Sample(entry.weighed_by(period), chain));
        }
        changes.for_each(|(_, change)| deliver(OrderedEvent::Change(change)));
    }

    /// The time that halves the longer list.
    fn make_room(&mut self) -> u64 {
        self.forced_ns = if self.samples.len() > self.changes.len() {
            self.samples[self.samples.len() / 2].time_ns
        } else {
            self.changes[self.changes.len() / 2].0
        };
        self.forced_ns
    }

    /// What has no time of its own keeps its place in the file.
    #[inline]
    fn stamp(&mut self, time_ns: Option<u64>) -> u64 {
        let time_ns = time_ns.filter(|&time_ns| time_ns < NO_TIME_NS);
        let time_ns = time_ns.unwrap_or(self.latest_ns.saturating_add(1));
        self.latest_ns = self.latest_ns.max(time_ns);
        time_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Mapping;

    fn sample(order: &mut TimeOrder, time_ns: u64) {
        order.push_sample(Some(time_ns), Sighting::default(), 0, 0, 1);
    }

    fn map(order: &mut TimeOrder, time_ns: Option<u64>, pid: u32) {
        order.push_change(time_ns, Change::Map { pid, mapping: Mapping::default() });
    }

    fn released(order: &mut TimeOrder) -> Vec<String> {
        let mut all = Vec::new();
        order.release(|item| match item {
            OrderedEvent::Sample(entry, _) => all.push(entry.first_ns.to_string()),
            OrderedEvent::Change(Change::Map { pid, .. }) => all.push(format!("map {pid}")),
            OrderedEvent::Change(other) => panic!("{other:?} was never pushed"),
        });
        all
    }

    #[test]
    fn a_round_waits_for_the_next() {
        let mut order = TimeOrder::default();
        sample(&mut order, 30);
        sample(&mut order, 10);
        order.end_round();
        assert!(released(&mut order).is_empty());
        sample(&mut order, 40);
        map(&mut order, Some(30), 1);
        order.end_round();
        assert_eq!(released(&mut order), ["10", "map 1", "30"]);
        map(&mut order, None, 2);
        order.end();
        assert_eq!(released(&mut order), ["40", "map 2"]);
    }

    #[test]
    fn an_impossible_time_keeps_its_place_in_the_file() {
        let mut order = TimeOrder::default();
        for time_ns in [10, u64::MAX, 20] {
            sample(&mut order, time_ns);
        }
        order.end();
        assert_eq!(released(&mut order), ["10", "11", "20"]);
    }

    #[test]
    fn an_endless_round_is_cut_and_a_late_mapping_is_counted() {
        let mut order = TimeOrder::default();
        let mut time_ns = 0;
        while !order.is_due() {
            time_ns += 1;
            sample(&mut order, time_ns);
        }
        assert_eq!(released(&mut order).len(), MAX_WAITING / 2 + 1);
        map(&mut order, Some(5), 1);
        map(&mut order, Some(time_ns), 2);
        assert_eq!(order.late_mappings(), 1);
    }
}
