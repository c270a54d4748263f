//! Samples that the kernel writes to a ring, where no BPF program takes them.

use bytes::{Buf, TryGetError};
use fsprof_common::data_src::DataSource;
use fsprof_common::recipe::{Registers, slot};
use fsprof_common::sighting::{Entry, Task};
use fsprof_common::stack_copy::StackHeader;
use fsprof_profile::DropReason;
use perf_event_open_sys::bindings as abi;

use super::{Attributes, Record};
use crate::event::StackCopy;

const HEAD: u32 = abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_ADDR
    | abi::PERF_SAMPLE_CPU;
const HEAD_BYTES: usize = 48;

/// A bit for each register, by perf's numbers. x86-64 leaves out its flags and segments.
const REGISTERS: u64 = if cfg!(target_arch = "aarch64") { (1 << 33) - 1 } else { 0xff_01ff };

/// The slot of the `nth` of those registers.
fn slot_of(nth: usize) -> usize {
    const ON_X86: [u8; 17] = [0, 3, 2, 1, 4, 5, 6, 7, slot::IP, 8, 9, 10, 11, 12, 13, 14, 15];
    match nth {
        _ if cfg!(target_arch = "x86_64") => ON_X86[nth].into(),
        32 => slot::IP.into(),
        _ => nth,
    }
}

/// What every sample starts with, and the rest of it.
pub struct Sample<'a> {
    pub ip: u64,
    pub task: Task,
    pub time_ns: u64,
    pub address: u64,
    pub cpu: u32,
    rest: &'a [u8],
}

/// Has each sample bring the registers, and so much of the stack.
pub fn ask_for_state(attributes: &mut Attributes, stack_bytes: u16) {
    attributes.sample_type =
        (HEAD | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER).into();
    (attributes.sample_regs_user, attributes.sample_stack_user) = (REGISTERS, stack_bytes.into());
}

/// The size of such a sample.
pub const fn bytes_with_state(stack_bytes: u16) -> usize {
    HEAD_BYTES + 8 * (REGISTERS.count_ones() as usize + 3) + stack_bytes as usize
}

/// The size of a sample that brings its access.
pub(crate) const BYTES_WITH_ACCESS: usize = HEAD_BYTES + 24;

/// For an event that has its source and its latency already.
pub(crate) fn ask_for_access(attributes: &mut Attributes) {
    attributes.sample_type |= u64::from(HEAD | abi::PERF_SAMPLE_PERIOD);
}

/// What a record says was lost. `reason` is that for a full ring.
pub(crate) fn loss(record: &Record<'_>, reason: DropReason) -> Option<(DropReason, u64)> {
    match record.kind {
        abi::PERF_RECORD_THROTTLE => Some((DropReason::Throttled, 1)),
        abi::PERF_RECORD_LOST => Some((reason, record.body.get(8..)?.try_get_u64_le().ok()?)),
        _ => None,
    }
}

impl<'a> Sample<'a> {
    /// `None` for any other record, and for a sample of a virtual machine's guest.
    pub fn parse(record: &Record<'a>) -> Option<Self> {
        let mode = u32::from(record.misc) & abi::PERF_RECORD_MISC_CPUMODE_MASK;
        let is_hosts = [abi::PERF_RECORD_MISC_USER, abi::PERF_RECORD_MISC_KERNEL].contains(&mode);
        let (mut head, rest) = record.body.split_at_checked(HEAD_BYTES - 8)?;
        (record.kind == abi::PERF_RECORD_SAMPLE && is_hosts).then(|| Self {
            ip: head.get_u64_le(),
            task: Task { pid: head.get_u32_le(), tid: head.get_u32_le(), generation: 0 },
            time_ns: head.get_u64_le(),
            address: head.get_u64_le(),
            cpu: head.get_u32_le(),
            rest,
        })
    }

    /// The kernel copies from the stack pointer on, and so not the red zone.
    pub fn state(mut self) -> Result<StackCopy, TryGetError> {
        let mut registers: Registers = [0; _];
        if self.rest.try_get_u64_le()? != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE) {
            for nth in 0..REGISTERS.count_ones() as usize {
                registers[slot_of(nth)] = self.rest.try_get_u64_le()?;
            }
        }
        registers[usize::from(slot::IP)] = self.ip;
        let room = usize::try_from(self.rest.try_get_u64_le()?).unwrap_or(0);
        let (stack, mut rest) = self.rest.split_at_checked(room).unwrap_or_default();
        let filled = usize::try_from(rest.try_get_u64_le().unwrap_or(0)).unwrap_or(0);
        let Self { task, cpu, time_ns, .. } = self;
        let start = registers[if cfg!(target_arch = "aarch64") { 31 } else { 7 }];
        let header = StackHeader {
            task,
            cpu,
            time_ns,
            registers,
            start,
            readable: u64::MAX,
            depth: u64::MAX,
            block: [0; 2],
        };
        Ok(StackCopy { header, pieces: stack.get(..filled).unwrap_or_default().into() })
    }

    /// `None` unless it was a load or a store.
    pub(crate) fn access(mut self, is_store: bool) -> Option<Entry> {
        let [period, weight, source] = [(); 3].map(|()| self.rest.try_get_u64_le().ok());
        let source = DataSource(source?);
        let source = Some(if is_store { source.of_store_event() } else { source });
        let source = source.filter(|it| it.is_access())?;
        let sighting = source.sighting(self.task, self.ip, self.address);
        // The upper half holds other latencies.
        let latency = source.latency(weight? & 0xffff_ffff);
        Some(Entry::single(sighting, self.time_ns, self.cpu, latency).weighed_by(period?.max(1)))
    }
}
