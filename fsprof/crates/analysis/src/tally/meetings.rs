//! Samples of two CPUs that fall on one line at nearly the same instant.
//!
//! They show contention on objects that are gone before a watchpoint can be set.

use std::collections::VecDeque;

use super::{AccessKey, LineKey, User};

/// Two samples meet if they are no further apart. Objects that live shorter are undercounted, and
/// with a shorter time a run would have too few meetings to count.
pub(crate) const MEETING_NS: u64 = 64_000;
/// A recording without times has all its samples at one instant.
const MOST_RECENT: usize = 32;

#[derive(Default)]
pub(crate) struct Meetings {
    recent: VecDeque<(u64, LineKey, User, bool)>,
}

impl Meetings {
    /// Takes samples in order of time, and gives 1 if this one meets an earlier one.
    pub(crate) fn add(&mut self, access: &AccessKey, time_ns: u64) -> u32 {
        let (user, writes) = (User::new(access.thread.0, access.cpu), access.usage.writes());
        let is_old = |&(then, ..): &(u64, _, _, _)| time_ns.abs_diff(then) > MEETING_NS;
        while self.recent.len() >= MOST_RECENT || self.recent.front().is_some_and(is_old) {
            self.recent.pop_front();
        }
        let meets = self.recent.iter().any(|&(_, line, other, wrote)| {
            line == access.line && !other.shares_cache_with(user) && (writes || wrote)
        });
        self.recent.push_back((time_ns, access.line, user, writes));
        meets.into()
    }
}
