//! Numbers the classes and names that sightings refer to, and writes them into a profile.

use std::hash::Hash;
use std::rc::Rc;

use fsprof_profile::{
    Access, Address, DataName, Expression, Line, ObjectTag, Profile, RuntimeRole, Site,
};
use rustc_hash::FxHashMap;

use crate::class::Class;
use crate::runtime::Accessed;

#[derive(Default)]
pub(crate) struct Catalog {
    classes: Numbered<*const Class, Rc<Class>>,
    names: Numbered<Rc<str>, Rc<str>>,
}

/// Numbers start at 1.
struct Numbered<Key, Value> {
    numbers: FxHashMap<Key, u16>,
    values: Vec<Value>,
}

impl<Key, Value> Default for Numbered<Key, Value> {
    fn default() -> Self {
        Self { numbers: FxHashMap::default(), values: Vec::new() }
    }
}

impl<Key: Hash + Eq, Value: Clone> Numbered<Key, Value> {
    fn number(&mut self, key: Key, value: &Value) -> Option<u16> {
        if let Some(&number) = self.numbers.get(&key) {
            return Some(number);
        }
        let number = u16::try_from(self.values.len() + 1).ok()?;
        self.values.push(value.clone());
        self.numbers.insert(key, number);
        Some(number)
    }

    fn get(&self, number: u16) -> Option<&Value> {
        self.values.get(usize::from(number).checked_sub(1)?)
    }
}

impl Catalog {
    pub(crate) fn tag(&mut self, &Accessed { object, offset, .. }: &Accessed) -> Option<ObjectTag> {
        let name = object.name.as_ref().and_then(|name| self.names.number(name.clone(), name));
        Some(ObjectTag {
            offset: offset.try_into().ok()?,
            class: self.classes.number(Rc::as_ptr(&object.class), &object.class)?,
            name: name.unwrap_or(0),
        })
    }

    pub(crate) fn describe(&self, profile: &mut Profile) {
        let mut layouts = FxHashMap::default();
        for line in &mut profile.lines {
            complete_tags(line);
            complete_callers(line, &profile.sites);
            for access in &mut line.accesses {
                let tag = std::mem::take(&mut access.tag);
                let Some(class) = self.classes.get(tag.class) else { continue };
                let layout = *layouts.entry(&class.layout).or_insert_with(|| {
                    profile.layouts.push(class.layout.clone());
                    profile.layouts.len() - 1
                });
                access.name = DataName { layout: Some(layout), ..self.name(class, tag, access) };
            }
        }
    }

    fn name(&self, class: &Class, tag: ObjectTag, access: &Access) -> DataName {
        let offset = u64::from(tag.offset) + u64::from(access.skipped);
        let (member, role) = (class.member_at(offset), class.role_at(offset));
        let array = member.and_then(|it| Some((it.offset, it.array?)));
        let field = match array {
            Some((first, array)) => Some(format!("[{}]", (offset - first) / array.stride)),
            None => member.and_then(|it| it.name.clone()),
        };
        let expression = self.names.get(tag.name).map(|name| Expression {
            object: name.to_string(),
            text: format!("{name}{}", if array.is_some() { "[…]" } else { "" }),
            language: class.layout.language,
            ..Expression::default()
        });
        DataName {
            type_name: Some(class.layout.name.clone()),
            type_size: class.elements().is_none().then_some(class.layout.size),
            type_offset: Some(offset),
            folded_field: match role {
                Some(RuntimeRole::ReferenceCount) => Some("refcount".into()),
                Some(RuntimeRole::ObjectLock) => Some("lock".into()),
                _ => field.clone(),
            },
            field,
            object: Some(Address(access.address.0.wrapping_sub(offset))),
            expression,
            role,
            ..DataName::default()
        }
    }
}

/// The first samples of an instruction come before its probe, and a name takes longer still. They
/// get what the instruction's later accesses to the same address all agree on.
fn complete_tags(line: &mut Line) {
    let mut by_place = FxHashMap::<_, Vec<_>>::default();
    for access in line.accesses.iter().filter(|it| it.tag.class != 0) {
        by_place
            .entry((access.address, access.site))
            .or_default()
            .push((access.thread, access.tag));
    }
    for access in &mut line.accesses {
        let Some(alike) = by_place.get(&(access.address, access.site)) else { continue };
        let nameless = |tag| ObjectTag { name: 0, ..tag };
        if access.tag.class == 0 {
            access.tag = agreed(alike.iter().map(|it| nameless(it.1))).unwrap_or_default();
        }
        let own = alike.iter().filter(|it| it.0 == access.thread && it.1.name != 0);
        if let Some(named) = agreed(own.map(|it| it.1)).filter(|&it| nameless(it) == access.tag) {
            access.tag = named;
        }
    }
}

/// The same for the line that an interpreter was running, which a trap never tells.
fn complete_callers(line: &mut Line, sites: &[Site]) {
    let mut by_place = FxHashMap::<_, Vec<_>>::default();
    for access in &line.accesses {
        if let Some(caller) = access.caller.filter(|&it| sites[it].from_runtime) {
            by_place.entry((access.address, access.site)).or_default().push(caller);
        }
    }
    for access in line.accesses.iter_mut().filter(|it| it.caller.is_none()) {
        let alike = by_place.get(&(access.address, access.site));
        if let Some(caller) = alike.and_then(|all| agreed(all.iter().copied())) {
            (access.caller, access.stacks) = (Some(caller), Vec::new());
        }
    }
}

fn agreed<T: PartialEq>(mut all: impl Iterator<Item = T>) -> Option<T> {
    let first = all.next()?;
    all.all(|it| it == first).then_some(first)
}
