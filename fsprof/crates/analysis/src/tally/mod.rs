//! The tally: every source's sightings, added up by cache line, thread and instruction.

mod activity;
mod amounts;
mod bytes;
mod classes;
mod limits;
mod lines;
mod meetings;
mod overlap;
mod pieces;
mod rounds;
mod sites;
mod stacks;
mod thread_table;
mod timeline;

use std::collections::BTreeMap;

use fsprof_capture::event::{Binaries, CaptureEvent, Change};
use fsprof_common::counter::{Class, Counter};
use fsprof_common::sighting::{Entry, Role, Sighting, Usage};
use fsprof_profile::{DropReason, ObjectTag, RuntimeNames};

pub(crate) use self::amounts::Amounts;
use self::bytes::Footprint;
pub(crate) use self::classes::Classes;
pub use self::limits::Limits;
use self::lines::LineTable;
pub(crate) use self::lines::{AccessCount, AccessKey, AddressOwner, LineCount, LineKey};
pub(crate) use self::meetings::MEETING_NS;
use self::meetings::Meetings;
use self::overlap::{Marks, Presence};
pub(crate) use self::overlap::{Overlap, SCALES};
use self::pieces::{LinePiece, pieces};
use self::rounds::Rounds;
pub use self::rounds::{Round, Trap, User, WORD_BYTES, Watch, Words};
pub(crate) use self::rounds::{Step, Watched};
pub use self::sites::CallSite;
use self::sites::Sites;
pub(crate) use self::sites::{Sampled, SiteId, SiteRecord};
pub(crate) use self::stacks::Stack;
use self::stacks::Stacks;
pub(crate) use self::thread_table::ThreadId;
use self::thread_table::ThreadTable;
use self::timeline::Timeline;
use crate::address_space::AddressSpaces;

/// All that was counted since the start, or since the last reset.
#[derive(Default)]
pub struct Counts {
    pub lines: LineTable,
    pub sites: Sites,
    pub rounds: Rounds,
    pub(crate) stacks: Stacks,
    /// Of every sample.
    pub classes: Classes,
    pub resolved: u64,
    pub(crate) without_operand: u64,
    pub losses: BTreeMap<DropReason, u64>,
    pub timeline: Timeline,
    /// CPU time of the target that no sample stands for, and the part of it that may have been in
    /// its own code.
    pub unsampled_ns: u64,
    pub unsampled_own_ns: u64,
    /// Counted from the first sample's.
    pub(crate) last_slot: u64,
    /// Whether threads ran side by side at all.
    pub(crate) overlap: Overlap,
    first_ns: Option<u64>,
    marks: Marks<()>,
    meetings: Meetings,
}

pub struct Tally {
    pub spaces: AddressSpaces,
    pub thread_table: ThreadTable,
    pub counts: Counts,
    pub line_size: u16,
    slot_ns: u64,
    limits: Limits,
}

impl Tally {
    /// `line_size` is a power of two of at most 128. `slot_ns` is the entries' length of a slot.
    pub fn new(line_size: u16, slot_ns: u64, limits: Limits, binaries: Box<dyn Binaries>) -> Self {
        let (thread_table, counts) = Default::default();
        Self {
            spaces: AddressSpaces::new(binaries),
            thread_table,
            counts,
            line_size,
            slot_ns,
            limits,
        }
    }

    /// Like [`Self::take`] for each. The lines of several are fetched from memory at once.
    pub fn take_all(&mut self, events: Vec<CaptureEvent>) {
        const AT_ONCE: usize = 32;
        let (mut events, mut lines) = (events.into_iter(), Vec::new());
        while events.len() > 0 {
            lines.clear();
            lines.extend(events.as_slice().iter().take(AT_ONCE).filter_map(|event| {
                let CaptureEvent::Entry(Entry { sighting, .. }, _) = event else { return None };
                Some(self.line_of(sighting.task.pid, sighting.address))
            }));
            self.counts.lines.prefetch(&lines);
            events.by_ref().take(AT_ONCE).for_each(|event| self.take(event));
        }
    }

    pub fn take(&mut self, event: CaptureEvent) {
        match event {
            CaptureEvent::Change(change) => self.apply(change),
            CaptureEvent::Entry(entry, chain) => {
                self.add(&entry);
                if let Some(chain) = chain {
                    self.add_stack(&entry.sighting, &chain, &[]);
                }
            }
            CaptureEvent::Lost(loss, count) => self.lose(loss, count),
        }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Exec { pid, .. } => self.forget_blocks_in(pid, &(0..u64::MAX)),
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.inherit_blocks(pid, parent_pid);
            }
            // Anonymous memory is announced again, whole, each time that it grows.
            Change::Map { pid, ref mapping } if mapping.contents().is_some() => {
                self.forget_blocks_in(pid, &(mapping.start..mapping.end));
            }
            _ => {}
        }
        self.thread_table.apply(&change);
        self.spaces.apply(change);
    }

    pub fn lose(&mut self, loss: DropReason, count: u64) {
        if count > 0 {
            let sum = self.counts.losses.entry(loss).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// Entries and changes must come in order of time. Gives who made the sighting, and where.
    pub fn add(&mut self, entry: &Entry) -> (ThreadId, CallSite) {
        self.add_named(entry, &RuntimeNames::default())
    }

    /// The same, with what a language runtime has told of it.
    pub fn add_named(&mut self, entry: &Entry, names: &RuntimeNames) -> (ThreadId, CallSite) {
        let Sighting { task, ip, role, caller, .. } = entry.sighting;
        let samples = if role.is_sample() { entry.count.into() } else { 0 };
        if let Some(dropped) = self.thread_table.make_room(self.limits.threads) {
            self.counts.lines.forget_accesses(|key| dropped.contains(&key.thread));
        }
        let thread = self.thread_table.sampled(task, samples);
        let code = self.spaces.code(task.pid, ip);
        let site = self.counts.sites.intern(code, ip);
        let class = self.class_of(&entry.sighting, code.is_some());
        // The last byte of the call is still on the caller's line of source.
        let caller = caller.checked_sub(1).filter(|_| role.has_address()).and_then(|call| {
            Some(self.counts.sites.intern(Some(self.spaces.code(task.pid, call)?), call))
        });
        if let Some(compiled) = &names.code {
            self.counts.sites.get_mut(site).describe(compiled);
        }
        let interpreted = names.caller.as_ref().filter(|_| role.has_address());
        let caller = interpreted.map(|it| self.counts.sites.intern_frames(it)).or(caller);
        let seen = CountedEntry {
            object: names.object,
            entry,
            thread,
            site,
            caller,
            class,
            presence: Presence::new(entry, thread, self.slot_ns),
        };
        if role.is_sample() {
            self.count_sample(&seen);
        }
        if role.has_address() {
            self.count_access(&seen);
            self.count_block(&entry.sighting);
            self.keep_within_limits();
        }
        (thread, (site, caller))
    }

    pub fn line_of(&self, pid: u32, address: u64) -> LineKey {
        let (object, offset) = self.spaces.locate(pid, address);
        LineKey { object, start: offset - offset % u64::from(self.line_size) }
    }

    /// Brings the overlaps up to date with every entry so far.
    pub(crate) fn settle(&mut self) {
        let Counts { lines, marks, overlap, .. } = &mut self.counts;
        lines.settle();
        marks.settle_all(|(), more| overlap.add(more));
    }

    /// Starts counting anew, with the same knowledge of processes.
    pub fn reset(&mut self) {
        let old = std::mem::take(&mut self.counts);
        // Blocks outlive a window, and their stacks refer to the sites.
        if let Some(stacks) = old.stacks.only_blocks() {
            (self.counts.stacks, self.counts.sites) = (stacks, old.sites.without_samples());
        }
        self.thread_table.forget_samples();
    }

    fn class_of(&self, sighting: &Sighting, code_is_mapped: bool) -> Class {
        let is_mapped =
            || code_is_mapped && self.spaces.area(sighting.task.pid, sighting.address).is_some();
        let class = sighting.class;
        match (sighting.role, is_from_hardware(sighting)) {
            (Role::Blamed, false) if sighting.usage.writes() => class.with(Counter::Store),
            (Role::Blamed, false) => class.with(Counter::Load),
            (Role::Blamed, true) if !is_mapped() => class.with(Counter::Unmapped),
            _ => class,
        }
    }

    fn count_sample(&mut self, seen: &CountedEntry<'_>) {
        let (samples, weight) = (u64::from(seen.entry.count), seen.entry.weight);
        let slot = seen.presence.middle_from(self.first_slot_of(seen.entry));
        let counts = &mut self.counts;
        counts.classes.add(seen.class, &sampled(seen.entry));
        counts.timeline.add(slot, weight);
        counts.last_slot = counts.last_slot.max(slot);
        counts.marks.settle_before(&seen.presence, |(), more| counts.overlap.add(more));
        counts.marks.add((), &seen.presence, Footprint::whole(true));
        match seen.entry.sighting.role {
            Role::Blamed => {
                counts.resolved += samples;
                counts.sites.get_mut(seen.site).blamed.add(samples, weight);
            }
            Role::NoOperand => counts.without_operand += samples,
            // Whichever suspect it was has a known address, where a watchpoint can look.
            Role::AfterJoin => {}
            _ => counts.sites.get_mut(seen.site).unexplained.add(samples, weight),
        }
    }

    fn count_access(&mut self, seen: &CountedEntry<'_>) {
        let CountedEntry { entry, thread, site, caller, class, object: tag, ref presence } = *seen;
        let Sighting { task, address, .. } = entry.sighting;
        let (size, usage) = self.operand(seen);
        let (object, offset) = self.spaces.locate(task.pid, address);
        let amounts = amounts(entry);
        let first_slot = self.first_slot_of(entry);
        let slot = presence.middle_from(first_slot);
        let mut pieces = pieces(offset, size, self.line_size);
        // Hardware tells of the one line that it sampled.
        pieces.truncate(if is_from_hardware(&entry.sighting) { 1 } else { pieces.len() });
        let [share, latency] = [amounts.weight, amounts.latency].map(|it| it / pieces.len() as u64);
        for &LinePiece { start, offset, size, skipped } in &pieces {
            let line = LineKey { object, start };
            let key = AccessKey {
                line,
                offset,
                size,
                skipped,
                thread,
                site,
                caller,
                object: tag,
                usage,
                class,
                cpu: entry.cpu,
            };
            let samples = if skipped == 0 { amounts.samples } else { 0 };
            let place = || owner(&self.spaces, task.pid, address.wrapping_add(skipped.into()));
            let line = self.counts.lines.add(
                key,
                Amounts { samples, weight: share, latency, ..amounts },
                Footprint::new(offset, size, self.line_size, usage.writes()),
                presence,
                first_slot,
                place,
            );
            if share > 0 {
                line.timeline.add(slot, share);
                line.meetings += self.counts.meetings.add(&key, entry.first_ns);
            }
        }
    }

    fn operand(&mut self, seen: &CountedEntry<'_>) -> (u16, Usage) {
        let Sighting { size, usage, class, .. } = seen.entry.sighting;
        if !is_from_hardware(&seen.entry.sighting) || size != 0 {
            return (size, usage);
        }
        let decoded = self.counts.sites.get_mut(seen.site).operand(class.has(Counter::Store));
        decoded.map_or((size, usage), |(size, decoded)| (size, decoded.max(usage)))
    }

    /// Counted from the first sample's.
    fn first_slot_of(&mut self, entry: &Entry) -> u64 {
        let first_ns = *self.counts.first_ns.get_or_insert(entry.first_ns);
        entry.first_ns.saturating_sub(first_ns) / self.slot_ns
    }

    fn keep_within_limits(&mut self) {
        let lines = &mut self.counts.lines;
        if lines.totals.len() >= self.limits.lines {
            lines.shrink_lines();
        }
        if lines.accesses.len() >= self.limits.accesses {
            lines.shrink_accesses();
        }
    }
}

struct CountedEntry<'a> {
    entry: &'a Entry,
    thread: ThreadId,
    site: SiteId,
    caller: Option<SiteId>,
    object: ObjectTag,
    class: Class,
    presence: Presence,
}

/// Only the hardware says where an access found its data.
fn is_from_hardware(sighting: &Sighting) -> bool {
    sighting.class != Class::NONE
}

fn sampled(&Entry { count, weight, latency, .. }: &Entry) -> Amounts {
    Amounts { sightings: count, samples: count, weight, latency, ..Amounts::default() }
}

fn amounts(entry: &Entry) -> Amounts {
    let (count, none) = (entry.count, Amounts::default());
    match entry.sighting.role {
        Role::Blamed => sampled(entry),
        Role::Trap => Amounts { traps: count, ..none },
        Role::Suspect => Amounts { suspicions: count, ..none },
        _ => Amounts { sightings: count, ..none },
    }
}

fn owner(spaces: &AddressSpaces, pid: u32, address: u64) -> (u64, AddressOwner) {
    let module = spaces.module_of_data(pid, address).cloned().map(AddressOwner::Module);
    let mapping = || spaces.area(pid, address).cloned().map(AddressOwner::Mapping);
    (address, module.or_else(mapping).unwrap_or(AddressOwner::Unknown))
}
