//! Finds the field that refers to an object, which is what the program calls it.
//!
//! To search the whole heap would take too long. An object mostly lies close to its owner, since
//! they are allocated and copied together. Otherwise a static field of sampled code may hold it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::HotSpot;
use super::classes::PRIMITIVES;
use crate::class::Object;

/// On either side of an object: first near it, and then far. An owner's constructor may have loaded
/// classes before it made the object.
const SEARCHED_BYTES: [u64; 2] = [4 << 10, 64 << 10];
/// An array in an `AtomicLongArray` in a list in a field takes this many.
const MOST_HOPS: usize = 4;
const MOST_CLASSES: usize = 64;

#[derive(Default)]
pub(super) struct Statics {
    /// The program's own classes that sampled code is in or refers to.
    klasses: RefCell<BTreeSet<u64>>,
    /// By the object that each refers to, as read in this drain.
    fields: RefCell<(u64, FxHashMap<u64, String>)>,
}

impl Statics {
    pub(super) fn include(&self, klass: u64) {
        let mut klasses = self.klasses.borrow_mut();
        if klasses.len() < MOST_CLASSES && klasses.insert(klass) {
            self.fields.take();
        }
    }
}

impl HotSpot {
    /// `Stats.hits`, `Table.rows[…]`. Fields of the JDK's classes are left out, unless no class of
    /// the program's is found behind them.
    pub(super) fn owner(&self, mut object: u64) -> Option<String> {
        let (mut innermost, mut suffix) = (None, String::new());
        for _ in 0..MOST_HOPS {
            if let Some(field) = self.static_field_with(object) {
                return Some(field + &suffix);
            }
            let can_afford =
                |&bytes: &u64| bytes == SEARCHED_BYTES[0] || self.vm.memory.has_reads_to_spare();
            let mut reaches = SEARCHED_BYTES.into_iter().filter(can_afford);
            let Some((holder, field)) = reaches.find_map(|it| self.neighbour_with(object, it))
            else {
                break;
            };
            let path = format!("{}.{field}{suffix}", unqualified(&holder.class.layout.name));
            match holder.class.layout.library {
                None => return Some(path),
                Some(_) if holder.class.elements().is_some() => suffix.insert_str(0, "[…]"),
                Some(_) => innermost = innermost.or(Some(path)),
            }
            object = holder.start;
        }
        innermost
    }

    /// The nearest object that refers to `object`, and its field.
    fn neighbour_with(&self, object: u64, reach: u64) -> Option<(Object, String)> {
        let first = object.saturating_sub(reach).max(self.heap.addresses.start);
        let bytes: Vec<u8> = self.vm.memory.up_to(first, 2 * reach)?;
        let size = self.heap.reference_size();
        let offsets = (0..bytes.len() as u64 / size).map(|nth| nth * size);
        let mut places: Vec<_> = offsets
            .filter(|&offset| self.heap.reference(&bytes, offset) == Some(object))
            .map(|offset| first + offset)
            .collect();
        places.sort_by_key(|place| place.abs_diff(object));
        let holders = places.into_iter().take(MOST_HOPS).filter_map(|place| {
            let holder = self.object_around(place, None).filter(|it| it.start != object)?;
            let member = holder.class.member_at(place - holder.start)?;
            let field = member.name.clone().filter(|_| is_reference(&member.type_name))?;
            Some((holder, field))
        });
        // What a lambda has captured is only numbered.
        holders.min_by_key(|(holder, field)| {
            (holder.class.layout.library.is_some(), field.starts_with("arg$"))
        })
    }

    fn static_field_with(&self, object: u64) -> Option<String> {
        let epoch = self.vm.memory.epoch();
        if self.statics.fields.borrow().0 != epoch {
            let klasses = self.statics.klasses.borrow().clone();
            let all = klasses.into_iter().filter_map(|klass| self.static_references(klass));
            self.statics.fields.replace((epoch, all.flatten().collect()));
        }
        self.statics.fields.borrow().1.get(&object).cloned()
    }

    fn static_references(&self, klass: u64) -> Option<Vec<(u64, String)>> {
        let layout = &self.statics_of(klass)?.layout;
        let handle = self.vm.pointer(klass, "Klass::_java_mirror")?;
        let bytes =
            self.vm.memory.array(self.heap.behind_handle(&self.vm, handle)?, layout.size)?;
        let references = layout.members.iter().filter(|it| is_reference(&it.type_name));
        let named = references.filter_map(|member| {
            let name = format!("{}.{}", unqualified(&layout.name), member.name.as_ref()?);
            Some((self.heap.reference(&bytes, member.offset)?, name))
        });
        Some(named.collect())
    }
}

fn is_reference(type_name: &str) -> bool {
    !type_name.is_empty() && PRIMITIVES.iter().all(|it| it.1 != type_name)
}

/// A lambda or an anonymous class keeps the name of the class around it.
fn unqualified(class: &str) -> &str {
    let name = class.rsplit('.').next().unwrap_or(class);
    let is_nested = |(outer, inner): &(&str, &str)| {
        !outer.ends_with('$') && inner.starts_with(char::is_alphabetic)
    };
    name.rsplit_once('$').filter(is_nested).map_or(name, |it| it.1)
}
