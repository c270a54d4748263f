//! The field that an access is matched to, and which of several matches tells the most.

use std::rc::Rc;

use fsprof_profile::Array;

use super::TypeShape;
use super::field_path::{FieldPath, PathLevel, PathStep, Selector, field_paths, prefer};
use super::library::{LibraryRole, is_content};
use super::object::NamedVariable;
use crate::strided_offset::StridedOffset;

/// Why a place is believed to have a type, the best reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TypeEvidence {
    /// A variable holds the pointer at this instruction.
    Declared,
    /// A variable holds it at some point of every path through this instruction.
    Implied,
    /// It came from a typed field or call.
    Derived,
    /// The offset lies past the object, and matches a field of a later element.
    Extrapolated,
    /// The same, by a constant offset in C or C++, which also reach a payload behind a header so.
    Conjectured,
}

/// A place in the outermost type that is of interest to a programmer.
#[derive(Clone, Debug)]
pub(crate) struct FieldMatch {
    pub level: PathLevel,
    /// Never empty.
    pub paths: Vec<FieldPath>,
    pub array: Option<Array>,
    /// The element of the variable, if it is an array and the indexes are known.
    pub index: Option<String>,
    /// With the offset in it.
    pub variable: Option<(Rc<NamedVariable>, StridedOffset)>,
    pub(crate) evidence: TypeEvidence,
}

impl FieldMatch {
    /// The offset in the type, with every index that varies taken as 0.
    pub(crate) fn first_offset(&self) -> u64 {
        let skipped = |step: &PathStep| match (step.selector, &step.from.ty.shape) {
            (Selector::Element(None), TypeShape::Array { element, .. }) => {
                step.from.at.offset.cast_unsigned() / element.size * element.size
            }
            _ => 0,
        };
        self.level.at.offset.cast_unsigned() - self.paths[0].steps.iter().map(skipped).sum::<u64>()
    }

    /// Another place in the same object.
    pub(crate) fn moved_to(&self, offset: i64, size: u64) -> Option<Self> {
        let level = PathLevel { ty: Rc::clone(&self.level.ty), at: StridedOffset::exactly(offset) };
        let paths = field_paths(&level.ty, level.at, size);
        let by = StridedOffset::exactly(offset.wrapping_sub(self.level.at.offset));
        let variable = self.variable.clone().map(|(variable, at)| (variable, at.plus(by)));
        let (array, index, evidence) = (self.array, self.index.clone(), TypeEvidence::Derived);
        (!paths.is_empty()).then_some(Self { level, paths, array, index, variable, evidence })
    }

    /// Steps through arrays and wrappers, to the type that the programmer has in mind.
    pub(super) fn skip_wrappers(
        mut paths: Vec<FieldPath>,
        mut array: Option<Array>,
        variable: Option<(Rc<NamedVariable>, StridedOffset)>,
        evidence: TypeEvidence,
    ) -> Self {
        let first = &paths[0];
        let shared = |&(at, step): &(usize, &PathStep)| {
            paths
                .iter()
                .all(|path| path.steps.get(at).is_some_and(|it| it.selector == step.selector))
        };
        let common = first.steps.iter().enumerate().take_while(shared);
        let skipped_steps = common.take_while(|(_, step)| is_wrapper_step(step)).count();
        let mut indexes = Vec::new();
        for step in &first.steps[..skipped_steps] {
            if let (Selector::Element(_), TypeShape::Array { element, length, .. }) =
                (step.selector, &step.from.ty.shape)
            {
                let rows = array.map_or(Some(1), |outer| outer.length);
                let length = rows.zip(*length).and_then(|(rows, length)| rows.checked_mul(length));
                array = Some(Array { stride: element.size, length });
                indexes.push(step.index().map(|index| format!("[{index}]")));
            }
        }
        let level = first.steps.get(skipped_steps).map_or(&first.end, |step| &step.from).clone();
        let index: Option<String> = indexes.into_iter().collect();
        for path in &mut paths {
            path.steps.drain(..skipped_steps);
        }
        let index = index.filter(|index| !index.is_empty() && variable.is_some());
        Self { level, paths, array, index, variable, evidence }
    }

    /// Whether `other` describes the same bytes as a part of what `self` describes, or all of it.
    pub(crate) fn encloses(&self, other: &PathLevel) -> bool {
        self.paths.iter().flat_map(FieldPath::levels).any(|level| level.is(other))
    }

    /// Whether it is in an array of bytes, which programs use as room for other types.
    pub(crate) fn is_raw_storage(&self) -> bool {
        let path = &self.paths[0];
        let last = path.steps.last().map(|step| step.selector);
        path.end.ty.size == 1
            && last.map_or(self.array.is_some(), |it| matches!(it, Selector::Element(_)))
    }

    /// Picks the members of unions that lead through `inner`.
    pub(crate) fn narrow(&mut self, inner: &PathLevel) {
        prefer(&mut self.paths, |path| path.levels().any(|level| level.is(inner)));
    }

    /// The outermost of several descriptions of one place. Rivals that are equally well founded
    /// cancel each other.
    pub(crate) fn best(mut matches: Vec<Self>) -> Option<Self> {
        prefer(&mut matches, |matched| matched.evidence != TypeEvidence::Extrapolated);
        matches.sort_by_key(|it| (it.evidence, it.vagueness()));
        loop {
            let mut leaders: Vec<&Self> = matches.iter().collect();
            leaders.retain(|it| !matches.iter().any(|other| other.outgrows(it)));
            prefer(&mut leaders, |matched| matched.level.ty.is_record());
            prefer(&mut leaders, |matched| !matched.is_raw_storage());
            let leader = *leaders.first()?;
            let is_rival =
                |it: &&&Self| it.evidence == leader.evidence && !it.level.is(&leader.level);
            let Some(rival) = leaders.iter().find(is_rival).filter(|_| leader.level.ty.is_record())
            else {
                return Some(leader.enriched(&matches));
            };
            let cancelled = [leader.level.clone(), rival.level.clone()];
            matches.retain(|matched| !cancelled.iter().any(|level| level.is(&matched.level)));
        }
    }

    /// Orders descriptions of one object: those that know its variable or its array come first.
    pub(crate) fn vagueness(&self) -> impl Ord + use<> {
        (self.variable.is_none(), self.array.is_none())
    }

    fn outgrows(&self, other: &Self) -> bool {
        !self.level.is(&other.level) && self.encloses(&other.level)
    }

    fn enriched(&self, others: &[Self]) -> Self {
        let alike = others.iter().filter(|other| other.level.is(&self.level));
        let richest = alike.min_by_key(|it| it.vagueness());
        let mut best = richest.unwrap_or(self).clone();
        for other in others {
            best.narrow(&other.level);
        }
        best
    }
}

fn is_wrapper_step(step: &PathStep) -> bool {
    match step.from.ty.role {
        LibraryRole::Transparent => true,
        LibraryRole::Counted => step.field().is_some_and(is_content),
        LibraryRole::Plain | LibraryRole::Opaque => matches!(step.selector, Selector::Element(_)),
    }
}
