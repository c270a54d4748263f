//! Places accesses with paths such as `shards[].count`, whose index and so whose object are unknown.

use fsprof_profile::{Access, Layout, LayoutKind, Profile};

use super::clash::{ByteRangeUse, Clash};
use super::data::{Elements, Holder, Value, plausible};

/// The element that a spot is in.
#[derive(Clone, Copy)]
struct Indexed<'a> {
    elements: Elements<'a>,
    /// Of the whole array, in the outermost type.
    offset: u64,
    size: u64,
}

pub(crate) enum ElementPosition<'a> {
    /// In different elements of one array.
    Apart(Elements<'a>),
    Within(Value<'a>),
}

pub(crate) fn place<'a>(profile: &'a Profile, clash: &Clash<'a>) -> Option<ElementPosition<'a>> {
    let [low, high] = clash;
    let same_type = low.access.name.type_name == high.access.name.type_name;
    let (elements, next) = match clash.each_ref().map(|spot| Indexed::of(profile, spot)) {
        [Some(_), Some(_)] if !same_type => return None,
        [Some(ours), Some(theirs)] if ours.offset != theirs.offset => {
            return holder_of(profile, low, [ours, theirs]).map(ElementPosition::Within);
        }
        [Some(ours), Some(theirs)] => (ours.elements, theirs.elements.start),
        [Some(_), None] if same_type => {
            return Value::of(profile, high).map(ElementPosition::Within);
        }
        [None, Some(_)] if same_type => {
            return Value::of(profile, low).map(ElementPosition::Within);
        }
        [Some(ours), None] => (ours.elements, ours.element_around(high)?),
        [None, Some(theirs)] => {
            let start = theirs.element_around(low)?;
            (Elements { start, ..theirs.elements }, theirs.elements.start)
        }
        [None, None] => return None,
    };
    if elements.start == next {
        Some(ElementPosition::Within(Value { layout: elements.layout?, start: next }))
    } else {
        Some(ElementPosition::Apart(elements))
    }
}

/// The value that has both arrays, if the accesses of the line show where it starts.
fn holder_of<'a>(
    profile: &'a Profile,
    spot: &ByteRangeUse,
    arrays: [Indexed; 2],
) -> Option<Value<'a>> {
    let (line, layout) = (spot.line, spot.access.name.layout);
    let latest_start = |it: &Access| line.position(it).checked_sub(it.name.first_offset?);
    let alike = line.accesses.iter().filter(|it| it.name.layout == layout);
    let start = alike.filter_map(latest_start).min()?;
    let fits =
        |it: &Indexed| it.elements.start.wrapping_sub(start).wrapping_sub(it.offset) < it.size;
    arrays.iter().all(fits).then_some(Value { layout: plausible(profile, layout)?, start })
}

impl<'a> Indexed<'a> {
    fn of(profile: &'a Profile, spot: &ByteRangeUse) -> Option<Self> {
        let name = &spot.access.name;
        let (_, within) = name.folded_field.as_deref()?.split_once("[]")?;
        // A second unknown index hides where the element starts.
        let first =
            name.first_offset.filter(|_| !within.trim_start_matches("[]").contains("[]"))?;
        let is_struct = |layout: &&Layout| layout.kind == LayoutKind::Struct;
        let mut value = Value { layout: plausible(profile, name.layout)?, start: 0 };
        loop {
            let parent = Some(value.layout).filter(is_struct)?;
            let member = &parent.members[value.member_at(profile, first)?];
            let (offset, layout) = (value.start + member.offset, plausible(profile, member.layout));
            if let Some(array) = member.array {
                let within = (first - offset).checked_rem(array.stride)?;
                let start = spot.line.position(spot.access).wrapping_sub(within);
                let (type_name, holder) = (&member.type_name, Holder::Member(parent, member));
                let elements = Elements { array, type_name, layout, start, holder };
                let size = if member.size == 0 { u64::MAX } else { member.size };
                return Some(Self { elements, offset, size });
            }
            value = Value { layout: layout?, start: offset };
        }
    }

    /// The start of the element that has the value of `spot` as a member. Code that is handed one
    /// member, as `pthread_mutex_unlock` is, knows no more than that.
    fn element_around(&self, spot: &ByteRangeUse) -> Option<u64> {
        let Elements { array, layout, start, .. } = self.elements;
        let object = spot.line.object(spot.access)?;
        let distance = object.wrapping_sub(start).cast_signed();
        let offset = distance.checked_rem_euclid(array.stride.cast_signed())?.cast_unsigned();
        let wanted = (offset, spot.access.name.type_size?);
        let is_member = layout?.members.iter().any(|it| (it.offset, it.size) == wanted);
        is_member.then_some(object.wrapping_sub(offset))
    }
}
