mod aarch64;

use std::collections::HashMap;

use fsprof_common::recipe::{RegisterFile, Registers, TargetMemory, slot};
use fsprof_common::sighting::{Role, Task};

use super::{ReturnSlot, SampleContext, for_timer, for_trap};
use crate::instructions::Architecture;
use crate::instructions::function::DecodedFunction;
use crate::instructions::instruction::{Reg, Sum};

const START: u64 = 0x1000;
const RAX: usize = 0;
const RSI: usize = 4;
const RDI: usize = 5;
const RBP: usize = 6;
const RSP: usize = 7;

#[derive(Default)]
struct Sample {
    /// One instruction each, in hexadecimal.
    code: &'static [&'static str],
    position: usize,
    registers: &'static [(usize, u64)],
    memory: &'static [(u64, u64)],
    is_trap: bool,
}

impl TargetMemory for Sample {
    fn read(&self, address: u64, _: u8) -> Option<u64> {
        self.memory.iter().copied().collect::<HashMap<_, _>>().get(&address).copied()
    }
}

impl Sample {
    fn sightings(&self) -> Vec<(Role, u64)> {
        let digits = self.code.concat();
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        let bytes: Vec<u8> = (0..digits.len()).step_by(2).map(byte).collect();
        let function = DecodedFunction::decode(Architecture::X86_64, &bytes, START, |_, _| None);
        let link = Some(ReturnSlot::InMemory(Sum::offset(Reg(7), 0)));
        let context = SampleContext {
            function: &function,
            position: self.position,
            link,
            has_frame_pointer: true,
            probe: None,
        };
        let recipe = if self.is_trap { for_trap(&context) } else { for_timer(&context) };

        let mut registers: Registers = [0xdead; _];
        registers[usize::from(slot::IP)] = context.ip();
        for &(register, value) in self.registers {
            registers[register] = value;
        }
        let mut file = RegisterFile::new(&registers);
        file.run(&recipe, self);
        let sighting = |operand| file.sighting(&recipe, operand, Task::default());
        recipe.operands().iter().filter_map(sighting).map(|it| (it.role, it.address)).collect()
    }
}

#[test]
fn blames_the_access_before_and_sees_the_one_after() {
    // mov rax,[rdi+8]; add rdi,64; mov [rdi],rax; mov [rip+0x100],rax; ret
    let code = &["488b4708", "4883c740", "488907", "48890500010000", "c3"];
    let sample = Sample { code, position: 2, registers: &[(RDI, 0x5040)], ..Sample::default() };
    let expected = [(Role::Blamed, 0x5008), (Role::Bystander, 0x5040), (Role::Bystander, 0x1112)];
    assert_eq!(sample.sightings(), expected);
}

#[test]
fn reads_a_destroyed_base_again_from_its_stack_slot() {
    // mov rax,[rbp-8]; mov rax,[rax+8]; ret
    let code = &["488b45f8", "488b4008", "c3"];
    let registers = &[(RBP, 0x7008)];
    let sample =
        Sample { code, position: 2, registers, memory: &[(0x7000, 0x5000)], ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::Blamed, 0x5008)]);
    assert_eq!(Sample { memory: &[], ..sample }.sightings(), [(Role::NoAddress, 0)]);
}

#[test]
fn undoes_a_32_bit_increment_in_memory() {
    // mov eax,[rbp-4]; cdqe; mov rax,[rdi+rax*8]; add dword [rbp-4],1; ret
    let code = &["8b45fc", "4898", "488b04c7", "8345fc01", "c3"];
    let registers = &[(RBP, 0x7004), (RDI, 0x5000)];
    let sample =
        Sample { code, position: 4, registers, memory: &[(0x7000, 0)], ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::Blamed, 0x7000), (Role::Bystander, 0x4ff8)]);
}

#[test]
fn a_chased_pointer_has_no_address() {
    // mov rax,[rax+8]; ret
    let sample = Sample { code: &["488b4008", "c3"], position: 1, ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::NoAddress, 0)]);
}

#[test]
fn a_store_that_may_have_been_skipped_is_only_a_suspect() {
    // test eax,eax; je +3; mov [rdi],rax; ret
    let code = &["85c0", "7403", "488907", "c3"];
    let sample = Sample { code, position: 3, registers: &[(RDI, 0x5000)], ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::AfterJoin, 0), (Role::Suspect, 0x5000)]);
    assert_eq!(Sample { is_trap: true, ..sample }.sightings(), [(Role::Blamed, 0x5000)]);
}

#[test]
fn paths_that_agree_share_the_blame() {
    // cmp dword [rdi],0; je +2; inc eax; ret
    let code = &["833f00", "7402", "ffc0", "c3"];
    let sample = Sample { code, position: 3, registers: &[(RDI, 0x5000)], ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::Blamed, 0x5000)]);
}

#[test]
fn a_loop_head_blames_the_loop_and_not_what_came_before() {
    // mov rax,[rsi]; again: cmp dword [rdi],0; je again; ret
    let code = &["488b06", "833f00", "74fb", "c3"];
    let registers = &[(RDI, 0x5000), (RSI, 0x6000)];
    let sample = Sample { code, position: 1, registers, ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::Blamed, 0x5000)]);
}

#[test]
fn the_test_of_a_loop_blames_its_body() {
    // jmp test; body: lock inc dword [rdi]; test: cmp dword [rsi],0; je body; ret
    let code = &["eb03", "f0ff07", "833e00", "74f8", "c3"];
    let registers = &[(RDI, 0x5000), (RSI, 0x6000)];
    let sample = Sample { code, position: 2, registers, ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::Blamed, 0x5000), (Role::Bystander, 0x6000)]);
}

#[test]
fn the_test_of_a_loop_only_suspects_a_body_that_can_end_in_two_ways() {
    // jmp test; next: add rsi,8; test: cmp rsi,rbp; je out; mov rdi,[rsi]; test rdi,rdi; je next;
    // call rdi; jmp next; out: ret
    let code =
        &["eb04", "4883c608", "4839ee", "740c", "488b3e", "4885ff", "74ef", "ffd7", "ebeb", "c3"];
    let sample = Sample { code, position: 2, registers: &[(RSI, 0x5008)], ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::AfterJoin, 0), (Role::Suspect, 0x5000)]);
}

#[test]
fn the_test_of_a_loop_only_suspects_an_access_that_follows_it() {
    // jmp test; next: inc rsi; test: cmp rsi,rbp; jae out; cmp byte [rsi],0; je next; out: ret
    let code = &["eb03", "48ffc6", "4839ee", "7305", "803e00", "74f3", "c3"];
    let sample = Sample { code, position: 2, registers: &[(RSI, 0x5001)], ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::AfterJoin, 0), (Role::Suspect, 0x5000)]);
}

#[test]
fn a_loop_in_registers_is_not_unexplained() {
    // cmp [rdi],eax; je outer; outer: nop; inner: dec eax; jne inner; cmp [rdi],eax; jne outer
    let code = &["3907", "7400", "90", "ffc8", "75fc", "3907", "75f7"];
    let sample = Sample { code, position: 4, ..Sample::default() };
    assert_eq!(sample.sightings()[0], (Role::AfterJoin, 0));
}

#[test]
fn nothing_is_blamed_across_a_call_or_a_pause() {
    for code in [&["488b07", "e800100000", "c3"], &["488b07", "f390", "c3"]] {
        let sample = Sample { code, position: 2, registers: &[(RSP, 0x7000)], ..Sample::default() };
        assert_eq!(sample.sightings()[0], (Role::NoOperand, 0));
    }
}

#[test]
fn a_string_instruction_is_blamed_for_its_next_element_and_then_its_last() {
    // nop; rep stosq; ret
    let registers = &[(RDI, 0x5000), (RAX, 0)];
    let sample =
        Sample { code: &["90", "f348ab", "c3"], position: 1, registers, ..Sample::default() };
    assert_eq!(sample.sightings(), [(Role::Blamed, 0x5000)]);
    assert_eq!(Sample { position: 2, ..sample }.sightings(), [(Role::Blamed, 0x4ff8)]);
}
