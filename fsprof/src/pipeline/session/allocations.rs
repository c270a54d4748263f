//! `--allocations`: keeps the target's allocators probed, and says what was missed.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use fsprof_capture::event::Change;
use fsprof_capture::live::allocators::AllocatorProbes;
use fsprof_capture::live::bpf::Bpf;

/// The ring holds about 4,000 allocations with their stacks.
pub(super) const LONGEST_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Allocations {
    probes: AllocatorProbes,
    /// The processes that may have code without probes.
    changed: BTreeSet<u32>,
    pub(super) recorded: u64,
    pub(super) missed: u64,
    trouble: Option<String>,
}

impl Allocations {
    pub(super) fn start(pids: &[u32], bpf: &mut Bpf) -> Result<Self> {
        let (probes, changed) = (AllocatorProbes::new(bpf)?, pids.iter().copied().collect());
        let mut allocations = Self { probes, changed, recorded: 0, missed: 0, trouble: None };
        allocations.cover(&pids.iter().copied().collect(), bpf);
        Ok(allocations)
    }

    pub(super) fn cover_command(&mut self, pid: u32, bpf: &mut Bpf) {
        let outcome = self.probes.cover_new(pid, bpf);
        self.remember(outcome);
    }

    pub(super) fn notice(&mut self, change: &Change) {
        match *change {
            Change::Map { pid, ref mapping } if mapping.executable => _ = self.changed.insert(pid),
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.changed.insert(pid);
            }
            _ => {}
        }
    }

    pub(super) fn cover(&mut self, targets: &BTreeSet<u32>, bpf: &mut Bpf) {
        for &pid in std::mem::take(&mut self.changed).intersection(targets) {
            let outcome = self.probes.cover(pid, bpf);
            self.remember(outcome);
        }
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let none = (!self.probes.found_any()).then(|| {
            "No allocation was recorded: the target has no function such as malloc that fsprof \
             knows. Go's own allocator is not probed."
                .to_owned()
        });
        let missed = (self.missed > 0).then(|| {
            format!(
                "{} of {} allocations came too fast or were too many to record, so some blocks \
                 have no allocating stack.",
                self.missed,
                self.missed + self.recorded
            )
        });
        [self.trouble.clone().or(none), missed].into_iter().flatten()
    }

    fn remember(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.trouble.get_or_insert(format!("Not all allocations were recorded: {error:#}."));
        }
    }
}
