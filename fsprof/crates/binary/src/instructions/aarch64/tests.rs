use super::oracle::{Oracle, OracleRegisters};
use super::{decode, disassemble};
use crate::instructions::Architecture;
use crate::instructions::function::DecodedFunction;
use crate::instructions::instruction::{
    Base, Effect, Expr, Flow, Instruction, Reg, StallPoint, Sum,
};
use crate::instructions::recipe::ReturnSlot;

const AT: u64 = 0x40_1ff0;

fn instruction(word: u32) -> Instruction {
    decode(&word.to_le_bytes(), AT).remove(0)
}

/// Runs an instruction's effects on numbers. `None` is a value that is not followed.
struct Cpu([Option<u64>; Reg::COUNT]);

impl Cpu {
    fn new(registers: &OracleRegisters) -> Self {
        Self(std::array::from_fn(|index| Some(*registers.get(index).unwrap_or(&0x9000))))
    }

    fn sum(&self, sum: Sum) -> Option<u64> {
        let base = if let Base::Reg(reg) = sum.base { self.0[reg.index()]? } else { 0 };
        let index = match sum.index {
            Some(index) => index.width.widen(self.0[index.reg.index()]?) << index.shift,
            None => 0,
        };
        Some(base.wrapping_add(index).wrapping_add_signed(sum.displacement))
    }

    /// Tells what happened. Each byte of memory holds its address, with the high bit set.
    fn run(&mut self, it: &Instruction) -> String {
        let show = |value: Option<u64>| value.map_or("?".to_owned(), |it| format!("{it:x}"));
        let before = Self(self.0);
        let address = |piece| before.sum(it.piece(piece)?.1.address?);
        let mut story = Vec::new();
        for operand in &it.operands {
            let address = show(operand.address.and_then(|sum| before.sum(sum)));
            story.push(format!("{:?} {} at {address}", operand.usage, operand.size));
        }
        for effect in &it.effects {
            match *effect {
                Effect::Set { to, value, width } => {
                    let value = match value {
                        Expr::Sum(sum) => self.sum(sum),
                        Expr::Binary(operator, a, b) => {
                            self.sum(a).zip(self.sum(b)).map(|(a, b)| operator.apply(a, b))
                        }
                        Expr::Load(piece) => address(piece).map(|address| {
                            let byte = |at| (address.wrapping_add(at) & 0xff | 0x80) << (8 * at);
                            (0..it.piece(piece).unwrap().1.size.into()).map(byte).sum()
                        }),
                        Expr::Unknown => None,
                    };
                    self.0[to.index()] = value.map(|value| width.widen(value));
                }
                Effect::Store { to, value: Some(value) } => {
                    story.push(format!("[{}]={}", show(address(to)), show(self.sum(value))));
                }
                Effect::Store { .. } => {}
            }
        }
        let changed = (0..32).filter(|&index| self.0[index] != before.0[index]);
        story.extend(changed.map(|index| format!("x{index}={}", show(self.0[index]))));
        story.extend((it.flow != Flow::Next).then(|| format!("{:x?}", it.flow)));
        story.extend((it.timing == StallPoint::Slow).then(|| "slow".to_owned()));
        story.join(", ")
    }
}

/// x1 to x4 hold a pointer, -2, a number whose low half is negative, and 5. x31 is `sp`.
fn check(table: &[(u32, &str, &str)]) {
    let mut registers = [0xdead; 32];
    registers[1..5].copy_from_slice(&[0x1000, u64::MAX - 1, 0x1_8000_0003, 5]);
    registers[31] = 0x7000;
    for &(word, text, expected) in table {
        assert_eq!(Cpu::new(&registers).run(&instruction(word)), expected, "{text}");
    }
}

#[test]
fn loads_and_stores_in_every_addressing_mode() {
    check(&[
        (0xf940_0420, "ldr x0, [x1, #8]", "Read 8 at 1008, x0=8f8e8d8c8b8a8988"),
        (0x39c0_0c20, "ldrsb w0, [x1, #3]", "Read 1 at 1003, x0=ffffff83"),
        (0x7980_0420, "ldrsh x0, [x1, #2]", "Read 2 at 1002, x0=ffffffffffff8382"),
        (0xb85f_c020, "ldur w0, [x1, #-4]", "Read 4 at ffc, x0=fffefdfc"),
        (0x3840_1420, "ldrb w0, [x1], #1", "Read 1 at 1000, x0=80, x1=1001"),
        (0xf81f_0c24, "str x4, [x1, #-16]!", "Write 8 at ff0, [ff0]=5, x1=ff0"),
        (0xf900_07ff, "str xzr, [sp, #8]", "Write 8 at 7008, [7008]=0"),
        (0x7824_6824, "strh w4, [x1, x4]", "Write 2 at 1005, [1005]=5"),
        (0xf822_d824, "str x4, [x1, w2, sxtw #3]", "Write 8 at ff0, [ff0]=5"),
        (0xb823_5824, "str w4, [x1, w3, uxtw #2]", "Write 4 at 20000100c, [20000100c]=5"),
        (0xf800_1824, "sttr x4, [x1, #1]", "Write 8 at 1001, [1001]=5"),
        (0x1800_0100, "ldr w0, #32", "Read 4 at 402010, x0=93929190"),
        (0x9cff_ff80, "ldr q0, #-16", "Read 16 at 401fe0"),
        (0xf980_0030, "prfm pstl1keep, [x1]", ""),
    ]);
}

#[test]
fn pairs_and_vectors() {
    check(&[
        (
            0xa9be_07e4,
            "stp x4, x1, [sp, #-32]!",
            "Write 16 at 6fe0, [6fe0]=5, [6fe8]=1000, x31=6fe0",
        ),
        (0x2941_0021, "ldp w1, w0, [x1, #8]", "Read 8 at 1008, x0=8f8e8d8c, x1=8b8a8988"),
        (0x68c1_7c20, "ldpsw x0, xzr, [x1], #8", "Read 8 at 1000, x0=ffffffff83828180, x1=1008"),
        (0xac02_0420, "stnp q0, q1, [x1, #64]", "Write 32 at 1040"),
        (0x3dc0_0821, "ldr q1, [x1, #32]", "Read 16 at 1020"),
        (0xfc24_7820, "str d0, [x1, x4, lsl #3]", "Write 8 at 1028"),
        (0x4cdf_2020, "ld1 {v0.16b-v3.16b}, [x1], #64", "Read 64 at 1000, x1=1040"),
        (0x0c84_4820, "st3 {v0.2s-v2.2s}, [x1], x4", "Write 24 at 1000, x1=1005"),
        (0x4d00_8420, "st1 {v0.d}[1], [x1]", "Write 8 at 1000"),
        (0x4dff_c820, "ld2r {v0.4s, v1.4s}, [x1], #8", "Read 8 at 1000, x1=1008"),
        (0xd50b_7421, "dc zva, x1", "Write 0 at 1000"),
    ]);
}

#[test]
fn atomics() {
    check(&[
        (0x88df_fc20, "ldar w0, [x1]", "Read 4 at 1000, x0=83828180"),
        (0x38bf_c020, "ldaprb w0, [x1]", "Read 1 at 1000, x0=80"),
        (0x5940_2020, "ldapurh w0, [x1, #2]", "Read 2 at 1002, x0=8382"),
        (0xc89f_fc24, "stlr x4, [x1]", "Write 8 at 1000, [1000]=5"),
        (0x991f_c024, "stlur w4, [x1, #-4]", "Write 4 at ffc, [ffc]=5"),
        (0x485f_fc20, "ldaxrh w0, [x1]", "Read 2 at 1000, x0=8180"),
        (0xc805_fc24, "stlxr w5, x4, [x1]", "Atomic 8 at 1000, x5=?"),
        (0x887f_1420, "ldxp w0, w5, [x1]", "Read 8 at 1000, x0=83828180, x5=87868584"),
        (0xc825_0c22, "stxp w5, x2, x3, [x1]", "Atomic 16 at 1000, x5=?"),
        (0xf8e4_0020, "ldaddal x4, x0, [x1]", "Atomic 8 at 1000, x0=?"),
        (0xb824_303f, "stset w4, [x1]", "Atomic 4 at 1000"),
        (0x3824_83e0, "swpb w4, w0, [sp]", "Atomic 1 at 7000, x0=?"),
        (0x88e0_fc24, "casal w0, w4, [x1]", "Atomic 4 at 1000, x0=?"),
        (0x4862_7c24, "caspa x2, x3, x4, x5, [x1]", "Atomic 16 at 1000, x2=?, x3=?"),
    ]);
}

#[test]
fn arithmetic_that_builds_addresses() {
    check(&[
        (0xd0ff_ffe0, "adrp x0, #-8192", "x0=3ff000"),
        (0x7000_0080, "adr x0, #19", "x0=402003"),
        (0x9140_0820, "add x0, x1, #2, lsl #12", "x0=3000"),
        (0xd100_c3ff, "sub sp, sp, #48", "x31=6fd0"),
        (0xf100_c3ff, "cmp sp, #48", ""),
        (0x927c_ec7f, "and sp, x3, #0xfffffffffffffff0", "x31=180000000"),
        (0xf240_007f, "tst x3, #1", ""),
        (0xfa42_1024, "ccmp x1, x2, #4, ne", ""),
        (0x2a03_03e0, "mov w0, w3", "x0=80000003"),
        (0xb200_e7e0, "mov x0, #0x3333333333333333", "x0=3333333333333333"),
        (0x5202_0880, "eor w0, w4, #0xc0000001", "x0=c0000004"),
        (0x1280_0020, "mov w0, #-2", "x0=fffffffe"),
        (0xd2a2_4680, "mov x0, #0x12340000", "x0=12340000"),
        (0xf2a0_0ee3, "movk x3, #0x77, lsl #16", "x3=100770003"),
        (0x8b04_1820, "add x0, x1, x4, lsl #6", "x0=1140"),
        (0x8b22_c820, "add x0, x1, w2, sxtw #2", "x0=ff8"),
        (0xcb22_03e0, "sub x0, sp, w2, uxtb", "x0=6f02"),
        (0x0b43_7c80, "add w0, w4, w3, lsr #31", "x0=6"),
        (0x0b83_7c80, "add w0, w4, w3, asr #31", "x0=4"),
        (0xcb04_03e0, "neg x0, x4", "x0=fffffffffffffffb"),
        (0x8a24_0440, "bic x0, x2, x4, lsl #1", "x0=fffffffffffffff4"),
        (0x531c_6c60, "lsl w0, w3, #4", "x0=30"),
        (0x5301_7c60, "lsr w0, w3, #1", "x0=40000001"),
        (0x1301_7c60, "asr w0, w3, #1", "x0=c0000001"),
        (0x1ac2_2080, "lsl w0, w4, w2", "x0=40000000"),
        (0x9ac4_2460, "lsr x0, x3, x4", "x0=c000000"),
        (0x9340_7c60, "sxtw x0, w3", "x0=ffffffff80000003"),
        (0x937d_7c40, "sbfiz x0, x2, #3, #32", "x0=fffffffffffffff0"),
        (0xd37a_0840, "ubfiz x0, x2, #6, #3", "x0=180"),
        (0x131c_0880, "sbfiz w0, w4, #4, #3", "x0=ffffffd0"),
        (0xd35f_8c60, "ubfx x0, x3, #31, #5", "x0=3"),
        (0x9b04_0480, "madd x0, x4, x4, x1", "x0=1019"),
        (0x9b24_0440, "smaddl x0, w2, w4, x1", "x0=ff6"),
        (0x9ba4_8480, "umsubl x0, w4, w4, x1", "x0=fe7"),
        (0xd53b_d040, "mrs x0, tpidr_el0", "x0=9000"),
    ]);
}

#[test]
fn what_is_not_followed_loses_only_what_it_may_write() {
    check(&[
        (0x9a82_0020, "csel x0, x1, x2, eq", "x0=?"),
        (0xb37d_0c20, "bfi x0, x1, #3, #4", "x0=?"),
        (0x9e78_0020, "fcvtzs x0, d1", "x0=?"),
        (0x0e07_3c20, "umov w0, v1.b[3]", "x0=?"),
        (0x9e67_0001, "fmov d1, x0", ""),
        (0x1e63_2841, "fadd d1, d2, d3", ""),
        (0xa400_a021, "ld1b {z1.b}, p0/z, [x1]", "Read 0 at ?"),
        (0xe544_4021, "st1w {z1.s}, p0, [x1, x4, lsl #2]", "Write 0 at ?"),
        (0x0420_e3e0, "cntb x0", "x0=?"),
        (0x043f_57df, "addvl sp, sp, #-2", "x31=?"),
        (
            0x1903_0482,
            "cpyfp [x2]!, [x3]!, x4!",
            "Read 0 at ?, Write 0 at ?, x1=?, x2=?, x3=?, x4=?",
        ),
    ]);
}

#[test]
fn control() {
    check(&[
        (0x17ff_fffc, "b #-16", "Jump(401fe0)"),
        (0x5400_0041, "b.ne #8", "Branch(401ff8)"),
        (0x35ff_ffaf, "cbnz w15, #-12", "Branch(401fe4)"),
        (0xb6f8_0080, "tbz x0, #63, #16", "Branch(402000)"),
        (0x9400_0400, "bl #4096", "Call(Some(402ff0))"),
        (0xd73f_0822, "blraa x1, x2", "Call(None)"),
        (0xd400_0001, "svc #0", "Call(None)"),
        (0xd61f_0220, "br x17", "IndirectJump"),
        (0xd65f_0bff, "retaa", "Stop"),
        (0xd420_0020, "brk #1", "Stop"),
        (0x0000_0000, "udf #0", "Stop"),
        (0xd503_233f, "paciasp", ""),
        (0xd503_245f, "bti c", ""),
        (0xd503_3bbf, "dmb ish", ""),
        (0xd503_3fdf, "isb", "slow"),
        (0xd503_205f, "wfe", "slow"),
        (0xd53b_e040, "mrs x0, cntvct_el0", "x0=?, slow"),
        (0xd503_43ff, "msr daifclr, #3", "slow"),
    ]);
}

#[test]
fn random_words_agree_with_another_decoder() {
    let mut rng = fastrand::Rng::with_seed(1);
    let registers = std::array::from_fn(|_| rng.u64(..));
    let (mut addresses, mut faults) = (0, std::collections::BTreeMap::new());
    for word in std::iter::repeat_with(|| rng.u32(..)).take(300_000) {
        let (it, mut cpu) = (instruction(word), Cpu::new(&registers));
        let ours = it.operands.first().map(|operand| cpu.sum(operand.address?));
        cpu.run(&it);
        let Some(oracle) = Oracle::new(word).filter(|_| ours != Some(None)) else { continue };
        addresses += usize::from(ours.is_some());
        let moves_base = oracle.write_back(&registers).is_none_or(|(base, moved)| {
            // It is unpredictable if the base is also loaded.
            cpu.0[base] == Some(moved) || matches!(it.value_of(reg(base)), Some(Expr::Load(_)))
        });
        let only_reads_it =
            ["st", "cb", "tb", "cm", "ccm", "tst", "br", "blr", "ret", "sys", "rmif"]
                .into_iter()
                .chain(["swp", "ldadd", "ldclr", "ldeor", "ldset", "ldsm", "ldum", "setf"])
                .any(|start| oracle.mnemonic().starts_with(start));
        // yaxpeax-arm swaps the registers of these conversions, and takes in unallocated moves.
        let is_misread = oracle.mnemonic().ends_with("cvtf")
            || oracle.mnemonic().ends_with("mov") && word >> 24 & 15 == 14 && word >> 22 & 3 != 0;
        let sets_result = only_reads_it
            || is_misread
            || oracle.first_register().is_none_or(|first| it.value_of(reg(first)).is_some());
        if ours.flatten() != oracle.address(&registers, AT) || !moves_base || !sets_result {
            faults.insert(oracle.mnemonic().to_owned(), format!("{word:#x}: {}", oracle.text));
        }
    }
    assert!(addresses > 20_000 && faults.is_empty(), "{addresses} addresses: {faults:#?}");
}

fn reg(index: usize) -> Reg {
    Reg(index.try_into().unwrap())
}

#[test]
fn text_has_absolute_targets_and_never_fails() {
    let text = |word: u32| disassemble(&word.to_le_bytes(), AT).unwrap();
    assert_eq!(text(0x9400_0400), "bl 0x402ff0");
    assert_eq!(text(0xd0ff_ffe0), "adrp x0, 0x3ff000");
    assert_eq!(text(0xf8e4_0020), "ldaddal x4, x0, [x1]");
    assert_eq!(text(0xa400_a021), ".inst 0xa400a021");
}

fn function(code: &[u32], table: &[u8]) -> DecodedFunction {
    let bytes: Vec<u8> = code.iter().flat_map(|word| word.to_le_bytes()).collect();
    let read = |address, length: usize| {
        (address == 0x2010).then(|| table[..length.min(table.len())].to_vec())
    };
    DecodedFunction::decode(Architecture::Aarch64, &bytes, 0x1000, read)
}

#[test]
fn a_case_that_another_falls_into_is_a_join() {
    let joins = |function: DecodedFunction| -> Vec<usize> {
        (8..12).filter(|&at| function.predecessors(at).is_none()).collect()
    };
    // cmp w0, #1; b.hi #44; adrp x1, #4096; add x1, x1, #16; ldrb w0, [x1, w0, uxtw]; adr x1, #16;
    // add x0, x1, w0, sxtb #2; br x0; str x2, [x3]; str x2, [x4]; str x2, [x5]; str x2, [x6]; ret
    let code = &[
        0x7100_041f,
        0x5400_0168,
        0xb000_0001,
        0x9100_4021,
        0x3860_4820,
        0x1000_0081,
        0x8b20_8820,
        0xd61f_0000,
        0xf900_0062,
        0xf900_0082,
        0xf900_00a2,
        0xf900_00c2,
        0xd65f_03c0,
    ];
    assert_eq!(joins(function(code, &[0xff, 1, 2])), [8, 9, 10], "9 is the label");
    // adrp x9, #4096; add x9, x9, #16; and x8, x0, #3; nop; adr x10, #16; ldrh w11, [x9, x8, lsl
    // #1]; add x10, x10, x11, lsl #2; br x10; str x2, [x3]; str x2, [x4]; str x2, [x5]; str x2,
    // [x6]; ret
    let code = &[
        0xb000_0009,
        0x9100_4129,
        0x9240_0408,
        0xd503_201f,
        0x1000_008a,
        0x7868_792b,
        0x8b0b_094a,
        0xd61f_0140,
        0xf900_0062,
        0xf900_0082,
        0xf900_00a2,
        0xf900_00c2,
        0xd65f_03c0,
    ];
    assert_eq!(joins(function(code, &[0, 0, 3, 0, 0, 1, 1, 0])), [8, 11]);
}

#[test]
fn the_return_address_is_found_without_unwind_tables() {
    // cbz x0, #28; stp x29, x30, [sp, #-16]!; mov x29, sp; bl #256; str x0, [x1]; ldp x29, x30,
    // [sp], #16; nop; ret
    let code = &[
        0xb400_00e0,
        0xa9bf_7bfd,
        0x9100_03fd,
        0x9400_0040,
        0xf900_0020,
        0xa8c1_7bfd,
        0xd503_201f,
        0xd65f_03c0,
    ];
    let framed = function(code, &[]);
    let (register, record) =
        (ReturnSlot::In(Reg(30)), ReturnSlot::InMemory(Sum::offset(Reg(29), 8)));
    let links: Vec<_> = (0..8).filter_map(|at| super::link(&framed, at)).collect();
    assert_eq!(links, [register, register, register, record, record, record, register, register]);
    // mov x9, x30; bl #256; ret x9
    let code = &[0xaa1e_03e9, 0x9400_0040, 0xd65f_0120];
    assert_eq!(super::link(&function(code, &[]), 2), None);
}
