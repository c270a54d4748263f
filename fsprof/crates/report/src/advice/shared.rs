//! Advice for true sharing, which no layout cures.

use fsprof_profile::{Profile, Site, Verdict, is_atomic_helper};

use super::clash::ByteRangeUse;
use super::{Advice, Remedy, prose};
use crate::ThreadLabels;
use crate::subject::ProblemView;

const LOCK_WORDS: [&str; 4] = ["mutex", "lock", "futex", "semaphore"];
const LOOKALIKES: [&str; 10] = [
    "block",
    "clock",
    "lockfree",
    "lock_free",
    "lockless",
    "lock_policy",
    "lazylock",
    "lazy_lock",
    "oncelock",
    "once_lock",
];

pub(crate) fn advise(
    profile: &Profile,
    view: &ProblemView,
    thread_labels: &ThreadLabels,
) -> Advice {
    let Some(spot) = hottest(view) else {
        return Advice {
            diagnosis: "The threads use the same bytes.".into(),
            ..Advice::new(Remedy::ShareLess, format!("Padding will not help. {SHARD}"))
        };
    };
    Advice {
        diagnosis: prose::sharing(thread_labels, &spot),
        ..Advice::new(Remedy::ShareLess, format!("Padding will not help. {}", cure(profile, &spot)))
    }
}

/// What to add to the advice for a mixed finding.
pub(crate) fn remainder(profile: &Profile, view: &ProblemView) -> Option<String> {
    let spot = hottest(view)?;
    let (name, cure) = (prose::name(&spot), cure(profile, &spot));
    Some(format!("That cures only part of it, since the threads truly share {name}. {cure}"))
}

fn hottest<'a>(view: &ProblemView<'a>) -> Option<ByteRangeUse<'a>> {
    let lines = view.lines.iter().filter(|line| line.verdict != Verdict::FalseSharing);
    lines.flat_map(|line| ByteRangeUse::all(line)).find(ByteRangeUse::is_truly_shared)
}

const SHARD: &str =
    "Give each thread its own copy and merge the copies later, or write less often.";

fn cure(profile: &Profile, spot: &ByteRangeUse) -> &'static str {
    if is_lock(profile, spot) {
        "Take the lock less often: do more work each time, or split the data into shards that \
         each have a lock."
    } else if spot.users.writers.len() == 1 {
        "Write less often: publish in batches, or let the readers keep a copy that they refresh \
         only when they must."
    } else if spot.atomic {
        "For a counter, count in each thread and add up when it is read. For a reference count, \
         borrow instead of copying."
    } else {
        SHARD
    }
}

fn is_lock(profile: &Profile, spot: &ByteRangeUse) -> bool {
    let (access, site) = (spot.access, &profile.sites[spot.access.site]);
    let caller = access.caller.filter(|_| spot.atomic && may_be_atomic_helper(site));
    let sites = [site].into_iter().chain(caller.map(|caller| &profile.sites[caller]));
    let functions = sites.flat_map(|site| &site.frames).map(|frame| &frame.function);
    let names = [&access.name.type_name, &access.name.field].into_iter().chain(functions);
    names.flatten().any(|name| {
        let name = LOOKALIKES.iter().fold(name.to_lowercase(), |name, word| name.replace(word, ""));
        LOCK_WORDS.iter().any(|word| name.contains(word))
    })
}

/// On arm64, glibc takes its locks by calling these. A stripped library has no symbols for them.
fn may_be_atomic_helper(site: &Site) -> bool {
    let function = site.frames.last().and_then(|frame| frame.function.as_deref());
    function.is_none_or(is_atomic_helper)
}
