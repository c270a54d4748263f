//! Advice for fields of one struct that have different users.

use fsprof_profile::{Layout, Member};

use super::arrange::{ArrangedField, Arrangement, Rearrangement};
use super::clash::ByteRangeUse;
use super::data::{Value, plausible};
use super::dialect::{Declarator, Dialect, Syntax, is_position};
use super::prose::{self, list};
use super::shape::name_of;
use super::{Advice, AdviceContext, Remedy, place};
use crate::familiar;

pub(crate) fn advise(case: &AdviceContext, value: Value) -> Advice {
    let (layout, line) = (value.layout, case.line_size());
    let today = case.survey(value);
    if case.syntax.is_some_and(|syntax| syntax.imports(layout)) {
        return align_content(case, value).unwrap_or_else(|| replace(case, layout));
    }
    let dialect = case.syntax.map(|syntax| syntax.dialect);
    let mut parted = match case.syntax {
        Some(syntax) if syntax.dialect == Dialect::Rust => today.isolate(syntax.cell()),
        Some(syntax) if !syntax.can_align() => today.pad(line),
        _ => today.split(line),
    };
    if parted.members.is_empty() && case.syntax.is_none_or(Syntax::can_align) {
        // Aligning the whole type rounds its size up.
        parted.arrangement.size = parted.arrangement.size.next_multiple_of(line);
    }
    let meets_next =
        |change: &Rearrangement| repeats(case) && change.arrangement.clashes_with_next(line);
    // Rust picks its own order.
    let reordered = (dialect != Some(Dialect::Rust)).then(|| free_move(case, value, &today));
    let (advice, change) = match reordered.flatten() {
        Some((change, after)) => (reorder(case, layout, &change, after, &parted), change),
        None if case.syntax.is_some_and(|syntax| !syntax.can_align()) && meets_next(&parted) => {
            pad_end(case, layout, parted)
        }
        None => (split(case, layout, &parted), parted),
    };
    let Rearrangement { arrangement, members } = change;
    let changed = members.first().and_then(|&member| layout.members[member].declaration.as_ref());
    let start = if arrangement.alignment < line { value.start } else { 0 };
    Advice {
        declaration: changed.or(layout.declaration.as_ref()).map(place),
        bytes_added: Some(arrangement.size.saturating_sub(layout.size)),
        layout: Some(case.shape(layout, &today, value.start)),
        proposed: Some(case.shape(layout, &arrangement, start)),
        ..advice
    }
}

/// Whether the value is one of an array.
pub(super) fn repeats(case: &AdviceContext) -> bool {
    case.clash.iter().any(|spot| {
        let name = &spot.access.name;
        name.array.is_some() || name.field.as_ref().is_some_and(|path| path.contains("]."))
    })
}

/// A move that adds no bytes, and the member that it goes after.
pub(super) fn free_move(
    case: &AdviceContext,
    value: Value,
    today: &Arrangement,
) -> Option<(Rearrangement, usize)> {
    let (line, open_end) = (case.line_size(), value.open_end(case.profile));
    today.reorder(line, |change, after| {
        let mut involved = change.members.iter().copied().chain([after]);
        involved.all(|it| Some(it) != open_end && can_move(&value.layout.members[it]))
            && !(repeats(case) && change.arrangement.clashes_with_next(line))
    })
}

/// The members that are arrays, and that several threads write.
pub(super) fn shared_arrays(case: &AdviceContext, value: Value) -> Vec<usize> {
    let written = case.survey(value).fields.into_iter().filter(|it| it.users.writers.len() > 1);
    let is_array = |&member: &usize| value.layout.members[member].array.is_some();
    written.filter_map(|field| field.member.filter(is_array)).collect()
}

/// What to add if the elements of some members must be parted too.
pub(crate) fn pad_arrays(case: &AdviceContext, value: Value) -> Option<String> {
    let arrays = shared_arrays(case, value);
    let names = names(value.layout, &arrays);
    (!arrays.is_empty()).then(|| format!(" Also pad each element of {names} to a cache line."))
}

/// Advice for a written field in an array that is scanned for another.
pub(crate) fn move_out(case: &AdviceContext, value: Value) -> Advice {
    let (layout, today) = (value.layout, case.survey(value));
    let leaves = |field: &&ArrangedField| field.users.parts.iter().any(|&part| part != 0);
    let members: Vec<_> = today.fields.iter().filter(leaves).filter_map(|it| it.member).collect();
    let summary = format!(
        "Move {} out of {}, into data of the thread that writes it, on a cache line of \
         its own. Padding the elements would leave it in the way of the scan.",
        names(layout, &members),
        layout.name
    );
    let moved = members.first().and_then(|&member| layout.members[member].declaration.as_ref());
    Advice {
        declaration: moved.or(layout.declaration.as_ref()).map(place),
        layout: Some(case.shape(layout, &today, value.start)),
        ..Advice::new(Remedy::MoveOut, summary)
    }
}

/// A library's declaration is not the program's to change.
fn replace(case: &AdviceContext, layout: &Layout) -> Advice {
    let [low, high] = case.clash.each_ref().map(prose::name);
    let library = layout.library.as_ref();
    let summary = format!(
        "Put {low} and {high} in different cache lines. {} belongs to {}, so that takes a \
         change there, a type of your own, or one value for each thread.",
        familiar::type_name(&layout.name),
        library.map_or("a library".into(), ToString::to_string)
    );
    Advice::new(Remedy::Split, summary)
}

/// The member of a library's type that clashes, if its own type is the program's.
pub(super) fn own_content<'a>(case: &AdviceContext<'a>, value: Value<'a>) -> Option<Value<'a>> {
    let syntax = case.syntax.filter(|syntax| syntax.can_align())?;
    let content = |spot: &ByteRangeUse| {
        let position = spot.line.position(spot.access);
        let member = &value.layout.members[value.member_at(case.profile, position)?];
        let layout = plausible(case.profile, member.layout).filter(|it| syntax.owns(it))?;
        let start = value.start.wrapping_add(member.offset);
        member.array.is_none().then_some(Value { layout, start })
    };
    case.clash.iter().find_map(content)
}

/// Aligning that parts it from the library's fields around it.
fn align_content(case: &AdviceContext, value: Value) -> Option<Advice> {
    let content = own_content(case, value)?;
    let Layout { name, size, .. } = content.layout;
    let summary = format!(
        "Give {name} cache lines of its own, apart from the rest of {}.",
        familiar::type_name(&value.layout.name)
    );
    Some(Advice { summary, ..case.separate(name, Some(content), *size) })
}

fn can_move(member: &Member) -> bool {
    let named = member.name.as_ref().is_some_and(|name| !name.starts_with("_vptr"));
    named && member.bits.is_none() && member.size > 0
}

/// Without alignment, it takes more padding to keep the last field from the next element's first.
fn pad_end(
    case: &AdviceContext,
    layout: &Layout,
    mut parted: Rearrangement,
) -> (Advice, Rearrangement) {
    let (offset, size) = (parted.arrangement.size, case.line_size());
    parted.arrangement.fields.push(ArrangedField { offset, size, ..ArrangedField::default() });
    parted.arrangement.size += size;
    let mut advice = split(case, layout, &parted);
    advice.summary.push_str(" That includes a line of padding at its end, for the next element.");
    advice.code.extend(case.syntax.iter().flat_map(|syntax| ["…".into(), syntax.padding()]));
    (advice, parted)
}

fn reorder(
    case: &AdviceContext,
    layout: &Layout,
    change: &Rearrangement,
    after: usize,
    parted: &Rearrangement,
) -> Advice {
    let mut summary = format!(
        "Move {} to just after {}, which adds no bytes.",
        names(layout, &change.members),
        name_of(&layout.members[after])
    );
    if !parted.members.is_empty() {
        let at = names(layout, &parted.members);
        summary = format!("{summary} If the order is fixed, start a new cache line at {at}.");
    }
    let members = [after].into_iter().chain(change.members.iter().copied());
    let code =
        members.filter_map(|at| Some(case.syntax?.declaration(declared(&layout.members[at]))));
    Advice { code: code.collect(), ..Advice::new(Remedy::Reorder, summary) }
}

fn split(
    case: &AdviceContext,
    layout: &Layout,
    Rearrangement { arrangement, members }: &Rearrangement,
) -> Advice {
    let at = names(layout, members);
    let (remedy, change) = match case.syntax.map(|syntax| syntax.dialect) {
        _ if members.is_empty() => {
            (Remedy::AlignObjects, format!("Start {} on a cache line.", layout.name))
        }
        Some(Dialect::Rust) => {
            (Remedy::Split, format!("Wrap {at} in crossbeam_utils::CachePadded."))
        }
        Some(Dialect::Go | Dialect::Fortran) => {
            (Remedy::Split, format!("Put a cache line of padding before {at}."))
        }
        _ => (Remedy::Split, format!("Start a new cache line at {at}.")),
    };
    let code = case.syntax.map(|syntax| match members.as_slice() {
        [] => syntax.aligned_type(layout),
        _ => members.iter().flat_map(|&member| aligned(syntax, &layout.members[member])).collect(),
    });
    let allocation = case.allocation().filter(|_| layout.alignment < case.line_size());
    let summary = [change, growth(layout, arrangement)].into_iter().chain(allocation);
    let summary = summary.collect::<Vec<_>>().join(" ");
    Advice { code: code.unwrap_or_default(), ..Advice::new(remedy, summary) }
}

fn growth(layout: &Layout, arrangement: &Arrangement) -> String {
    match (layout.size, arrangement.size) {
        (old, new) if old == new => format!("It stays {old} bytes."),
        (old, new) => format!("{} grows from {old} to {new} bytes.", layout.name),
    }
}

/// The declaration of `member`, changed to start a line.
pub(crate) fn aligned(syntax: Syntax, member: &Member) -> Vec<String> {
    match (&member.name, member.bits) {
        (Some(_), Some(bits)) => vec![syntax.aligned_bits(declared(member), bits.count)],
        (Some(_), None) => syntax.aligned(declared(member)),
        (None, _) if member.base_class => {
            syntax.aligned_type(&Layout { name: member.type_name.clone(), ..Layout::default() })
        }
        (None, _) => syntax.aligned(Declarator { name: "{ … }", ..declared(member) }),
    }
}

fn declared(member: &Member) -> Declarator<'_> {
    Declarator {
        name: name_of(member),
        type_name: Some(&member.type_name),
        array: member.array,
        written: member.written.as_ref(),
    }
}

/// All of them, since each must be changed.
pub(super) fn names(layout: &Layout, members: &[usize]) -> String {
    let name = |&member: &usize| match name_of(&layout.members[member]) {
        position if is_position(position) => format!("field {position}"),
        name => name.to_owned(),
    };
    list(members.iter().map(name), usize::MAX)
}
