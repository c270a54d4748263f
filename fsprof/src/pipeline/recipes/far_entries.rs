//! Jumps into code whose functions are unknown, from beyond the little that is decoded around a
//! sample. A walk back across one would assume instructions that did not run.
//!
//! Decoding widely for every sample would take too long, so each block of such code is searched
//! once, and only its jumps are kept.

use fsprof_binary::image::Code;
use fsprof_binary::instructions::function::{DecodedFunction, Jump};
use rustc_hash::FxHashMap;

use super::reading::{WINDOW, decode_around};

const BLOCK: u64 = 8 << 10;
/// How far from a block its jumps are looked for.
const REACH: u64 = 16 << 10;
const MOST_BLOCKS: usize = 256;

#[derive(Default)]
pub(crate) struct FarEntries {
    /// By module and block.
    jumps: FxHashMap<(u64, u64), Box<[Jump]>>,
}

impl FarEntries {
    /// Tells `window`, which was decoded around `address`, where else it is entered.
    pub(crate) fn mark(
        &mut self,
        window: &mut DecodedFunction,
        module: u64,
        image: &dyn Code,
        address: u64,
    ) {
        if self.jumps.len() >= MOST_BLOCKS {
            self.jumps.clear();
        }
        let jumps = self.jumps.entry((module, address / BLOCK));
        for jump in jumps.or_insert_with(|| search(image, address).unwrap_or_default()) {
            if jump.from.is_none_or(|from| window.position(from).is_none()) {
                window.add_entry(jump.to);
            }
        }
    }
}

/// The jumps that matter to any window around the block that holds `address`.
fn search(image: &dyn Code, address: u64) -> Option<Box<[Jump]>> {
    let read = |address, length| image.bytes_at(address, length);
    let lowest = image.start_of_bytes_at(address)?;
    let code = decode_around(image.architecture()?, lowest, address, BLOCK + REACH, read, read)?;
    let start = address - address % BLOCK;
    let wanted = start.saturating_sub(WINDOW)..start.saturating_add(BLOCK + WINDOW);
    Some(code.jumps().filter(|jump| wanted.contains(&jump.to)).collect())
}
