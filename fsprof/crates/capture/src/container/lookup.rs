//! Learns the names of containers while they still run, without holding sampling up.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::id::ContainerId;
use super::name_cache::NameCache;
use super::names::ContainerNames;
use crate::cgroup::Cgroup;

/// Spares the engine when containers come in a stream.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct NameLookup {
    met: FxHashSet<ContainerId>,
    waiting: FxHashMap<ContainerId, Cgroup>,
    asking: Option<JoinHandle<()>>,
}

impl NameLookup {
    pub(crate) fn add(&mut self, id: &ContainerId, cgroup: &Cgroup) {
        if self.met.insert(id.clone()) && !NameCache::shared().has_name(id.as_str()) {
            self.waiting.insert(id.clone(), cgroup.clone());
        }
    }

    /// Asks about those that were added, unless the last question is still open.
    pub(crate) fn proceed(&mut self) {
        if self.waiting.is_empty() || self.asking.as_ref().is_some_and(|it| !it.is_finished()) {
            return;
        }
        let containers = std::mem::take(&mut self.waiting);
        let ask = move || {
            let names = ContainerNames::read();
            for (id, cgroup) in &containers {
                names.describe(id, cgroup);
            }
            thread::sleep(PAUSE);
        };
        // Without a thread, the names are still asked for at the report.
        self.asking = thread::Builder::new().spawn(ask).ok();
    }

    pub(crate) fn start_window(&mut self) {
        self.met.clear();
    }
}
