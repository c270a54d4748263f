//! Decides which object a sighting was in.
//!
//! A class that the sample itself read is certain. What memory holds at the drain counts only if
//! nothing has moved since the sample, or if the same was also seen there before the sample and
//! either does not move or agrees with the class that the sample read.

use std::collections::BTreeMap;
use std::rc::Rc;

use fsprof_common::sighting::{Entry, Sighting};
use rustc_hash::FxHashMap;

use crate::class::{Class, Object, Stability};
use crate::runtime::{Look, Runtime};

const MOST_PLACES: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct Witness {
    /// By the start of an object.
    places: BTreeMap<u64, Place>,
    /// Those of this drain.
    looks: FxHashMap<Look, Option<Object>>,
    now_ns: u64,
}

/// What was last seen at an address, and since when nothing else has been.
struct Place {
    class: Rc<Class>,
    since_ns: u64,
    name: Option<Rc<str>>,
    named_since_ns: u64,
}

impl Witness {
    pub(crate) fn advance(&mut self, now_ns: u64) {
        self.looks.clear();
        self.now_ns = now_ns;
    }

    pub(crate) fn object(
        &mut self,
        runtime: &dyn Runtime,
        entry: &Entry,
        is_suspected: bool,
    ) -> Option<Object> {
        let address = entry.sighting.address;
        if let Some(object) = runtime.fixed_object(address) {
            return Some(object);
        }
        let (vague, sampled) = match sampled(runtime, &entry.sighting) {
            Some(object) if object.class.stability == Stability::Vague => {
                (Some(object.start), None)
            }
            sampled => (None, sampled),
        };
        if let Some(object) = &sampled {
            self.note(object, entry.first_ns);
        }
        let may_look =
            vague.is_some() || sampled.is_none() && runtime.memory().has_reads_to_spare();
        if !is_suspected && !may_look {
            return sampled;
        }
        let certain = sampled.as_ref().map(|it| it.start).or(vague);
        let start = certain.or_else(|| Some(*self.places.range(..=address).next_back()?.0));
        let look = Look { address: address & !7, start, wants_name: is_suspected };
        let seen = self
            .look(runtime, look, entry.first_ns, certain.is_some())
            .filter(|it| it.start <= address);
        let agrees = |seen: &Object| {
            certain.is_none_or(|start| start == seen.start)
                && sampled.as_ref().is_none_or(|it| Rc::ptr_eq(&it.class, &seen.class))
        };
        seen.filter(agrees).or(sampled)
    }

    /// As much of what is there now as also held at `time_ns`.
    fn look(
        &mut self,
        runtime: &dyn Runtime,
        look: Look,
        time_ns: u64,
        was_sampled: bool,
    ) -> Option<Object> {
        let object = self.looks.entry(look).or_insert_with(|| runtime.look(look)).clone()?;
        let now_ns = self.now_ns;
        let place = self.note(&object, now_ns);
        if look.wants_name && place.name != object.name {
            (place.name, place.named_since_ns) = (object.name.clone(), now_ns);
        }
        let has_class = place.since_ns <= time_ns
            && (was_sampled || object.class.stability != Stability::Movable);
        let has_name = place.named_since_ns <= time_ns;
        if has_class && has_name
            || object.class.stability == Stability::Permanent
            || runtime.is_unmoved_since(time_ns)
        {
            return Some(object);
        }
        has_class.then_some(Object { name: None, ..object })
    }

    fn note(&mut self, object: &Object, time_ns: u64) -> &mut Place {
        if self.places.len() >= MOST_PLACES {
            self.places.retain(|_, place| place.name.take().is_some());
        }
        let new = || Place {
            class: object.class.clone(),
            since_ns: time_ns,
            name: None,
            named_since_ns: time_ns,
        };
        let place = self.places.entry(object.start).or_insert_with(new);
        if !Rc::ptr_eq(&place.class, &object.class) {
            *place = new();
        }
        place
    }
}

fn sampled(runtime: &dyn Runtime, sighting: &Sighting) -> Option<Object> {
    let (word, offset) = (sighting.class_word, u64::from(sighting.object_offset));
    let start = sighting.address.checked_sub(offset).filter(|it| word != 0 && it % 8 == 0)?;
    Some(Object::new(start, runtime.sampled_class(word, start, offset)?))
}
