//! Advice in Python, where a program has no say in layout, only in what its threads share.

use fsprof_profile::{Access, RuntimeRole};

use super::boundary::Boundary;
use super::data::Value;
use super::{Advice, AdviceContext, Remedy};

const IN_A_LOCAL: &str =
    "keep each thread's result in a local variable, and merge the results at the end.";

pub(super) fn part(case: &AdviceContext, boundary: Boundary) -> Advice {
    if let Boundary::Elements(elements) = boundary {
        let step = case.line_size().div_ceil(elements.array.stride.max(1));
        let summary =
            format!("Keep the indexes of different threads {step} or more apart, or {IN_A_LOCAL}");
        return Advice {
            diagnosis: format!("The elements are {} bytes apart.", elements.array.stride),
            ..Advice::new(Remedy::PadElements, summary)
        };
    }
    let mut written = case.clash.iter().filter(|spot| !spot.users.writers.is_empty());
    let value = written.find_map(|spot| Value::of(case.profile, spot));
    let name = value.map_or("object", |value| &value.layout.name);
    let summary = format!(
        "Create each {name} in the thread that uses it, since every thread allocates from memory \
         of its own. Or {IN_A_LOCAL}"
    );
    Advice {
        diagnosis: "They are different objects, which one thread created side by side.".into(),
        ..Advice::new(Remedy::AlignObjects, summary)
    }
}

/// For true sharing.
pub(super) fn cure(access: &Access) -> &'static str {
    let is_callable = ["function", "builtin_function_or_method", "type", "module", "code"]
        .contains(&access.name.type_name.as_deref().unwrap_or_default());
    match access.name.role {
        Some(RuntimeRole::ReferenceCount) if is_callable => {
            "Each use writes its reference count. Move the call or the lookup out of the loop and \
             keep its result in a local variable, or define a copy in each thread. Newer versions \
             of Python count fewer such objects."
        }
        Some(RuntimeRole::ReferenceCount) => {
            "Each use writes its reference count, even one that only reads it. Give each thread \
             its own copy, made in that thread, or read what the loop needs into a local variable \
             first."
        }
        Some(RuntimeRole::ObjectLock) => {
            "It is the lock that Python keeps in every object. Give each thread its own, and merge \
             the results at the end."
        }
        _ => "Keep each thread's result in a local variable, and merge the results at the end.",
    }
}
