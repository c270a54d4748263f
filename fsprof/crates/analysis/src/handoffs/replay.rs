//! Plays the accesses to one line against a layout, and counts the handoffs.

use std::iter::Sum;

use fsprof_profile::number::{real, share};
use smallvec::SmallVec;

use crate::tally::{Round, Step, User};

/// The accesses to one line, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct AccessTrace {
    /// Each with what its handoff would cost, relative to the others'.
    pub steps: Vec<(Step, f64)>,
    /// `None` if the order is made up from samples.
    pub(crate) timing: Option<ReplayTiming>,
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_field_names, reason = "the suffix is the unit")]
pub(crate) struct ReplayTiming {
    pub(crate) length_ns: f64,
    /// Accesses that are no further apart are one visit to the line.
    pub(crate) visit_ns: f64,
    /// How long the line stays in a core's own cache.
    pub(crate) lifetime_ns: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AccessOutcome {
    /// Nothing is known of who had the line before.
    First,
    /// The user has just had it.
    Again,
    /// It comes from wherever an uncontended line would.
    Return,
    Handoff {
        from: User,
    },
}

/// Counts of outcomes, and their sums by worth.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ReplayCounts {
    pub handoffs: f64,
    /// How many there would be on average, if the same accesses came in a random order.
    by_chance: f64,
    pub(crate) firsts: f64,
    pub others: f64,
    pub(crate) handoff_worth: f64,
    pub(crate) first_worth: f64,
    pub(crate) return_worth: f64,
    /// The lines that each user needs, summed over the users.
    pub(crate) lines_used: f64,
    /// The lines that all need together.
    pub lines: f64,
}

impl ReplayCounts {
    /// The part of the handoffs that traps cannot have caused. A trap holds its thread up, so that
    /// another comes next, and threads alternate more than they would by chance.
    pub(crate) fn unforced(&self) -> f64 {
        if self.handoffs > self.by_chance { self.by_chance / self.handoffs } else { 1.0 }
    }
}

/// Who has a copy of one line, and since when.
#[derive(Clone, Default)]
struct Copies {
    holders: SmallVec<[(User, f64); 2]>,
    written: Option<(User, f64)>,
}

impl AccessTrace {
    /// `crowding` is the size of the data, as a multiple of what a core's own cache holds.
    pub(crate) fn watched(round: &Round, trap_ns: f64, crowding: f64) -> Self {
        let widest = round.steps.iter().map(|step| step.words.count_ones()).max().unwrap_or(1);
        let timing = ReplayTiming {
            length_ns: real(round.length_ns),
            visit_ns: trap_ns * f64::from(widest + 2),
            lifetime_ns: f64::INFINITY,
        };
        let steps = round.steps.iter().map(|&step| (step, 1.0)).collect();
        let mut trace = Self { steps, timing: Some(timing) };
        if crowding > 1.0 {
            // Between two visits to a line, a user goes through all the data once.
            let visits = round.steps.chunk_by(|last, next| trace.is_one_visit(last, next));
            let between =
                timing.length_ns * trace.play(&[]).lines_used / real(visits.count() as u64);
            let lifetime_ns = (between / crowding).max(timing.visit_ns);
            trace.timing = Some(ReplayTiming { lifetime_ns, ..timing });
        }
        trace
    }

    pub(crate) fn is_one_visit(&self, last: &Step, next: &Step) -> bool {
        let is_soon = |timing: ReplayTiming| real(next.at_ns - last.at_ns) <= timing.visit_ns;
        last.user == next.user && self.timing.is_some_and(is_soon)
    }

    /// `parts` gives the new line of each byte. If it is empty, all stay together.
    pub(crate) fn play(&self, parts: &[u16]) -> ReplayCounts {
        let (mut played, mut used) = (ReplayCounts::default(), Vec::new());
        self.visit(parts, |step, worth, part, outcome| {
            used.push((part, step.user.cpu, step.usage.writes()));
            let (count, sum) = match outcome {
                AccessOutcome::First => (&mut played.firsts, &mut played.first_worth),
                AccessOutcome::Again => (&mut played.others, &mut 0.0),
                AccessOutcome::Return => (&mut played.others, &mut played.return_worth),
                AccessOutcome::Handoff { .. } => (&mut played.handoffs, &mut played.handoff_worth),
            };
            (*count, *sum) = (*count + 1.0, *sum + worth);
        });
        used.sort_unstable();
        let of_each_line = used.chunk_by(|one, next| one.0 == next.0);
        played.by_chance = match self.timing {
            Some(_) => of_each_line.map(handoffs_by_chance).sum(),
            None => played.handoffs,
        };
        used.dedup_by_key(|&mut (part, cpu, _)| (part, cpu));
        let lines = real(used.chunk_by(|one, next| one.0 == next.0).count() as u64);
        ReplayCounts { lines_used: real(used.len() as u64), lines, ..played }
    }

    pub(crate) fn visit(
        &self,
        parts: &[u16],
        mut visit: impl FnMut(&Step, f64, u16, AccessOutcome),
    ) {
        let count = parts.iter().max().map_or(1, |&last| usize::from(last) + 1);
        let mut lines = vec![Copies::default(); count];
        // A round is a glimpse of a steady state, so its end says who had each line at its start.
        let rehearsal = self.timing.map(|timing| -timing.length_ns);
        for shift in rehearsal.into_iter().map(Some).chain([None]) {
            for (step, worth) in &self.steps {
                let now = real(step.at_ns) + shift.unwrap_or(0.0);
                let bytes = parts.iter().skip(step.offset.into()).take(step.size.max(1).into());
                let mut touched: SmallVec<[u16; 8]> = bytes.copied().collect();
                touched.sort_unstable();
                touched.dedup();
                touched.extend(touched.is_empty().then_some(0));
                for part in touched {
                    let outcome = lines[usize::from(part)].access(step, now, self.timing);
                    if shift.is_none() {
                        visit(step, *worth, part, outcome);
                    }
                }
            }
        }
    }
}

/// Each access is a line, a CPU and whether it writes, in that order.
fn handoffs_by_chance(accesses: &[(u16, u32, bool)]) -> f64 {
    let count = |some: &[(u16, u32, bool)]| {
        let writes = some.iter().filter(|it| it.2).count();
        (real(some.len() as u64), real(writes as u64))
    };
    let (all, all_writes) = count(accesses);
    let of_cpu = |(own, writes): (f64, f64)| {
        let (others, their_writes) = (all - own, all_writes - writes);
        // A write finds another's copy unless its own last write came later. A read needs
        // another's write to be later than its own last access.
        writes * share(others, others + writes - 1.0)
            + (own - writes) * share(their_writes, their_writes + own - 1.0)
    };
    accesses.chunk_by(|one, next| one.1 == next.1).map(count).map(of_cpu).sum()
}

impl Copies {
    fn access(&mut self, step: &Step, now: f64, timing: Option<ReplayTiming>) -> AccessOutcome {
        let is_first = self.holders.is_empty();
        let is_fresh = |then: f64| timing.is_none_or(|timing| now - then <= timing.lifetime_ns);
        let is_own = |holder: &(User, f64)| holder.0.shares_cache_with(step.user);
        let own = self.holders.iter().find(|it| is_own(it)).map(|it| it.1);
        let rival = match own {
            _ if step.usage.writes() => self.holders.iter().rfind(|it| !is_own(it)).copied(),
            Some(_) => None,
            None => self.written,
        };
        self.holders.retain(|holder| !step.usage.writes() && !is_own(holder));
        self.holders.push((step.user, now));
        if step.usage.writes() {
            self.written = Some((step.user, now));
        }
        match (rival.filter(|it| is_fresh(it.1)), own.zip(timing)) {
            (Some((from, _)), _) => AccessOutcome::Handoff { from },
            _ if is_first => AccessOutcome::First,
            (_, Some((then, timing))) if now - then <= timing.visit_ns => AccessOutcome::Again,
            _ => AccessOutcome::Return,
        }
    }
}

impl Sum for ReplayCounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            handoffs: sum.handoffs + more.handoffs,
            by_chance: sum.by_chance + more.by_chance,
            firsts: sum.firsts + more.firsts,
            others: sum.others + more.others,
            handoff_worth: sum.handoff_worth + more.handoff_worth,
            first_worth: sum.first_worth + more.first_worth,
            return_worth: sum.return_worth + more.return_worth,
            lines: sum.lines + more.lines,
            lines_used: sum.lines_used + more.lines_used,
        })
    }
}

#[cfg(test)]
mod tests {
    use fsprof_common::sighting::Usage;

    use super::*;

    /// Two threads that traps make alternate, each on the word that `word` picks for it.
    fn alternating(mut word: impl FnMut(u32) -> u16) -> AccessTrace {
        let step = |nth: u32| Step {
            at_ns: u64::from(nth) * 10_000,
            user: User::new(nth % 2, nth % 2),
            offset: 8 * word(nth % 2),
            size: 8,
            usage: Usage::Atomic,
            words: 1,
        };
        let steps = (0..2000).map(step).collect();
        AccessTrace::watched(&Round { steps, length_ns: 20_000_000, ..Round::default() }, 1e3, 0.0)
    }

    fn removed_by_padding(trace: &AccessTrace) -> f64 {
        let words: Vec<_> = (0..64).map(|byte| byte / 8).collect();
        let [today, after] = [&[][..], &words].map(|parts| trace.play(parts));
        1.0 - after.handoffs * after.unforced() / (today.handoffs * today.unforced())
    }

    #[test]
    fn alternation_does_not_make_shared_words_look_falsely_shared() {
        let mut random = fastrand::Rng::with_seed(1);
        assert!(removed_by_padding(&alternating(|_| random.u16(..4))).abs() < 0.05);
        assert!(removed_by_padding(&alternating(|thread| thread.try_into().unwrap())) > 0.99);
    }
}
