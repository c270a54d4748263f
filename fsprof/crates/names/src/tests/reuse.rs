//! A type that one access shows names another only if both are to one object.

use std::sync::Arc;

use anyhow::{Context, Result};
use fsprof_profile::{Access, Address, Line, Profile, Site, Thread, Verdict};
use fsprof_tests::{Workload, need};

use super::Program;

const LINE: u64 = 0x9000;
const ALWAYS: u32 = u32::MAX;

/// A function of `shapes.c` with one store, its thread, and the steps in which that is seen.
type Store = (&'static str, usize, u32);

/// The type of the last of these stores, which all go to the second word of one line.
fn last_type(program: &Program, verdict: Verdict, stores: &[Store]) -> Result<Option<String>> {
    let mut profile = Profile { threads: vec![Thread::default(); 2], ..Profile::default() };
    profile.run.line_size = 64;
    let mut line = Line { address: Address(LINE), verdict, ..Line::default() };
    for (site, &(function, thread, steps)) in stores.iter().enumerate() {
        let (code, probes) = (program.symbol(function)?, program.probes());
        let mut inside = probes.iter().filter(|it| code.contains(&it.address));
        let store = inside.find(|it| it.operands.iter().any(|operand| operand.usage.writes()));
        let address = Address(store.context("no store")?.address);
        profile.sites.push(Site { module: Some(0), address, ..Site::default() });
        line.accesses.push(Access {
            address: Address(LINE + 8),
            offset: 8,
            size: Some(8),
            writes: 100,
            thread,
            site,
            steps,
            ..Access::default()
        });
    }
    profile.lines.push(line);
    crate::name(&mut profile, &[Some(Arc::clone(&program.image))]);
    Ok(profile.lines[0].accesses.pop().and_then(|access| access.name.type_name))
}

#[test]
fn a_type_does_not_outlive_its_object() -> Result<()> {
    use Verdict::{Private, TakesTurns, TrueSharing};
    let program = Program::open(&need!(Workload::new("names/shapes.c").flags(["-O2"]).build()))?;
    let (slot, untyped) = (("probe_thread", 0, ALWAYS), ("probe_untyped", 1, ALWAYS));
    let (link, freed) = (("probe_link", 0, ALWAYS), ("probe_free", 0, ALWAYS));
    let second = ("probe_second", 1, ALWAYS);
    let cases: [(_, _, &[Store], _); 12] = [
        (
            "a later element",
            TrueSharing,
            &[("probe_first", 0, ALWAYS), second],
            Some("struct slot"),
        ),
        ("a later element alone", TrueSharing, &[second], None),
        ("where another type is", TrueSharing, &[link, second], Some("struct node")),
        ("at the same time", TrueSharing, &[slot, untyped], Some("struct slot")),
        ("by one thread", Private, &[slot, ("probe_untyped", 0, ALWAYS)], Some("struct slot")),
        ("in turns", TakesTurns, &[slot, untyped], None),
        ("later", TrueSharing, &[("probe_thread", 0, 0xf), ("probe_untyped", 1, 0xf0)], None),
        ("from an allocator", TrueSharing, &[freed, untyped], None),
        ("past an allocator", TrueSharing, &[slot, freed, untyped], None),
        ("beside another type", TrueSharing, &[slot, link, untyped], None),
        ("a number", TrueSharing, &[slot, ("probe_number", 1, ALWAYS)], Some("struct slot")),
        ("no pointer", TrueSharing, &[link, ("probe_number", 1, ALWAYS)], Some("long int")),
    ];
    for (case, verdict, stores, wanted) in cases {
        assert_eq!(last_type(&program, verdict, stores)?.as_deref(), wanted, "{case}");
    }
    Ok(())
}
