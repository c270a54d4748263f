//! What truly shared bytes are for, as far as names and instructions show.

use fsprof_profile::{Access, Profile, is_atomic_helper};

use super::clash::ByteRangeUse;
use crate::familiar;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SharedKind {
    /// The next iteration of an OpenMP loop.
    ChunkCounter,
    Barrier,
    Channel,
    ReferenceCount,
    /// One that readers take too.
    ReadLock,
    Lock,
    Counter,
}

/// Words in the names of the data, or of the library's code that uses it. The first match counts.
const WORDS: [(SharedKind, &[&str]); 6] = [
    (SharedKind::ChunkCounter, &["gomp_iter_", "gomp_loop_", "kmp_dispatch", "kmpc_dispatch"]),
    (SharedKind::Barrier, BARRIER_WORDS),
    (
        SharedKind::Channel,
        &["hchan", "chan ", "runtime.chan", "runtime.select", "mpsc", "mpmc", "channel"],
    ),
    (
        SharedKind::ReferenceCount,
        &[
            "refcnt",
            "refcount",
            "ref_cnt",
            "ref_count",
            "sp_counted",
            "shallow_clone",
            "release_shared",
        ],
    ),
    (SharedKind::ReadLock, &["rwlock", "rwmutex", "shared_mutex", "lock_shared"]),
    (SharedKind::Lock, &["mutex", "lock", "futex", "semaphore"]),
];
const BARRIER_WORDS: &[&str] = &["barrier", "arriv"];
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
/// Atomic additions whose result nobody looks at.
const COUNTING: [&str; 3] = ["lock add", "lock inc", "stadd"];
const COUNTER_WORDS: [&str; 5] = ["count", "total", "hits", "stat", "requests"];

impl SharedKind {
    /// `None` if nothing tells.
    pub(crate) fn of(profile: &Profile, spot: &ByteRangeUse) -> Option<Self> {
        let accesses = || spot.line.accesses.iter().filter(|it| it.offset == spot.access.offset);
        if accesses().any(familiar::is_reference_count) {
            return Some(Self::ReferenceCount);
        }
        let data = plain(data_names(spot.access));
        let code = plain(code_names(profile, spot.access));
        let says = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
        let named = WORDS.iter().find(|(_, words)| says(&data, words) || says(&code, words));
        let counts = |access: &Access| {
            let instruction = profile.sites[access.site].instruction.as_deref().unwrap_or_default();
            COUNTING.iter().any(|it| instruction.starts_with(it))
        };
        // Threads that wait for a number to change could not do with a sum.
        let is_awaited = accesses().map(|it| it.reads).sum::<u64>()
            > 2 * accesses().map(|it| it.writes).sum::<u64>();
        let is_counter = accesses().filter(|it| it.is_write()).all(counts)
            || spot.atomic && says(&data, &COUNTER_WORDS);
        let beside = spot
            .line
            .accesses
            .iter()
            .filter(|it| it.atomic && it.name.object == spot.access.name.object);
        let is_barrier = is_awaited && says(&plain(beside.flat_map(data_names)), BARRIER_WORDS);
        let by_use = if is_awaited {
            is_barrier.then_some(Self::Barrier)
        } else {
            is_counter.then_some(Self::Counter)
        };
        named.map(|&(kind, _)| kind).or(by_use)
    }
}

fn data_names(access: &Access) -> impl Iterator<Item = &str> {
    let name = &access.name;
    // The arguments of a type say what it holds, not what it is.
    let types = name.expression.iter().flat_map(|it| &it.library_type).chain(&name.type_name);
    let types = types.filter_map(|it| it.split('<').next());
    let variable = name.variable.as_ref().filter(|_| name.folded_field.is_none());
    let others = name
        .field
        .iter()
        .chain(variable.map(|it| &it.name))
        .chain(name.expression.iter().map(|it| &it.internals));
    types.chain(others.map(String::as_str))
}

/// The functions from the access out to the user's first, if that makes the access itself.
fn code_names<'a>(profile: &'a Profile, access: &Access) -> impl Iterator<Item = &'a str> {
    let mut names = Vec::new();
    let in_helper = profile.code(access.site).function.is_some_and(is_atomic_helper);
    for (depth, &site) in profile.ways_to(access)[0].0.iter().enumerate() {
        let user = profile.user_frames([site]).first().map(|it| it.function);
        names.extend(profile.sites[site].callee.as_deref());
        let functions = profile.frames(site).map(|frame| frame.function);
        names.extend(functions.take_while(|&it| Some(it) != user).flatten());
        if let Some(function) = user {
            names.extend(function.filter(|_| depth <= usize::from(in_helper)));
            break;
        }
    }
    names
        .into_iter()
        .map(|name| name.split_once('<').filter(|it| !it.0.is_empty()).map_or(name, |it| it.0))
}

fn plain<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let all = names.collect::<Vec<_>>().join(",").to_lowercase();
    LOOKALIKES.iter().fold(all, |all, word| all.replace(word, ""))
}
