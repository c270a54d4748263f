//! Lays fields out as a compiler would, to find the smallest change that parts those that clash.

use super::clash::Users;

/// Trying every move takes time that grows with the square of the number of fields.
const MAX_FIELDS_TO_REORDER: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct ArrangedField {
    /// Which member of the type this is. `None` for padding.
    pub member: Option<usize>,
    pub offset: u64,
    pub size: u64,
    pub(crate) alignment: u64,
    pub users: Users,
}

#[derive(Clone, Debug)]
pub(crate) struct Arrangement {
    /// In order of offset.
    pub(crate) fields: Vec<ArrangedField>,
    pub size: u64,
    pub(crate) alignment: u64,
}

/// An arrangement without clashes, and the members that were changed to get it.
#[derive(Debug)]
pub(crate) struct Rearrangement {
    pub(crate) arrangement: Arrangement,
    pub members: Vec<usize>,
}

impl ArrangedField {
    fn end(&self) -> u64 {
        self.offset + self.size
    }

    /// Whether `self` and a `later` field can meet in a line, in an object with this alignment.
    fn can_meet(&self, later: &Self, alignment: u64, line: u64) -> bool {
        let last = self.offset + self.size.max(1) - 1;
        let step = alignment.clamp(1, line);
        // At worst, the object starts so that `last` is as early in its line as it can be.
        last % step + later.offset.saturating_sub(last) < line
    }
}

impl Arrangement {
    /// Places each field at the first offset after the one before that suits its alignment.
    fn pack(mut fields: Vec<ArrangedField>, alignment: u64) -> Self {
        let mut end = 0_u64;
        for field in &mut fields {
            field.offset = end.next_multiple_of(field.alignment.max(1));
            end = field.end();
        }
        let alignment = fields.iter().map(|field| field.alignment).fold(alignment.max(1), u64::max);
        Self { fields, size: end.next_multiple_of(alignment), alignment }
    }

    /// The first field that clashes with an earlier one in a line that they can share.
    fn first_clash(&self, line: u64) -> Option<usize> {
        let used =
            || self.fields.iter().enumerate().filter(|(_, field)| !field.users.all.is_empty());
        let mut seen: Vec<&ArrangedField> = Vec::new();
        used().find_map(|(index, field)| {
            let mut near =
                seen.iter().rev().take_while(|it| it.can_meet(field, self.alignment, line));
            let clashes = near.any(|earlier| earlier.users.clash(&field.users));
            seen.push(field);
            clashes.then_some(index)
        })
    }

    /// Whether a field clashes with one of the next element, in an array of the type.
    pub(crate) fn clashes_with_next(&self, line: u64) -> bool {
        let next = self
            .fields
            .iter()
            .map(|it| ArrangedField { offset: it.offset + self.size, ..it.clone() });
        let fields = self.fields.iter().cloned().chain(next).collect();
        Self { fields, size: 2 * self.size, ..*self }.first_clash(line).is_some()
    }

    /// Moves the fields from `index` on, so that the first is at `offset` or later.
    fn push(&mut self, index: usize, offset: u64) {
        let (mut end, mut previous) = (offset, None);
        for field in &mut self.fields[index..] {
            let old = field.offset;
            field.offset = match previous {
                // Bit fields overlap, and keep their distance.
                Some((before, until, now)) if old < until => now + old.saturating_sub(before),
                _ => end.next_multiple_of(field.alignment.max(1)),
            };
            previous = Some((old, old + field.size, field.offset));
            end = end.max(field.end());
        }
        self.size = end.next_multiple_of(self.alignment.max(1));
    }

    /// Aligns the type, and then each field that would still share a line with one it clashes with.
    pub(crate) fn split(&self, line: u64) -> Rearrangement {
        let alignment = self.alignment.max(line);
        let size = self.size.next_multiple_of(alignment);
        self.part(line, Self { fields: self.fields.clone(), size, alignment }, |parted, index| {
            let field = &mut parted.fields[index];
            field.alignment = line;
            let offset = (field.offset + 1).next_multiple_of(line);
            parted.push(index, offset);
        })
    }

    /// For a language that cannot align: puts a line of padding in front of each such field.
    pub(crate) fn pad(&self, line: u64) -> Rearrangement {
        self.part(line, self.clone(), |parted, index| {
            let offset = parted.fields[index].offset;
            parted.push(index, offset + line);
            parted
                .fields
                .insert(index, ArrangedField { offset, size: line, ..ArrangedField::default() });
        })
    }

    fn part(&self, line: u64, mut parted: Self, cut: impl Fn(&mut Self, usize)) -> Rearrangement {
        let mut members = Vec::new();
        for _ in &self.fields {
            let Some(index) = parted.first_clash(line) else { break };
            members.extend(parted.fields[index].member);
            cut(&mut parted, index);
        }
        members.dedup();
        Rearrangement { arrangement: parted, members }
    }

    /// For a compiler that picks the order: gives few enough fields a `cell` of their own that the
    /// rest do not clash.
    pub(crate) fn isolate(&self, cell: u64) -> Rearrangement {
        let members = self.without_rivals(|_| true);
        let is_isolated = |it: &ArrangedField| it.member.is_some_and(|it| members.contains(&it));
        let (mut isolated, rest): (Vec<_>, _) = self.fields.iter().cloned().partition(is_isolated);
        for field in &mut isolated {
            (field.size, field.alignment) = (field.size.next_multiple_of(cell), cell);
        }
        Rearrangement {
            arrangement: Self::pack([isolated, rest].concat(), self.alignment),
            members,
        }
    }

    /// A few of the members that `can_leave`, without which the others do not clash.
    pub(crate) fn without_rivals(&self, can_leave: impl Fn(usize) -> bool) -> Vec<usize> {
        let (mut rest, mut members) = (self.fields.clone(), Vec::new());
        let rivals = |field: &ArrangedField, rest: &[ArrangedField]| {
            rest.iter().filter(|other| field.users.clash(&other.users)).count()
        };
        while let Some((.., index)) = (rest.iter().enumerate())
            .filter(|(_, it)| !it.users.all.is_empty() && it.member.is_some_and(&can_leave))
            .map(|(index, field)| (rivals(field, &rest), field.users.writers.len(), index))
            .filter(|&(rivals, ..)| rivals > 0)
            .max()
        {
            members.extend(rest.remove(index).member);
        }
        members.sort_unstable();
        members
    }

    /// Moves the fields of one set of writers, if that ends every clash and adds no bytes. Also
    /// returns the member that they then follow. Only a move that `is_allowed` counts.
    pub(crate) fn reorder(
        &self,
        line: u64,
        is_allowed: impl Fn(&Rearrangement, usize) -> bool,
    ) -> Option<(Rearrangement, usize)> {
        if self.fields.len() > MAX_FIELDS_TO_REORDER || !self.is_natural() {
            return None;
        }
        let clashing = |field: &ArrangedField| {
            self.fields.iter().any(|other| {
                let (low, high) =
                    if field.offset < other.offset { (field, other) } else { (other, field) };
                low.can_meet(high, self.alignment, line) && field.users.clash(&other.users)
            })
        };
        let troubled: Vec<_> = self.fields.iter().filter(|field| clashing(field)).collect();
        let party_of =
            |field: &ArrangedField| (field.users.writers.clone(), field.users.parts.clone());
        let parties: std::collections::BTreeSet<_> =
            troubled.iter().map(|field| party_of(field)).collect();
        let moves = parties.into_iter().flat_map(|wanted| {
            let party = troubled.iter().filter(|field| party_of(field) == wanted);
            self.moves(party.filter_map(|field| field.member).collect())
        });
        moves
            .filter(|(change, _)| change.arrangement.size <= self.size)
            .filter(|(change, _)| change.arrangement.first_clash(line).is_none())
            .filter(|(change, after)| is_allowed(change, *after))
            .min_by_key(|(change, after)| {
                let (moved, anchor) = (&self.fields[change.members[0]], &self.fields[*after]);
                // Best is the end of a run of fields that have the same users.
                (
                    change.members.len(),
                    !moved.users.are_alike(&anchor.users),
                    std::cmp::Reverse(*after),
                )
            })
    }

    /// Every place to which `members` can move together.
    fn moves(&self, members: Vec<usize>) -> impl Iterator<Item = (Rearrangement, usize)> {
        let is_moving =
            |field: &ArrangedField| field.member.is_some_and(|member| members.contains(&member));
        let (moving, staying): (Vec<_>, Vec<_>) = self.fields.iter().cloned().partition(is_moving);
        (1..=staying.len()).filter_map(move |place| {
            let fields = [&staying[..place], &moving, &staying[place..]].concat();
            let arrangement = Self::pack(fields, self.alignment);
            Some((
                Rearrangement { arrangement, members: members.clone() },
                staying[place - 1].member?,
            ))
        })
    }

    /// Whether packing the fields as they stand gives their real offsets. If not, the type has
    /// bit fields or attributes that would make any prediction wrong.
    fn is_natural(&self) -> bool {
        let packed = Self::pack(self.fields.clone(), self.alignment);
        let offsets = |of: &Self| of.fields.iter().map(|field| field.offset).collect::<Vec<_>>();
        packed.size == self.size && offsets(&packed) == offsets(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LINE: u64 = 64;

    fn arrangement() -> impl Strategy<Value = Arrangement> {
        let threads = || prop::collection::btree_set(0..3_usize, 0..3);
        let field = (0..4_u32, 1..12_u64, threads(), threads());
        (prop::collection::vec(field, 1..12), 0..7_u32).prop_map(|(fields, alignment)| {
            let fields = fields.into_iter().enumerate().map(|(member, field)| {
                let (log_size, count, writers, readers) = field;
                let users = Users { all: &writers | &readers, writers, ..Users::default() };
                let (size, alignment) = (count << log_size, 1 << log_size);
                ArrangedField { member: Some(member), offset: 0, size, alignment, users }
            });
            Arrangement::pack(fields.collect(), 1 << alignment)
        })
    }

    /// Tries every address at which the object could be, without the shortcut of `can_meet`.
    fn is_sound(Arrangement { fields, size, alignment }: &Arrangement) -> bool {
        let starts = || (0..LINE).filter(|start| start % alignment == 0);
        fields.iter().enumerate().all(|(index, low)| {
            let apart = |high: &ArrangedField| {
                starts().all(|start| (start + low.end() - 1) / LINE < (start + high.offset) / LINE)
            };
            let fits = |high: &ArrangedField| {
                low.end() <= high.offset && (apart(high) || !low.users.clash(&high.users))
            };
            low.end() <= *size && fields[index + 1..].iter().all(fits)
        })
    }

    proptest! {
        #[test]
        fn every_change_parts_all_that_clash(today in arrangement()) {
            for change in [today.split(LINE), today.pad(LINE), today.isolate(2 * LINE)] {
                prop_assert!(is_sound(&change.arrangement), "{change:?}");
            }
            if let Some((change, _)) = today.reorder(LINE, |_, _| true) {
                prop_assert!(is_sound(&change.arrangement) && change.arrangement.size <= today.size);
            }
        }

        #[test]
        fn a_split_is_what_a_compiler_would_lay_out(today in arrangement()) {
            let split = today.split(LINE).arrangement;
            prop_assert!(split.is_natural(), "{split:?}");
        }
    }
}
