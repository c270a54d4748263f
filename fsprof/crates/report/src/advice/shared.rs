//! Advice for true sharing, which no layout cures.

use fsprof_profile::{Access, Language, Profile, Verdict};

use super::clash::ByteRangeUse;
use super::shared_kind::SharedKind;
use super::{Advice, Remedy, dependency, java, prose, python};
use crate::ThreadLabels;
use crate::subject::ProblemView;

pub(crate) fn advise(
    profile: &Profile,
    view: &ProblemView,
    thread_labels: &ThreadLabels,
) -> Advice {
    let Some(spot) = hottest(view) else {
        return Advice {
            diagnosis: "The threads use the same bytes.".into(),
            ..Advice::new(Remedy::ShareLess, format!("Padding will not help. {WRITE_LESS}"))
        };
    };
    let inside = dependency::placed_by(profile, &spot).map(|it| format!(" It is inside {it}."));
    let cure = cure(profile, view, &spot);
    // A Python programmer has no padding to try.
    let is_python = profile.managed_language(spot.access) == Some(Language::Python);
    let summary = if is_python { cure.into() } else { format!("Padding will not help. {cure}") };
    Advice {
        diagnosis: prose::sharing(thread_labels, &spot) + &inside.unwrap_or_default(),
        ..Advice::new(Remedy::ShareLess, summary)
    }
}

/// What to add to the advice for a mixed finding.
pub(crate) fn remainder(profile: &Profile, view: &ProblemView) -> Option<String> {
    let spot = hottest(view)?;
    let (name, cure) = (prose::name(&spot), cure(profile, view, &spot));
    Some(format!("That cures only part of it, since the threads truly share {name}. {cure}"))
}

fn hottest<'a>(view: &ProblemView<'a>) -> Option<ByteRangeUse<'a>> {
    let lines = view.lines.iter().filter(|line| line.verdict != Verdict::FalseSharing);
    lines.flat_map(|line| ByteRangeUse::all(line)).find(ByteRangeUse::is_truly_shared)
}

const WRITE_LESS: &str = "Only writing it less often will.";

fn cure(profile: &Profile, view: &ProblemView, spot: &ByteRangeUse) -> &'static str {
    use SharedKind::{Barrier, Channel, ChunkCounter, Counter, Lock, ReadLock, ReferenceCount};
    let of_runtime = match profile.managed_language(spot.access) {
        Some(Language::Python) => Some(python::cure(spot.access)),
        Some(_) => java::cure(profile, spot),
        None => None,
    };
    if let Some(cure) = of_runtime {
        return cure;
    }
    let name = &spot.access.name;
    let is_alike = |it: &Access| {
        it.is_write()
            && (&it.name.type_name, &it.name.folded_field) == (&name.type_name, &name.folded_field)
    };
    let lines = view.lines.iter().filter(|line| line.verdict != Verdict::FalseSharing);
    // Its lines may be of other fields too, but a lock that is one of many is in several.
    let is_one_of_many = lines.filter(|line| line.accesses.iter().any(is_alike)).count() > 2
        || name.array.is_some()
        || name.folded_field.as_ref().is_some_and(|it| it.contains('['))
        || name.expression.as_ref().is_some_and(|it| {
            it.text.strip_prefix(&it.object).is_some_and(|rest| rest.contains('…'))
        });
    match SharedKind::of(profile, spot) {
        Some(ChunkCounter) => {
            "It hands out the iterations of an OpenMP loop. Raise the chunk size, as in \
             schedule(dynamic, 64), or use schedule(static) if the iterations take equally long."
        }
        Some(Barrier) => {
            "It is part of a barrier. Do more work between barriers, or use fewer threads."
        }
        Some(Channel) => "It is part of a channel. Send several items in each message.",
        Some(ReferenceCount) => {
            "It is a reference count. Pass a plain reference instead of a copy, or have each \
             thread hold one copy for longer."
        }
        Some(ReadLock | Lock) if is_one_of_many => {
            "There are already many of these locks. Take them less often, or have each thread \
             keep to its own."
        }
        Some(ReadLock | Lock) if dependency::placed_by(profile, spot).is_some() => {
            "It is a lock. Do more work in each call that takes it."
        }
        Some(ReadLock) => {
            "Even readers write this lock. Take it less often, or let them read a copy that \
             is replaced whole."
        }
        Some(Lock) => {
            "Take the lock less often: do more work each time, or split the data into shards that \
             each have a lock."
        }
        _ if spot.users.writers.len() == 1 => {
            "Write less often: publish in batches, or let the readers keep a copy that they \
             refresh only when they must."
        }
        Some(Counter) => "It is a counter. Count in each thread, and add up when it is read.",
        None if !spot.atomic && name.folded_field.is_none() && name.array.is_some() => {
            "Give each thread its own copy and merge the copies later, or write less often."
        }
        None => WRITE_LESS,
    }
}
