//! Advice for Fortran's arrays. The language cannot align one, so the threads' parts are spaced.

use super::data::{Elements, Holder};
use super::elements::{array_name, holder_place};
use super::{Advice, AdviceContext, Remedy};

/// For an array of numbers.
pub(crate) fn space_out(case: &AdviceContext, elements: Elements, is_in_blocks: bool) -> Advice {
    let (name, line) = (array_name(case, elements), case.line_size());
    let gap = line.div_ceil(elements.array.stride.max(1));
    let is_plain_member = match elements.holder {
        Holder::Member(_, member) => member.written.as_ref().is_none_or(|it| it.lengths.len() < 2),
        _ => false,
    };
    // The bounds are left to the user, whose own may start anywhere.
    let (remedy, summary, shape) = if is_plain_member {
        let summary = format!(
            "Raise the upper bound of {name} by {gap}, if each thread has a whole {name} to \
             itself. Otherwise give it a first dimension of {gap}."
        );
        (Remedy::Partition, summary, format!("… + {gap}"))
    } else if is_in_blocks {
        let summary = format!(
            "Raise the upper bound of the first dimension of {name} by {gap}, and leave the new \
             elements unused. A cache line then lies between the parts of different threads."
        );
        (Remedy::Partition, summary, format!("… + {gap}, …"))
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
