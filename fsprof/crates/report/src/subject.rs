//! What a problem is about, as its advice and its heading need to know it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fsprof_profile::{Access, CodeLocation, Expression, Line, Problem, Profile, Verdict, When};

use crate::familiar;
use crate::user_code::UserCode;

/// A problem, with its lines looked up.
pub(crate) struct ProblemView<'a> {
    pub(crate) problem: &'a Problem,
    pub verdict: Verdict,
    pub subject: Subject<'a>,
    pub lines: Vec<&'a Line>,
}

impl<'a> ProblemView<'a> {
    pub(crate) fn new(profile: &'a Profile, problem: &'a Problem) -> Self {
        let lines: Vec<_> = problem.lines.iter().map(|&line| &profile.lines[line]).collect();
        Self { problem, verdict: problem.verdict, subject: Subject::of(profile, &lines), lines }
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = &'a Access> {
        self.lines.iter().flat_map(|line| &line.accesses)
    }
}

/// What a finding is about. None of it depends on where the program was loaded, but `code.address`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject<'a> {
    /// The global, without an index.
    pub symbol: Option<&'a str>,
    pub type_name: Option<&'a str>,
    pub program: Option<&'a str>,
    /// The module or mapping that holds the data.
    pub mapping: Option<&'a str>,
    /// The hottest code that uses it: the user's own, if any is known.
    pub code: Option<CodeLocation<'a>>,
    pub(crate) is_in_user_code: bool,
    /// How that code reaches the hottest object, and another of its type, unless it is a global.
    pub(crate) expressions: [Option<&'a Expression>; 2],
    /// The library's type that the user declared, if `type_name` is of something inside that.
    pub(crate) library_type: Option<&'a str>,
    pub(crate) is_reference_count: bool,
}

impl<'a> Subject<'a> {
    /// Names the object that takes most of the lines' samples, preferring one that has a name.
    /// What is used only while the line is quiet has no part in the problem.
    pub(crate) fn of(profile: &'a Profile, lines: &[&'a Line]) -> Self {
        let involved: Vec<_> = lines.iter().flat_map(|line| involved(line)).collect();
        let accesses = || involved.iter().copied();
        let object = |access: &'a Access| {
            let symbol = access.name.variable.as_ref().map(|variable| variable.name.as_str());
            (symbol, access.name.type_name.as_deref())
        };
        let mut heat = BTreeMap::<_, (bool, u64, u64)>::new();
        for access in accesses() {
            let (written, weight, samples) = heat.entry(object(access)).or_default();
            *written |= access.is_write();
            *weight += access.weight;
            *samples += access.samples;
        }
        let hottest = accesses().max_by_key(|access| {
            let (symbol, type_name) = object(access);
            let named = (symbol.is_some(), type_name.is_some());
            (named, heat[&(symbol, type_name)], access.weight, access.samples)
        });
        hottest.map_or_else(Self::default, |access| {
            let (symbol, type_name) = object(access);
            let mut by_heat: Vec<_> = accesses().collect();
            by_heat.sort_by_key(|it| {
                Reverse((std::ptr::eq(*it, access), object(it) == (symbol, type_name), it.heat()))
            });
            let layout = access.name.layout.map(|layout| &profile.layouts[layout]);
            let is_own = layout.is_some_and(|it| it.library.is_none() && !it.members.is_empty());
            // A count inside a library's type has no type of its own, and goes by its bytes.
            let is_alike = |it: &&&Access| {
                it.name.type_name.as_deref() == type_name && type_name.is_some()
                    || it.address == access.address
            };
            let alike = by_heat.iter().filter(|it| symbol.is_none() && is_alike(it));
            let mut expressions = alike
                .filter_map(|it| it.name.expression.as_ref())
                .filter(|it| !is_own || !is_self(it));
            let first = expressions.next();
            let second = expressions.find(|it| {
                first.is_some_and(|first| {
                    first.object != it.object && first.library_type == it.library_type
                })
            });
            let user = user_code(profile, &by_heat);
            Self {
                symbol,
                type_name,
                program: profile.threads[access.thread].program.as_deref(),
                mapping: profile.mapping(access),
                code: user.or_else(|| Some(profile.code(access.site))),
                is_in_user_code: user.is_some(),
                expressions: [first, second],
                library_type: first
                    .filter(|_| !is_own)
                    .and_then(|it| it.library_type.as_deref())
                    .filter(|it| !is_go_interface(it)),
                is_reference_count: (!is_own || access.name.role.is_some())
                    && familiar::is_reference_count(access),
            }
        })
    }
}

impl Subject<'_> {
    /// What the user calls it: `conn`, `bins[…]`, `http.requests and db.queries`.
    pub(crate) fn name(&self) -> Option<String> {
        let name = |expression: &Expression| {
            let Expression { object, text, language, .. } = expression;
            let name = match text.strip_prefix(object.as_str()) {
                _ if self.library_type.is_some() => text.clone(),
                Some(rest) if rest.starts_with(['[', '(']) => {
                    let index = rest.split_inclusive([']', ')']).next().unwrap_or(rest);
                    format!("{object}{index}")
                }
                _ => object.clone(),
            };
            familiar::path(&name, *language)
        };
        let names: Vec<_> = self.expressions.into_iter().flatten().map(name).collect();
        self.symbol.map(Into::into).or_else(|| (!names.is_empty()).then(|| names.join(" and ")))
    }
}

/// It says nothing of what it holds.
fn is_go_interface(type_name: &str) -> bool {
    ["runtime.iface", "runtime.eface"].contains(&type_name)
}

/// `this` alone names nothing.
fn is_self(expression: &Expression) -> bool {
    ["this", "self"].contains(&expression.object.as_str())
}

/// That of the first of `accesses` to have any.
fn user_code<'a>(profile: &'a Profile, accesses: &[&Access]) -> Option<CodeLocation<'a>> {
    // Every access with stacks of its own is among them, so none needs those of its line.
    let line = Line::default();
    accesses.iter().find_map(|&access| Some(UserCode::of(profile, &line, &[access]).first()?.code))
}

/// The accesses of a line, without those that are seen to happen while no other thread is there.
fn involved(line: &Line) -> Vec<&Access> {
    let mut threads = BTreeMap::<_, When>::new();
    let mut spots = BTreeMap::<_, When>::new();
    for access in &line.accesses {
        threads.entry(access.thread).or_default().add(When::of(access));
        spots.entry((access.thread, access.offset)).or_default().add(When::of(access));
    }
    let has_company = |access: &&Access| {
        let when = spots[&(access.thread, access.offset)];
        threads
            .iter()
            .any(|(&thread, &other)| thread != access.thread && !when.is_apart_from(other))
    };
    let involved: Vec<_> = line.accesses.iter().filter(has_company).collect();
    if involved.is_empty() { line.accesses.iter().collect() } else { involved }
}
