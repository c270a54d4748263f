//! Turns the traps of a round into the accesses that caused them.

use fsprof_analysis::tally::{Tally, Trap, WORD_BYTES, Watch, Words};
use fsprof_binary::instructions::Architecture;
use fsprof_common::recipe::RegisterFile;
use fsprof_common::sighting::{Role, Sighting, Usage};
use fsprof_common::snapshot::Snapshot;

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
        let seen: Vec<_> = ours.map(|trap| (trap, sighting(trap, recipes, tally))).collect();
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

/// The access that trapped. If its address is lost, the watched word stands in for it. If the
/// instruction is unknown too, it counts as a read, which alone can make no line contended.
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
    let word =
        Sighting { role: Role::Trap, address: trap.watched, size: WORD_BYTES.into(), ..access };
    match access.role {
        Role::Blamed if hits => Sighting { role: Role::Trap, ..access },
        Role::NoAddress => word,
        _ => Sighting { usage: Usage::Read, ..word },
    }
}
