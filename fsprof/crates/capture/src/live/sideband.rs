//! The kernel's records of mappings, threads and names, from a ring on each CPU.

use std::io;
use std::num::NonZeroU64;
use std::os::fd::BorrowedFd;

use fsprof_profile::DropReason;
use perf_event_open_sys::bindings as abi;

use super::bpf::ring_bytes;
use super::scope::EventScope;
use crate::event::record::BuildIds;
use crate::event::{Change, record};
use crate::perf::{self, CpuRings, Event};

/// The most that a user without `CAP_IPC_LOCK` may map for each CPU.
const RING_BYTES: usize = 512 << 10;
/// About what one `exec` announces. Waking for each record would cost the target an interrupt.
const WAKE_AFTER_BYTES: u32 = 2048;
/// With so much in one read, more is on its way. Listening for it would only have the kernel wake
/// fsprof again and again, each time in the place of a thread of the target.
const FLOOD_BYTES: usize = 4 * WAKE_AFTER_BYTES as usize;

pub enum SidebandEvent {
    Change { time_ns: u64, change: Change },
    Lost(DropReason, u64),
}

pub struct Sideband {
    rings: CpuRings,
    events: Vec<(u32, Event)>,
    since_ns: u64,
    is_flooded: bool,
}

impl Sideband {
    pub fn open(scope: &EventScope) -> io::Result<Self> {
        let mut attributes = perf::dummy();
        attributes.sample_type = abi::PERF_SAMPLE_TIME.into();
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_mmap_data(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        let (since_ns, cpus) = (perf::now_ns(), scope.cpus.len());
        let events = scope.open(&attributes)?;
        // Samples and traps need most of what may be locked.
        let most = if scope.in_rings { perf::lockable_bytes(cpus) / cpus / 8 } else { RING_BYTES };
        let bytes = ring_bytes(1 << most.clamp(1, RING_BYTES).ilog2(), cpus);
        let rings = CpuRings::open(&scope.cpus, bytes, WAKE_AFTER_BYTES)?;
        for (cpu, event) in &events {
            rings.connect(*cpu, event)?;
            if !scope.starts_by_itself() {
                event.enable()?;
            }
        }
        Ok(Self { rings, events, since_ns, is_flooded: false })
    }

    /// Records that have not been read are lost.
    pub fn reopen(&mut self, scope: &EventScope) -> io::Result<()> {
        self.events.clear();
        self.rings.close();
        Self { rings: self.rings, events: self.events, .. } = Self::open(scope)?;
        Ok(())
    }

    /// No process that started before this time has been announced.
    pub fn since_ns(&self) -> u64 {
        self.since_ns
    }

    /// Has the kernel say here when it throttles `event`.
    pub(crate) fn redirect_throttles(&self, cpu: u32, event: &Event) -> io::Result<()> {
        self.rings.connect(cpu, event)
    }

    /// Visits the records that have arrived, and gives their size in bytes.
    pub fn read(&mut self, mut visit: impl FnMut(SidebandEvent)) -> usize {
        let bytes = self.rings.read(|record| parse(&record).into_iter().for_each(&mut visit));
        self.is_flooded = bytes >= FLOOD_BYTES;
        bytes
    }

    /// One for each ring. It becomes readable whenever the ring has filled a little.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    /// Whether a ring holds enough for the kernel to have made its descriptor readable.
    pub fn is_past_watermark(&self) -> bool {
        self.rings.most_unread_bytes() >= WAKE_AFTER_BYTES.into()
    }

    /// Whether the last read found so much that nobody should wait on the descriptors.
    pub fn is_flooded(&self) -> bool {
        self.is_flooded
    }
}

fn parse(record: &perf::Record<'_>) -> Option<SidebandEvent> {
    if let Some((reason, count)) = perf::sample::loss(record, DropReason::Sideband) {
        return Some(SidebandEvent::Lost(reason, count));
    }
    let (body, time) = record.body.split_last_chunk()?;
    let time_ns = u64::from_le_bytes(*time);
    let mut change = record::parse(perf::Record { body, ..*record }, BuildIds::Never).ok()??;
    if let Change::Map { mapping, .. } = &mut change {
        mapping.made_ns = NonZeroU64::new(time_ns);
    }
    Some(SidebandEvent::Change { time_ns, change })
}
