//! Which of the user's own code some accesses are made for.

use std::cmp::Reverse;

use fsprof_common::is_kernel;
use fsprof_profile::{Access, CodeLocation, Line, Profile};

/// A function of the user's, the line in it that was seen most, and the same for its callers.
#[derive(Debug)]
pub(crate) struct UserCode<'a> {
    pub code: CodeLocation<'a>,
    /// The most often seen first.
    pub callers: Vec<CodeLocation<'a>>,
}

/// The user's frames on one way to an access, the innermost first, and that way's weight.
type Way<'a> = (Vec<CodeLocation<'a>>, u64);

impl<'a> UserCode<'a> {
    /// For each function that is the user's innermost on some way to `accesses`, the hottest first.
    pub(crate) fn of(profile: &'a Profile, line: &Line, accesses: &[&Access]) -> Vec<Self> {
        let ways: Vec<_> = accesses.iter().flat_map(|it| ways(profile, line, it)).collect();
        let with_callers = |code: CodeLocation<'a>| {
            let through = ways.iter().filter(|(frames, _)| is_in(&frames[0], &code));
            let callers = through.filter_map(|(frames, weight)| {
                Some((*frames.iter().find(|frame| !is_in(frame, &code))?, *weight))
            });
            Self { code, callers: by_function(callers) }
        };
        let innermost = ways.iter().map(|(frames, weight)| (frames[0], *weight));
        by_function(innermost).into_iter().map(with_callers).collect()
    }
}

/// Stacks are few, so an access without any takes those of its like in other threads, if they all
/// lead to one function.
fn ways<'a>(profile: &'a Profile, line: &Line, access: &Access) -> Vec<Way<'a>> {
    // The kernel's frames are the user's concern only on the kernel's own data.
    if is_kernel(profile.sites[access.site].address.0) && !is_kernel(access.address.0) {
        return Vec::new();
    }
    let weight = access.samples + access.heat().1;
    let weighed = |access: &Access| {
        let all = access.stacks.iter().map(|it| it.count).sum::<u64>().max(1);
        let ways = profile.ways_to(access).into_iter();
        let ways = ways.map(move |(sites, count)| {
            (profile.user_frames(sites), (weight / all).max(1) * count.max(1))
        });
        ways.filter(|(frames, _)| !frames.is_empty())
    };
    let own: Vec<_> = weighed(access).collect();
    if !own.is_empty() || !access.stacks.is_empty() {
        return own;
    }
    let place = |it: &Access| (it.offset, it.site, it.caller);
    let alike =
        line.accesses.iter().filter(|it| !it.stacks.is_empty() && place(it) == place(access));
    let mut theirs: Vec<_> = alike.flat_map(weighed).collect();
    let agree = theirs.array_windows().all(|[one, other]| is_in(&one.0[0], &other.0[0]));
    theirs.truncate(agree.into());
    theirs
}

/// One location for each function: its heaviest. The heaviest function comes first.
fn by_function<'a>(seen: impl Iterator<Item = (CodeLocation<'a>, u64)>) -> Vec<CodeLocation<'a>> {
    let mut seen: Vec<_> = seen.collect();
    seen.sort_by_key(|&(code, weight)| (code.module, code.function, Reverse(weight)));
    let functions = seen.chunk_by(|one, other| is_in(&one.0, &other.0));
    let sum = |all: &[(_, u64)]| all.iter().fold(0, |sum, it| it.1.saturating_add(sum));
    let mut functions: Vec<_> = functions.map(|all| (all[0].0, sum(all))).collect();
    functions.sort_by_key(|&(_, weight)| Reverse(weight));
    functions.into_iter().map(|(code, _)| code).collect()
}

fn is_in(one: &CodeLocation, other: &CodeLocation) -> bool {
    (one.module, one.function) == (other.module, other.function)
}
