use std::sync::atomic::AtomicU8;

use fsprof_capture::event::{FileId, NoBinaries};
use fsprof_capture::live::files::ProcessBinaries;
use fsprof_capture::live::procfs;

use super::*;

fn segment(start: u64, ipc_namespace: u64) -> Mapping {
    let file = Some(FileId { major: 0, minor: 1, inode: 7 });
    let path = "/SYSV00000000 (deleted)".into();
    Mapping {
        start,
        end: start + 0x3000,
        path,
        file,
        shared: true,
        ipc_namespace,
        ..Mapping::default()
    }
}

fn spaces(changes: impl IntoIterator<Item = Change>) -> AddressSpaces {
    let mut spaces = AddressSpaces::new(Box::new(NoBinaries));
    changes.into_iter().for_each(|change| spaces.apply(change));
    spaces
}

#[test]
fn processes_meet_in_a_segment_of_their_own_namespace_only() {
    let mappings = [(1, segment(0x10000, 5)), (2, segment(0x50000, 5)), (3, segment(0x10000, 6))];
    let spaces = spaces(mappings.map(|(pid, mapping)| Change::Map { pid, mapping }));
    assert_eq!(spaces.locate(1, 0x11008), spaces.locate(2, 0x51008));
    assert_ne!(spaces.locate(1, 0x11008), spaces.locate(3, 0x11008));
}

#[test]
fn a_child_shares_only_shared_mappings_and_only_until_exec() {
    let fork = Change::Fork { pid: 2, tid: 2, parent_pid: 1, parent_tid: 1 };
    let mut spaces = spaces([Change::Map { pid: 1, mapping: segment(0x10000, 0) }, fork]);
    assert_eq!(spaces.locate(1, 0x10000), spaces.locate(2, 0x10000));
    assert_ne!(spaces.locate(1, 0x90000), spaces.locate(2, 0x90000));
    spaces.apply(Change::Exec { pid: 2, name: "other".into() });
    assert_ne!(spaces.locate(1, 0x10000), spaces.locate(2, 0x10000));
}

#[test]
fn a_process_whose_start_was_missed_is_forgotten_too() {
    let life = |pid| [Change::Map { pid, mapping: segment(0, 0) }, Change::Exit { pid, tid: pid }];
    assert_eq!(spaces((1..2000).flat_map(life)).processes.len(), REMEMBERED_EXITS);
}

#[test]
fn a_process_with_nothing_above_4_gib_is_32_bit() {
    let starts = [(1, 0x40_0000), (1, 0xffff_b000), (2, 0x40_0000), (2, 0x7fff_ffff_0000)];
    let spaces = spaces(starts.map(|(pid, start)| Change::Map { pid, mapping: segment(start, 0) }));
    assert_eq!([1, 2, 3].map(|pid| spaces.is_32_bit(pid)), [true, false, false]);
}

#[test]
fn a_mapping_replaces_only_what_it_covers() {
    let hole = Mapping { start: 0x11000, end: 0x12000, ..Mapping::default() };
    let spaces = spaces([segment(0x10000, 0), hole].map(|mapping| Change::Map { pid: 1, mapping }));
    let found = [0x10fff, 0x11000, 0x12000].map(|address| spaces.locate(1, address));
    assert_eq!(
        found.map(|(object, offset)| (object.is_shared(), offset)),
        [(true, 0xfff), (false, 0x11000), (true, 0x2000)]
    );
}

#[test]
fn an_ended_process_outlasts_one_window() {
    let mut spaces = spaces([1, 2, 3].map(|pid| Change::Exec { pid, name: "a".into() }));
    for (pid, known) in [(1, [true, true, true]), (2, [false, true, true])] {
        spaces.apply(Change::Exit { pid, tid: pid });
        spaces.forget_ended();
        assert_eq!([1, 2, 3].map(|pid| spaces.knows(pid)), known);
    }
    spaces.apply(Change::Exec { pid: 2, name: "heir".into() });
    spaces.forget_ended();
    assert!(spaces.knows(2));
}

fn page(start: u64) -> Mapping {
    Mapping { start, end: start + 0x1000, ..Mapping::default() }
}

/// How many mappings are stored, where those that processes share count once.
fn stored(spaces: &AddressSpaces) -> usize {
    let chunks = spaces.processes.values().flat_map(|process| process.areas.chunks());
    let distinct: FxHashMap<_, _> = chunks.map(|it| (Arc::as_ptr(it), it.len())).collect();
    distinct.values().sum()
}

#[test]
fn a_child_that_maps_a_page_copies_few_of_its_parents_mappings() {
    let pages = (1..=10_000).rev().map(|it| Change::Map { pid: 1, mapping: page(it << 12) });
    let life = |pid| {
        let fork = Change::Fork { pid, tid: pid, parent_pid: 1, parent_tid: 1 };
        [fork, Change::Map { pid, mapping: page(0) }]
    };
    let spaces = spaces(pages.chain((2..102).flat_map(life)));
    assert!(stored(&spaces) < 10_000 + 100 * 260, "{}", stored(&spaces));
    assert_eq!([1, 2].map(|pid| spaces.area(pid, 0).is_some()), [false, true]);
}

#[test]
fn workers_that_are_listed_one_by_one_share_their_equal_mappings() {
    let list = |pid: u32| {
        // Each lacks one that the others have.
        let pages = (0..10_000).filter(move |&it| it != u64::from(pid) * 400);
        pages.map(move |it| Change::Map { pid, mapping: page(0x7f00_0000_0000 + (it << 12)) })
    };
    let spaces = spaces((1..=20).flat_map(list));
    assert!(stored(&spaces) < 20_000, "{}", stored(&spaces));
}

#[test]
fn files_that_are_mapped_in_turn_at_one_address_do_not_meet() {
    let file = |inode, writable| Mapping {
        file: Some(FileId { major: 8, minor: 1, inode }),
        path: "/table".into(),
        writable,
        ..page(0x10000)
    };
    let mut spaces = spaces([]);
    let turns = [page(0x10000), file(1, false), file(1, true), file(2, true), page(0x10000)];
    let [before, first, protected, second, after] = turns.map(|mapping| {
        let replaces = spaces.would_replace(1, &mapping);
        spaces.apply(Change::Map { pid: 1, mapping });
        (replaces, spaces.locate(1, 0x10008))
    });
    assert_eq!((protected, after), ((false, first.1), (true, before.1)));
    assert!(first.0 && second.0 && first.1 != second.1 && first.1 != before.1);
}

#[test]
fn memory_that_takes_the_place_of_a_modules_data_is_not_the_modules() {
    static ZERO_FILLED: [AtomicU8; 1 << 17] = [const { AtomicU8::new(0) }; _];
    static INITIALIZED: AtomicU8 = AtomicU8::new(1);
    let [zero_filled, initialized] =
        [&ZERO_FILLED[1 << 16], &INITIALIZED].map(|it| it.as_ptr().addr() as u64);
    let (pid, mut spaces) =
        (std::process::id(), AddressSpaces::new(Box::new(ProcessBinaries::default())));
    for change in procfs::describe(pid) {
        spaces.apply(change);
    }
    let module = spaces.locate(pid, initialized).0;
    assert_eq!(spaces.locate(pid, zero_filled).0, module);
    assert!([zero_filled, initialized].iter().all(|&it| spaces.module_of_data(pid, it).is_some()));

    let start = initialized & !0xfff;
    let mapping = Mapping { start, end: start + 0x1000, ..Mapping::default() };
    spaces.apply(Change::Map { pid, mapping });
    assert!(spaces.module_of_data(pid, initialized).is_none());
    assert_ne!(spaces.locate(pid, initialized).0, module);
}
