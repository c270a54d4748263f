//! Lets a type that was learned at one access name the other accesses to the same object.
//!
//! Memory gets reused, so one address is not enough to make two accesses one object's. The less an
//! access's own code says, the more else must speak for that.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use fsprof_profile::{Access, Line, Profile, Site, Storage, When};

use super::locate::{LocatedAccess, size_of};
use super::types::field_match::FieldMatch;
use super::types::field_path::PathLevel;

/// A line that has held more objects than this is being reused too fast to tell them apart.
const MOST_OBJECTS_IN_A_LINE: usize = 32;

/// What the names of functions that hand out memory, or take it back, have in them.
const ALLOCATOR_WORDS: [&str; 4] = ["alloc", "memalign", "tcache", "unlink_chunk"];

struct KnownObject {
    pid: u32,
    bytes: Range<u64>,
    field: Rc<FieldMatch>,
    /// Who saw it there, and when.
    threads: BTreeSet<usize>,
    when: When,
    /// Whether its bytes were also seen in another use.
    is_reused: bool,
}

/// One access, and the process and the address that its line goes by.
struct PlacedAccess<'a> {
    pid: u32,
    address: u64,
    access: &'a Access,
    located: &'a LocatedAccess,
}

/// `located` has an entry for each access of each line.
pub(crate) fn share_types(profile: &Profile, located: &mut [Vec<LocatedAccess>]) {
    let allocators: Vec<_> = profile.sites.iter().map(is_allocator).collect();
    let allocates = |access: &Access| allocators.get(access.site) == Some(&true);
    let known = known_objects(profile, located, allocates);
    let line_size = u64::from(profile.run.line_size);
    for (line, located) in profile.lines.iter().zip(located) {
        let Some(pid) = owner(profile, line) else { continue };
        let bytes = line.address.0..line.address.0.saturating_add(line_size);
        let here = |it: &&KnownObject| {
            it.pid == pid && it.bytes.start < bytes.end && bytes.start < it.bytes.end
        };
        let mut objects: Vec<_> = known.iter().filter(here).collect();
        if objects.len() > MOST_OBJECTS_IN_A_LINE {
            continue;
        }
        objects.retain(|it| line.accesses.iter().any(|access| it.threads.contains(&access.thread)));
        for (access, located) in line.accesses.iter().zip(located) {
            if !located.is_final
                && !allocates(access)
                && let Some(matched) = improve(located.field.as_deref(), &objects, line, access)
            {
                located.field = Some(Rc::new(matched));
            }
        }
    }
}

/// An allocator has types of its own for the bytes that it does not lend out.
fn is_allocator(site: &Site) -> bool {
    let function = site.frames.last().and_then(|frame| frame.function.as_deref());
    let name = function.and_then(|name| name.rsplit("::").next()).unwrap_or_default();
    let name = name.to_ascii_lowercase();
    let frees = name.ends_with("free") || name.contains("int_free");
    frees || ALLOCATOR_WORDS.iter().any(|word| name.contains(word))
}

/// The process whose addresses the line goes by. Shared memory has others in other processes.
fn owner(profile: &Profile, line: &Line) -> Option<u32> {
    let sees_it_there =
        |address: u64, offset: u16| address.wrapping_sub(offset.into()) == line.address.0;
    let accesses = line.accesses.iter().filter(|it| sees_it_there(it.address.0, it.offset));
    accesses.filter_map(|access| Some(profile.threads.get(access.thread)?.pid)).min()
}

fn known_objects(
    profile: &Profile,
    located: &[Vec<LocatedAccess>],
    allocates: impl Fn(&Access) -> bool,
) -> Vec<KnownObject> {
    let (mut known, mut others) = (Vec::new(), Vec::new());
    for (line, located) in profile.lines.iter().zip(located) {
        let Some(pid) = owner(profile, line) else { continue };
        for (access, located) in line.accesses.iter().zip(located) {
            let placed = PlacedAccess { pid, address: line.position(access), access, located };
            if allocates(access) {
                others.push((pid, placed.address));
            } else {
                known.extend(KnownObject::of(&placed));
            }
        }
    }
    let key = |it: &KnownObject| (it.pid, it.bytes.start, it.bytes.end);
    known.sort_by_cached_key(|it| (key(it), it.field.level.ty.name.clone(), it.field.vagueness()));
    known.dedup_by(|later, kept| {
        let is_same = key(later) == key(kept) && later.field.level.ty.is(&kept.field.level.ty);
        if is_same {
            kept.threads.append(&mut later.threads);
            kept.when.add(later.when);
        }
        is_same
    });
    others.sort_unstable();
    mark_reused(&mut known, &others);
    known
}

/// Both lists are sorted. `allocated` has the places that an allocator touched.
fn mark_reused(mut known: &mut [KnownObject], allocated: &[(u32, u64)]) {
    while let Some((object, later)) = known.split_first_mut() {
        let (pid, bytes) = (object.pid, object.bytes.clone());
        let first = allocated.partition_point(|&place| place < (pid, bytes.start));
        object.is_reused |= allocated.get(first).is_some_and(|&place| place < (pid, bytes.end));
        let overlapping =
            later.iter_mut().take_while(|it| it.pid == pid && it.bytes.start < bytes.end);
        for other in overlapping.take(MOST_OBJECTS_IN_A_LINE) {
            if !object.holds(other) && !other.holds(object) {
                (object.is_reused, other.is_reused) = (true, true);
            }
        }
        known = later;
    }
}

impl KnownObject {
    fn of(&PlacedAccess { pid, address, access, located }: &PlacedAccess<'_>) -> Option<Self> {
        let matched = located.field.as_ref()?;
        let PathLevel { ty, at } = &matched.level;
        let start = address.wrapping_sub(at.offset.cast_unsigned());
        (ty.is_record() && at.is_exact() && !is_stored(matched, Storage::Static)).then(|| Self {
            pid,
            bytes: start..start.saturating_add(ty.size),
            field: Rc::clone(matched),
            threads: [access.thread].into(),
            when: When::of(access),
            is_reused: false,
        })
    }

    /// Whether `part` is one of its members.
    fn holds(&self, part: &Self) -> bool {
        let inner = &part.field.level;
        let offset = part.bytes.start.wrapping_sub(self.bytes.start).cast_signed();
        let there = self.field.moved_to(offset.wrapping_add(inner.at.offset), 1);
        there.is_some_and(|matched| matched.encloses(inner))
    }

    /// Whether it was there for `access`, as far as time and threads can show.
    fn was_live_during(&self, line: &Line, access: &Access) -> bool {
        let when = When::of(access);
        let together = if line.verdict.is_contended() {
            !self.when.misses(when)
        } else {
            self.threads.contains(&access.thread) && self.when.meets(when)
        };
        together && !self.is_reused
    }
}

fn is_stored(matched: &FieldMatch, storage: Storage) -> bool {
    matched.variable.as_ref().is_some_and(|(variable, _)| variable.storage == storage)
}

fn improve(
    own: Option<&FieldMatch>,
    objects: &[&KnownObject],
    line: &Line,
    access: &Access,
) -> Option<FieldMatch> {
    let (address, size) = (line.position(access), size_of(access));
    let latest_start =
        objects.iter().map(|it| it.bytes.start).filter(|&start| start <= address).max();
    let describe = |object: &&KnownObject| {
        let ty = &object.field.level.ty;
        let is_its_type = own.is_some_and(|own| own.level.ty.is(ty));
        let runs_on = ty.open_ended && latest_start == Some(object.bytes.start) && is_its_type;
        let offset =
            (runs_on || object.bytes.contains(&address)).then(|| address - object.bytes.start)?;
        let matched = object.field.moved_to(offset.cast_signed(), size)?;
        let fits = match own {
            Some(own) if own.level.ty.is_record() => passes_through(&matched, &own.level),
            Some(own) => matched.paths.iter().any(|path| path.ends_in(&own.level.ty)),
            None => {
                let suits = matched.paths.iter().any(|it| access.size.is_none() || it.suits(size));
                suits && !matched.paths[0].ends_in_padding() && !is_stored(&matched, Storage::Stack)
            }
        };
        // An access that already has the type only learns an index, or a variable.
        let is_timely = if is_its_type {
            !object.when.misses(When::of(access))
        } else {
            object.was_live_during(line, access)
        };
        (fits && is_timely).then_some(matched)
    };
    let mut best = FieldMatch::best(objects.iter().filter_map(describe).collect())?;
    if let Some([path]) = own.map(|own| &own.paths[..]) {
        path.levels().for_each(|level| best.narrow(level));
    }
    Some(best)
}

fn passes_through(matched: &FieldMatch, inner: &PathLevel) -> bool {
    let could_be = |level: &PathLevel| {
        level.ty.is(&inner.ty)
            && level.at.offset.abs_diff(inner.at.offset).is_multiple_of(inner.at.stride)
    };
    matched.paths.iter().any(|path| path.levels().any(could_be))
}
