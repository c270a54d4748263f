//! Turns the traps of a round into the accesses that caused them.

use fsprof_analysis::tally::{Tally, Trap, WORD_BYTES, Watch, Words};
use fsprof_binary::instructions::Architecture;
use fsprof_common::recipe::RegisterFile;
use fsprof_common::sighting::{Role, Sighting, Usage};
use fsprof_common::snapshot::Snapshot;
use rustc_hash::FxHashSet;

use super::retry;
use super::round::ArmedRound;
use crate::pipeline::recipes::Recipes;

pub(crate) fn decode(mut armed: ArmedRound, recipes: &mut Recipes, tally: &Tally) -> Watch {
    let word = |trap: &Snapshot| -> Words {
        1 << (trap.watched % u64::from(tally.line_size) / u64::from(WORD_BYTES))
    };
    let is_of_threads = !armed.threads.is_empty();
    let event =
        |trap: &Snapshot| (if is_of_threads { trap.task.tid } else { trap.cpu }, trap.watched);
    armed.traps.sort_by_key(|trap| (event(trap), trap.time_ns));
    let (mut spent, mut accesses, mut has_retries) = (Vec::new(), Vec::new(), false);
    for stream in armed.traps.chunk_by(|a, b| event(a) == event(b)) {
        let last = stream.get(usize::from(armed.plan.traps) - 1);
        spent.extend(last.map(|last| (word(last), last.cpu, last.time_ns)));
        // Another process can have other data at the same address.
        let ours =
            stream.iter().filter(|it| tally.line_of(it.task.pid, it.watched) == armed.plan.line);
        let seen = placed(ours.map(|trap| (trap, sighting(trap, recipes, tally))).collect());
        has_retries |=
            Architecture::HOST.convention().traps_before_access && retry::is_among(&seen);
        accesses.extend(seen.into_iter().map(|(trap, sighting)| {
            let (time_ns, cpu, words) = (trap.time_ns, trap.cpu, word(trap));
            (trap, Trap { sighting, time_ns, cpu, words, ..Trap::default() })
        }));
    }
    accesses.sort_by_key(|(_, trap)| (trap.cpu, trap.time_ns));
    // A wide access hits several words in one trap.
    accesses.dedup_by(|(next, more), (first, trap)| {
        let is_same = (next.cpu, next.task, next.registers)
            == (first.cpu, first.task, first.registers)
            && trap.words & more.words == 0;
        trap.words |= if is_same { more.words } else { 0 };
        is_same
    });
    let mut traps: Vec<_> = accesses.into_iter().map(|(_, trap)| trap).collect();
    traps.sort_by_key(|trap| trap.time_ns);
    Watch {
        line: armed.plan.line,
        was_drawn: armed.plan.was_drawn,
        words: armed.words,
        cpus: armed.plan.cpus.len(),
        armed_ns: armed.since_ns..armed.until_ns.unwrap_or(armed.since_ns),
        own_cpu: armed.own_cpu,
        spent,
        has_retries,
        traps,
    }
}

/// The watched word stands in for an address that is lost. That would make the readers of its own
/// bytes share all of them, so a narrow read is left out if its thread is seen on the word anyway.
fn placed(mut accesses: Vec<(&Snapshot, Sighting)>) -> Vec<(&Snapshot, Sighting)> {
    let known = accesses.iter().filter(|(_, access)| access.role == Role::Trap);
    let threads: FxHashSet<_> = known.map(|(_, access)| access.task.tid).collect();
    accesses.retain_mut(|(trap, access)| {
        if std::mem::replace(&mut access.role, Role::Trap) == Role::Trap {
            return true;
        }
        let is_narrow = (1..WORD_BYTES.into()).contains(&access.size);
        (access.address, access.size) = (trap.watched, WORD_BYTES.into());
        !is_narrow || access.usage.writes() || !threads.contains(&access.task.tid)
    });
    accesses
}

/// The access that trapped, as a trap if its address is known. If the instruction is unknown too, it
/// counts as a read, which alone can make no line contended.
fn sighting(trap: &Snapshot, recipes: &mut Recipes, tally: &Tally) -> Sighting {
    let decoded = recipes.for_trap(trap, &tally.spaces).and_then(|recipe| {
        let mut file = RegisterFile::new(&trap.registers);
        file.run(&recipe, trap);
        file.sighting(&recipe, recipe.operands().first()?, trap.task)
    });
    let access =
        decoded.unwrap_or(Sighting { ip: trap.ip(), task: trap.task, ..Sighting::default() });
    let hits = access.address < trap.watched + u64::from(WORD_BYTES)
        && access.address.saturating_add(access.size.into()) > trap.watched;
    match access.role {
        Role::Blamed if hits => Sighting { role: Role::Trap, ..access },
        Role::NoAddress => access,
        _ => Sighting { role: Role::NoAddress, usage: Usage::Read, ..access },
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use fsprof_common::sighting::Task;

    use super::*;

    #[test]
    fn a_narrow_read_without_an_address_takes_the_word_only_for_an_unseen_thread() {
        let trap = Snapshot { watched: 64, ..Snapshot::zeroed() };
        let byte = |tid, role, usage| {
            let task = Task { tid, ..Task::default() };
            (&trap, Sighting { task, role, usage, address: 66, size: 1, ..Sighting::default() })
        };
        let accesses = vec![
            byte(1, Role::Trap, Usage::Write),
            byte(1, Role::NoAddress, Usage::Read),
            byte(2, Role::NoAddress, Usage::Read),
        ];
        let bytes = |(_, it): (_, Sighting)| (it.task.tid, it.address, it.size);
        assert_eq!(
            placed(accesses).into_iter().map(bytes).collect::<Vec<_>>(),
            [(1, 66, 1), (2, 64, 8)]
        );
    }
}
