//! The AUX protocol and the finding of threads, against buffers in a file that stand for an event's.

use std::collections::BTreeMap;
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use fsprof_profile::DropReason;
use perf_event_open_sys::bindings::{self as abi, perf_event_mmap_page as Page};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::perf::TimeConversion;

const ALIGNMENT: u64 = 64;
const TO_MONOTONIC_NS: i64 = 5000;
/// A thread's process is its id without the last digit.
const PROCESS_OF: fn(u32) -> Option<u32> = |tid| (tid < 900).then_some(tid / 10);

/// Does to the buffers what the driver and the hardware do.
struct Kernel {
    file: File,
    rings: TraceRings,
    data_head: u64,
    aux_head: u64,
    /// Written, and not yet published.
    written: u64,
    lost: u64,
    now_ns: u64,
    tid: u32,
    is_enabled: bool,
}

/// Each sample as its address, thread and time, and the losses.
#[derive(Debug, Default, PartialEq)]
struct Found(Vec<(u64, u32, u64)>, BTreeMap<DropReason, u64>);

impl Found {
    fn lose(&mut self, loss: DropReason, count: u64) {
        if count > 0 {
            *self.1.entry(loss).or_default() += count;
        }
    }

    fn tids(&self) -> Vec<u32> {
        self.0.iter().map(|&(_, tid, _)| tid).collect()
    }
}

fn page() -> u64 {
    rustix::param::page_size() as u64
}

impl Kernel {
    /// With the smallest buffers: a page of records, and four of trace.
    fn new(tid: u32) -> Self {
        let file = tempfile::tempfile().unwrap();
        file.set_len(6 * page()).unwrap();
        let rings = TraceRings::map(&file, 1, 1).unwrap();
        let (data_head, aux_head, written, lost, now_ns, is_enabled) = Default::default();
        let mut kernel =
            Self { file, rings, data_head, aux_head, written, lost, now_ns, tid, is_enabled };
        let asked = [offset_of!(Page, aux_offset), offset_of!(Page, aux_size)];
        assert_eq!(asked.map(|field| kernel.get(field)), [2 * page(), 4 * page()]);
        kernel.enable();
        kernel
    }

    fn get(&self, field: usize) -> u64 {
        let mut word = [0; 8];
        self.file.read_exact_at(&mut word, field as u64).unwrap();
        u64::from_le_bytes(word)
    }

    fn set(&self, field: usize, value: u64) {
        self.file.write_all_at(&value.to_le_bytes(), field as u64).unwrap();
    }

    fn write_round(&self, start: u64, size: u64, position: u64, bytes: &[u8]) {
        let fits = usize::try_from(size - position % size).unwrap().min(bytes.len());
        self.file.write_all_at(&bytes[..fits], start + position % size).unwrap();
        self.file.write_all_at(&bytes[fits..], start).unwrap();
    }

    fn record(&mut self, kind: u32, misc: u32, body: &[u64]) {
        self.now_ns += 10;
        let ids = u64::from(self.tid) << 32 | u64::from(self.tid / 10);
        let encode = |kind: u32, misc: u32, body: &[u64]| {
            let header =
                u64::from(kind) | u64::from(misc) << 32 | (8 * body.len() as u64 + 24) << 48;
            [&[header], body, &[ids, self.now_ns]].concat()
        };
        let apology = (self.lost > 0).then(|| encode(abi::PERF_RECORD_LOST, 0, &[0, self.lost]));
        let words = [apology.unwrap_or_default(), encode(kind, misc, body)].concat();
        let head = self.data_head + 8 * words.len() as u64;
        if head - self.get(offset_of!(Page, data_tail)) >= page() {
            self.lost += 1;
            return;
        }
        self.write_round(page(), page(), self.data_head, bytemuck::cast_slice(&words));
        (self.data_head, self.lost) = (head, 0);
        self.set(offset_of!(Page, data_head), head);
    }

    fn room(&self) -> u64 {
        4 * page() - 1 - (self.aux_head + self.written - self.get(offset_of!(Page, aux_tail)))
    }

    fn put(&mut self, bytes: &[u8]) {
        self.write_round(2 * page(), 4 * page(), self.aux_head + self.written, bytes);
        self.written += bytes.len() as u64;
    }

    /// Padding is published without a record.
    fn pad(&mut self) {
        let padding = self.aux_head.next_multiple_of(ALIGNMENT) - self.aux_head;
        self.put(&vec![0; usize::try_from(padding.min(self.room())).unwrap()]);
        self.advance();
    }

    fn advance(&mut self) {
        self.aux_head += std::mem::take(&mut self.written);
        self.set(offset_of!(Page, aux_head), self.aux_head);
    }

    fn publish(&mut self, flags: u32) {
        self.record(abi::PERF_RECORD_AUX, 0, &[self.aux_head, self.written, flags.into()]);
        self.advance();
        self.is_enabled &= flags & abi::PERF_AUX_FLAG_TRUNCATED == 0;
        if self.is_enabled {
            self.pad();
        }
    }

    fn enable(&mut self) {
        self.is_enabled = true;
        self.record(abi::PERF_RECORD_ITRACE_START, 0, &[0]);
        self.pad();
    }

    fn switch(&mut self, tid: u32) {
        if self.is_enabled {
            self.record(abi::PERF_RECORD_SWITCH_CPU_WIDE, abi::PERF_RECORD_MISC_SWITCH_OUT, &[0]);
        }
        self.tid = tid;
        if self.is_enabled {
            self.record(abi::PERF_RECORD_SWITCH_CPU_WIDE, 0, &[0]);
        }
    }

    /// A load of an address that differs each time.
    fn load(&mut self, context: Option<u32>, is_timed: bool) -> Vec<u8> {
        self.now_ns += 2;
        let mut bytes = [&[0x49, 0, 0x98, 7, 0, 0xb2][..], &self.now_ns.to_le_bytes()].concat();
        bytes.extend(context.iter().flat_map(|tid| [&[0x65][..], &tid.to_le_bytes()].concat()));
        let timestamp = [&[0x71][..], &(self.now_ns / 2).to_le_bytes()].concat();
        bytes.extend(if is_timed { timestamp } else { vec![0x01] });
        bytes
    }

    fn sample(&mut self, context: Option<u32>, is_timed: bool) {
        let bytes = self.load(context, is_timed);
        self.put(&bytes);
    }

    fn drain(&mut self, process_of: Option<fn(u32) -> Option<u32>>) -> Found {
        if self.is_enabled {
            self.is_enabled = false;
            self.publish(0);
        }
        // A tick is 2 ns.
        let scheduler = TimeConversion::parse(bytemuck::cast_slice(&[0_u64, 2, 0])).unwrap();
        let clocks = ClockReading { scheduler, to_monotonic_ns: TO_MONOTONIC_NS };
        let setting = BatchContext {
            cpu: 3,
            core: CoreFamily::Arm,
            clocks,
            period: 1024,
            span_ns: 0..=1 << 40,
            process_of,
        };
        let mut found = Found::default();
        batch::decode(&self.rings.take(), &setting, &mut |traced| match traced {
            TraceEvent::Whole(..) => panic!("SPE has no such samples"),
            TraceEvent::Lost(loss, count) => found.lose(loss, count),
            TraceEvent::Entry(entry) => {
                let task = entry.sighting.task;
                assert_eq!((entry.cpu, task.pid), (3, task.tid / 10));
                assert_eq!((entry.latency, entry.weight), (7, 7 * 1024));
                found.0.push((entry.sighting.address, task.tid, entry.first_ns));
            }
        });
        self.enable();
        found
    }
}

#[derive(Clone, Debug)]
enum Step {
    Samples {
        count: usize,
        has_context: bool,
    },
    Switch(u32),
    Collision,
    /// The hardware breaks off after so many bytes of a record.
    Cut {
        after: usize,
        truncates: bool,
    },
    Garbage,
}

fn any_step() -> impl Strategy<Value = Step> {
    let most = rustix::param::page_size() / 8;
    prop_oneof![
        5 => (1..most, any::<bool>())
            .prop_map(|(count, has_context)| Step::Samples { count, has_context }),
        3 => (10..50_u32).prop_map(Step::Switch),
        1 => Just(Step::Collision),
        1 => (1..20_usize, any::<bool>()).prop_map(|(after, truncates)| Step::Cut { after, truncates }),
        1 => Just(Step::Garbage),
    ]
}

/// Has the kernel take the step, and notes what should be found of it.
fn take(step: &Step, kernel: &mut Kernel, expected: &mut Found) {
    if let &Step::Switch(tid) = step {
        return kernel.switch(tid);
    }
    let count = if let &Step::Samples { count, .. } = step { count } else { 1 };
    for _ in 0..count {
        if kernel.is_enabled && kernel.room() < ALIGNMENT {
            kernel.publish(abi::PERF_AUX_FLAG_TRUNCATED);
            expected.lose(DropReason::RingFull, 1);
        }
        match *step {
            _ if !kernel.is_enabled => return,
            Step::Samples { has_context, .. } => {
                kernel.sample(has_context.then_some(kernel.tid), true);
                let time_ns = kernel.now_ns.saturating_add_signed(TO_MONOTONIC_NS);
                expected.0.push((kernel.now_ns, kernel.tid, time_ns));
            }
            Step::Cut { after, truncates } => {
                let bytes = kernel.load(None, true);
                kernel.put(&bytes[..after]);
                let truncation = if truncates { abi::PERF_AUX_FLAG_TRUNCATED } else { 0 };
                kernel.publish(abi::PERF_AUX_FLAG_PARTIAL | truncation);
                expected.lose(DropReason::Damaged, 1);
                expected.lose(DropReason::RingFull, truncates.into());
            }
            Step::Garbage => {
                let bytes = [vec![0xff, 0xfe], kernel.load(None, true)].concat();
                kernel.put(&bytes);
                expected.lose(DropReason::Damaged, 1);
            }
            _ => {
                kernel.publish(abi::PERF_AUX_FLAG_COLLISION);
                expected.lose(DropReason::Collision, 1);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn every_sample_is_found_once_and_every_loss_is_counted(
        drains in prop::collection::vec(prop::collection::vec(any_step(), 0..14), 1..8),
    ) {
        let mut kernel = Kernel::new(11);
        for steps in drains {
            let mut expected = Found::default();
            for step in &steps {
                take(step, &mut kernel, &mut expected);
            }
            prop_assert_eq!(kernel.drain(Some(PROCESS_OF)), expected);
        }
    }

    #[test]
    fn nonsense_in_either_buffer_is_survived(
        records in prop::collection::vec((0..16_u32, prop::collection::vec(any::<u64>(), 0..4)), 0..9),
        trace: Vec<u8>,
    ) {
        let mut kernel = Kernel::new(11);
        for (kind, body) in records {
            kernel.record(kind, 0, &body);
        }
        kernel.put(&trace);
        kernel.drain(None);
        kernel.sample(None, true);
        prop_assert_eq!(kernel.drain(None).tids(), [11]);
    }
}

#[test]
fn a_buffer_that_overflows_again_and_again_wraps_and_resumes() {
    let mut kernel = Kernel::new(11);
    for _ in 0..3 {
        let mut expected = Found::default();
        take(&Step::Samples { count: usize::MAX, has_context: false }, &mut kernel, &mut expected);
        // A restart that finds no room is the same pause.
        kernel.publish(abi::PERF_AUX_FLAG_TRUNCATED);
        assert_eq!(expected.1, [(DropReason::RingFull, 1)].into());
        assert_eq!(kernel.drain(None), expected);
    }
    assert!(kernel.aux_head > 11 * page());
}

#[test]
fn a_context_packet_counts_only_in_the_first_pid_namespace() {
    for (process_of, tids, unknown) in [(Some(PROCESS_OF), &[11, 11][..], 1), (None, &[22], 2)] {
        let mut kernel = Kernel::new(11);
        kernel.switch(22);
        kernel.sample(Some(11), true);
        kernel.sample(Some(11), false);
        kernel.sample(None, false);
        let found = kernel.drain(process_of);
        assert_eq!((&found.tids()[..], found.1), (tids, [(DropReason::NoThread, unknown)].into()));
    }
}

#[test]
fn no_thread_is_guessed_once_switches_are_lost() {
    let mut kernel = Kernel::new(11);
    kernel.sample(None, true);
    while kernel.lost == 0 {
        kernel.switch(22);
    }
    kernel.switch(33);
    for context in [None, Some(33), Some(999)] {
        kernel.sample(context, true);
    }
    let lost = kernel.lost + 1;
    let found = kernel.drain(Some(PROCESS_OF));
    assert_eq!((found.tids(), found.1), (vec![11, 33], [(DropReason::NoThread, 2)].into()));

    kernel.sample(None, true);
    let found = kernel.drain(Some(PROCESS_OF));
    assert_eq!((found.tids(), found.1), (vec![33], [(DropReason::Sideband, lost)].into()));
}

#[test]
fn the_thread_that_makes_way_for_a_cgroup_gets_no_samples() {
    let mut kernel = Kernel::new(11);
    kernel.record(abi::PERF_RECORD_SWITCH_CPU_WIDE, abi::PERF_RECORD_MISC_SWITCH_OUT, &[0]);
    kernel.tid = 77;
    kernel.record(abi::PERF_RECORD_ITRACE_START, 0, &[0]);
    kernel.sample(Some(77), true);
    kernel.sample(None, true);
    kernel.tid = 22;
    kernel.record(abi::PERF_RECORD_SWITCH_CPU_WIDE, 0, &[0]);
    let found = kernel.drain(Some(PROCESS_OF));
    assert_eq!((found.tids(), found.1), (vec![22], [].into()));
}
