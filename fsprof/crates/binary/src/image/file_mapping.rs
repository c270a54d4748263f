//! Read-only file mappings that survive the file being cut short.
//!
//! A mapping holds no descriptor and outlives its file's name. Its price is `SIGBUS` on reading a
//! page that the file no longer has, which a handler here answers with zeros. The handler takes no
//! lock and allocates nothing: it reads atomics, and makes system calls.

use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Once, OnceLock};
use std::{io, iter, mem, ptr};

use libc::{c_int, c_void};
use memmap2::Mmap;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};

const SLOTS_PER_BLOCK: usize = 64;

/// Where every live mapping is.
static SLOTS: Block = Block::new();
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Blocks are only ever added, so the handler can walk them at any time.
struct Block {
    slots: [Slot; SLOTS_PER_BLOCK],
    next: OnceLock<Box<Block>>,
}

#[derive(Debug)]
struct Slot {
    taken: AtomicBool,
    /// Odd while `start` and `end` are those of a live mapping.
    version: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    truncated: AtomicBool,
}

impl Block {
    const fn new() -> Self {
        Self { slots: [const { Slot::new() }; _], next: OnceLock::new() }
    }
}

impl Slot {
    const fn new() -> Self {
        Self {
            taken: AtomicBool::new(false),
            version: AtomicUsize::new(0),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            truncated: AtomicBool::new(false),
        }
    }

    fn take(addresses: Range<usize>) -> &'static Self {
        let mut block = &SLOTS;
        let slot = loop {
            match block
                .slots
                .iter()
                .find(|it| !it.taken.load(SeqCst) && !it.taken.swap(true, SeqCst))
            {
                Some(slot) => break slot,
                None => block = block.next.get_or_init(|| Box::new(Block::new())),
            }
        };
        slot.start.store(addresses.start, SeqCst);
        slot.end.store(addresses.end, SeqCst);
        slot.truncated.store(false, SeqCst);
        slot.version.fetch_add(1, SeqCst);
        slot
    }

    fn give_back(&self) {
        self.version.fetch_add(1, SeqCst);
        self.taken.store(false, SeqCst);
    }

    /// The slot and the addresses of the mapping that holds `address`. A slot that changes hands
    /// meanwhile is not the one: whoever asks has borrowed the mapping.
    fn holding(address: usize) -> Option<(&'static Self, Range<usize>)> {
        let blocks = iter::successors(Some(&SLOTS), |block| Some(block.next.get()?));
        blocks.flat_map(|block| &block.slots).find_map(|slot| {
            let version = slot.version.load(SeqCst);
            let addresses = slot.start.load(SeqCst)..slot.end.load(SeqCst);
            let is_live = version % 2 == 1 && slot.version.load(SeqCst) == version;
            (is_live && addresses.contains(&address)).then_some((slot, addresses))
        })
    }
}

#[derive(Debug)]
pub(crate) struct FileMapping {
    map: Mmap,
    slot: &'static Slot,
}

impl FileMapping {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(install_handler);
        // SAFETY: another process can change the file. Its bytes are only ever parsed as untrusted
        // input with checked bounds, and the handler keeps every page readable.
        let map = unsafe { Mmap::map(file) }?;
        let start = map.as_ptr().addr();
        Ok(Self { slot: Slot::take(start..start + map.len()), map })
    }

    /// Whether some read has been answered with zeros.
    pub(crate) fn was_truncated(&self) -> bool {
        self.slot.truncated.load(SeqCst)
    }
}

impl Deref for FileMapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for FileMapping {
    fn drop(&mut self) {
        self.slot.give_back();
    }
}

/// Lets the pages of the mapping that holds `part` leave this process. Reading brings them back.
pub fn release(part: &[u8]) {
    // An empty part borrows nothing, and can point into any mapping.
    if let Some((_, addresses)) = Slot::holding(part.as_ptr().addr()).filter(|_| !part.is_empty()) {
        let mapping = part.as_ptr().with_addr(addresses.start).cast_mut().cast();
        // SAFETY: `part` keeps the mapping in place, and no page of it is ever written.
        _ = unsafe { madvise(mapping, addresses.len(), Advice::LinuxDontNeed) };
    }
}

fn install_handler() {
    PAGE_SIZE.store(rustix::param::page_size(), SeqCst);
    // SAFETY: all zeros is a valid `sigaction`, and the handler fits `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = (on_bus_error as *const ()).addr();
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &raw const action, ptr::null_mut());
    }
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which for `BUS_ADRERR` holds an address.
    let fault = unsafe { ((*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr()) };
    if fault.and_then(zero_the_rest).is_none() {
        // SAFETY: both may be called in a handler. The signal ends the process on return.
        unsafe {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    }
}

/// Replaces a mapping of this module with zeros, from the page of `fault` on.
fn zero_the_rest(fault: *mut c_void) -> Option<()> {
    let (slot, addresses) = Slot::holding(fault.addr())?;
    slot.truncated.store(true, SeqCst);
    let page = fault.map_addr(|address| address & !(PAGE_SIZE.load(SeqCst) - 1));
    let (length, flags) = (addresses.end - page.addr(), MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: the range lies within that mapping, which the code that faulted keeps in place.
    unsafe { mmap_anonymous(page, length, ProtFlags::READ, flags) }.ok().map(drop)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn pages_that_the_file_has_lost_read_as_zeros() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&vec![7; 1 << 20]).unwrap();
        let mapped = FileMapping::new(&file).unwrap();
        assert!(!mapped.was_truncated());

        file.set_len(1 << 16).unwrap();
        assert_eq!(mapped.iter().map(|&byte| usize::from(byte)).sum::<usize>(), 7 << 16);
        assert!(mapped.was_truncated());
    }

    #[test]
    fn a_fault_finds_its_own_mapping_while_other_threads_make_and_drop_theirs() {
        let cut_every_other = || {
            let map = |_| {
                let mut file = tempfile::tempfile().unwrap();
                file.write_all(&[7]).unwrap();
                (FileMapping::new(&file).unwrap(), file)
            };
            for _ in 0..10 {
                for (index, (mapped, file)) in
                    (0..100).map(map).collect::<Vec<_>>().iter().enumerate()
                {
                    let is_cut = index % 2 == 0;
                    file.set_len((!is_cut).into()).unwrap();
                    assert_eq!(std::hint::black_box(mapped[0]), if is_cut { 0 } else { 7 });
                    assert_eq!(mapped.was_truncated(), is_cut);
                }
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(cut_every_other)));
    }
}
