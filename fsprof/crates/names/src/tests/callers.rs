//! What a caller's code adds to the name of an access in the function that it calls.

use std::sync::Arc;

use anyhow::{Context, Result};
use fsprof_binary::instructions::instruction::{Flow, Instruction};
use fsprof_profile::{Access, Address, Line, Profile, Site};
use fsprof_tests::{Workload, need};

use super::Program;

#[test]
fn a_folded_function_takes_the_type_of_its_caller() -> Result<()> {
    let program = Program::open(&need!(Workload::new("names/shapes.c").flags(["-O2"]).build()))?;
    let find = |function, is_it: fn(&Instruction) -> bool| {
        let code = program.symbol(function)?;
        let mut probes = program.probes().into_iter();
        probes.find(|it| code.contains(&it.address) && is_it(it)).context("no such instruction")
    };
    let store = find("probe_link", |it| it.operands.iter().any(|operand| operand.usage.writes()))?;
    let call = find("probe_folded", |it| matches!(it.flow, Flow::Call(_)))?;
    let site = |address| Site { module: Some(0), address: Address(address), ..Site::default() };
    for (caller, wanted) in [(None, "owner"), (Some(1), "bytes")] {
        let access = Access { size: Some(8), writes: 1, caller, ..Access::default() };
        let mut profile = Profile {
            sites: vec![site(store.address), site(call.end() - 1)],
            lines: vec![Line { accesses: vec![access], ..Line::default() }],
            ..Profile::default()
        };
        crate::name(&mut profile, &[Some(Arc::clone(&program.image))]);
        assert_eq!(profile.lines[0].accesses[0].name.field.as_deref(), Some(wanted));
    }
    Ok(())
}
