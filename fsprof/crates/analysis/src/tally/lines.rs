//! Counts by cache line and by access, within a fixed amount of memory.

use std::cmp::Reverse;
use std::hint::black_box;
use std::sync::Arc;

use fsprof_common::counter::Class;
use fsprof_common::sighting::Usage;
use fsprof_profile::ObjectTag;
use fsprof_profile::number::ratio;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::activity::Activity;
use super::amounts::Amounts;
use super::bytes::Footprint;
use super::overlap::{Marks, Overlap, Presence};
use super::timeline::Timeline;
use super::{Classes, SiteId, ThreadId};
use crate::address_space::{Area, MappedCode, MemoryObject};

/// A line whose accesses were dropped keeps new ones again once it has this share of the sightings,
/// the weight or the transfers. Otherwise most of the work would go into what is dropped again.
const COMEBACK_SHARE: f64 = 0.000_1;
/// Until then one sighting in so many is kept, which is enough to show who uses such lines.
const TRICKLE: u64 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineKey {
    pub(crate) object: MemoryObject,
    /// The offset of the line's first byte in the object.
    pub start: u64,
}

#[derive(Debug, Default)]
pub struct LineCount {
    pub classes: Classes,
    pub(crate) overlap: Overlap,
    pub timeline: Timeline,
    pub(crate) sightings: u64,
    /// How often two CPUs were sampled on it at nearly the same instant, one of them writing.
    pub(crate) meetings: u32,
    /// Its accesses were dropped to make room.
    is_cold: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccessKey {
    pub line: LineKey,
    pub offset: u16,
    /// 0 if unknown.
    pub size: u16,
    /// The bytes that lie in earlier lines.
    pub(crate) skipped: u16,
    pub thread: ThreadId,
    pub site: SiteId,
    pub caller: Option<SiteId>,
    pub(crate) object: ObjectTag,
    pub usage: Usage,
    pub(crate) class: Class,
    pub cpu: u32,
}

/// What held an address when it was first seen.
#[derive(Clone, Debug)]
pub enum AddressOwner {
    /// The mapping of the module's code.
    Module(Arc<Area>),
    Mapping(Arc<Area>),
    Unknown,
}

impl AddressOwner {
    pub(crate) fn module(&self) -> Option<&MappedCode> {
        match self {
            Self::Module(area) => area.code.as_ref(),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct AccessCount {
    /// As the thread's process sees it.
    pub address: u64,
    pub owner: AddressOwner,
    pub(crate) amounts: Amounts,
    pub(crate) activity: Activity,
}

#[derive(Default)]
pub struct LineTable {
    pub totals: FxHashMap<LineKey, LineCount>,
    pub accesses: FxHashMap<AccessKey, AccessCount>,
    /// Samples whose accesses were dropped to make room.
    pub(crate) forgotten: u64,
    /// The latest in which an access was seen, from the first sample's.
    pub(crate) last_slot: u64,
    sightings: u64,
    weight: u64,
    transfers: u64,
    marks: Marks<LineKey>,
}

impl LineTable {
    pub(crate) fn add(
        &mut self,
        key: AccessKey,
        amounts: Amounts,
        bytes: Footprint,
        presence: &Presence,
        first_slot: u64,
        place: impl FnOnce() -> (u64, AddressOwner),
    ) -> &mut LineCount {
        self.marks.settle_before(presence, |line, more| add_overlap(&mut self.totals, line, more));
        if amounts.sightings > 0 {
            self.marks.add(key.line, presence, bytes);
        }
        self.sightings += amounts.seen();
        self.weight = self.weight.saturating_add(amounts.weight);
        let is_transfer = key.class.is_transfer();
        self.transfers += u64::from(is_transfer) * u64::from(amounts.samples);
        let line = self.totals.entry(key.line).or_default();
        line.sightings += amounts.seen();
        if amounts.samples > 0 || amounts.weight > 0 {
            line.classes.add(key.class, &amounts);
        }
        let is_minor = |part, whole| ratio(part, whole) < COMEBACK_SHARE;
        line.is_cold = line.is_cold
            && amounts.traps == 0
            && is_minor(line.sightings, self.sightings)
            && is_minor(line.classes.weight(), self.weight)
            && (!is_transfer || is_minor(line.classes.transfers(), self.transfers));
        if line.is_cold && !self.sightings.is_multiple_of(TRICKLE) {
            self.forgotten += u64::from(amounts.samples);
            return line;
        }
        let access = self.accesses.entry(key).or_insert_with(|| {
            let (address, owner) = place();
            AccessCount {
                address,
                owner,
                amounts: Amounts::default(),
                activity: Activity::default(),
            }
        });
        access.amounts.add(&amounts);
        for slot in presence.slots_from(first_slot) {
            access.activity.add(slot);
            self.last_slot = self.last_slot.max(slot);
        }
        line
    }

    /// Reads what adding to these lines will write. In loops so short, the cache misses overlap.
    pub(super) fn prefetch(&self, keys: &[LineKey]) {
        let lines: SmallVec<[_; 32]> = keys.iter().filter_map(|key| self.totals.get(key)).collect();
        for line in &lines {
            black_box((line.is_cold, line.sightings, line.classes.samples()));
        }
        for line in lines {
            black_box(line.timeline.weight_at(self.last_slot));
        }
    }

    pub(crate) fn settle(&mut self) {
        self.marks.settle_all(|line, more| add_overlap(&mut self.totals, line, more));
    }

    /// Drops the colder half of the lines.
    pub(crate) fn shrink_lines(&mut self) {
        let mut ranked: Vec<_> = self.totals.iter().map(|(&key, line)| (heat(line), key)).collect();
        let half = ranked.len() / 2;
        ranked.select_nth_unstable(half);
        for (_, key) in &ranked[..half] {
            self.totals.remove(key);
        }
        refill(&mut self.totals);
        let lines = std::mem::take(&mut self.totals);
        self.forget_accesses(|key| !lines.contains_key(&key.line));
        self.totals = lines;
    }

    /// Drops half of the accesses, those of the coldest lines. The lines keep their totals.
    pub(crate) fn shrink_accesses(&mut self) {
        let room = self.accesses.len() / 2;
        let mut by_line = FxHashMap::<LineKey, Quota>::default();
        self.accesses.keys().for_each(|key| by_line.entry(key.line).or_default().held += 1);
        let mut ranked: Vec<_> = by_line.iter_mut().collect();
        ranked.sort_by_cached_key(|&(&key, _)| Reverse((self.totals.get(&key).map(heat), key)));
        let mut left = room;
        for (key, quota) in ranked {
            // A line with countless threads must not crowd out all the others.
            quota.allowed = quota.held.min(room / 4).min(left);
            left -= quota.allowed;
            if let Some(line) = self.totals.get_mut(key).filter(|_| quota.allowed == 0) {
                line.is_cold = true;
            }
        }
        let is_cut =
            |key: &AccessKey| (1..by_line[&key.line].held).contains(&by_line[&key.line].allowed);
        let mut cut: Vec<_> = self.accesses.iter().filter(|(key, _)| is_cut(key)).collect();
        cut.sort_unstable_by_key(|&(key, access)| (key.line, Reverse(access.amounts.seen()), key));
        let lines = cut.chunk_by(|(a, _), (b, _)| a.line == b.line);
        let surplus = lines.flat_map(|line| &line[by_line[&line[0].0.line].allowed..]);
        let surplus: FxHashSet<AccessKey> = surplus.map(|&(&key, _)| key).collect();
        self.forget_accesses(|key| by_line[&key.line].allowed == 0 || surplus.contains(key));
    }

    pub(super) fn forget_accesses(&mut self, mut is_cold: impl FnMut(&AccessKey) -> bool) {
        let cold = self.accesses.extract_if(|key, _| is_cold(key));
        self.forgotten += cold.map(|(_, access)| u64::from(access.amounts.samples)).sum::<u64>();
        refill(&mut self.accesses);
    }
}

/// How many accesses a line has, and how many of them stay.
#[derive(Default)]
struct Quota {
    held: usize,
    allowed: usize,
}

/// Removal leaves tombstones, which would make the table double instead of reusing its room.
fn refill<K: Eq + std::hash::Hash, V>(map: &mut FxHashMap<K, V>) {
    let entries: Vec<_> = map.drain().collect();
    map.extend(entries);
}

fn heat(line: &LineCount) -> u64 {
    line.sightings + u64::from(line.overlap.spans[0])
}

fn add_overlap(lines: &mut FxHashMap<LineKey, LineCount>, key: LineKey, more: Overlap) {
    if let Some(line) = lines.get_mut(&key) {
        line.overlap.add(more);
    }
}
