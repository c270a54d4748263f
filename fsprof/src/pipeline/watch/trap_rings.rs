//! Without BPF, the traps of each post go to a ring that lasts for one round.

use std::io;

use fsprof_analysis::planner::Plan;
use fsprof_capture::perf::sample::{self, Sample};
use fsprof_capture::perf::{self, Attributes, Event, Ring};
use fsprof_common::snapshot::Snapshot;

use super::posts::Post;

const STACK_BYTES: u16 = 256;
const TRAP_BYTES: usize = sample::bytes_with_state(STACK_BYTES);
/// It holds 16 traps of each of four words.
const SMALLEST: usize = 32 << 10;

pub(crate) struct TrapRings {
    bytes: usize,
    rings: Vec<Ring>,
}

impl TrapRings {
    /// Cuts the round down to a quarter of the memory that may be locked.
    pub(crate) fn for_round(plan: &mut Plan, posts: &mut Vec<Post>, cpus: usize) -> Self {
        let (room, page) = (perf::lockable_bytes(cpus) / 4, rustix::param::page_size());
        let (of_a_trap, smallest) = (plan.words.len().max(1) * TRAP_BYTES, SMALLEST.max(page));
        posts.truncate((room / (smallest + page)).max(2));
        let most = 1 << (room / posts.len().max(1)).max(smallest).ilog2();
        let bytes = (usize::from(plan.traps) * of_a_trap + 1).next_power_of_two().clamp(page, most);
        plan.traps = plan.traps.min(((bytes - 1) / of_a_trap).try_into().unwrap_or(u16::MAX));
        Self { bytes, rings: Vec::new() }
    }

    pub(crate) fn adapted(mut watchpoint: Attributes) -> Attributes {
        sample::ask_for_state(&mut watchpoint, STACK_BYTES);
        perf::without_kernel(watchpoint)
    }

    /// `first` is the event of the same post that came before, if any did.
    pub(crate) fn connect(&mut self, event: &Event, first: Option<&Event>) -> io::Result<()> {
        if let Some(first) = first {
            return event.redirect(first);
        }
        let ring = Ring::map(event, self.bytes).map_err(|_| io::ErrorKind::QuotaExceeded)?;
        self.rings.push(ring);
        Ok(())
    }

    /// Gives their size in bytes.
    pub(crate) fn read(mut self, traps: &mut Vec<Snapshot>) -> usize {
        let trap = |sample: Sample<'_>| {
            Some(Snapshot { watched: sample.address, ..sample.state().ok()?.snapshot() })
        };
        let read =
            |ring: &mut Ring| ring.read(|it| traps.extend(Sample::parse(&it).and_then(trap)));
        self.rings.iter_mut().map(read).sum()
    }
}
