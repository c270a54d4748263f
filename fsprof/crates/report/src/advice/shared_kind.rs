//! What truly shared bytes are for, as far as names and instructions show.

use fsprof_profile::{Access, Library, Profile, is_atomic_helper};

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

type Clues = &'static [(SharedKind, &'static [&'static str])];

/// Parts of the names of libraries' types and functions. The first match counts.
const IN_LIBRARIES: Clues = &[
    (SharedKind::ChunkCounter, &["gomp_iter_", "gomp_loop_", "kmp_dispatch", "kmpc_dispatch"]),
    (SharedKind::Barrier, &["barrier"]),
    (
        SharedKind::Channel,
        &["hchan", "chan ", "runtime.chan", "runtime.select", "mpsc", "mpmc", "channel"],
    ),
    (SharedKind::ReferenceCount, &["sp_counted", "shallow_clone", "release_shared"]),
];
/// Parts of anyone's names.
const ANYWHERE: Clues = &[
    (SharedKind::ReferenceCount, &["refcnt", "refcount", "ref_cnt", "ref_count"]),
    (SharedKind::ReadLock, &["rwlock", "rwmutex", "shared_mutex", "lock_shared"]),
    (SharedKind::Lock, &["mutex", "lock", "futex", "semaphore"]),
];
/// A name of the user's counts only if threads also wait for the line to change.
const BARRIER_WORDS: [&str; 2] = ["barrier", "arriv"];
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
/// Those that give the old value, as Go's always do. It then takes a name to tell.
const ADDING: [&str; 2] = ["lock xadd", "ldadd"];
const COUNTER_WORDS: [&str; 7] =
    ["count", "counter", "total", "hits", "misses", "stats", "requests"];

impl SharedKind {
    /// `None` if nothing tells.
    pub(crate) fn of(profile: &Profile, spot: &ByteRangeUse) -> Option<Self> {
        let accesses = || spot.line.accesses.iter().filter(|it| it.offset == spot.access.offset);
        if accesses().any(familiar::is_reference_count) {
            return Some(Self::ReferenceCount);
        }
        let [library_code, own_code] =
            code_names(profile, spot.access).map(|it| plain(it.into_iter()));
        let library = library_code + &plain(library_types(profile, spot.access));
        let data = plain(data_names(spot.access));
        if let Some(kind) = find(IN_LIBRARIES, &library)
            .or_else(|| find(ANYWHERE, &format!("{library},{data},{own_code}")))
        {
            return Some(kind);
        }
        let sum = |count: fn(&Access) -> u64| accesses().map(count).sum::<u64>();
        if sum(|it| it.reads) > 2 * sum(|it| it.writes) {
            let atomics = spot.line.accesses.iter().filter(|it| it.atomic);
            let beside = plain(
                atomics.filter(|it| it.name.object == spot.access.name.object).flat_map(data_names),
            );
            return BARRIER_WORDS.iter().any(|it| beside.contains(it)).then_some(Self::Barrier);
        }
        let is_named =
            data.split(|it: char| !it.is_alphabetic()).any(|it| COUNTER_WORDS.contains(&it));
        let counts = |access: &Access| {
            let instruction = profile.sites[access.site].instruction.as_deref().unwrap_or_default();
            let mut forms = COUNTING.iter().chain(ADDING.iter().filter(|_| is_named));
            forms.any(|it| instruction.starts_with(it))
        };
        accesses().filter(|it| it.is_write()).all(counts).then_some(Self::Counter)
    }
}

fn find(clues: Clues, names: &str) -> Option<SharedKind> {
    clues.iter().find(|(_, parts)| parts.iter().any(|it| names.contains(it))).map(|it| it.0)
}

fn library_types<'a>(profile: &'a Profile, access: &'a Access) -> impl Iterator<Item = &'a str> {
    let layout = access.name.layout.map(|layout| &profile.layouts[layout]);
    let own = layout
        .filter(|it| it.library.is_some() || it.wrapper || Library::of_name(&it.name).is_some());
    let holder = access.name.expression.iter().flat_map(|it| &it.library_type);
    holder.chain(own.map(|it| &it.name)).map(|it| without_arguments(it))
}

fn data_names(access: &Access) -> impl Iterator<Item = &str> {
    let name = &access.name;
    let variable = name.variable.as_ref().filter(|_| name.folded_field.is_none());
    let internals = name.expression.iter().map(|it| &it.internals);
    let others = name.field.iter().chain(variable.map(|it| &it.name)).chain(internals);
    name.type_name.iter().chain(others).map(|it| without_arguments(it))
}

/// The libraries' functions between the access and the user's code; and the user's function, if it
/// makes the access itself.
fn code_names<'a>(profile: &'a Profile, access: &Access) -> [Vec<&'a str>; 2] {
    let (mut library, mut own) = (Vec::new(), Vec::new());
    let in_helper = profile.code(access.site).function.is_some_and(is_atomic_helper);
    for (depth, &site) in profile.ways_to(access)[0].0.iter().enumerate() {
        let user = profile.user_frames([site]).first().map(|it| it.function);
        library.extend(profile.sites[site].callee.as_deref());
        let functions = profile.frames(site).map(|frame| frame.function);
        library.extend(functions.take_while(|&it| Some(it) != user).flatten());
        if let Some(function) = user {
            own.extend(function.filter(|_| depth <= usize::from(in_helper)));
            break;
        }
    }
    [library, own].map(|names| names.into_iter().map(without_arguments).collect())
}

/// The arguments of a type say what it holds, not what it is.
fn without_arguments(name: &str) -> &str {
    name.split_once('<').filter(|it| !it.0.is_empty()).map_or(name, |it| it.0)
}

fn plain<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let all = names.flat_map(|name| [",", name]).collect::<String>().to_lowercase();
    LOOKALIKES.iter().fold(all, |all, word| all.replace(word, ""))
}
