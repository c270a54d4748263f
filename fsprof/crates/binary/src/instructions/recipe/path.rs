//! Which instructions surely ran before a sample, which surely follow, and which is to blame.

use crate::instructions::function::DecodedFunction;
use crate::instructions::instruction::{Flow, StallPoint};

/// How far back a stalled access can lie from the instruction at which the interrupt lands.
const REACH: usize = 8;
const LONGEST_PATH: usize = 32;
const MOST_ALTERNATIVES: usize = 8;

/// One way in which control can have come to the sample.
#[derive(Clone, Debug, Default)]
pub(crate) struct IncomingPath {
    /// Positions in the function, the most recent first.
    pub positions: Vec<usize>,
    /// The index in `positions` of the nearest instruction within reach that uses memory.
    pub(crate) culprit: Option<usize>,
}

impl IncomingPath {
    pub(crate) fn culprit_position(&self) -> Option<usize> {
        self.culprit.map(|index| self.positions[index])
    }
}

/// The instructions that ran before `position` whichever way control came, the most recent first.
pub(crate) fn certain_past(function: &DecodedFunction, position: usize) -> Vec<usize> {
    let only_predecessor = |&at: &usize| match function.predecessors(at)?[..] {
        [only] if !is_call(function, only) => Some(only),
        _ => None,
    };
    std::iter::successors(only_predecessor(&position), only_predecessor)
        .take(LONGEST_PATH)
        .collect()
}

/// The instruction at `position`, and those that run after it before any choice or call.
pub(crate) fn certain_future(function: &DecodedFunction, position: usize) -> Vec<usize> {
    let mut future = Vec::new();
    let mut next = Some(position);
    while let Some(at) = next.filter(|at| future.len() < LONGEST_PATH && !future.contains(at))
        && let Some(instruction) = function.instructions.get(at)
    {
        future.push(at);
        next = match instruction.flow {
            Flow::Next => Some(at + 1),
            Flow::Jump(target) => function.position(target),
            _ => None,
        };
    }
    future
}

/// Every way back from `position` to the nearest use of memory. `None` if they are not all known.
pub(crate) fn possible_pasts(
    function: &DecodedFunction,
    position: usize,
) -> Option<Vec<IncomingPath>> {
    let mut found = Vec::new();
    let mut open = vec![Vec::new()];
    while let Some(mut positions) = open.pop() {
        positions.extend(certain_past(function, positions.last().copied().unwrap_or(position)));
        let oldest = positions.last().copied().unwrap_or(position);
        let stop = positions.iter().take(REACH).position(|&at| ends_search(function, at));
        if stop.is_some() || positions.len() >= REACH || oldest == 0 {
            let culprit = stop.filter(|&index| can_be_blamed(function, positions[index]));
            found.push(IncomingPath { positions, culprit });
            continue;
        }
        for predecessor in function.predecessors(oldest)? {
            // A further round of a loop that uses no memory shows nothing new.
            let goes_round = predecessor == position || positions.contains(&predecessor);
            if goes_round || is_call(function, predecessor) {
                found.push(IncomingPath { positions: positions.clone(), culprit: None });
            } else {
                open.push([&positions[..], &[predecessor]].concat());
            }
        }
        if found.len() + open.len() > MOST_ALTERNATIVES {
            return None;
        }
    }
    Some(found)
}

/// Whether `position` is the test of a loop that is entered by a jump over its body, with `access` in
/// it. Control then comes from the end of the body on every round, and from elsewhere only before the
/// first.
pub(crate) fn is_in_loop_body(function: &DecodedFunction, access: usize, position: usize) -> bool {
    let Some(&[entry, last]) = function.predecessors(position).as_deref() else {
        return false;
    };
    let repeats_body = |at: usize| match function.instructions[at].flow {
        Flow::Branch(target) => {
            function.position(target).is_some_and(|to| entry < to && to <= last)
        }
        _ => false,
    };
    let test_end = (position..function.instructions.len().min(position + LONGEST_PATH))
        .find(|&at| repeats_body(at));
    matches!(function.instructions[entry].flow, Flow::Jump(_))
        && (entry + 1..=last).contains(&access)
        && last + 1 == position
        && function.instructions[last].flow == Flow::Next
        && test_end.is_some()
}

fn is_call(function: &DecodedFunction, position: usize) -> bool {
    matches!(function.instructions[position].flow, Flow::Call(_))
}

fn ends_search(function: &DecodedFunction, position: usize) -> bool {
    let instruction = &function.instructions[position];
    instruction.timing == StallPoint::Slow || !instruction.operands.is_empty()
}

fn can_be_blamed(function: &DecodedFunction, position: usize) -> bool {
    function.instructions[position].timing != StallPoint::Slow
}
