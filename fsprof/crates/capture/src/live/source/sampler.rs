//! What the drain loop needs of a source of samples.

use std::time::Duration;

use anyhow::Result;
use fsprof_common::sighting::Entry;
use fsprof_profile::{DropReason, Run};

use crate::event::StackCopy;
use crate::live::bpf::Bpf;
use crate::live::sideband::Sideband;

/// What a source gives that does not go through BPF.
pub enum TraceEvent {
    /// Of any process that the events see.
    Entry(Entry),
    /// A timer sample, with its weight.
    Whole(Box<StackCopy>, u64),
    Lost(DropReason, u64),
}

/// A source whose events are open, and disabled until it starts.
pub trait Sampler: Send {
    /// Fills in the source, its rate and what it can report.
    fn describe(&self, run: &mut Run);

    /// What a reader of the report must know of it.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Samples a second on a busy CPU.
    fn rate_hz(&self) -> u32;

    /// Those of them that BPF counts, from which the maps are sized.
    fn bpf_rate_hz(&self) -> u32 {
        self.rate_hz()
    }

    /// There is no `bpf` if the scope is in rings.
    fn start(&mut self, bpf: Option<&mut Bpf>, sideband: &Sideband) -> Result<()>;

    /// Called after each drain.
    fn adjust(&mut self, _bpf: &Bpf) {}

    /// Visits all that its own buffers have gathered until now, and gives the size in bytes.
    fn read(&mut self, _visit: &mut dyn FnMut(TraceEvent)) -> usize {
        0
    }

    /// How long those buffers may go unread.
    fn max_read_interval(&self) -> Duration {
        Duration::MAX
    }

    /// The CPU time of the target that no sample stands for, since the last call.
    fn new_unsampled_ns(&mut self) -> u64 {
        0
    }

    /// Makes the next read the last, so that nothing is gathered after it.
    fn stop(&mut self) {}
}
