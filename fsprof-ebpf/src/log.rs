//! Sends a sample's diagnostic to user space through `aya-log`.

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;

use crate::diagnostic::{self, Diagnostic, Reason};
use crate::maps;
use crate::{arch, task};

/// Every program that handles a sample ends with this.
pub fn flush(context: &PerfEventContext) {
    if diagnostic::is_verbose() {
        write(arch::ip(context));
    }
}

#[inline(never)]
fn write(ip: u64) {
    let Some(Diagnostic { reason, detail }) = diagnostic::take() else { return };
    let pid = task::target(maps::settings()).map_or(0, |task| task.pid);
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    macro_rules! say {
        ($text:literal $(, $detail:ident)?) => {
            debug!((), $text, $($detail,)? pid, ip, cpu)
        };
    }
    match reason {
        Reason::None => {}
        Reason::Busy => {
            say!("BPF: sample lost: it interrupted another (pid {}, ip 0x{:x}, CPU {})");
        }
        Reason::LedgerFull => say!(
            "BPF: sample lost: the map is full, at {} words (pid {}, ip 0x{:x}, CPU {})",
            detail
        ),
        Reason::RingFull => say!("BPF: sample lost: the ring is full (pid {}, ip 0x{:x}, CPU {})"),
        Reason::UnreadableStack => {
            say!("BPF: cannot copy the stack at 0x{:x} (pid {}, ip 0x{:x}, CPU {})", detail);
        }
        Reason::UnreadableMemory => {
            say!("BPF: a recipe cannot read memory at 0x{:x} (pid {}, ip 0x{:x}, CPU {})", detail);
        }
        Reason::UnknownAddress => {
            say!("BPF: no address: no recipe can recover it (pid {}, ip 0x{:x}, CPU {})");
        }
        Reason::UnknownCode => {
            say!("BPF: no address: the code was not read or decoded (pid {}, ip 0x{:x}, CPU {})");
        }
        Reason::NoHardwareAddress => {
            say!("BPF: no address: the hardware gave none (pid {}, ip 0x{:x}, CPU {})");
        }
        Reason::Guest => say!("BPF: sample ignored: it is a guest's (pid {}, ip 0x{:x}, CPU {})"),
    }
}
