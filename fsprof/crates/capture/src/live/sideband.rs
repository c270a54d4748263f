//! The kernel's records of mappings, threads and names, from a ring on each CPU.

use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, BorrowedFd};

use bytes::Buf;
use fsprof_profile::DropReason;
use perf_event_open_sys::bindings as abi;

use super::bpf::ring_bytes;
use super::scope::EventScope;
use crate::event::record::BuildIds;
use crate::event::{Change, record};
use crate::perf::{self, Event, Ring};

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
    rings: Vec<(u32, Event, Ring)>,
    since_ns: u64,
    is_flooded: bool,
}

impl Sideband {
    pub fn open(scope: &EventScope) -> io::Result<Self> {
        let bytes = ring_bytes(RING_BYTES, scope.cpus.len());
        // Another profiler of the same user may have taken most of the allowance.
        match Self::with_rings_of(bytes, scope) {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
                Self::with_rings_of(bytes.min(RING_BYTES / 8), scope)
            }
            outcome => outcome,
        }
    }

    /// Records that have not been read are lost.
    pub fn reopen(&mut self, scope: &EventScope) -> io::Result<()> {
        self.rings.clear();
        self.rings = Self::open(scope)?.rings;
        Ok(())
    }

    fn with_rings_of(bytes: usize, scope: &EventScope) -> io::Result<Self> {
        let mut attributes =
            perf::attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
        attributes.sample_type = abi::PERF_SAMPLE_TIME.into();
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_mmap_data(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = WAKE_AFTER_BYTES;
        let since_ns = perf::now_ns();
        let listen = |(cpu, event): (u32, Event)| {
            let ring = Ring::map(&event, bytes)?;
            event.enable()?;
            Ok((cpu, event, ring))
        };
        let rings = scope.open(&attributes)?.into_iter().map(listen).collect::<io::Result<_>>()?;
        Ok(Self { rings, since_ns, is_flooded: false })
    }

    /// No process that started before this time has been announced.
    pub fn since_ns(&self) -> u64 {
        self.since_ns
    }

    /// Has the kernel say here when it throttles `event`.
    pub(crate) fn redirect_throttles(&self, cpu: u32, event: &Event) -> io::Result<()> {
        let ring = self.rings.binary_search_by_key(&cpu, |&(cpu, ..)| cpu);
        ring.map_or(Ok(()), |index| event.redirect(&self.rings[index].1))
    }

    /// Visits the records that have arrived, and gives their size in bytes.
    pub fn read(&mut self, mut visit: impl FnMut(SidebandEvent)) -> usize {
        let rings = self.rings.iter_mut();
        let bytes = rings
            .map(|(.., ring)| ring.read(|record| parse(&record).into_iter().for_each(&mut visit)))
            .sum();
        self.is_flooded = bytes >= FLOOD_BYTES;
        bytes
    }

    /// One for each ring. It becomes readable whenever the ring has filled a little.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|(_, event, _)| event.as_fd())
    }

    /// Whether a ring holds enough for the kernel to have made its descriptor readable.
    pub fn is_past_watermark(&self) -> bool {
        self.rings.iter().any(|(.., ring)| ring.unread_bytes() >= WAKE_AFTER_BYTES.into())
    }

    /// Whether the last read found so much that nobody should wait on the descriptors.
    pub fn is_flooded(&self) -> bool {
        self.is_flooded
    }
}

fn parse(record: &perf::Record<'_>) -> Option<SidebandEvent> {
    match record.kind {
        abi::PERF_RECORD_THROTTLE => Some(SidebandEvent::Lost(DropReason::Throttled, 1)),
        abi::PERF_RECORD_LOST => Some(SidebandEvent::Lost(
            DropReason::Sideband,
            record.body.get(8..)?.try_get_u64_le().ok()?,
        )),
        kind => {
            let (body, time) = record.body.split_last_chunk()?;
            let time_ns = u64::from_le_bytes(*time);
            let record = perf::Record { kind, body, ..*record };
            let mut change = record::parse(record, BuildIds::Never).ok()??;
            if let Change::Map { mapping, .. } = &mut change {
                mapping.made_ns = NonZeroU64::new(time_ns);
            }
            Some(SidebandEvent::Change { time_ns, change })
        }
    }
}
