//! What has been read at each address, for as long as the same thing is there.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::memory::ProcessMemory;

const MOST_ENTRIES: usize = 1 << 13;

pub(crate) struct Cache<Value>(RefCell<FxHashMap<u64, Cached<Value>>>);

#[derive(Clone)]
struct Cached<Value> {
    value: Option<Value>,
    stamp: Option<u64>,
    /// The drain in which the stamp was last compared.
    epoch: u64,
}

impl<Value> Default for Cache<Value> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Value: Clone> Cache<Value> {
    /// `stamp` reads something that differs once the address is reused. It is asked once a drain.
    /// If it fails, as after the process has ended, what is known stays.
    pub(crate) fn get<Stamp: Hash>(
        &self,
        memory: &ProcessMemory,
        address: u64,
        stamp: impl FnOnce() -> Option<Stamp>,
        load: impl FnOnce() -> Option<Value>,
    ) -> Option<Value> {
        let (epoch, known) = (memory.epoch(), self.0.borrow().get(&address).cloned());
        let known = match known {
            Some(known) if known.epoch == epoch => return known.value,
            known => known.filter(|it| it.value.is_some()),
        };
        let stamp = stamp().map(|it| FxBuildHasher.hash_one(it));
        let cached = match known {
            Some(known) if stamp.is_none() || stamp == known.stamp => Cached { epoch, ..known },
            // With the budget spent, parts of it may be missing.
            _ => {
                let value = stamp.and_then(|_| load()).filter(|_| memory.budget() > 0);
                Cached { value, stamp, epoch }
            }
        };
        let mut entries = self.0.borrow_mut();
        if entries.len() >= MOST_ENTRIES {
            entries.retain(|_, it| it.value.is_some() && it.epoch == epoch);
        }
        if entries.len() < MOST_ENTRIES {
            entries.insert(address, cached.clone());
        }
        cached.value
    }
}
