//! Gathers contended lines into problems: one for each object, array or code location.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::number::ratio;
use fsprof_profile::{Access, Line, Profile, Region};

/// Of all samples.
const HOT_SHARE: f64 = 0.01;

/// What a line may be part of. A later variant says more, and is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Owner<'a> {
    Line(usize),
    Code {
        site: usize,
        caller: Option<usize>,
    },
    /// All objects of one struct type, since one change to the type fixes them all.
    Type(&'a str),
    /// One hot value of a type that many parts of a program use, such as a mutex or a number.
    Expression(&'a str),
    Global {
        name: &'a str,
        module: Option<usize>,
        start: Option<u64>,
    },
    /// What a profile of schema 1 has put together.
    Given(usize),
}

impl<'a> Owner<'a> {
    fn of(access: &'a Access) -> Self {
        let name = &access.name;
        if let Some(variable) = &name.variable {
            // Statics of different files may have one name.
            let (module, start) = match access.region {
                Region::Module { module, address } => {
                    (Some(module), Some(address.0.wrapping_sub(variable.offset)))
                }
                _ => (None, None),
            };
            return Self::Global { name: &variable.name, module, start };
        }
        match (&name.type_name, &name.field) {
            (Some(type_name), Some(_)) => Self::Type(type_name),
            // A plain `long` on the heap is not the same problem as every other.
            _ => Self::Code { site: access.site, caller: access.caller },
        }
    }

    fn precision(self) -> u8 {
        match self {
            Self::Line(_) => 0,
            Self::Code { .. } => 1,
            Self::Type(_) => 2,
            Self::Expression(_) => 3,
            Self::Global { .. } => 4,
            Self::Given(_) => 5,
        }
    }
}

/// The lines of each problem. Lines with the same `given` number stay together.
pub(crate) fn problems(
    profile: &Profile,
    given: impl Fn(usize) -> Option<usize>,
) -> Vec<Vec<usize>> {
    let contended: Vec<_> = (profile.lines.iter().enumerate())
        .filter(|(_, line)| line.verdict.is_contended())
        .map(|(index, line)| (index, owners(profile, line, index, given(index))))
        .collect();

    // A line with several owners goes to the one with most at stake in the whole profile, so that
    // the lines of one array agree, whichever access happens to be the hottest in each.
    let mut stakes = BTreeMap::<Owner, (u64, u64)>::new();
    for (line, owners) in &contended {
        for &owner in owners {
            let (weight, lines) = stakes.entry(owner).or_default();
            *weight += profile.lines[*line].weight;
            *lines += 1;
        }
    }

    let mut problems = BTreeMap::<_, Vec<usize>>::new();
    for (line, owners) in contended {
        let owner = owners.into_iter().max_by_key(|owner| (owner.precision(), stakes[owner]));
        problems.entry(owner).or_default().push(line);
    }
    problems.into_values().collect()
}

fn owners<'a>(
    profile: &Profile,
    line: &'a Line,
    index: usize,
    given: Option<usize>,
) -> BTreeSet<Owner<'a>> {
    // A line of a thinly shared table gets its expression by chance, and stays with its like.
    let is_hot = ratio(line.samples, profile.totals.samples) >= HOT_SHARE;
    let has_own_type = line.accesses.iter().filter_map(|it| it.name.layout).any(|layout| {
        let layout = &profile.layouts[layout];
        layout.library.is_none() && !layout.members.is_empty()
    });
    let expressions = line.accesses.iter().filter_map(|access| access.name.expression.as_ref());
    let single = expressions.filter(|it| is_hot && !has_own_type && !it.text.contains('…'));
    let by_expression = single.map(|it| Owner::Expression(&it.text));
    let by_access = line.accesses.iter().map(Owner::of).chain(by_expression);
    by_access.chain(given.map(Owner::Given)).chain([Owner::Line(index)]).collect()
}
