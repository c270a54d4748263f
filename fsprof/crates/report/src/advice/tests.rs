//! The advice for each shape of problem, in each language.

use std::fmt::Write;

use fsprof_profile::{
    Access, Array, Expression, Language, LayoutKind, Library, Profile, Verdict, Written,
};

use crate::Filter;
use crate::fixture::{Fixture, Object};

fn advice(profile: &Profile) -> String {
    let report = crate::fixture::report(profile, &Filter::default());
    let advice = report.findings[0].advice.as_ref().unwrap();
    let (remedy, added, place) = (advice.remedy, advice.bytes_added, &advice.declaration);
    let mut text = format!(
        "{remedy:?}, adds {added:?}, at {place:?}\n{}\n{}\n",
        advice.diagnosis, advice.summary
    );
    advice.code.iter().for_each(|line| writeln!(text, "    {line}").unwrap());
    if let Some(shape) = &advice.proposed {
        let members: Vec<_> = shape.members.iter().map(|it| (&it.name, it.offset)).collect();
        writeln!(text, "then {} bytes: {members:?}", shape.size).unwrap();
    }
    text
}

fn in_each_language(fill: impl Fn(&mut Fixture)) -> String {
    let section = |language| {
        let mut fixture = Fixture::new(language);
        fill(&mut fixture);
        format!("[{language:?}] {}", advice(&fixture.profile))
    };
    [Language::C, Language::Cpp, Language::Rust, Language::Go].map(section).join("\n")
}

/// Two threads write at these offsets of `object`.
fn race(fixture: &mut Fixture, object: Object, [first, second]: [u64; 2]) {
    fixture.write("a", object, first);
    fixture.write("b", object, second);
}

fn forget_index(access: &mut Access, path: &str, first_offset: u64) {
    let name = &mut access.name;
    (name.type_offset, name.first_offset) = (None, Some(first_offset));
    (name.field, name.folded_field) = (Some(path.into()), Some(path.into()));
}

/// Makes a member an array of `length` values of the type `element`.
fn nest(
    fixture: &mut Fixture,
    (outer, member): (usize, usize),
    element: usize,
    length: Option<u64>,
) {
    let (name, stride) =
        (fixture.profile.layouts[element].name.clone(), fixture.profile.layouts[element].size);
    let member = &mut fixture.profile.layouts[outer].members[member];
    (member.layout, member.type_name) = (Some(element), name);
    member.array = length.map(|length| Array { stride, length: Some(length) });
}

#[track_caller]
fn assert_advises(fixture: &Fixture, wanted: &str) {
    let advice = advice(&fixture.profile);
    assert!(advice.contains(wanted), "{advice}");
}

#[test]
fn a_write_that_clears_both_fields_does_not_keep_them_together() {
    let mut fixture = Fixture::new(Language::C);
    let pair = fixture.layout("pair", &[("left", 8), ("right", 8)]);
    let object = Object::global("pair", 0x9000, pair);
    race(&mut fixture, object, [0, 8]);
    let clearing = fixture.write("b", object, 0);
    (clearing.size, clearing.weight, clearing.samples) = (Some(16), 0, 1);
    assert_advises(&fixture, r#"("right", 64)"#);
}

#[test]
fn fields_get_a_new_line() {
    insta::assert_snapshot!(in_each_language(|fixture| {
        let ring = fixture.layout("ring", &[("head", 8), ("tail", 8), ("mask", 8)]);
        race(fixture, Object::heap(0x9010, ring), [0, 8]);
    }));
}

#[test]
fn tasks_that_move_between_threads_own_whole_objects() {
    let mut fixture = Fixture::new(Language::Go);
    let stats = fixture.layout("stats", &[("count", 8), ("largest", 8), ("last", 8)]);
    let early = 0xffff;
    for (address, steps) in [(0x9000, early), (0x9018, !early)] {
        for (thread, steps) in [("a", steps), ("b", !steps)] {
            fixture.write(thread, Object::heap(address, stats), 0).steps = steps;
            fixture.read(thread, Object::heap(address, stats), 8).steps = steps;
        }
    }
    assert_advises(&fixture, "Give each stats cache lines of its own");
    assert_advises(&fixture, "They are different objects, 24 bytes apart.");
}

#[test]
fn a_written_field_leaves_an_array_that_is_scanned() {
    let mut fixture = Fixture::new(Language::C);
    let slot = fixture.layout("slot", &[("id", 8), ("seen", 8)]);
    let slots = Object::global("slots", 0x4000, slot).times(4);
    for (thread, own) in [("a", 8), ("b", 40)] {
        fixture.write(thread, slots, own);
        (0..4).for_each(|element| _ = fixture.read(thread, slots, 16 * element));
    }
    assert_advises(&fixture, "Move seen out of slot");
}

#[test]
fn a_plugin_without_names_is_not_taken_for_a_lock() {
    let is_parted = |path: &str| {
        let mut fixture = Fixture::new(Language::C);
        fixture.profile.modules[0].path = path.into();
        fixture.write("a", Object { address: 0x9000, ..Object::default() }, 0);
        fixture.read("b", Object { address: 0x9000, ..Object::default() }, 8);
        let accesses = crate::fixture::judged(&fixture.profile).lines.remove(0).accesses;
        accesses[0].part != accesses[1].part
    };
    assert_eq!(["/opt/plugin.so", "/lib/libc.so.6"].map(is_parted), [true, false]);
}

#[test]
fn fields_move_if_that_is_free() {
    insta::assert_snapshot!(in_each_language(|fixture| {
        let table =
            fixture.layout("table", &[("mask", 8), ("hits", 8), ("name", 112), ("misses", 8)]);
        let table = Object::heap(0x9000, table);
        fixture.read("a", table, 0);
        fixture.write("b", table, 8);
        fixture.write("b", table, 128);
        fixture.profile.lines[1].verdict = Verdict::Private;
    }));
}

#[test]
fn fields_do_not_move_next_to_another_thread() {
    let mut fixture = Fixture::new(Language::C);
    let fields = [("mask", 8), ("hits", 8), ("name", 48), ("seed", 8), ("title", 56)];
    let layout = fixture.layout("table", &fields);
    fixture.profile.layouts[layout].alignment = 64;
    let table = Object::heap(0x9000, layout);
    race(&mut fixture, table, [0, 8]);
    fixture.write("c", table, 64);
    fixture.profile.lines[1].verdict = Verdict::Private;
    assert!(advice(&fixture.profile).starts_with("Split"));
}

#[test]
fn elements_are_padded() {
    insta::assert_snapshot!(in_each_language(|fixture| {
        let stats = fixture.layout("stats", &[("requests", 8), ("bytes", 8)]);
        race(fixture, Object::global("workers", 0x4000, stats).times(8), [0, 16]);
    }));
}

#[test]
fn numbers_are_wrapped() {
    insta::assert_snapshot!(in_each_language(|fixture| {
        let number = fixture.layout("u64", &[]);
        race(fixture, Object::global("counts", 0x4000, number).times(8), [0, 8]);
    }));
}

#[test]
fn elements_of_a_whole_line_are_only_aligned() {
    insta::assert_snapshot!(in_each_language(|fixture| {
        let sums = fixture.layout("sums", &[("first", 8), ("middle", 48), ("last", 8)]);
        race(fixture, Object::heap(0x9010, sums).times(2), [56, 64]);
    }));
}

#[test]
fn neighbouring_globals_are_aligned() {
    insta::assert_snapshot!(in_each_language(|fixture| {
        let number = fixture.layout("u64", &[]);
        fixture.write("a", Object::global("hits", 0x4000, number), 0);
        fixture.read("b", Object::global("limit", 0x4008, number), 0);
    }));
}

#[test]
fn all_globals_that_change_hands_are_aligned() {
    let mut fixture = Fixture::new(Language::C);
    let number = fixture.layout("u64", &[]);
    for (name, address) in [("hits", 0x4000), ("misses", 0x4008), ("drops", 0x4010)] {
        let early = 0xffff_u32.rotate_left(u32::try_from(address % 64).unwrap());
        fixture.write("a", Object::global(name, address, number), 0).steps = early;
        fixture.write("b", Object::global(name, address, number), 0).steps = !early;
    }
    assert_advises(&fixture, "Align hits, misses and drops to 64 bytes.");
    // Left alone, it would stay in the line of the last.
    fixture.read("c", Object::global("limit", 0x4018, number), 0);
    assert_advises(&fixture, "Align hits, misses, drops and limit to 64 bytes.");
}

#[test]
fn neighbouring_allocations_are_aligned() {
    insta::assert_snapshot!(in_each_language(|fixture| {
        let job = fixture.layout("job", &[("done", 8), ("failed", 8)]);
        fixture.write("a", Object::heap(0x9000, job), 0);
        fixture.write("b", Object::heap(0x9020, job), 0);
    }));
}

#[test]
fn an_array_inside_a_struct_is_found_even_without_its_index() {
    let mut fixture = Fixture::new(Language::C);
    let shard = fixture.layout("struct shard", &[("count", 8), ("sum", 8)]);
    let map = fixture.layout("struct map", &[("seed", 8), ("shards", 32)]);
    let shards = &mut fixture.profile.layouts[map].members[1];
    (shards.layout, shards.type_name) = (Some(shard), "struct shard".into());
    shards.array = Some(Array { stride: 16, length: Some(2) });
    race(&mut fixture, Object::global("map", 0x4000, map), [8, 24]);
    let known = advice(&fixture.profile);
    for access in &mut fixture.profile.lines[0].accesses {
        forget_index(access, "shards[].count", 8);
    }
    for advice in [known, advice(&fixture.profile)] {
        assert!(advice.contains("Pad each element of shards from 16 to 64 bytes."), "{advice}");
    }
}

#[test]
fn rows_of_numbers_are_rounded_up_and_not_padded() {
    let mut fixture = Fixture::new(Language::C);
    let rows = Object::global("rows", 0x4000, fixture.layout("u64", &[])).times(4);
    race(&mut fixture, rows, [0, 16]);
    race(&mut fixture, rows, [8, 24]);
    assert!(advice(&fixture.profile).starts_with("Partition"));
}

#[test]
fn true_sharing_gets_no_padding() {
    let cure = |type_name, second_writes| {
        let mut fixture = Fixture::new(Language::C);
        let shared = Object::global("shared", 0x4000, fixture.layout(type_name, &[]));
        fixture.write("a", shared, 0).atomic = true;
        fixture.read("b", shared, 0).writes = second_writes;
        fixture.profile.lines[0].verdict = Verdict::TrueSharing;
        for site in &mut fixture.profile.sites {
            site.instruction = Some("lock inc qword ptr [rdi]".into());
        }
        advice(&fixture.profile)
    };
    insta::assert_snapshot!(
        [cure("pthread_mutex_t", 1), cure("block_count", 1), cure("u64", 0)].join("\n")
    );
}

#[test]
fn atomics_that_are_sampled_as_loads_still_clash() {
    let mut fixture = Fixture::new(Language::C);
    let ring = Object::heap(0x9000, fixture.layout("ring", &[("head", 8), ("tail", 8)]));
    fixture.read("a", ring, 0).atomic = true;
    fixture.read("b", ring, 8).atomic = true;
    let advice = advice(&fixture.profile);
    assert!(advice.contains("new cache line at tail"), "{advice}");
}

#[test]
fn a_lock_is_known_by_the_caller_of_an_out_of_line_atomic() {
    let mut fixture = Fixture::new(Language::C);
    let word = Object::heap(0x9000, fixture.layout("int", &[]));
    let [helper, caller] =
        ["__aarch64_cas4_acq", "pthread_mutex_lock"].map(|it| fixture.site(it, 0));
    for thread in ["a", "b"] {
        let access = fixture.write(thread, word, 0);
        (access.atomic, access.site, access.caller) = (true, helper, Some(caller));
    }
    fixture.profile.lines[0].verdict = Verdict::TrueSharing;
    let advice = advice(&fixture.profile);
    assert!(advice.contains("Take the lock less often"), "{advice}");
}

#[test]
fn a_lock_free_structure_has_no_lock_to_take_less_often() {
    for name in [
        "LockFreeQueue",
        "struct lock_free_stack",
        "lockless_ring",
        "_Sp_counted_base<(_Lock_policy)2>",
        "OnceLock<u8>",
    ] {
        let mut fixture = Fixture::new(Language::C);
        let shared = Object::global("shared", 0x4000, fixture.layout(name, &[]));
        race(&mut fixture, shared, [0, 0]);
        fixture.profile.lines[0].verdict = Verdict::TrueSharing;
        let advice = advice(&fixture.profile);
        assert!(!advice.contains("the lock"), "{advice}");
    }
}

#[test]
fn advice_on_true_sharing_fits_what_is_shared() {
    for (name, length, wanted) in [
        ("std::barrier<>", None, "between barriers"),
        ("struct channel_stats", None, "Only writing it less often"),
        ("pthread_rwlock_t", None, "Even readers"),
        ("pthread_mutex_t", None, "split the data into shards"),
        ("pthread_mutex_t", Some(1024), "already many of these locks"),
        ("_Atomic_word", None, "reference count"),
        ("hchan<int>", None, "several items"),
        ("struct thing", None, "Only writing it less often"),
    ] {
        let mut fixture = Fixture::new(Language::C);
        let shared = Object::global("shared", 0x4000, fixture.layout(name, &[]));
        race(&mut fixture, Object { length, ..shared }, [0, 0]);
        fixture.profile.lines[0].verdict = Verdict::TrueSharing;
        let advice = advice(&fixture.profile);
        assert!(advice.contains(wanted), "{advice}");
    }
}

#[test]
fn a_dependency_is_wrapped_where_the_user_holds_it_and_else_named() {
    let library = Library { name: Some("shards".into()), version: Some("5.5.3".into()) };
    for (placed_by, wanted) in
        [(None, "CachePadded<Lock>"), (Some(library.clone()), "The fix lies in shards 5.5.3")]
    {
        let mut fixture = Fixture::new(Language::Rust);
        let layout = fixture.layout("shards::Lock", &[("state", 8)]);
        fixture.profile.layouts[layout].library = Some(library.clone());
        race(&mut fixture, Object::heap(0x9000, layout).times(8), [0, 8]);
        for access in &mut fixture.profile.lines[0].accesses {
            let (object, text, placed_by) = ("map".into(), "map".into(), placed_by.clone());
            access.name.expression =
                Some(Expression { object, text, placed_by, ..Expression::default() });
        }
        let advice = advice(&fixture.profile);
        assert!(advice.contains(wanted) && !advice.contains("repr(align"), "{advice}");
    }
}

#[test]
fn the_fields_of_a_library_type_are_left_alone() {
    let mut fixture = Fixture::new(Language::Cpp);
    let pair = fixture.layout("std::pair<long, long>", &[("first", 8), ("second", 8)]);
    race(&mut fixture, Object::heap(0x9000, pair), [0, 8]);
    let advice = advice(&fixture.profile);
    assert!(advice.contains("belongs to a library") && !advice.contains("alignas"), "{advice}");
}

#[test]
fn tuples_and_generics_keep_their_rust_syntax() {
    let advise = |second| {
        let mut fixture = Fixture::new(Language::Rust);
        let pair = fixture.layout("app::Pair<u64>", &[("0", 8), ("1", 8)]);
        race(&mut fixture, Object::heap(0x9000, pair).times(2), [0, second]);
        advice(&fixture.profile)
    };
    let (fields, elements) = (advise(8), advise(16));
    assert!(fields.contains("Wrap field 1 in"), "{fields}");
    assert!(fields.contains("\n    CachePadded<u64>,\n"), "{fields}");
    assert!(elements.contains("#[repr(align(64))] struct Pair<…>(…);"), "{elements}");
}

#[test]
fn an_array_is_declared_with_all_its_ranks() {
    let advice = in_each_language(|fixture| {
        let number = fixture.layout("u64", &[]);
        fixture.read("b", Object::global("limit", 0x4030, number), 0);
        let access = fixture.write("a", Object::global("grid", 0x4000, number).times(6), 40);
        access.name.variable.as_mut().unwrap().written =
            Some(Written { type_name: "u64".into(), lengths: vec![Some(2), Some(3)] });
    });
    for wanted in ["_Alignas(64) u64 grid[2][3];", "CachePadded<[[u64; 3]; 2]>", "value [2][3]u64;"]
    {
        assert!(advice.contains(wanted), "{advice}");
    }
}

#[test]
fn fields_are_found_in_the_member_of_a_union_that_the_code_uses() {
    let advise = |language, paths: [&str; 2]| {
        let mut fixture = Fixture::new(language);
        let idle = fixture.layout("Idle", &[("polls", 8), ("naps", 8)]);
        let busy = fixture.layout("Busy", &[("head", 8), ("tail", 8)]);
        let state = fixture.layout("State", &[("Idle", 16), ("Busy", 16)]);
        let union = &mut fixture.profile.layouts[state];
        (union.kind, union.size) = (LayoutKind::Union, 16);
        for (member, layout) in union.members.iter_mut().zip([idle, busy]) {
            (member.offset, member.array, member.layout) = (0, None, Some(layout));
        }
        race(&mut fixture, Object::heap(0x9000, state), [0, 8]);
        for (access, path) in fixture.profile.lines[0].accesses.iter_mut().zip(paths) {
            access.name.field = Some(path.into());
        }
        advice(&fixture.profile)
    };
    let known = ["Busy.head", "Busy.tail"];
    assert!(advise(Language::C, known).contains("_Alignas(64) u64 tail;"));
    assert!(advise(Language::Rust, known).contains("tail: CachePadded<u64>,"));
    assert!(!advise(Language::C, ["{Idle|Busy}"; 2]).contains("_Alignas"));
}

#[test]
fn what_is_used_in_another_phase_is_not_blamed() {
    let mut fixture = Fixture::new(Language::C);
    let ring = Object::heap(0x9000, fixture.layout("ring", &[("head", 8), ("tail", 8)]));
    let table = Object::heap(0x9020, fixture.layout("table", &[("sum", 8)]));
    fixture.write("a", ring, 0).steps = 0xffff_8000;
    fixture.write("b", ring, 8).steps = 0xffff_8000;
    let early = fixture.write("setup", table, 0);
    (early.steps, early.weight) = (0xffff, 3 * early.weight);

    let advice = advice(&fixture.profile);
    assert!(advice.contains("new cache line at tail") && !advice.contains("setup"), "{advice}");
    let report = crate::fixture::report(&fixture.profile, &Filter::default());
    assert_eq!(report.findings[0].subject.type_name, Some("ring"));
}

#[test]
fn a_last_array_runs_past_its_struct() {
    for (length, offsets, wanted) in [
        (None, [0, 24], "_Alignas(64) u64 data[];"),
        (Some(1), [0, 24], "_Alignas(64) u64 data[1];"),
        (Some(1), [24, 32], "Pad each element of data"),
    ] {
        let mut fixture = Fixture::new(Language::C);
        let flex = fixture.layout("flex", &[("len", 8), ("data", 8), ("rest", 24)]);
        race(&mut fixture, Object::heap(0x9000, flex), offsets);
        let (flex, size) = (&mut fixture.profile.layouts[flex], 8 * length.unwrap_or(0));
        flex.members.pop();
        (flex.size, flex.members[1].size) = (8 + size, size);
        flex.members[1].array = Some(Array { stride: 8, length });
        assert_advises(&fixture, wanted);
    }
}

#[test]
fn nothing_moves_behind_an_open_end() {
    let mut fixture = Fixture::new(Language::C);
    let ring = fixture.layout("ring", &[("head", 8), ("tail", 8), ("config", 64), ("data", 1)]);
    fixture.profile.layouts[ring].members[3].array = Some(Array { stride: 1, length: Some(1) });
    race(&mut fixture, Object::heap(0x9000, ring), [0, 8]);
    assert_advises(&fixture, "to just after config");
}

#[test]
fn nothing_moves_beside_the_next_element() {
    let mut fixture = Fixture::new(Language::C);
    let queue = fixture.layout("queue", &[("head", 8), ("tail", 8), ("buffer", 112)]);
    race(&mut fixture, Object::global("queues", 0x4000, queue).times(4), [0, 8]);
    assert_advises(&fixture, "Split");
}

#[test]
fn fields_that_clash_in_every_element_are_parted() {
    for (language, wanted) in
        [(Language::C, "_Alignas(64) u64 out;"), (Language::Go, "to 144 bytes")]
    {
        let mut fixture = Fixture::new(language);
        let pair = fixture.layout("pair", &[("in", 8), ("out", 8)]);
        for start in [0, 16, 32, 48] {
            race(&mut fixture, Object::global("pairs", 0x4000, pair).times(4), [start, start + 8]);
        }
        assert_advises(&fixture, wanted);
    }
}

#[test]
fn unknown_indexes_do_not_hide_different_fields() {
    let mut fixture = Fixture::new(Language::C);
    let pair = fixture.layout("pair", &[("in", 8), ("out", 8)]);
    let table = fixture.layout("table", &[("rx", 32), ("tx", 32)]);
    nest(&mut fixture, (table, 0), pair, Some(2));
    nest(&mut fixture, (table, 1), pair, Some(2));
    for (offset, path, first, wanted) in
        [(24, "rx[].out", 8, "at out."), (32, "tx[].in", 32, "at tx.")]
    {
        fixture.profile.lines.clear();
        forget_index(fixture.write("a", Object::heap(0x9000, table), 16), "rx[].in", 0);
        forget_index(fixture.write("b", Object::heap(0x9000, table), offset), path, first);
        assert_advises(&fixture, wanted);
    }
}

#[test]
fn a_lock_that_is_named_alone_belongs_to_its_shard() {
    let mut fixture = Fixture::new(Language::Cpp);
    let lock = fixture.layout("pthread_mutex_t", &[("word", 8)]);
    (fixture.profile.layouts[lock].language, fixture.profile.layouts[lock].wrapper) =
        (Language::C, true);
    let shard = fixture.layout("Shard", &[("lock", 8), ("count", 8)]);
    let map = fixture.layout("Map", &[("shards", 64)]);
    nest(&mut fixture, (map, 0), shard, Some(4));
    fixture.write("a", Object::heap(0x9000, lock), 0);
    forget_index(fixture.write("b", Object::heap(0x9000, map), 24), "shards[].count", 8);
    assert_advises(&fixture, "struct alignas(64) Shard");
}

#[test]
fn a_pointer_into_an_array_on_the_stack_is_to_its_element() {
    let mut fixture = Fixture::new(Language::C);
    let slot = fixture.layout("slot", &[("count", 8), ("sum", 8)]);
    fixture.write("a", Object::heap(0x9000, slot), 0);
    let owner = fixture.write("b", Object::global("slots", 0x9000, slot).times(2), 16);
    owner.region = fsprof_profile::Region::Unknown;
    assert_advises(&fixture, "Pad each element of slots from 16 to 64 bytes.\n");
}

#[test]
fn the_content_of_an_arc_is_aligned_away_from_its_counts() {
    let mut fixture = Fixture::new(Language::Rust);
    let stats = fixture.layout("app::Stats", &[("hits", 8)]);
    let arc = fixture.layout("alloc::sync::ArcInner<app::Stats>", &[("strong", 8), ("data", 8)]);
    nest(&mut fixture, (arc, 1), stats, None);
    race(&mut fixture, Object::heap(0x9000, arc), [0, 8]);
    assert_advises(&fixture, "#[repr(align(64))] struct Stats");
}
