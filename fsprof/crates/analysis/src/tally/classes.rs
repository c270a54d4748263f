//! Samples and their weight, by the class that the hardware gave them.

use fsprof_common::counter::{Class, Counter};
use fsprof_profile::Counters;
use fsprof_profile::number::ratio;
use smallvec::SmallVec;

use super::Amounts;

#[derive(Clone, Debug, Default)]
pub struct Classes(SmallVec<[Sums; 1]>);

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    class: Class,
    samples: u64,
    weight: u64,
    latency: u64,
}

impl Classes {
    pub(crate) fn add(&mut self, class: Class, amounts: &Amounts) {
        let index = self.0.iter().position(|known| known.class == class).unwrap_or_else(|| {
            self.0.push(Sums { class, ..Sums::default() });
            self.0.len() - 1
        });
        let sums = &mut self.0[index];
        sums.samples += u64::from(amounts.samples);
        sums.weight = sums.weight.saturating_add(amounts.weight);
        sums.latency = sums.latency.saturating_add(amounts.latency);
    }

    pub fn samples(&self) -> u64 {
        self.samples_of(|_| true)
    }

    pub(crate) fn samples_with(&self, counter: Counter) -> u64 {
        self.samples_of(|class| class.has(counter))
    }

    /// How often the hardware saw an access take a line from another core.
    pub(crate) fn transfers(&self) -> u64 {
        self.samples_of(Class::is_transfer)
    }

    /// The stores that may have done so unseen.
    pub(crate) fn store_misses(&self) -> u64 {
        Counter::STORE_MISSES.into_iter().map(|counter| self.samples_with(counter)).sum()
    }

    fn samples_of(&self, is_wanted: impl Fn(Class) -> bool) -> u64 {
        self.0.iter().filter(|sums| is_wanted(sums.class)).map(|sums| sums.samples).sum()
    }

    pub(crate) fn weight(&self) -> u64 {
        self.weight_of(|_| true)
    }

    pub(crate) fn mean_weight(&self) -> f64 {
        ratio(self.weight(), self.samples())
    }

    pub(crate) fn weight_of(&self, is_wanted: impl Fn(Class) -> bool) -> u64 {
        let wanted = self.0.iter().filter(|sums| is_wanted(sums.class));
        wanted.fold(0, |sum, sums| sum.saturating_add(sums.weight))
    }

    pub fn counters(&self) -> Counters {
        let mut counters = Counters::default();
        for &Sums { class, samples, weight, latency } in &self.0 {
            counters.add(class, samples, latency);
            counters.weigh(class, weight);
        }
        counters
    }
}
