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
}

impl Counters {
    /// Adds `samples` of one class, whose weights sum to `weight`.
    pub fn add(&mut self, class: Class, samples: u64, weight: u64) {
        for counter in class.counters() {
            *self.counts.entry(counter.name().to_owned()).or_default() += samples;
        }
        if let Some(latency) = Latency::of(class) {
            let mean = self.latencies.entry(latency).or_default();
            mean.samples += samples;
            mean.sum = mean.sum.saturating_add(weight);
        }
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.counts.get(counter.name()).copied().unwrap_or(0)
    }

    /// The weight of the loads that took the line from another core.
    pub fn transfer_weight(&self) -> u64 {
        let transfers = self.latencies.iter().filter(|(kind, _)| **kind != Latency::Load);
        transfers.fold(0, |sum, (_, mean)| sum.saturating_add(mean.sum))
    }

    /// In cycles; meaningful only for a hardware source.
    pub fn mean(&self, latency: Latency) -> Option<f64> {
        self.latencies.get(&latency).map(|mean| crate::number::ratio(mean.sum, mean.samples))
    }
}
