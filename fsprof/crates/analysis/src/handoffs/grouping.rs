//! Gathers contended lines into problems: one for each object, array or code location.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::number::ratio;
use fsprof_profile::{Access, Line, Profile, Region, RuntimeRole};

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
    let names = ObjectNames::new(profile);
    let contended: Vec<_> = (profile.lines.iter().enumerate())
        .filter(|(_, line)| line.verdict.is_contended())
        .map(|(index, line)| {
            let mut owners = names.owners(line);
            if owners.is_empty() {
                owners = native_owners(profile, line);
            }
            owners.extend(given(index).map(Owner::Given).into_iter().chain([Owner::Line(index)]));
            (index, owners)
        })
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

/// What the objects are called that each instruction reaches in a language runtime. A collector
/// moves an object to other lines, on which its name may not have been found.
struct ObjectNames<'a> {
    profile: &'a Profile,
    by_code: BTreeMap<(usize, Option<usize>, Option<usize>), &'a str>,
}

impl<'a> ObjectNames<'a> {
    fn new(profile: &'a Profile) -> Self {
        let accesses = profile.lines.iter().flat_map(|line| &line.accesses);
        let managed = accesses.filter(|it| profile.managed_language(it).is_some());
        let by_code =
            managed.filter_map(|it| Some((Self::code(it), Self::own_name(it)?))).collect();
        Self { profile, by_code }
    }

    fn code(access: &Access) -> (usize, Option<usize>, Option<usize>) {
        (access.site, access.caller, access.name.layout)
    }

    /// The elements of one list go together.
    fn own_name(access: &Access) -> Option<&str> {
        access.name.expression.as_ref()?.object.split('[').next()
    }

    /// Empty unless the line holds a runtime's objects. Those of a library's class are one problem
    /// only if they have one name, since a program has strings and arrays everywhere.
    fn owners(&self, line: &'a Line) -> BTreeSet<Owner<'a>> {
        let managed = line.accesses.iter().filter(|it| self.profile.managed_language(it).is_some());
        let owner = |access: &'a Access| {
            let layout = &self.profile.layouts[access.name.layout?];
            let name = Self::own_name(access).or(self.by_code.get(&Self::code(access)).copied());
            Some(match (name, access.name.role) {
                _ if layout.library.is_none() => Owner::Type(&layout.name),
                (_, Some(RuntimeRole::Card | RuntimeRole::ConditionalCard)) => {
                    Owner::Type(&layout.name)
                }
                (Some(name), _) => Owner::Expression(name),
                (None, _) => Owner::Code { site: access.site, caller: access.caller },
            })
        };
        managed.filter_map(owner).collect()
    }
}

fn native_owners<'a>(profile: &Profile, line: &'a Line) -> BTreeSet<Owner<'a>> {
    // A line of a thinly shared table gets its expression by chance, and stays with its like.
    let is_hot = ratio(line.samples, profile.totals.samples) >= HOT_SHARE;
    let has_own_type = line.accesses.iter().filter_map(|it| it.name.layout).any(|layout| {
        let layout = &profile.layouts[layout];
        layout.library.is_none() && !layout.members.is_empty()
    });
    let expressions = line.accesses.iter().filter_map(|access| access.name.expression.as_ref());
    let single = expressions.filter(|it| is_hot && !has_own_type && !it.text.contains('…'));
    let by_expression = single.map(|it| Owner::Expression(&it.text));
    line.accesses.iter().map(Owner::of).chain(by_expression).collect()
}
