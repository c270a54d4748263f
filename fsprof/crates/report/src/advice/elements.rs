//! Advice for arrays whose elements have different users.

use fsprof_profile::{Expression, LayoutKind, Written};

use super::clash::{ByteRangeUse, clashes};
use super::data::{Elements, Holder, Value};
use super::dialect::{Declarator, Dialect, Syntax};
use super::shape::name_of;
use super::{Advice, AdviceContext, Remedy, fields, fortran, place};

pub(crate) fn advise(case: &AdviceContext, elements: Elements) -> Advice {
    let (stride, line) = (elements.array.stride, case.line_size());
    let can_align = case.syntax.is_none_or(Syntax::can_align);
    if let Some(row) = whole_line_rows(case, elements).filter(|_| can_align) {
        let name = array_name(case, elements);
        let diagnosis = format!("The rows of {name} are {row} bytes long, but start mid-line.");
        return Advice { diagnosis, ..align(case, elements) };
    }
    let is_fortran = case.syntax.is_some_and(|syntax| syntax.dialect == Dialect::Fortran);
    let advice = if is_fortran && elements.layout.is_none_or(|it| it.kind == LayoutKind::Scalar) {
        fortran::space_out(case, elements, is_in_blocks(case, elements))
    } else if stride.is_multiple_of(line) && can_align {
        align(case, elements)
    } else if is_in_blocks(case, elements) {
        round_blocks(case, elements)
    } else {
        pad(case, elements)
    };
    let apart = format!("The elements of {} are {stride} bytes apart", array_name(case, elements));
    let diagnosis = match elements.start % line {
        start if stride.is_multiple_of(line) => {
            format!("{apart}, but start {start} bytes into a line.")
        }
        _ => format!("{apart}."),
    };
    Advice { diagnosis, ..advice }
}

/// Advice for an array that padding would push out of the cache.
pub(crate) fn regroup(line_size: u16, stride: Option<u64>) -> Advice {
    let (diagnosis, today) = match stride {
        Some(stride) => (
            format!("The threads take alternate elements, with a stride of {stride} bytes."),
            "alternate",
        ),
        None => ("Each thread's elements lie among those of the others.".into(), "scattered"),
    };
    let summary = format!(
        "Give each thread a contiguous block of the array, a multiple of {line_size} bytes long, \
         instead of {today} elements."
    );
    Advice { diagnosis, bytes_added: Some(0), ..Advice::new(Remedy::Partition, summary) }
}

/// The size of a row, if it is whole lines and only different rows clash.
fn whole_line_rows(case: &AdviceContext, elements: Elements) -> Option<u64> {
    let [_, .., length] = written(elements)?.lengths[..] else { return None };
    let size = elements.array.stride.checked_mul(length?)?;
    let row = |spot: &ByteRangeUse| {
        let name = &spot.access.name;
        let path = name.index.as_ref().or(name.folded_field.as_ref())?;
        Some(path.rsplit_once('[')?.0.to_owned())
    };
    let spots = ByteRangeUse::all(case.clash[0].line);
    let apart = clashes(&spots).iter().all(|[low, high]| row(low) != row(high));
    let in_c = case.syntax.is_some_and(|syntax| syntax.dialect != Dialect::Rust);
    let is_small = !elements.array.stride.is_multiple_of(case.line_size());
    (apart && in_c && is_small && size.is_multiple_of(case.line_size())).then_some(size)
}

fn written(elements: Elements<'_>) -> Option<&Written> {
    match elements.holder {
        Holder::Variable(variable) => variable.written.as_ref(),
        Holder::Member(_, member) => member.written.as_ref(),
        Holder::Allocation => None,
    }
}

/// Whether a thread writes several neighbouring numbers: a row or a buffer, and not one element.
fn is_in_blocks(case: &AdviceContext, elements: Elements) -> bool {
    let (spots, stride) = (ByteRangeUse::all(case.clash[0].line), elements.array.stride);
    let of_array = |spot: &&ByteRangeUse| {
        case.clash.iter().any(|it| it.users.are_alike(&spot.users))
            && !spot.users.writers.is_empty()
    };
    let spans_two = |spot: &ByteRangeUse| {
        let follows = |next: &ByteRangeUse| {
            next.access.bytes().start == spot.access.bytes().end
                && next.users.are_alike(&spot.users)
        };
        spot.access.size.is_some_and(|size| u64::from(size) > stride) || spots.iter().any(follows)
    };
    let numbers = elements.layout.is_none_or(|layout| layout.kind == LayoutKind::Scalar);
    numbers && spots.iter().filter(of_array).any(spans_two)
}

fn round_blocks(case: &AdviceContext, elements: Elements) -> Advice {
    let start = align(case, elements);
    let summary = format!(
        "Make each thread's part of {} a multiple of {} bytes long, and start it on a cache line.",
        array_name(case, elements),
        case.line_size()
    );
    Advice { declaration: start.declaration, ..Advice::new(Remedy::Partition, summary) }
}

fn pad(case: &AdviceContext, elements: Elements) -> Advice {
    let Elements { type_name, layout, array, start, .. } = elements;
    // Only the declaration has the element's qualifiers.
    let declared =
        written(elements).filter(|it| !it.lengths.is_empty() && it.type_name.contains(type_name));
    let type_name = declared.map_or(type_name, |it| &it.type_name);
    let mut advice =
        case.separate(type_name, layout.map(|layout| Value { layout, start }), array.stride);
    let padded = array.stride.saturating_add(advice.bytes_added.unwrap_or(0));
    let how = if advice.declaration.is_none() && advice.proposed.is_none() {
        ", by wrapping it"
    } else {
        ""
    };
    let change = format!(
        "Pad each element of {} from {} to {padded} bytes{how}.",
        array_name(case, elements),
        array.stride
    );
    advice.summary = [change].into_iter().chain(case.allocation()).collect::<Vec<_>>().join(" ");
    Advice {
        remedy: Remedy::PadElements,
        declaration: advice.declaration.take().or(holder_place(case, elements)),
        ..advice
    }
}

fn align(case: &AdviceContext, elements: Elements) -> Advice {
    let (line, name) = (case.line_size(), array_name(case, elements));
    let value = elements.layout.map(|layout| Value { layout, start: elements.start });
    let by_type = case.separate(elements.type_name, value, elements.array.stride);
    let mut summary = format!("Start {name} on a cache line. Its elements need no padding.");
    let code = case.syntax.map(|syntax| match (elements.holder, syntax.dialect) {
        // A `Vec` or a `Box` takes its alignment from the type alone.
        (_, Dialect::Rust) => by_type.code.clone(),
        (Holder::Variable(variable), _) => {
            syntax.aligned_variable(Declarator::variable(variable, &case.clash[0].access.name))
        }
        (Holder::Member(_, member), _) => {
            summary.extend(case.allocation().map(|how| format!(" {how}")));
            fields::aligned(syntax, member)
        }
        (Holder::Allocation, Dialect::C | Dialect::Cpp) => {
            vec![format!("aligned_alloc({line}, count * sizeof({}))", elements.type_name)]
        }
        (Holder::Allocation, _) => Vec::new(),
    });
    Advice {
        code: code.unwrap_or_default(),
        declaration: holder_place(case, elements),
        bytes_added: Some(0),
        layout: by_type.layout,
        proposed: by_type.proposed,
        ..Advice::new(Remedy::AlignAllocation, summary)
    }
}

pub(super) fn holder_place(case: &AdviceContext, elements: Elements) -> Option<(String, u32)> {
    match elements.holder {
        Holder::Variable(variable) => variable.declaration.as_ref().map(place),
        Holder::Member(layout, member) => {
            member.declaration.as_ref().or(layout.declaration.as_ref()).map(place)
        }
        Holder::Allocation => reached(case)?.declaration.as_ref().map(place),
    }
}

/// The expression of the array, if the clash is in one that has no variable of its own.
pub(super) fn reached<'a>(case: &AdviceContext<'a>) -> Option<&'a Expression> {
    let is_indexed = |it: &&Expression| {
        it.text.strip_prefix(&it.object).is_some_and(|rest| rest.starts_with(['[', '(']))
    };
    case.clash.iter().filter_map(|spot| spot.access.name.expression.as_ref()).find(is_indexed)
}

pub(super) fn array_name(case: &AdviceContext, elements: Elements) -> String {
    match elements.holder {
        Holder::Variable(variable) => variable.name.clone(),
        Holder::Member(_, member) => name_of(member).into(),
        Holder::Allocation => reached(case)
            .map_or_else(|| format!("the {} array", elements.type_name), |it| it.object.clone()),
    }
}
