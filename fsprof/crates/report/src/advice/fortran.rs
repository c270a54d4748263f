//! Advice for Fortran's arrays. The language cannot align one, so the threads' parts are spaced.

use super::data::{Elements, Holder};
use super::elements::{array_name, holder_place};
use super::{Advice, AdviceContext, Remedy};

/// For an array of numbers.
pub(crate) fn space_out(case: &AdviceContext, elements: Elements, is_in_blocks: bool) -> Advice {
    let (name, line) = (array_name(case, elements), case.line_size());
    let gap = line.div_ceil(elements.array.stride.max(1));
    let lengths = match elements.holder {
        Holder::Variable(variable) => variable.written.as_ref(),
        Holder::Member(_, member) => member.written.as_ref(),
        Holder::Allocation => None,
    };
    let first = lengths.and_then(|it| *it.lengths.last().filter(|_| it.lengths.len() > 1)?);
    let (remedy, summary, shape) = if let (Holder::Member(..), None, Some(length)) =
        (elements.holder, first, elements.array.length)
    {
        let summary = format!(
            "Add {gap} unused elements to the end of {name}, if each thread has a whole {name} to \
             itself. Otherwise give it a first dimension of {gap}."
        );
        (Remedy::Partition, summary, format!("{length} + {gap}"))
    } else if is_in_blocks {
        let first = first.map_or("…".into(), |length| length.to_string());
        let summary = format!(
            "Add {gap} unused elements to the first dimension of {name}, so that a cache line \
             lies between the parts of different threads."
        );
        (Remedy::Partition, summary, format!("{first} + {gap}, …"))
    } else {
        let summary = format!(
            "Give {name} a new first dimension of {gap}, and use only its first element: \
             {name}(1, i). That gives each element a cache line."
        );
        (Remedy::PadElements, summary, format!("{gap}, …"))
    };
    let code = match elements.holder {
        Holder::Allocation => format!("allocate({name}({shape}))"),
        _ => format!("{} :: {name}({shape})", elements.type_name),
    };
    Advice {
        code: vec![code],
        declaration: holder_place(case, elements),
        ..Advice::new(remedy, summary)
    }
}
