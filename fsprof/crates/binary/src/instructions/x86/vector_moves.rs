//! Follows a word from memory through a vector register, as gcc moves it when it copies two at once.

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use rustc_hash::FxHashMap;

/// The address of the instruction that loaded a word, and the word's offset in that operand.
type Loaded = Option<(u64, i64)>;

/// `bytes` is code without branches, which starts at `address`. If its last instruction takes a word
/// out of a vector register, or out of what one has just stored, this gives where it was loaded.
pub(crate) fn extracted_word(bytes: &[u8], address: u64) -> Loaded {
    let (mut vectors, mut extracted) = (FxHashMap::<Register, [Loaded; 2]>::default(), None);
    // The last store, if it was of a vector: its base, its displacement and its words.
    let mut stored: Option<(Register, u64, [Loaded; 2])> = None;
    let mut factory = InstructionInfoFactory::new();
    for raw in Decoder::with_ip(64, bytes, address, DecoderOptions::NONE) {
        let words = |operand| match raw.op_kind(operand) {
            OpKind::Memory => [0, 8].map(|offset| Some((raw.ip(), offset))),
            _ => {
                vectors.get(&raw.op_register(operand).full_register()).copied().unwrap_or_default()
            }
        };
        let (moved, place) = (moved(&raw, words), place(&raw));
        let reloaded = || {
            let ((base, start, words), (same_base, at)) = stored.zip(place)?;
            let nth = [0, 8].into_iter().position(|offset| at.wrapping_sub(start) == offset)?;
            words[nth].filter(|_| base == same_base && raw.mnemonic() == Mnemonic::Mov)
        };
        extracted =
            moved.map_or_else(reloaded, |it| it[0]).filter(|_| raw.op0_register().is_gpr64());
        let info = factory.info(&raw);
        let changes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead);
        for used in info.used_registers().iter().filter(|it| changes(it.access())) {
            vectors.remove(&used.register().full_register());
            stored.take_if(|(base, ..)| *base == used.register().full_register());
        }
        if raw.mnemonic() == Mnemonic::Call {
            (vectors, stored) = Default::default();
        } else if info.used_memory().iter().any(|it| changes(it.access())) {
            stored = place.zip(moved).map(|((base, start), words)| (base, start, words));
        } else if raw.op0_register().is_xmm() {
            vectors.extend(moved.map(|words| (raw.op0_register().full_register(), words)));
        }
    }
    extracted
}

/// The base and displacement of a memory operand that has nothing else.
fn place(raw: &Instruction) -> Option<(Register, u64)> {
    let is_plain = raw.memory_base().is_gpr64() && raw.memory_index() == Register::None;
    is_plain.then(|| (raw.memory_base(), raw.memory_displacement64()))
}

/// The two low words of the destination, if the instruction only moves words.
fn moved(raw: &Instruction, words: impl Fn(u32) -> [Loaded; 2]) -> Option<[Loaded; 2]> {
    use Mnemonic::{
        Movapd, Movaps, Movdqa, Movdqu, Movhlps, Movq, Movupd, Movups, Pextrq, Punpckhqdq, Vmovaps,
        Vmovdqa, Vmovdqu, Vmovq, Vmovups, Vpextrq,
    };
    Some(match raw.mnemonic() {
        Movapd | Movaps | Movdqa | Movdqu | Movupd | Movups | Vmovaps | Vmovdqa | Vmovdqu
        | Vmovups => words(1),
        Movq | Vmovq => [words(1)[0], None],
        Movhlps => [words(1)[1], words(0)[1]],
        Punpckhqdq => [words(0)[1], words(1)[1]],
        Pextrq | Vpextrq => [words(1)[usize::from(raw.immediate8() & 1)], None],
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD: &[u8] = &[0xf3, 0x0f, 0x6f, 0x47, 0x10]; // movdqu xmm0, [rdi+0x10]
    const HIGH_TO_LOW: &[u8] = &[0x0f, 0x12, 0xc8]; // movhlps xmm1, xmm0
    const CLEAR: &[u8] = &[0x66, 0x0f, 0xef, 0xc9]; // pxor xmm1, xmm1
    const EXTRACT: &[u8] = &[0x66, 0x48, 0x0f, 0x7e, 0xcb]; // movq rbx, xmm1

    #[test]
    fn a_word_is_followed_until_it_is_changed() {
        assert_eq!(extracted_word(&[LOAD, HIGH_TO_LOW, EXTRACT].concat(), 0x40), Some((0x40, 8)));
        assert_eq!(extracted_word(&[LOAD, HIGH_TO_LOW, CLEAR, EXTRACT].concat(), 0x40), None);
        assert_eq!(extracted_word(&[LOAD, HIGH_TO_LOW].concat(), 0x40), None);
    }

    #[test]
    fn a_word_is_followed_through_a_copy_on_the_stack() {
        const SPILL: &[u8] = &[0x0f, 0x29, 0x04, 0x24]; // movaps [rsp], xmm0
        const RELOAD: &[u8] = &[0x48, 0x8b, 0x44, 0x24, 0x08]; // mov rax, [rsp+8]
        const PUSH: &[u8] = &[0x53];
        assert_eq!(extracted_word(&[LOAD, SPILL, RELOAD].concat(), 0x40), Some((0x40, 8)));
        assert_eq!(extracted_word(&[LOAD, SPILL, PUSH, RELOAD].concat(), 0x40), None);
    }
}
