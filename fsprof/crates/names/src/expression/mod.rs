//! Names contended data by the expression that leads to it in the user's own frames.

mod spelling;
mod walk;

use std::collections::BTreeMap;

use fsprof_profile::{Access, Expression, Line, Profile};
use rustc_hash::FxHashMap;

use self::walk::{Merit, StackFrame, Walk};
use crate::locate::Locator;

/// Past this many frames, an object has mostly come through a queue or a table.
const DEEPEST_FRAME: usize = 12;
const MOST_WAYS_OF_AN_ACCESS: usize = 4;

/// The sites of a way, an operand, its skipped bytes and size, and the struct that it is in.
type Question<'a> = (Vec<usize>, usize, [u64; 2], Option<&'a str>);

/// For each contended line, for each access. The accesses must have their types.
pub(crate) fn find(locator: &Locator<'_>) -> Vec<Vec<Option<Expression>>> {
    let mut answers = FxHashMap::default();
    let contended = locator.profile.lines.iter().filter(|line| line.verdict.is_contended());
    let of_line = |line| {
        let line: &Line = line;
        // Code that knows less of an address learns its name from code that knows more.
        let mut votes = BTreeMap::<_, Vec<Vote>>::new();
        for access in line.accesses.iter().filter(|access| access.name.variable.is_none()) {
            for (question, count) in questions(locator, access) {
                let answer = answers.entry(question).or_insert_with_key(|it| answer(locator, it));
                if let Some((merit, expression)) = answer {
                    vote(votes.entry(access.offset).or_default(), *merit, expression, count);
                }
            }
        }
        let winner = |access: &Access| {
            let votes = votes.get(&access.offset).filter(|_| access.name.variable.is_none())?;
            let best = votes
                .iter()
                .max_by_key(|it| (it.merit.0, it.merit.1, it.merit.2, it.count, it.merit.3));
            best.map(|it| it.expression.clone())
        };
        let mut found: Vec<_> = line.accesses.iter().map(winner).collect();
        share_within_objects(locator.profile, line, &mut found);
        found
    };
    contended.map(of_line).collect()
}

/// All of a library's object goes by one expression, since that leaves its fields out.
fn share_within_objects(profile: &Profile, line: &Line, expressions: &mut [Option<Expression>]) {
    let object = |access: &Access| {
        let layout = access.name.layout.filter(|&it| profile.layouts[it].library.is_some())?;
        Some((line.object(access)?, layout))
    };
    let known: BTreeMap<_, _> = (line.accesses.iter().zip(&*expressions))
        .filter_map(|(access, it)| Some((object(access)?, it.clone()?)))
        .filter(|(_, it)| it.library_type.is_some() && it.object == it.text)
        .collect();
    for (access, expression) in line.accesses.iter().zip(expressions).filter(|it| it.1.is_none()) {
        let internals = access.name.field.clone().unwrap_or_default();
        let whole = object(access).and_then(|object| known.get(&object));
        *expression = whole.map(|it| Expression { internals, ..it.clone() });
    }
}

struct Vote {
    merit: Merit,
    expression: Expression,
    /// Of the stacks that lead to it.
    count: u64,
}

fn vote(votes: &mut Vec<Vote>, merit: Merit, expression: &Expression, count: u64) {
    match votes.iter_mut().find(|it| it.expression.text == expression.text) {
        Some(known) => (known.merit, known.count) = (known.merit.max(merit), known.count + count),
        None => votes.push(Vote { merit, expression: expression.clone(), count }),
    }
}

fn questions<'a>(locator: &Locator<'a>, access: &'a Access) -> Vec<(Question<'a>, u64)> {
    let Some((operand, size)) = locator.operand(access) else { return Vec::new() };
    let record = own_record(locator.profile, access);
    let question = |(mut sites, count): (Vec<usize>, u64)| {
        sites.truncate(DEEPEST_FRAME);
        ((sites, operand, [access.skipped.into(), size], record), count)
    };
    locator.profile.ways_to(access).into_iter().take(MOST_WAYS_OF_AN_ACCESS).map(question).collect()
}

/// The struct of the user's that the access is known to be in.
fn own_record<'a>(profile: &'a Profile, access: &Access) -> Option<&'a str> {
    let layout = &profile.layouts[access.name.layout?];
    (layout.library.is_none() && !layout.members.is_empty()).then_some(&layout.name)
}

fn answer(
    locator: &Locator<'_>,
    (sites, operand, bytes, record): &Question<'_>,
) -> Option<(Merit, Expression)> {
    let frame = |&site: &usize| {
        let site = &locator.profile.sites[site];
        Some((locator.modules.get(site.module?)?.as_ref()?, site.address.0))
    };
    let frames: Vec<StackFrame<'_>> = sites.iter().map_while(frame).collect();
    Walk::new(&frames).expression(*operand, *bytes, *record)
}
