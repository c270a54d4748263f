//! Where the return address is in code without call frame information: the kernel, and assembly
//! such as Rust's out-of-line atomics.

use rustc_hash::FxHashSet;

use super::{FRAME_POINTER, LINK_REGISTER, STACK_POINTER};
use crate::instructions::function::DecodedFunction;
use crate::instructions::instruction::{
    Base, Effect, Expr, Flow, Instruction, MemorySlice, Reg, Sum,
};
use crate::instructions::recipe::ReturnSlot;

/// Goes back to the entry, or to where a frame record was set up or taken down. Any one way back
/// will do, since all must agree. `function` must start at its entry.
pub(crate) fn link(function: &DecodedFunction, position: usize) -> Option<ReturnSlot> {
    let mut open = vec![(position, true)];
    let mut seen = FxHashSet::default();
    while let Some((after, is_intact)) = open.pop() {
        if after == 0 {
            return is_intact.then_some(ReturnSlot::In(LINK_REGISTER));
        }
        for at in function.predecessors(after).into_iter().flatten().filter(|&at| seen.insert(at)) {
            let it = &function.instructions[at];
            match (it.value_of(FRAME_POINTER), it.value_of(LINK_REGISTER)) {
                (
                    Some(Expr::Load(MemorySlice::LowHalf)),
                    Some(Expr::Load(MemorySlice::HighHalf)),
                ) => {
                    return is_intact.then_some(ReturnSlot::In(LINK_REGISTER));
                }
                (Some(Expr::Sum(sum)), _) if sum.base == Base::Reg(STACK_POINTER) => {
                    let has_record = function.instructions[..at].iter().any(stores_record);
                    return has_record
                        .then_some(ReturnSlot::InMemory(Sum::offset(FRAME_POINTER, 8)));
                }
                (Some(_), _) => return None,
                (None, written) => {
                    // A system call keeps x30, but looks like a call through a pointer.
                    let spoils = written.is_some() || matches!(it.flow, Flow::Call(_));
                    open.push((at, is_intact && !spoils));
                }
            }
        }
    }
    None
}

fn stores_record(instruction: &Instruction) -> bool {
    let store = |to, reg: Reg| Effect::Store { to, value: Some(Sum::offset(reg, 0)) };
    let record =
        [store(MemorySlice::LowHalf, FRAME_POINTER), store(MemorySlice::HighHalf, LINK_REGISTER)];
    instruction.effects.starts_with(&record)
}
