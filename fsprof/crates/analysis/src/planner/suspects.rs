//! Picks the code whose stacks are worth copying: that on lines which two threads use, one writing.

use fsprof_common::sighting::Entry;
use fsprof_common::stack_copy::credit::CODE_BYTES;
use fsprof_profile::number::real;
use rustc_hash::FxHashMap;

use crate::tally::{LineKey, Tally};

const MOST_LINES: usize = 1 << 13;
const MOST_CODE: usize = 1 << 12;

#[derive(Default)]
pub struct Suspects {
    lines: FxHashMap<LineKey, LineUse>,
    /// By the first address of a block of code.
    code: FxHashMap<u64, Suspicion>,
}

struct LineUse {
    first_thread: u32,
    is_shared: bool,
    is_written: bool,
}

#[derive(Default)]
struct Suspicion {
    sightings: u64,
    copies: u64,
}

impl Suspects {
    /// Tells whether the entry is on such a line.
    pub fn observe(&mut self, entry: &Entry, tally: &Tally) -> bool {
        let sighting = &entry.sighting;
        if !sighting.role.has_address() {
            return false;
        }
        if self.lines.len() >= MOST_LINES {
            self.lines.clear();
        }
        let (line, first_thread) =
            (tally.line_of(sighting.task.pid, sighting.address), sighting.task.tid);
        let fresh = LineUse { first_thread, is_shared: false, is_written: false };
        let used = self.lines.entry(line).or_insert(fresh);
        used.is_shared |= used.first_thread != sighting.task.tid;
        used.is_written |= sighting.usage.writes();
        // A writer that never stalls is seen only by a watchpoint.
        let is_suspected = used.is_shared && used.is_written || tally.was_seen_changing_hands(line);
        if is_suspected {
            if self.code.len() >= MOST_CODE {
                self.code.retain(|_, it| std::mem::take(&mut it.sightings) > 1);
            }
            // A sample lands after its access, which may be in the next block.
            for ip in [sighting.ip, sighting.ip.wrapping_add(CODE_BYTES / 8)] {
                self.code.entry(ip - ip % CODE_BYTES).or_default().sightings +=
                    u64::from(entry.count);
            }
        }
        is_suspected
    }

    pub fn note_copy(&mut self, ip: u64) {
        if let Some(suspicion) = self.code.get_mut(&(ip - ip % CODE_BYTES)) {
            suspicion.copies += 1;
        }
    }

    /// The addresses of the code that most lacks stacks. Hot code gets more, but not all.
    pub fn most_wanted(&self, most: usize) -> impl Iterator<Item = u64> + use<> {
        let want = |it: &Suspicion| real(it.sightings).sqrt() / real(it.copies + 1);
        let mut all: Vec<_> = self.code.iter().map(|(&ip, it)| (want(it), ip)).collect();
        all.sort_by(|one, other| other.0.total_cmp(&one.0));
        all.into_iter().take(most).map(|(_, ip)| ip)
    }
}
