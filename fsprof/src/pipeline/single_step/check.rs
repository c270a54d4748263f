//! Compares what recipes claim at each step of a run with what its instructions really touched.

use std::collections::BTreeMap;
use std::fmt;

use fsprof_common::recipe::{Recipe, slot};
use fsprof_common::sighting::{Role, Sighting};
use fsprof_profile::number::ratio;
use smallvec::SmallVec;

/// No recipe looks further than this many instructions, in either direction.
const HORIZON: usize = 64;

/// One instruction, as it ran.
pub(crate) struct Executed {
    pub(crate) ip: u64,
    pub(crate) addresses: SmallVec<[u64; 2]>,
    /// The stack pointer before it.
    pub(crate) stack: u64,
    /// Set for a call.
    pub(crate) returns_to: Option<u64>,
    pub(crate) always_jumps: bool,
    /// A string instruction with a count of zero, which its registers do not show afterwards.
    pub(crate) repeats_nothing: bool,
    pub(crate) stores_exclusively: bool,
}

/// What a recipe makes of one operand.
pub(crate) struct Claim {
    pub(crate) sighting: Sighting,
    pub(crate) reads_memory: bool,
}

/// A sample taken just before an instruction, and then that instruction.
pub(crate) struct SteppedSample {
    /// The module, and the address in it.
    pub(crate) place: String,
    pub(crate) claims: Vec<Claim>,
    pub(crate) executed: Executed,
}

/// Whether the value in `slot` depends on a load.
pub(crate) fn reads_memory(recipe: &Recipe, slot: u8) -> bool {
    let step =
        slot.checked_sub(slot::FIRST_RESULT).and_then(|at| recipe.steps.get(usize::from(at)));
    step.is_some_and(|step| {
        step.load != 0 || reads_memory(recipe, step.left) || reads_memory(recipe, step.right)
    })
}

#[derive(Default)]
pub(crate) struct ErrorRate {
    pub(crate) checked: u64,
    /// How often each claim was wrong.
    pub(crate) wrong: BTreeMap<String, u64>,
}

impl ErrorRate {
    fn count(&mut self, is_right: bool, now: &SteppedSample, sighting: Sighting) {
        self.checked += 1;
        if !is_right {
            let distance = sighting.ip.wrapping_sub(now.executed.ip).cast_signed();
            let claim = format!("{}: {:?} at {distance:+}", now.place, sighting.role);
            *self.wrong.entry(claim).or_default() += 1;
        }
    }

    fn errors(&self) -> u64 {
        self.wrong.values().sum()
    }

    pub(crate) fn right(&self) -> f64 {
        1.0 - ratio(self.errors(), self.checked)
    }
}

impl fmt::Display for ErrorRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} wrong of {} ({:.3}% right)",
            self.errors(),
            self.checked,
            100.0 * self.right()
        )
    }
}

#[derive(Default)]
pub(crate) struct Score {
    pub(crate) steps: usize,
    pub(crate) from_registers: ErrorRate,
    pub(crate) from_memory: ErrorRate,
    pub(crate) callers: ErrorRate,
    /// Accesses that were blamed although they had not run, in the two ways that are known.
    pub(crate) known_errors: u64,
}

impl Score {
    /// Adds a run of consecutive steps.
    pub(crate) fn add(&mut self, run: &[SteppedSample]) {
        self.steps += run.len();
        for window in run.windows(2 * HORIZON) {
            let (past, future) = window.split_at(HORIZON);
            for claim in &future[0].claims {
                let rate = if claim.reads_memory {
                    &mut self.from_memory
                } else {
                    &mut self.from_registers
                };
                if is_known_error(&claim.sighting, past, &future[0]) {
                    self.known_errors += 1;
                } else if let Some(is_right) = judge(&claim.sighting, past, future) {
                    rate.count(is_right, &future[0], claim.sighting);
                }
            }
        }
        self.check_callers(run);
    }

    fn check_callers(&mut self, run: &[SteppedSample]) {
        let mut calls: Vec<&Executed> = Vec::new();
        for now in run {
            // A return, a `longjmp` and an exception all bring the stack back to where it was.
            while calls.pop_if(|call| has_returned(call, &now.executed)).is_some() {}
            if let (Some(call), Some(&Claim { sighting, .. })) = (calls.last(), now.claims.first())
                && sighting.caller != 0
            {
                self.callers.count(call.returns_to == Some(sighting.caller), now, sighting);
            }
            if now.executed.returns_to.is_some() {
                calls.push(&now.executed);
            }
        }
    }
}

fn has_returned(call: &Executed, now: &Executed) -> bool {
    now.stack > call.stack || now.stack == call.stack && call.returns_to == Some(now.ip)
}

/// A loop's test blames the body also on entering the loop, and a string instruction is blamed even
/// if its count was zero.
fn is_known_error(sighting: &Sighting, past: &[SteppedSample], now: &SteppedSample) -> bool {
    let jumped_over = |from: &SteppedSample| {
        from.executed.always_jumps && (from.executed.ip + 1..now.executed.ip).contains(&sighting.ip)
    };
    let last = past.iter().rfind(|moment| moment.executed.ip == sighting.ip);
    sighting.role == Role::Blamed
        && (past.last().is_some_and(jumped_over)
            || last.is_some_and(|it| it.executed.repeats_nothing))
}

/// Whether the instruction touched that address when it last ran, or does when it next runs.
/// `None` if the sighting claims no such thing.
fn judge(sighting: &Sighting, past: &[SteppedSample], future: &[SteppedSample]) -> Option<bool> {
    let is_it = |moment: &&SteppedSample| moment.executed.ip == sighting.ip;
    let touched = |moment: &SteppedSample| moment.executed.addresses.contains(&sighting.address);
    let last = past.iter().rfind(is_it);
    // Each round of a string instruction is a step, so a long one pushes the rest out of sight.
    let repeats = |steps: &[SteppedSample]| {
        steps.array_windows().any(|[a, b]| a.executed.ip == b.executed.ip)
    };
    match sighting.role {
        Role::Bystander if repeats(past) || repeats(future) => None,
        Role::Blamed | Role::Bystander => {
            Some(last.into_iter().chain(future.iter().find(is_it)).any(touched))
        }
        // A suspect only may have run, and nothing is counted as if it had.
        _ => None,
    }
}
