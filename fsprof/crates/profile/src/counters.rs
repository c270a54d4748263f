//! Sums of `perf c2c`'s counters, and of the latencies behind its means.

use std::collections::BTreeMap;

use fsprof_common::counter::{Class, Counter};
use serde::{Deserialize, Serialize};

/// The loads whose latency is averaged together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Latency {
    RmtHitm,
    LclHitm,
    RmtPeer,
    LclPeer,
    /// Loads that were none of the above.
    Load,
}

impl Latency {
    fn of(class: Class) -> Option<Self> {
        [
            (Counter::RemoteHitm, Self::RmtHitm),
            (Counter::LocalHitm, Self::LclHitm),
            (Counter::RemotePeer, Self::RmtPeer),
            (Counter::LocalPeer, Self::LclPeer),
            (Counter::Load, Self::Load),
        ]
        .into_iter()
        .find_map(|(counter, latency)| class.has(counter).then_some(latency))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Mean {
    samples: u64,
    sum: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// By [`Counter::name`]; what is absent is zero.
    counts: BTreeMap<String, u64>,
    latencies: BTreeMap<Latency, Mean>,
    /// The weight of the transfers.
    #[serde(default, skip_serializing_if = "is_zero")]
    transferred: u64,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Counters {
    /// Adds `samples` of one class, whose latencies sum to `cycles`.
    pub fn add(&mut self, class: Class, samples: u64, cycles: u64) {
        for counter in class.counters() {
            *self.counts.entry(counter.name().to_owned()).or_default() += samples;
        }
        if let Some(latency) = Latency::of(class) {
            let mean = self.latencies.entry(latency).or_default();
            mean.samples += samples;
            mean.sum = mean.sum.saturating_add(cycles);
        }
    }

    /// Adds the weight that such samples stand for.
    pub fn weigh(&mut self, class: Class, weight: u64) {
        if class.is_transfer() {
            self.transferred = self.transferred.saturating_add(weight);
        }
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.counts.get(counter.name()).copied().unwrap_or(0)
    }

    /// The stores that missed, and may have taken their line from another core unseen.
    pub fn store_misses(&self) -> u64 {
        Counter::STORE_MISSES.into_iter().map(|counter| self.get(counter)).sum()
    }

    /// The sum of the sampled loads' own latencies.
    pub fn load_cycles(&self) -> u64 {
        self.latencies.values().fold(0, |sum, mean| sum.saturating_add(mean.sum))
    }

    /// The weight of the accesses that took the line from another core.
    pub fn transfer_weight(&self) -> u64 {
        let transfers = self.latencies.iter().filter(|(kind, _)| **kind != Latency::Load);
        let cycles = transfers.fold(0, |sum: u64, (_, mean)| sum.saturating_add(mean.sum));
        // A profile of schema 1 has no periods: its weights are the latencies.
        self.transferred.max(cycles)
    }

    /// In cycles; meaningful only for a hardware source.
    pub fn mean(&self, latency: Latency) -> Option<f64> {
        self.latencies.get(&latency).map(|mean| crate::number::ratio(mean.sum, mean.samples))
    }
}
