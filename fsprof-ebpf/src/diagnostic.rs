//! Notes, for `-v`, why a sample is lost or lacks an address. `log` writes the note out when the
//! program ends, so that the verifier follows the long code of a message only once.

use aya_ebpf::Global;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};

/// Each reason is logged at most once in this time, by all CPUs together.
const INTERVAL_NS: u64 = 1_000_000_000;

/// Set before loading. The verifier removes the code that a 0 rules out.
#[unsafe(no_mangle)]
static VERBOSE: Global<u8> = Global::new(0);

/// For each reason, the time from which it may be logged again.
#[map]
static LOG_DUE_NS: Array<u64> = Array::with_max_entries(Reason::Guest as u32 + 1, 0);

#[map]
static DIAGNOSTIC: PerCpuArray<Diagnostic> = PerCpuArray::with_max_entries(1, 0);

/// `log` has the words for each.
#[repr(u32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// What a new map holds.
    None = 0,
    Busy,
    LedgerFull,
    RingFull,
    UnreadableStack,
    UnreadableMemory,
    UnknownAddress,
    UnknownCode,
    NoHardwareAddress,
    /// The last, from which `LOG_DUE_NS` takes its size.
    Guest,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Diagnostic {
    pub reason: Reason,
    /// An address or a size, for the reasons that have one.
    pub detail: u64,
}

pub fn is_verbose() -> bool {
    VERBOSE.load() != 0
}

/// A sample keeps only its first reason that is due. Another gets its turn at a later sample.
pub fn note(reason: Reason, detail: u64) {
    if is_verbose() {
        note_if_due(reason, detail);
    }
}

#[inline(never)]
fn note_if_due(reason: Reason, detail: u64) {
    let (Some(noted), Some(due_ns)) =
        (DIAGNOSTIC.get_ptr_mut(0), LOG_DUE_NS.get_ptr_mut(reason as u32))
    else {
        return;
    };
    // SAFETY: both point into maps, and the helper has no preconditions. A race with another CPU or
    // an interrupt can only add, lose or mix up a message.
    unsafe {
        let now_ns = bpf_ktime_get_ns();
        if now_ns >= due_ns.read_volatile() && (*noted).reason == Reason::None {
            due_ns.write_volatile(now_ns + INTERVAL_NS);
            noted.write(Diagnostic { reason, detail });
        }
    }
}

/// What was noted on this CPU since the last call.
pub fn take() -> Option<Diagnostic> {
    let nothing = Diagnostic { reason: Reason::None, detail: 0 };
    // SAFETY: it points into a map, which holds zeros or what was written above.
    let noted = unsafe { DIAGNOSTIC.get_ptr_mut(0)?.replace(nothing) };
    (noted.reason != Reason::None).then_some(noted)
}
