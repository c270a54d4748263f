//! Puts the layout that won a finding's replay into the program's own words.
//!
//! `clash` finds the bytes that should not share a line, and `boundary` what lies between them in
//! the program's types. Each kind of boundary has its module of advice.

mod arrange;
mod boundary;
mod change;
mod clash;
mod data;
mod dependency;
mod dialect;
mod elements;
mod fields;
mod fortran;
mod indexed;
mod java;
mod objects;
mod prose;
mod python;
mod shape;
mod shared;
mod shared_kind;
#[cfg(test)]
mod tests;

use fsprof_profile::{Declaration, Fix, Language, Problem, Profile, Verdict};
use serde::Serialize;

use self::boundary::Boundary;
pub use self::change::{Change, Declared, TypeChange};
use self::clash::Clash;
use self::dialect::Syntax;
pub(crate) use self::shape::{Member, Shape};
use crate::ThreadLabels;
use crate::subject::ProblemView;

const TOO_LARGE: &str = "Padding will not help: the data would outgrow the cache, and lose in \
    misses what it wins. Keep what different threads use in different arrays.";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Advice {
    pub(crate) remedy: Remedy,
    /// Who does what to whom, in a sentence or two.
    pub diagnosis: String,
    /// The change, in a sentence or two.
    pub summary: String,
    /// The change in the program's language, line by line.
    pub code: Vec<String>,
    /// The file and line of the declaration to change.
    pub(crate) declaration: Option<(String, u32)>,
    /// To each object or element.
    pub(crate) bytes_added: Option<u64>,
    /// The type as it is today.
    pub layout: Option<Shape>,
    /// The type after the change.
    pub(crate) proposed: Option<Shape>,
    /// What a patch must do. Empty if none can.
    pub(crate) changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Remedy {
    /// Move fields, at no cost in size.
    Reorder,
    /// Start a new line at some fields.
    Split,
    /// Make each element of an array a whole number of lines.
    PadElements,
    /// Give neighbouring globals or allocations lines of their own.
    AlignObjects,
    /// Start an array on a line boundary, and leave its type alone.
    AlignAllocation,
    /// Give each thread a contiguous block of an array.
    Partition,
    /// Move a written field out of an array that is scanned.
    MoveOut,
    /// Start the language's runtime with an option.
    RuntimeOption,
    /// Padding will not help.
    ShareLess,
}

impl Advice {
    fn new(remedy: Remedy, summary: String) -> Self {
        Self {
            remedy,
            diagnosis: String::new(),
            summary,
            code: Vec::new(),
            declaration: None,
            bytes_added: None,
            layout: None,
            proposed: None,
            changes: Vec::new(),
        }
    }
}

/// The false sharing to be cured.
struct AdviceContext<'a> {
    profile: &'a Profile,
    thread_labels: &'a ThreadLabels<'a>,
    syntax: Option<Syntax>,
    /// The type that the finding goes by.
    subject: Option<&'a str>,
    /// The worst of its clashes.
    clash: Clash<'a>,
}

impl AdviceContext<'_> {
    fn line_size(&self) -> u64 {
        self.profile.run.line_size.into()
    }

    /// What else it takes for an aligned type to be aligned in memory, unless it is a variable.
    fn allocation(&self) -> Option<String> {
        let spot = &self.clash[0];
        let on_stack = self.profile.mapping(spot.access).is_some_and(|it| it.starts_with("[stack"));
        if on_stack || self.clash.iter().any(|spot| spot.access.name.variable.is_some()) {
            None
        } else if spot.line.shared_memory {
            Some(format!(
                "Place it a multiple of {} bytes into the shared memory.",
                self.line_size()
            ))
        } else {
            self.syntax?.allocator()
        }
    }
}

/// `None` if it is unclear who conflicts.
pub(crate) fn advise<'a>(profile: &'a Profile, view: &ProblemView<'a>) -> Option<Advice> {
    let thread_labels = ThreadLabels::new(profile, view.accesses());
    let mut advice = match view.verdict {
        Verdict::TrueSharing => shared::advise(profile, view, &thread_labels),
        Verdict::FalseSharing | Verdict::Mixed => part(profile, view, &thread_labels),
        _ => return None,
    };
    if view.verdict == Verdict::Mixed {
        advice.summary.extend(shared::remainder(profile, view).map(|rest| format!(" {rest}")));
    }
    let [summary, diagnosis] =
        [&advice.summary, &advice.diagnosis].map(|it| thread_labels.reword(it));
    Some(Advice { diagnosis, summary, ..advice })
}

fn part<'a>(
    profile: &'a Profile,
    view: &ProblemView<'a>,
    thread_labels: &'a ThreadLabels<'a>,
) -> Advice {
    let Problem { fix, stride, parts_elements, .. } = *view.problem;
    if fix == Some(Fix::Regroup) {
        return elements::regroup(profile.run.line_size, stride);
    }
    let (syntax, subject) = (Syntax::of(profile, view), view.subject.type_name);
    let Some((boundary, clash)) = boundary::worst(profile, view, syntax) else {
        let (remedy, summary) = match fix {
            Some(_) => (
                Remedy::Split,
                "Put the bytes that different threads use in different cache lines.",
            ),
            None => (Remedy::ShareLess, TOO_LARGE),
        };
        let diagnosis = "The threads use different bytes of one line.".into();
        return Advice { diagnosis, ..Advice::new(remedy, summary.into()) };
    };
    let case = AdviceContext { profile, thread_labels, syntax, subject, clash };
    let language = case.clash.iter().find_map(|spot| profile.managed_language(spot.access));
    let advice = match boundary {
        _ if language == Some(Language::Python) => python::part(&case, boundary),
        _ if language.is_some() && fix.is_some() => java::part(&case, boundary),
        _ if fix.is_none() => Advice::new(Remedy::ShareLess, TOO_LARGE.into()),
        Boundary::Fields(value) if fix == Some(Fix::MoveOut) => fields::move_out(&case, value),
        Boundary::Fields(value) => {
            let mut advice = fields::advise(&case, value);
            advice.summary.extend(fields::pad_arrays(&case, value).filter(|_| parts_elements));
            advice
        }
        Boundary::Elements(array) => elements::advise(&case, array),
        Boundary::Objects => objects::advise(&case),
        Boundary::Unknown => objects::unnamed(&case),
    };
    let diagnosis =
        format!("{} {}", prose::conflict(case.thread_labels, &case.clash), advice.diagnosis);
    let is_native = fix.is_some() && language.is_none();
    let advice =
        is_native.then(|| dependency::advise(&case, advice.remedy)).flatten().unwrap_or_else(
            || Advice { changes: change::of(&case, view.problem, boundary, &advice), ..advice },
        );
    Advice { diagnosis: diagnosis.trim_end().into(), ..advice }
}

fn place(declaration: &Declaration) -> (String, u32) {
    (declaration.file.clone(), declaration.line)
}
