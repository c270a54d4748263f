//! Advice as data, for a patch: what must change in which declaration, in any of the ways that
//! would do.

use std::collections::BTreeSet;

use fsprof_profile::{
    Declaration, Expression, Fix, Language, Layout, LayoutKind, Problem, RuntimeRole, Variable,
};

use super::boundary::{Boundary, between_objects};
use super::data::{Elements, Holder, Value, plausible};
use super::{Advice, AdviceContext, Remedy, elements, fields};
use crate::spelling::unqualified;

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Type(TypeChange),
    /// A variable must start a line. In Java, the object that a field refers to must have its own.
    Start(Declared),
    /// Each element needs its own lines, and their type is not the user's to change.
    Elements {
        array: Declared,
        element: String,
    },
    /// What this pointer leads to must start a line.
    Allocation(Declared),
}

/// Each set of members cures the fields by itself. Without any, each value needs its own lines.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TypeChange {
    pub layout: Layout,
    /// Members to move, and the one that they then follow.
    pub reorder: Option<(Vec<usize>, usize)>,
    /// Members that start a line, in a type that is aligned.
    pub line_starts: BTreeSet<usize>,
    /// Members that get a line of padding before them, in a value at any address.
    pub gaps: BTreeSet<usize>,
    /// Members that get lines of their own.
    pub isolated: BTreeSet<usize>,
    /// Whether one value must also be kept from the next.
    pub has_own_lines: bool,
    /// Whether the contended values are variables, which the compiler places.
    pub is_in_variable: bool,
}

/// A variable or a member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    pub name: String,
    pub declaration: Option<Declaration>,
    pub language: Language,
    /// The type that has it as a member. In Java, the class of the object that it refers to.
    pub holder: Option<Layout>,
}

impl Declared {
    pub fn bare_name(&self) -> &str {
        unqualified(self.name.rsplit("->").next().unwrap_or(&self.name))
    }

    fn variable(Variable { name, declaration, language, .. }: &Variable) -> Self {
        Self {
            name: name.clone(),
            declaration: declaration.clone(),
            language: *language,
            holder: None,
        }
    }

    fn expression(Expression { object, declaration, language, .. }: &Expression) -> Self {
        Self {
            name: object.clone(),
            declaration: declaration.clone(),
            language: *language,
            holder: None,
        }
    }
}

impl Change {
    pub fn language(&self) -> Language {
        match self {
            Self::Type(change) => change.layout.language,
            Self::Start(it) | Self::Elements { array: it, .. } | Self::Allocation(it) => {
                it.language
            }
        }
    }

    /// With one change for each type. A move suits only the finding that it was made for.
    pub fn merged<'a>(changes: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut merged = Vec::new();
        for change in changes {
            let same_type = merged.iter_mut().find_map(|known| match (known, change) {
                (Self::Type(known), Self::Type(more))
                    if known.layout == more.layout && known != more =>
                {
                    Some((known, more))
                }
                _ => None,
            });
            if let Some((known, more)) = same_type {
                known.reorder = None;
                known.line_starts.extend(&more.line_starts);
                known.gaps.extend(&more.gaps);
                known.isolated.extend(&more.isolated);
                known.has_own_lines |= more.has_own_lines;
                known.is_in_variable &= more.is_in_variable;
            } else if !merged.contains(change) {
                merged.push(change.clone());
            }
        }
        merged
    }
}

/// Empty if the advice takes more than declarations.
pub(super) fn of(
    case: &AdviceContext,
    problem: &Problem,
    boundary: Boundary,
    advice: &Advice,
) -> Vec<Change> {
    let changes = match (advice.remedy, boundary) {
        _ if problem.fix.is_none_or(|fix| fix == Fix::MoveOut) => None,
        (Remedy::Partition | Remedy::RuntimeOption | Remedy::ShareLess, _)
        | (_, Boundary::Unknown) => None,
        (_, Boundary::Fields(value)) => of_fields(case, problem, value),
        (remedy, Boundary::Elements(array)) => of_elements(case, array, remedy).map(|it| vec![it]),
        (_, Boundary::Objects) => of_objects(case),
    };
    let can_patch = |it: &Change| {
        !matches!(it.language(), Language::Python | Language::Fortran | Language::Unknown)
    };
    changes.filter(|all| all.iter().all(can_patch)).unwrap_or_default()
}

fn is_own(case: &AdviceContext, layout: &Layout) -> bool {
    let is_java = layout.language == Language::Java && layout.library.is_none();
    is_java || case.syntax.is_some_and(|syntax| syntax.owns(layout))
}

fn with_own_lines(case: &AdviceContext, layout: &Layout) -> TypeChange {
    let is_in_variable = case.clash.iter().all(|spot| spot.access.name.variable.is_some());
    TypeChange {
        layout: layout.clone(),
        has_own_lines: true,
        is_in_variable,
        ..TypeChange::default()
    }
}

fn of_fields(case: &AdviceContext, problem: &Problem, value: Value) -> Option<Vec<Change>> {
    let (layout, line) = (value.layout, case.line_size());
    if !is_own(case, layout) {
        return Some(vec![Change::Type(with_own_lines(
            case,
            fields::own_content(case, value)?.layout,
        ))]);
    }
    let today = case.survey(value);
    let is_field =
        |member: usize| layout.members[member].name.as_ref().is_some_and(|it| !it.starts_with('('));
    let (padded, base) = (today.pad(line), with_own_lines(case, layout));
    let has_neighbours = fields::repeats(case) || !base.is_in_variable && problem.spread > 2;
    let mut changes = vec![Change::Type(TypeChange {
        reorder: fields::free_move(case, value, &today)
            .map(|(change, after)| (change.members, after)),
        line_starts: today.split(line).members.into_iter().collect(),
        has_own_lines: has_neighbours && padded.arrangement.clashes_with_next(line),
        gaps: padded.members.into_iter().collect(),
        isolated: today.without_rivals(is_field).into_iter().collect(),
        ..base
    })];
    for member in fields::shared_arrays(case, value).into_iter().filter(|_| problem.parts_elements)
    {
        let member = &layout.members[member];
        let (holder, layout) =
            (Holder::Member(layout, member), plausible(case.profile, member.layout));
        let elements = Elements {
            array: member.array?,
            type_name: &member.type_name,
            layout,
            start: 0,
            holder,
        };
        changes.push(of_elements(case, elements, Remedy::PadElements)?);
    }
    Some(changes)
}

fn of_elements(case: &AdviceContext, elements: Elements, remedy: Remedy) -> Option<Change> {
    let own = elements.layout.filter(|it| is_own(case, it));
    let array = match elements.holder {
        Holder::Variable(variable) => Some(Declared::variable(variable)),
        Holder::Member(layout, member) => Some(Declared {
            name: member.name.clone()?,
            declaration: member.declaration.clone(),
            language: layout.language,
            holder: Some(layout.clone()),
        }),
        Holder::Allocation => elements::reached(case).map(Declared::expression),
    };
    let is_c = array.as_ref().is_some_and(|it| matches!(it.language, Language::C | Language::Cpp));
    Some(match (remedy, elements.holder, own) {
        (Remedy::AlignAllocation, Holder::Variable(_), _) if is_c => Change::Start(array?),
        (Remedy::AlignAllocation, Holder::Member(layout, member), None)
            if is_c && is_own(case, layout) =>
        {
            let members = layout.members.iter().position(|it| it == member).into_iter().collect();
            Change::Type(TypeChange { line_starts: members, ..with_own_lines(case, layout) })
        }
        (.., Some(layout)) => Change::Type(with_own_lines(case, layout)),
        (Remedy::AlignAllocation, Holder::Allocation, _) if is_c => Change::Allocation(array?),
        _ if array.as_ref().is_some_and(|it| it.language == Language::Java) => return None,
        _ => {
            let language = elements.layout.map(|it| it.language).unwrap_or_default();
            let unknown = || {
                (language == Language::Rust).then(|| Declared { language, ..Declared::default() })
            };
            Change::Elements { array: array.or_else(unknown)?, element: elements.type_name.into() }
        }
    })
}

fn of_objects(case: &AdviceContext) -> Option<Vec<Change>> {
    let spots = between_objects(case.profile, case.clash[0].line).concat();
    let variables = spots.iter().filter_map(|spot| spot.access.name.variable.as_ref());
    let starts = Change::merged(
        variables.map(|it| Change::Start(Declared::variable(it))).collect::<Vec<_>>().iter(),
    );
    if !starts.is_empty() {
        return Some(starts);
    }
    let writers = || {
        spots.iter().filter(|spot| {
            !spot.users.writers.is_empty()
                && spot.access.name.role != Some(RuntimeRole::StaticField)
        })
    };
    let layouts =
        writers().chain(&spots).filter_map(|spot| Some(Value::of(case.profile, spot)?.layout));
    let layouts: Vec<_> = layouts.filter(|it| it.kind == LayoutKind::Struct).collect();
    let first = *layouts.first()?;
    if first.language != Language::Java || is_own(case, first) {
        let own = layouts
            .iter()
            .find(|it| is_own(case, it))
            .map(|it| Change::Type(with_own_lines(case, it)));
        let array = || Declared { language: first.language, ..Declared::default() };
        let content = || {
            (first.language == Language::Rust)
                .then(|| Change::Elements { array: array(), element: first.name.clone() })
        };
        return Some(vec![own.or_else(content)?]);
    }
    let owner = |spot: &super::clash::ByteRangeUse| {
        let holder = Some(Value::of(case.profile, spot)?.layout.clone());
        Some(Change::Start(Declared {
            holder,
            ..Declared::expression(spot.access.name.expression.as_ref()?)
        }))
    };
    writers().map(owner).collect()
}
