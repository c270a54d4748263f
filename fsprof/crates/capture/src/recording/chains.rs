//! The call chains of samples, each kept once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::event::CallChain;

const MOST_KNOWN: usize = 1 << 14;
/// From here up, a word marks the start of the kernel's part or the user's, and is no address.
const FIRST_MARKER: u64 = 4095_u64.wrapping_neg();

#[derive(Debug, Default)]
pub(crate) struct CallChains {
    known: FxHashMap<Box<[u8]>, CallChain>,
}

impl CallChains {
    /// `words` is the chain as it was recorded: it starts with the sampled instruction.
    pub(crate) fn intern(&mut self, words: &[u8]) -> Option<CallChain> {
        let address = |word: &[u8; 8]| u64::from_le_bytes(*word);
        let (all, _) = words.as_chunks();
        let callers = &all[all.iter().position(|it| address(it) < FIRST_MARKER)? + 1..];
        if let Some(known) = self.known.get(callers.as_flattened()) {
            return Some(Arc::clone(known));
        }
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        let chain = Arc::new(callers.iter().map(address).filter(|&it| it < FIRST_MARKER).collect());
        self.known.insert(callers.as_flattened().into(), Arc::clone(&chain));
        Some(chain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_and_the_sampled_instruction_are_left_out() {
        let chain = |words: &[i64]| {
            let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            CallChains::default().intern(&bytes).map(|chain| chain.to_vec())
        };
        assert_eq!(chain(&[-512, 0x10, 0x20, 0x30]), Some(vec![0x20, 0x30]));
        assert_eq!(chain(&[-128, 0x10, 0x20, -512, 0x30]), Some(vec![0x20, 0x30]));
        assert_eq!([chain(&[]), chain(&[-512])], [None, None]);
    }
}
