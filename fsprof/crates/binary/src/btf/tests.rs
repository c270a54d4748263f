//! BTF that is written by hand, and the running kernel's.

use proptest::prelude::*;

use super::*;

const STRINGS: &[u8] = b"\0int\0task\0pid\0flag\0wake\0";
const TYPES: &[&[u32]] = &[
    // 1: int
    &[1, 1 << 24, 4, 32],
    // 2: union { int pid; }
    &[0, 5 << 24 | 1, 4, 10, 1, 0],
    // 3: struct task { int flag: 3; const union {...}; struct task; }
    &[5, 1 << 31 | 4 << 24 | 3, 16, 14, 1, 3 << 24 | 5, 0, 4, 64, 0, 3, 96],
    // 4: const union {...}
    &[0, 10 << 24, 2],
    // 5: int (struct task)
    &[0, 13 << 24 | 1, 1, 0, 3],
    // 6: wake()
    &[19, 12 << 24, 5],
];

fn encode(types: &[&[u32]], strings: &[u8]) -> Vec<u8> {
    let types = types.concat();
    let [header, size, text] = [size_of::<BtfHeader>(), size_of_val(&*types), strings.len()]
        .map(|length| u32::try_from(length).unwrap());
    let header = BtfHeader {
        magic: MAGIC,
        version_and_flags: 1,
        length: header,
        types: [0, size],
        strings: [size, text],
    };
    [bytemuck::bytes_of(&header), bytemuck::cast_slice(&types), strings].concat()
}

fn example() -> Btf {
    Btf::parse(&encode(TYPES, STRINGS), None).unwrap()
}

#[test]
fn members_are_found_through_anonymous_ones_and_cycles_end() {
    let btf = example();
    assert_eq!(btf.offset_of("task", "pid"), Some(8));
    assert_eq!(btf.offset_of("task", "absent"), None);
    assert_eq!(btf.offset_of("absent", "pid"), None);

    let Some(BtfType::Composite { members, .. }) = btf.get(BtfTypeId(3)) else {
        panic!("no struct")
    };
    assert_eq!(
        members[0],
        BtfMember { name: Some("flag"), ty: BtfTypeId(1), bit_offset: 5, bits: Some(3) }
    );
}

#[test]
fn a_module_continues_the_numbering_of_the_kernel() {
    let own_name = u32::try_from(STRINGS.len()).unwrap();
    let types: &[&[u32]] = &[
        // 7: struct task *, 8: a variable of that type, 9 and 10: two functions called `pid`
        &[0, 2 << 24, 3],
        &[own_name, 14 << 24, 7, 0],
        &[10, 12 << 24, 5],
        &[10, 12 << 24, 5],
    ];
    let module = Btf::parse(&encode(types, b"owner\0"), Some(example().into())).unwrap();
    assert_eq!(module.declared("owner"), Some(BtfTypeId(7)));
    assert_eq!(module.get(BtfTypeId(7)), Some(BtfType::Pointer(BtfTypeId(3))));
    assert_eq!(module.get(BtfTypeId(1)), Some(BtfType::Number { name: Some("int"), size: 4 }));
    assert_eq!([module.declared("pid"), module.declared("wake")], [None, None]);
    assert_eq!(example().declared("wake"), Some(BtfTypeId(5)));
}

#[test]
fn the_running_kernel_agrees_with_its_own_interface() -> Result<()> {
    use std::mem::offset_of;

    use fsprof_tests::{Unavailable, need};
    use perf_event_open_sys::bindings::perf_event_attr;

    let btf = need!(Btf::running().map_err(|error| Unavailable::Required(error.to_string())));
    let offset = |member| btf.offset_of("perf_event_attr", member).map(|it| it as usize);
    assert_eq!(offset("sample_type"), Some(offset_of!(perf_event_attr, sample_type)));
    assert_eq!(offset("sample_freq"), Some(offset_of!(perf_event_attr, config) + 8));
    assert!(btf.declared("schedule").is_some());
    Ok(())
}

proptest! {
    #[test]
    fn damaged_input_is_refused_or_read_safely(changes: Vec<(prop::sample::Index, u8)>) {
        let mut bytes = encode(TYPES, STRINGS);
        for (place, byte) in changes.into_iter().take(4) {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok(btf) = Btf::parse(&bytes, None) {
            prop_assert!(btf.records().all(|(id, _)| btf.get(id).is_some()));
            prop_assert!(btf.declared("absent").is_none());
        }
    }
}
