//! The tally step: counting a sample in a CPU's ledger.
//!
//! A ledger is a list of records that only grows, with a small index to find an equal one. When the
//! index fails, the sample gets a new record and user space adds the two up. Each CPU has two
//! ledgers, mapped into user space: it fills one while the other is drained.
//!
//! A record is a head, its values, and some more words:
//!
//! | Kind | Values | Then |
//! |---|---|---|
//! | Context | The ids of a thread, and the timer's period | |
//! | Single | The outputs of a recipe | The time |
//! | Series | The same, or a hardware sighting | The first time, the slots, the weight, and the count with the latency |
//!
//! Most samples of a large program never repeat, so values get a series only once they have.

use bytemuck::{Pod, Zeroable, cast};

use crate::mix;
use crate::sighting::{Entry, SLOTS_PER_ENTRY, Sighting, Task};

pub const MOST_VALUES: usize = 31;
/// Stands in the place of a recipe's id.
pub const HARDWARE: u32 = 0;

const BUCKETS: usize = 512;
const CONTEXT: u8 = 1;
const SINGLE: u8 = 2;
const SERIES: u8 = 3;
/// The head and values of a context, and the other words of a series.
const MOST_OTHER_WORDS: u64 = 3 + 6;
const COUNT_BITS: u32 = 24;

/// What one CPU and user space tell each other. It fills cache lines of its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Control {
    /// Counts the drains. Its lowest bit selects the ledger to fill.
    pub epoch: u64,
    /// Not 0 while a sample is being counted.
    pub busy: u64,
    /// The words in each ledger.
    pub lengths: [u64; 2],
    /// Where among all words the first ledger starts. The second follows it.
    pub first: u64,
    /// The words that each ledger has room for.
    pub capacity: u64,
    /// The weight of a timer sample.
    pub period_ns: u64,
    /// Timer samples go up as snapshots while `samples` is below this.
    pub snapshots_until: u64,
    /// Every sample of a target so far, lost or not.
    pub samples: u64,
    pub lost_map_full: u64,
    pub lost_busy: u64,
    pub lost_ring_full: u64,
    /// For `-v`: the last address that a recipe could not read, or 0.
    pub unreadable: u64,
    pub padding: [u64; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Head {
    /// The id of a recipe, or for a context the generation of its process.
    source: u32,
    /// The position of its context.
    context: u16,
    values: u8,
    kind: u8,
}

/// Finds records by the hash of their values.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct LedgerIndex {
    buckets: [[Link; 2]; BUCKETS],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Link {
    /// Values with the same bucket, tag and head are taken to be equal.
    tag: u32,
    /// A link of an earlier epoch leads nowhere, so the index is never cleared.
    epoch: u16,
    position: u16,
}

/// The words of the ledger that is being filled. There are fewer than 65,536.
pub trait Ledger {
    fn length(&self) -> u64;
    fn capacity(&self) -> u64;
    /// `None` past the last word.
    fn word(&mut self, position: u64) -> Option<&mut u64>;
    fn push(&mut self, word: u64);
}

/// What a sample shows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Outcome {
    /// The id of a recipe, or [`HARDWARE`].
    pub source: u32,
    pub length: u32,
    pub values: [u64; MOST_VALUES],
}

impl Outcome {
    pub fn set_to_hardware(&mut self, sighting: &Sighting) {
        (self.source, self.length) = (HARDWARE, 3);
        [self.values[0], self.values[1], self.values[2]] = sighting.to_values();
    }

    fn each(&self, mut visit: impl FnMut(u64)) {
        for (index, &value) in (0..).zip(&self.values) {
            if index >= self.length {
                break;
            }
            visit(value);
        }
    }
}

/// When, and with what weight, a sample was taken.
#[derive(Clone, Copy, Debug)]
pub struct SampleTime {
    pub time_ns: u64,
    pub weight: u64,
    /// How many such weights a hardware sample stands for. 1 for the timer.
    pub period: u64,
    pub slot_shift: u32,
    pub epoch: u16,
}

impl LedgerIndex {
    /// Counts a sample, or gives `None` if the ledger has no room.
    pub fn count(
        &mut self,
        ledger: &mut impl Ledger,
        task: Task,
        outcome: &Outcome,
        moment: &SampleTime,
    ) -> Option<()> {
        let needed = u64::from(outcome.length) + MOST_OTHER_WORDS;
        (ledger.length() + needed <= ledger.capacity()).then_some(())?;
        let is_hardware = outcome.source == HARDWARE;
        let (ids, period_ns) =
            (cast([task.pid, task.tid]), moment.weight * u64::from(!is_hardware));
        let mut hash = mix(mix(0, ids), task.generation.into());

        let head = Head { source: task.generation, context: 0, values: 2, kind: CONTEXT };
        let (link, _) = self.link(mix(hash, period_ns), moment.epoch);
        if !link.leads_to(head, ledger, moment.epoch) {
            link.start(head, ledger, moment.epoch);
            ledger.push(ids);
            ledger.push(period_ns);
        }
        let context = link.position;

        hash = mix(hash, outcome.source.into());
        outcome.each(|value| hash = mix(hash, value));
        let (link, is_repeat) = self.link(hash, moment.epoch);
        let [values, ..]: [u8; 4] = cast(outcome.length);
        let series = Head { source: outcome.source, context, values, kind: SERIES };
        let counts = u64::from(link.position) + 1 + u64::from(values);
        if link.leads_to(series, ledger, moment.epoch) && add(ledger, counts, moment).is_some() {
            return Some(());
        }
        let kind = if is_repeat || is_hardware { SERIES } else { SINGLE };
        link.start(Head { kind, ..series }, ledger, moment.epoch);
        outcome.each(|value| ledger.push(value));
        ledger.push(moment.time_ns);
        if kind == SERIES {
            ledger.push(1);
            ledger.push(0);
            ledger.push(moment.weight.wrapping_mul(moment.period));
            ledger.push(moment.weight << COUNT_BITS | 1);
        }
        Some(())
    }

    /// Also tells whether it was there before. If not, it takes the place of the older one.
    fn link(&mut self, hash: u64, epoch: u16) -> (&mut Link, bool) {
        let [bucket, tag]: [u32; 2] = cast(hash);
        let [newer, older] = &mut self.buckets[bucket as usize % BUCKETS];
        if newer.tag == tag {
            return (newer, true);
        }
        let is_known = older.tag == tag;
        let new = if is_known { *older } else { Link { tag, epoch: !epoch, position: 0 } };
        *older = core::mem::replace(newer, new);
        (newer, is_known)
    }
}

impl Link {
    fn leads_to(self, head: Head, ledger: &mut impl Ledger, epoch: u16) -> bool {
        self.epoch == epoch && ledger.word(self.position.into()).is_some_and(|it| *it == cast(head))
    }

    fn start(&mut self, head: Head, ledger: &mut impl Ledger, epoch: u16) {
        let [position, ..]: [u16; 4] = cast(ledger.length());
        (self.epoch, self.position) = (epoch, position);
        ledger.push(cast(head));
    }
}

/// To the series whose time is at `counts`, while its slots last.
fn add(ledger: &mut impl Ledger, counts: u64, moment: &SampleTime) -> Option<()> {
    let shift = moment.slot_shift & 63;
    let slot = (moment.time_ns >> shift).wrapping_sub(*ledger.word(counts)? >> shift);
    (slot < SLOTS_PER_ENTRY).then_some(())?;
    *ledger.word(counts + 1 + slot / 64)? |= 1 << (slot % 64);
    let weight = ledger.word(counts + 3)?;
    *weight = weight.wrapping_add(moment.weight.wrapping_mul(moment.period));
    let both = ledger.word(counts + 4)?;
    *both = both.wrapping_add(moment.weight << COUNT_BITS | 1);
    Some(())
}

/// Equal samples on one CPU.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The id of a recipe, or [`HARDWARE`].
    pub source: u32,
    pub values: &'a [u64],
    /// Its sighting has only the task.
    pub counts: Entry,
}

/// Visits the records in the `words` of a CPU. Gives `None` at the first that makes no sense.
pub fn read<'a>(words: &'a [u64], cpu: u32, mut visit: impl FnMut(Record<'a>)) -> Option<()> {
    let mut rest = words;
    while let Some(&head) = rest.split_off_first() {
        let head: Head = cast(head);
        let values = rest.split_off(..usize::from(head.values))?;
        if head.kind == CONTEXT {
            continue;
        }
        let &[context, ids, period_ns] = words.get(head.context.into()..)?.first_chunk()?;
        let (context, [pid, tid]): (Head, [u32; 2]) = (cast(context), cast(ids));
        (context.kind == CONTEXT).then_some(())?;
        let task = Task { pid, tid, generation: context.source };
        let sighting = Sighting { task, ..Sighting::default() };
        let single = Entry::single(sighting, *rest.split_off_first()?, cpu, period_ns);
        let counts = match head.kind {
            SINGLE => single,
            SERIES => {
                let &[early, late, weight, both] = rest.split_off(..4)?.first_chunk()?;
                let (count, latency) = ((both % (1 << COUNT_BITS)) as u32, both >> COUNT_BITS);
                Entry { slots: [early, late], weight, latency, count, ..single }
            }
            _ => return None,
        };
        visit(Record { source: head.source, values, counts });
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: u64 = 20_000;

    impl Ledger for Vec<u64> {
        fn length(&self) -> u64 {
            self.len() as u64
        }

        fn capacity(&self) -> u64 {
            CAPACITY
        }

        fn word(&mut self, position: u64) -> Option<&mut u64> {
            self.get_mut(usize::try_from(position).ok()?)
        }

        fn push(&mut self, word: u64) {
            self.push(word);
        }
    }

    struct Cpu {
        index: LedgerIndex,
        words: Vec<u64>,
        moment: SampleTime,
        task: Task,
    }

    impl Cpu {
        fn new() -> Self {
            let moment = SampleTime { time_ns: 0, weight: 7, period: 1, slot_shift: 10, epoch: 1 };
            let task = Task { pid: 3, tid: 4, generation: 5 };
            Self { index: LedgerIndex::zeroed(), words: Vec::new(), moment, task }
        }

        fn count(&mut self, source: u32, value: u64, slot: u64) -> Option<()> {
            let outcome = Outcome { source, length: 1, values: [value; _] };
            let moment = SampleTime { time_ns: slot << 10, ..self.moment };
            self.index.count(&mut self.words, self.task, &outcome, &moment)
        }

        fn records(&self) -> Vec<Record<'_>> {
            let mut records = Vec::new();
            read(&self.words, 0, |record| records.push(record)).unwrap();
            records
        }
    }

    #[test]
    fn hardware_samples_share_a_series_while_its_slots_last() {
        let mut cpu = Cpu::new();
        cpu.moment.period = 5;
        for slot in [10, 11, 80, 137, 138] {
            cpu.count(HARDWARE, 64, slot).unwrap();
        }
        let sums = |Record { counts: it, .. }| (it.count, it.weight, it.latency, it.slots);
        let found: Vec<_> = cpu.records().into_iter().map(sums).collect();
        assert_eq!(found, [(4, 140, 28, [0b11, 1 << 6 | 1 << 63]), (1, 35, 7, [1, 0])]);
    }

    #[test]
    fn values_take_three_words_until_they_repeat_and_then_none() {
        let mut cpu = Cpu::new();
        let lengths =
            [64, 72, 64, 64].map(|value| cpu.count(1, value, 0).map(|()| cpu.words.len()));
        assert_eq!(lengths, [6, 9, 16, 16].map(Some));

        (cpu.words, cpu.moment.epoch) = (Vec::new(), 2);
        (0..3).for_each(|slot| cpu.count(1, 64, slot).unwrap());
        let [Record { source: 1, values: [64], counts }] = cpu.records()[..] else { panic!() };
        assert_eq!((counts.count, counts.weight, counts.sighting.task), (3, 21, cpu.task));
    }

    #[test]
    fn each_sample_keeps_its_own_thread_and_period() {
        let mut cpu = Cpu::new();
        let samples = [(4, 7), (6, 7), (4, 9), (6, 7), (4, 7)];
        for (tid, weight) in samples {
            (cpu.task.tid, cpu.moment.weight) = (tid, weight);
            cpu.count(1, 64, 0).unwrap();
        }
        let seen = |it: Record<'_>| (it.counts.sighting.task.tid, it.counts.weight);
        assert_eq!(cpu.records().into_iter().map(seen).collect::<Vec<_>>(), samples);
    }

    #[test]
    fn collisions_lose_nothing_and_a_full_ledger_says_so() {
        let mut cpu = Cpu::new();
        let values = (0..900).cycle();
        let counted = values.take_while(|&value| cpu.count(1, value, 0).is_some()).count();
        assert!((CAPACITY - 10..=CAPACITY).contains(&cpu.words.length()));
        let records = cpu.records();
        assert!(counted > records.len());
        assert_eq!(records.iter().map(|it| it.counts.count as usize).sum::<usize>(), counted);
    }
}
