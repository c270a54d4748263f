//! Advice in Java, where the JVM picks the order of fields and the place of each object.

use fsprof_profile::{Layout, Profile, RuntimeRole};

use super::boundary::Boundary;
use super::clash::ByteRangeUse;
use super::data::{Elements, Value};
use super::shape::name_of;
use super::shared_kind::SharedKind;
use super::{Advice, AdviceContext, Remedy, fields};

/// What the JVM puts on each side of a `@Contended` field or class.
const CONTENDED_PADDING: u64 = 128;
const CONTENDED: &str = "@jdk.internal.vm.annotation.Contended";
const FLAGS: &str = "It takes --add-exports=java.base/jdk.internal.vm.annotation=ALL-UNNAMED for \
    javac, and -XX:-RestrictContended for java.";
const ATOMIC_COUNTERS: [&str; 2] =
    ["java.util.concurrent.atomic.AtomicLong", "java.util.concurrent.atomic.AtomicInteger"];
const CARD: &str = "Start java with -XX:+UseCondCardMark, so that it writes a card only if that \
    changes it.";
const CONDITIONAL_CARD: &str = "The JVM already writes a card only if that changes it. Store \
    fewer references into old objects, or allocate each object in the thread that changes it.";

pub(super) fn part(case: &AdviceContext, boundary: Boundary) -> Advice {
    let role = case.clash.iter().find_map(|spot| spot.access.name.role);
    match (role, boundary) {
        (Some(role @ (RuntimeRole::Card | RuntimeRole::ConditionalCard)), _) => cards(role),
        (_, Boundary::Fields(value))
            if value.layout.members.iter().any(|it| it.array.is_some()) =>
        {
            let skipped = case.line_size();
            let summary = format!(
                "Leave the first {skipped} bytes of the array unused. They share a line with its \
                 length, which every access reads."
            );
            Advice::new(Remedy::PadElements, summary)
        }
        (_, Boundary::Fields(value)) => part_fields(case, value),
        (_, Boundary::Elements(elements)) => widen_stride(case, elements),
        _ => part_objects(case),
    }
}

/// For true sharing. `None` if Java has nothing of its own to offer.
pub(super) fn cure(profile: &Profile, spot: &ByteRangeUse) -> Option<&'static str> {
    let name = &spot.access.name;
    Some(match name.role {
        Some(RuntimeRole::Card) => CARD,
        Some(RuntimeRole::ConditionalCard) => CONDITIONAL_CARD,
        Some(RuntimeRole::ObjectHeader | RuntimeRole::Monitor) => {
            "It is the lock that synchronized takes on this object. Take it less often, give \
             each thread or shard an object of its own, or use a class of java.util.concurrent."
        }
        Some(RuntimeRole::SupertypeCache) => {
            "The JVM remembers one interface for each class, and the code checks this class \
             against several in turn. Check for the class itself or for one interface, or move \
             to JDK 23 or later, which has no such cache."
        }
        _ if name.type_name.as_deref().is_some_and(|it| ATOMIC_COUNTERS.contains(&it))
            || spot.users.writers.len() > 1
                && matches!(SharedKind::of(profile, spot), None | Some(SharedKind::Counter)) =>
        {
            "If it is only added to and read now and then, use a \
             java.util.concurrent.atomic.LongAdder. Otherwise give each thread its own, or write \
             it less often."
        }
        _ => return None,
    })
}

fn cards(role: RuntimeRole) -> Advice {
    let diagnosis = "Whenever a thread stores a reference, the JVM marks a byte of its card table. \
                     One line of that covers 32 KB of the heap.";
    let advice = if role == RuntimeRole::Card {
        let code = vec!["-XX:+UseCondCardMark".into()];
        Advice { code, bytes_added: Some(0), ..Advice::new(Remedy::RuntimeOption, CARD.into()) }
    } else {
        Advice::new(Remedy::ShareLess, CONDITIONAL_CARD.into())
    };
    Advice { diagnosis: diagnosis.into(), ..advice }
}

fn part_fields(case: &AdviceContext, value: Value) -> Advice {
    let (layout, today) = (value.layout, case.survey(value));
    let is_field = |member: usize| !name_of(&layout.members[member]).starts_with('(');
    let members = today.without_rivals(is_field);
    let names = fields::names(layout, &members);
    let is_static =
        case.clash.iter().any(|it| it.access.name.role == Some(RuntimeRole::StaticField));
    let advice = if layout.library.is_some() {
        let summary = format!(
            "{} belongs to the JDK, which keeps {names} beside its other fields. Use it from \
             fewer threads, or write a class of your own.",
            layout.name
        );
        Advice::new(Remedy::Split, summary)
    } else if is_static {
        let summary = format!(
            "Move {names} into an object of a class that is @Contended, which does nothing for a \
             static field itself. {FLAGS}"
        );
        Advice::new(Remedy::Split, summary)
    } else {
        let summary = format!(
            "Mark {names} @Contended. {FLAGS} Without those flags, pad by inheritance: declare \
             each such field in a superclass of its own, between classes that have only {} unused \
             long fields. The JVM orders the fields of one class by their size.",
            case.line_size() / 8
        );
        let declaration = |&member: &usize| {
            let member = &layout.members[member];
            format!("{CONTENDED} {} {};", source_name(&member.type_name), name_of(member))
        };
        Advice {
            code: members.iter().map(declaration).collect(),
            bytes_added: Some(CONTENDED_PADDING * (members.len() as u64 + 1)),
            ..Advice::new(Remedy::Split, summary)
        }
    };
    Advice { layout: Some(case.shape(layout, &today, value.start)), ..advice }
}

fn widen_stride(case: &AdviceContext, elements: Elements) -> Advice {
    let (stride, step) =
        (elements.array.stride, case.line_size().div_ceil(elements.array.stride.max(1)));
    let name = case.clash.iter().find_map(|spot| spot.access.name.expression.as_ref());
    let name = name.map_or("the array", |it| &it.object);
    let summary = format!(
        "Widen the stride: make {name} {step} times as long, and leave a cache line between the \
         elements of different threads."
    );
    Advice {
        diagnosis: format!("Its elements are {stride} bytes apart."),
        code: vec![format!("index = (slot + 1) * {step};")],
        bytes_added: Some((step - 1) * stride),
        ..Advice::new(Remedy::PadElements, summary)
    }
}

fn part_objects(case: &AdviceContext) -> Advice {
    let values = case.clash.iter().filter_map(|spot| Some((Value::of(case.profile, spot)?, spot)));
    let best = values.max_by_key(|(value, spot)| {
        (value.layout.library.is_none(), !spot.users.writers.is_empty())
    });
    let Some((value, _)) = best else { return super::objects::unnamed(case) };
    let Layout { name, library, members, .. } = value.layout;
    let (name, longs) = (source_name(name), case.line_size() / 8);
    let advice = if members.iter().any(|it| it.array.is_some()) {
        let summary = format!(
            "Leave {} bytes unused at each end of the {name}, or allocate it in the thread that \
             writes it.",
            case.line_size()
        );
        Advice::new(Remedy::AlignObjects, summary)
    } else if library.is_some() {
        let adder = ATOMIC_COUNTERS.contains(&value.layout.name.as_str());
        let adder = if adder { " If it only counts, use a LongAdder instead." } else { "" };
        let padding: Vec<_> = (1..=longs).map(|nth| format!("p{nth}")).collect();
        Advice {
            code: vec![format!(
                "class Padded{name} extends {name} {{ long {}; }}",
                padding.join(", ")
            )],
            bytes_added: Some(8 * longs),
            ..Advice::new(Remedy::AlignObjects, format!("Pad each {name} by inheritance.{adder}"))
        }
    } else {
        let summary = format!(
            "Mark the class {name} @Contended. {FLAGS} Without those flags, pad by inheritance: \
             use a subclass with {longs} unused long fields."
        );
        Advice {
            code: vec![format!("{CONTENDED} class {name} {{ … }}")],
            bytes_added: Some(2 * CONTENDED_PADDING),
            ..Advice::new(Remedy::AlignObjects, summary)
        }
    };
    Advice {
        diagnosis: "They are different objects, which the JVM has placed side by side.".into(),
        layout: Some(case.shape(value.layout, &case.survey(value), value.start)),
        ..advice
    }
}

/// Without its package and the classes around it.
fn source_name(class: &str) -> &str {
    class.rsplit(['.', '$']).find(|it| !it.is_empty()).unwrap_or(class)
}
