//! Merges rows that say the same of neighbouring bytes: of one array, or of one library's object.

use fsprof_profile::{Access, CodeLocation, Line, Profile, without_indexes};

use crate::AccessTotals;

/// Fewer rows are shown as they are.
const SHORTEST_RUN: usize = 3;

/// `rows` are in order of offset, and so is the result.
pub(super) fn merge<'a>(
    profile: &Profile,
    line: &Line,
    rows: Vec<AccessTotals<'a>>,
) -> Vec<AccessTotals<'a>> {
    let mut runs: Vec<(Option<_>, Vec<AccessTotals>)> = Vec::new();
    for row in rows {
        let writes = row.accesses.iter().any(|access| access.is_write());
        let whole = Whole::of(profile, line, row.accesses[0]);
        // Who uses a library's insides matters, and not from which function.
        let code = matches!(whole, Some(Whole::Array(_))).then_some(row.code.function);
        let key = whole.map(|whole| (whole, writes, code, row.threads.clone()));
        match runs.iter_mut().find(|(known, _)| known.is_some() && *known == key) {
            Some((_, run)) => run.push(row),
            None => runs.push((key, vec![row])),
        }
    }
    let merged = runs.into_iter().flat_map(|(key, run)| match key {
        Some((whole, ..)) if run.len() >= SHORTEST_RUN => Vec::from_iter(joined(&whole, run)),
        _ => run,
    });
    let mut rows: Vec<_> = merged.collect();
    rows.sort_by_key(|row| row.bytes.start);
    rows
}

#[derive(PartialEq, Eq)]
enum Whole {
    /// Of numbers, by its name without the indexes.
    Array(String),
    /// By its address.
    LibraryObject(u64),
}

impl Whole {
    fn of(profile: &Profile, line: &Line, access: &Access) -> Option<Self> {
        let name = &access.name;
        if profile.layouts[name.layout?].library.is_some() && name.folded_field.is_some() {
            return line.object(access).map(Self::LibraryObject);
        }
        match (&name.folded_field, &name.variable) {
            (Some(field), _) if field.ends_with(']') => {
                Some(Self::Array(format!("{:?}{}", line.object(access), without_indexes(field))))
            }
            (None, Some(variable)) if name.index.is_some() => {
                Some(Self::Array(variable.name.clone()))
            }
            _ => None,
        }
    }
}

fn joined<'a>(whole: &Whole, mut run: Vec<AccessTotals<'a>>) -> Option<AccessTotals<'a>> {
    let mut names: Vec<_> = run.iter().filter_map(|row| row.name.clone()).collect();
    names.dedup();
    run.sort_by_key(|row| (row.sum(|it| it.weight), row.sum(|it| it.heat().1)));
    let mut all = run.pop()?;
    all.other_names = names.len().saturating_sub(1);
    if matches!(whole, Whole::Array(_)) {
        all.name = names.into_iter().next();
    }
    for row in run.into_iter().rev() {
        all.bytes = all.bytes.start.min(row.bytes.start)..all.bytes.end.max(row.bytes.end);
        all.threads.extend(row.threads);
        all.accesses.extend(row.accesses);
        let is_new = |it: &CodeLocation| it.function != row.code.function;
        if row.is_in_user_code && is_new(&all.code) && all.also.iter().all(is_new) {
            all.also.push(row.code);
        }
    }
    Some(all)
}
