//! Lines that two threads hold pointers into. A store whose stall lands elsewhere is never sampled,
//! so this is all that shows where to look for it.

use fsprof_binary::instructions::Architecture;
use fsprof_common::is_kernel;
use fsprof_common::recipe::{slot, untagged};
use fsprof_common::snapshot::Snapshot;
use rustc_hash::FxHashMap;

use crate::tally::{LineKey, Tally};

const MOST_SNAPSHOTS: u32 = 32;
/// How likely a thread is to use a line, relative to one that a register points into.
const ON_STACK: f64 = 0.5;
const LINE_AFTER: f64 = 0.3;

pub struct Hint {
    pub line: LineKey,
    pub pid: u32,
    pub address: u64,
    /// From 0 to 1.
    pub(crate) strength: f64,
    first_tid: u32,
    is_shared: bool,
}

#[derive(Default)]
pub struct Hints {
    lines: FxHashMap<LineKey, Hint>,
    snapshots: u32,
}

impl Hints {
    pub fn observe(&mut self, snapshot: &Snapshot, tally: &Tally) {
        if is_kernel(snapshot.ip()) || self.snapshots >= MOST_SNAPSHOTS {
            return;
        }
        self.snapshots += 1;
        let (pid, tid) = (snapshot.task.pid, snapshot.task.tid);
        let registers = snapshot.registers[..slot::THREAD.into()].iter().map(|&value| (value, 1.0));
        let stack = snapshot.stack.bytes.as_chunks().0.iter();
        let spilled = stack.map(|&word| (u64::from_le_bytes(word), ON_STACK));
        let mut strongest = FxHashMap::<LineKey, (u64, f64)>::default();
        for (value, strength) in registers.chain(spilled) {
            let address = untagged(value, Architecture::HOST.convention().tag_bits);
            let next = address.saturating_add(tally.line_size.into());
            for (address, strength) in [(address, strength), (next, strength * LINE_AFTER)] {
                if is_watchable(pid, address, tally) {
                    let known = strongest.entry(tally.line_of(pid, address)).or_default();
                    *known = if known.1 < strength { (address, strength) } else { *known };
                }
            }
        }
        for (line, (address, strength)) in strongest {
            let new = Hint { line, pid, address, strength: 0.0, first_tid: tid, is_shared: false };
            let hint = self.lines.entry(line).or_insert(new);
            hint.strength += strength;
            hint.is_shared |= hint.first_tid != tid;
        }
    }

    /// Those since the last call, once there are two threads' worth.
    pub fn take(&mut self) -> impl Iterator<Item = Hint> {
        let is_ready = self.snapshots >= MOST_SNAPSHOTS / 4;
        let Self { lines, snapshots } =
            if is_ready { std::mem::take(self) } else { Self::default() };
        let shared = lines.into_values().filter(|hint| hint.is_shared);
        shared.map(move |hint| Hint { strength: hint.strength / f64::from(snapshots), ..hint })
    }
}

/// Nobody writes the rest, and a watchpoint in the kernel could trap its own handler.
pub(crate) fn is_watchable(pid: u32, address: u64, tally: &Tally) -> bool {
    let area = tally.spaces.area(pid, address).filter(|_| !is_kernel(address));
    area.is_some_and(|area| area.mapping.writable || area.mapping.shared)
}
