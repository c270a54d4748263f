//! Finds where two clashing accesses part ways: between objects, elements or fields.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use fsprof_profile::number::real;
use fsprof_profile::{Fix, Language, LayoutKind, Line, Member, Profile, Verdict};

use super::clash::{ByteRangeUse, Clash, clashes};
use super::data::{Elements, Holder, MAX_SIZE, Value, plausible};
use super::dialect::Syntax;
use super::indexed::{self, ElementPosition};
use crate::subject::ProblemView;

/// The worst lines of a finding speak for the rest.
const MAX_LINES: usize = 8;
/// The program can do little about the fields of a library's type, so its own come first.
const SAY_OF_A_LIBRARY: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Boundary<'a> {
    Fields(Value<'a>),
    Elements(Elements<'a>),
    /// Different variables or allocations.
    Objects,
    /// Nothing is known of the data, or the program has no say in its layout.
    Unknown,
}

/// The boundary of the winning layout across which most weight clashes, and its worst clash.
pub(crate) fn worst<'a>(
    profile: &'a Profile,
    view: &ProblemView<'a>,
    syntax: Option<Syntax>,
) -> Option<(Boundary<'a>, Clash<'a>)> {
    let lines = view.lines.iter().filter(|line| line.verdict != Verdict::TrueSharing);
    let all = lines.take(MAX_LINES).flat_map(|line| clashes(&ByteRangeUse::all(line)));
    let found: Vec<_> = all.map(|clash| (Boundary::between(profile, &clash), clash)).collect();
    let mut votes = BTreeMap::<_, f64>::new();
    for (boundary, clash) in &found {
        let imported = matches!(boundary, Boundary::Fields(value)
            if syntax.is_some_and(|syntax| syntax.imports(value.layout)));
        let say = if imported { SAY_OF_A_LIBRARY } else { 1.0 };
        *votes.entry(boundary.key()).or_default() += say * weight(clash);
    }
    let parts_fields = matches!(view.problem.fix, Some(Fix::PartFields | Fix::MoveOut));
    let rank = |(boundary, clash): &(Boundary, Clash)| {
        let is_known = !matches!(boundary, Boundary::Unknown);
        let suits = matches!(boundary, Boundary::Fields(_)) == parts_fields;
        (is_known, suits, votes.get(&boundary.key()).copied(), weight(clash))
    };
    found.into_iter().max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal))
}

/// Every clash of a line that lies between different objects.
pub(crate) fn between_objects<'a>(profile: &'a Profile, line: &'a Line) -> Vec<Clash<'a>> {
    let all = clashes(&ByteRangeUse::all(line)).into_iter();
    all.filter(|clash| matches!(Boundary::between(profile, clash), Boundary::Objects)).collect()
}

/// What a spot costs while the other is idle is not the other's doing.
fn weight([low, high]: &Clash) -> f64 {
    let during = |spot: &ByteRangeUse, other: &ByteRangeUse| {
        real(spot.weight) * spot.when.shared_with(other.when)
    };
    during(low, high) + during(high, low)
}

/// Where the variable that holds `spot` starts. Code that is handed a pointer into another
/// thread's stack does not know the variable, but its `rival` may.
fn variable_around(spot: &ByteRangeUse, rival: &ByteRangeUse) -> Option<u64> {
    spot.line.variable(spot.access).or_else(|| {
        let (start, size) =
            (rival.line.variable(rival.access)?, rival.access.name.variable.as_ref()?.size);
        (spot.line.position(spot.access).wrapping_sub(start) < size).then_some(start)
    })
}

impl<'a> Boundary<'a> {
    fn between(profile: &'a Profile, clash: &Clash<'a>) -> Self {
        let [low, high] = clash;
        let (ours, theirs) = (&low.access.name, &high.access.name);
        if variable_around(low, high) != variable_around(high, low) {
            return Self::Objects;
        }
        let variable = ours.variable.as_ref().or(theirs.variable.as_ref());
        let holder = variable.map_or(Holder::Allocation, Holder::Variable);
        let (start, next) = (low.line.object(low.access), high.line.object(high.access));
        let positions = [low, high].map(|spot| spot.line.position(spot.access));
        let paths = [ours, theirs].map(|name| name.field.as_deref().unwrap_or_default());
        match indexed::place(profile, clash) {
            Some(ElementPosition::Apart(elements)) => return Self::Elements(elements),
            Some(ElementPosition::Within(value))
                if positions.iter().all(|&at| value.holds(profile, at)) =>
            {
                return descend(profile, value, positions, paths, holder);
            }
            _ => {}
        }
        if start == next {
            let supposed = || Value::supposed(profile, low).filter(|_| ours.field == theirs.field);
            let value =
                Value::of(profile, low).or_else(|| Value::of(profile, high)).or_else(supposed);
            return value
                .map_or(Self::Unknown, |value| descend(profile, value, positions, paths, holder));
        }
        match (ours.array.or(theirs.array), &ours.type_name, start) {
            (Some(array), Some(type_name), Some(start)) if ours.type_name == theirs.type_name => {
                let layout = Value::of(profile, low).map(|value| value.layout);
                Self::Elements(Elements { array, type_name, layout, start, holder })
            }
            _ if variable.is_some() => Self::Unknown,
            _ => Self::Objects,
        }
    }

    fn key(&self) -> (&'static str, &'a str) {
        match self {
            Self::Fields(value) => ("fields", &value.layout.name),
            Self::Elements(elements) => ("elements", elements.type_name),
            Self::Objects => ("objects", ""),
            Self::Unknown => ("unknown", ""),
        }
    }
}

impl<'a> Value<'a> {
    /// The outermost value that a spot is part of.
    pub(crate) fn of(profile: &'a Profile, spot: &ByteRangeUse) -> Option<Self> {
        let layout = plausible(profile, spot.access.name.layout)?;
        Some(Self { layout, start: spot.line.object(spot.access)? })
    }

    /// Where the value would be if the spot, whose index is unknown, were in the first element.
    fn supposed(profile: &'a Profile, spot: &ByteRangeUse) -> Option<Self> {
        let name = &spot.access.name;
        let start = spot.line.position(spot.access).wrapping_sub(name.first_offset?);
        Some(Self { layout: plausible(profile, name.layout)?, start })
    }

    /// The index of the one member of a union that holds both positions, and that both paths take.
    fn variant(&self, positions: [u64; 2], paths: [&str; 2]) -> Option<usize> {
        let members = &self.layout.members;
        let holds = |member: &Member| {
            let start = self.start.wrapping_add(member.offset);
            positions.iter().all(|at| at.wrapping_sub(start) < member.size)
        };
        let is_taken = |member: &Member| {
            let takes =
                |path: &&str| path.split(['.', '[']).any(|it| member.name.as_deref() == Some(it));
            paths.iter().all(takes)
        };
        // A path has no word for an anonymous member, but would have one for any other.
        let is_unspoken =
            |member: &Member| member.name.is_none() && !paths.iter().any(|path| path.contains('{'));
        let only = |test: &dyn Fn(&Member) -> bool| {
            let mut found =
                (0..members.len()).filter(|&at| holds(&members[at]) && test(&members[at]));
            found.next().filter(|_| found.next().is_none())
        };
        only(&is_taken).or_else(|| only(&is_unspoken))
    }

    /// The index of the member that holds `position`.
    pub(crate) fn member_at(&self, profile: &Profile, position: u64) -> Option<usize> {
        let offset = position.wrapping_sub(self.start);
        let index = self.layout.members.iter().rposition(|member| member.offset <= offset)?;
        let member = &self.layout.members[index];
        let runs_on = || self.open_end(profile) == Some(index) && offset < MAX_SIZE;
        (offset - member.offset < member.size || runs_on()).then_some(index)
    }

    fn holds(&self, profile: &Profile, position: u64) -> bool {
        self.member_at(profile, position).is_some()
    }

    /// The index of the last member, if it is or ends in an array that may run past its size.
    pub(crate) fn open_end(&self, profile: &Profile) -> Option<usize> {
        // Before flexible array members, C wrote them with a length of 0 or 1.
        let old_style = !matches!(self.layout.language, Language::Rust | Language::Go);
        let mut last = self.layout.members.last()?;
        while last.array.is_none() {
            last = plausible(profile, last.layout)?.members.last()?;
        }
        let is_open = last.array?.length.is_none_or(|length| old_style && length <= 1);
        is_open.then(|| self.layout.members.len() - 1)
    }
}

/// Follows the member that holds both positions, until there is none.
fn descend<'a>(
    profile: &'a Profile,
    mut value: Value<'a>,
    positions: [u64; 2],
    paths: [&str; 2],
    mut holder: Holder<'a>,
) -> Boundary<'a> {
    while value.layout.kind != LayoutKind::Scalar {
        let members = match value.layout.kind {
            LayoutKind::Union => [value.variant(positions, paths); 2],
            _ => positions.map(|at| value.member_at(profile, at)),
        };
        let [Some(ours), Some(theirs)] = members else { break };
        if ours != theirs {
            return if value.layout.wrapper { Boundary::Unknown } else { Boundary::Fields(value) };
        }
        let member = &value.layout.members[ours];
        if !value.layout.wrapper {
            holder = Holder::Member(value.layout, member);
        }
        let layout = plausible(profile, member.layout);
        let mut start = value.start.wrapping_add(member.offset);
        if let Some(array) = member.array.filter(|array| array.stride > 0) {
            let [ours, theirs] = positions.map(|at| at.wrapping_sub(start) / array.stride);
            start = start.wrapping_add(ours * array.stride);
            if ours != theirs {
                let type_name = &member.type_name;
                return Boundary::Elements(Elements { array, type_name, layout, start, holder });
            }
        }
        let Some(layout) = layout else { break };
        value = Value { layout, start };
    }
    Boundary::Unknown
}
