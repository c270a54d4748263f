use fsprof_common::recipe::{RegisterFile, Registers, TargetMemory, slot};
use fsprof_common::sighting::{Role, Sighting, Task};

use crate::instructions::Architecture;
use crate::instructions::function::DecodedFunction;
use crate::instructions::recipe::{SampleContext, for_timer, for_trap};

const SP: usize = 31;
const KERNEL: u64 = 0xffff_8000_0800_0000;

#[derive(Default)]
struct Sample {
    code: &'static [u32],
    position: usize,
    registers: &'static [(usize, u64)],
    memory: &'static [(u64, u64)],
    /// Where the image is linked, and how far from there it is loaded.
    base: u64,
    bias: u64,
    is_trap: bool,
}

impl TargetMemory for Sample {
    fn read(&self, address: u64, _: u8) -> Option<u64> {
        self.memory.iter().find(|&&(at, _)| at == address).map(|&(_, value)| value)
    }
}

impl Sample {
    fn sightings(&self) -> Vec<Sighting> {
        let bytes: Vec<u8> = self.code.iter().flat_map(|word| word.to_le_bytes()).collect();
        // The third instruction starts a new page.
        let function =
            DecodedFunction::decode(Architecture::Aarch64, &bytes, self.base + 0xff8, |_, _| None);
        let link = function.architecture.link(&function, self.position);
        let context = SampleContext {
            function: &function,
            position: self.position,
            link,
            has_frame_pointer: false,
            probe: None,
        };
        let recipe = if self.is_trap { for_trap(&context) } else { for_timer(&context) };

        let mut registers: Registers = [0; _];
        registers[usize::from(slot::IP)] = context.ip() + self.bias;
        for &(register, value) in self.registers {
            registers[register] = value;
        }
        let mut file = RegisterFile::new(&registers);
        file.run(&recipe, self);
        let sighting = |operand| file.sighting(&recipe, operand, Task::default());
        recipe.operands().iter().filter_map(sighting).collect()
    }

    fn addresses(&self) -> Vec<(Role, u64)> {
        self.sightings().iter().map(|it| (it.role, it.address)).collect()
    }
}

#[test]
fn a_page_of_the_image_moves_with_it() {
    // nop; adrp x0, #8192; ldr x0, [x0, #24]; ret
    let code = &[0xd503_201f, 0xd000_0000, 0xf940_0c00, 0xd65f_03c0];
    let sample = Sample { code, position: 3, bias: 0xaaaa_0000_5000, ..Sample::default() };
    assert_eq!(sample.addresses(), [(Role::Blamed, 0xaaaa_0000_7018)]);
}

#[test]
fn write_back_is_undone_and_a_trap_comes_before_it() {
    // ldr x2, [x0], #8; str x2, [x1, #16]!; ret
    let code = &[0xf840_8402, 0xf801_0c22, 0xd65f_03c0];
    let registers = &[(0, 0x5008), (1, 0x6000)];
    let sample = Sample { code, position: 1, registers, ..Sample::default() };
    assert_eq!(sample.addresses(), [(Role::Blamed, 0x5000), (Role::Bystander, 0x6010)]);
    assert_eq!(Sample { is_trap: true, ..sample }.addresses(), [(Role::Blamed, 0x6010)]);
}

#[test]
fn the_second_of_a_pair_is_read_again_and_tags_are_dropped() {
    // ldp x1, x0, [x2]; ldr x0, [x0, #8]; ret
    let code = &[0xa940_0041, 0xf940_0400, 0xd65f_03c0];
    let (registers, memory) = (&[(2, 0x0b00_0000_0000_7000)], &[(0x7008, 0xf300_0000_0000_5000)]);
    let sample = Sample { code, position: 2, registers, memory, ..Sample::default() };
    assert_eq!(sample.addresses(), [(Role::Blamed, 0x5008), (Role::Bystander, 0x7000)]);
}

#[test]
fn an_atomic_helper_has_its_caller_in_the_link_register() {
    // ldaxr x0, [x1]; add x17, x0, x16; stlxr w15, x17, [x1]; cbnz w15, #-12; ret
    let code = &[0xc85f_fc20, 0x8b10_0011, 0xc80f_fc31, 0x35ff_ffaf, 0xd65f_03c0];
    let registers = &[(1, 0x5000), (30, 0x40_0abc)];
    for position in [1, 3, 4] {
        let first = Sample { code, position, registers, ..Sample::default() }.sightings()[0];
        assert_eq!((first.role, first.address, first.caller), (Role::Blamed, 0x5000, 0x40_0abc));
    }
}

#[test]
fn a_signed_return_address_is_stripped_in_either_half() {
    // paciasp; stp x29, x30, [sp, #-16]!; mov x29, sp; ldr x1, [x0]; ret
    let code = &[0xd503_233f, 0xa9bf_7bfd, 0x9100_03fd, 0xf940_0001, 0xd65f_03c0];
    let registers = &[(0, 0xffff_0000_1234_5000), (29, 0x7000), (SP, 0x7000)];
    let memory = &[(0x7008, 0x5a2b_8000_0800_0abc)];
    for (base, caller) in [(0, 0x8000_0800_0abc), (KERNEL, KERNEL + 0xabc)] {
        let sample = Sample { code, position: 4, registers, memory, base, ..Sample::default() };
        let first = sample.sightings()[0];
        assert_eq!((first.address, first.caller), (0xffff_0000_1234_5000, caller));
    }
}

#[test]
fn a_thread_local_needs_the_thread_pointer() {
    // mrs x0, tpidr_el0; ldr x0, [x0, #16]; ret
    let code = &[0xd53b_d040, 0xf940_0800, 0xd65f_03c0];
    let registers = &[(slot::THREAD as usize, 0x9000)];
    let sample = Sample { code, position: 2, registers, ..Sample::default() };
    assert_eq!(sample.addresses(), [(Role::Blamed, 0x9010)]);
    assert_eq!(Sample { registers: &[], ..sample }.addresses(), [(Role::NoAddress, 0)]);
}
