//! The ring buffer into which the kernel writes an event's records, and the AUX buffer beside it.

use std::io;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

use bytes::Buf;
use fsprof_binary::shared_memory::SharedMemory;
use perf_event_open_sys::bindings::perf_event_mmap_page as Page;
use rustix::param::page_size;

const HEADER: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: u32,
    pub(crate) misc: u16,
    pub body: &'a [u8],
}

/// Bytes that go round, between two counters in the event's first page that only grow.
struct RingBuffer {
    /// Where in that page the kernel says how much it has written, and fsprof how much it has read.
    head: usize,
    tail: usize,
    /// Where in their mapping the bytes are.
    start: usize,
    size: usize,
    copy: Vec<u8>,
}

impl RingBuffer {
    /// Takes out what has arrived. Also gives the number of bytes that came before it.
    fn take(&mut self, page: &SharedMemory, memory: &SharedMemory) -> (u64, &[u8]) {
        let (head, tail) = (page.word(self.head).load(Ordering::Acquire), page.word(self.tail));
        let position = tail.load(Ordering::Relaxed);
        let offset = usize::try_from(position % self.size as u64).unwrap_or(0);
        let length = usize::try_from(head.wrapping_sub(position)).unwrap_or(0).min(self.size);
        // Anew, or every CPU would keep the room that its worst burst took.
        self.copy = vec![0; length];
        let (first, second) = self.copy.split_at_mut(length.min(self.size - offset));
        memory.copy_to(self.start + offset, first);
        memory.copy_to(self.start, second);
        tail.store(head, Ordering::Release);
        (position, &self.copy)
    }
}

pub struct Ring {
    memory: SharedMemory,
    data: RingBuffer,
}

impl Ring {
    /// `size` is a power of two, and at least a page.
    pub fn map(event: &impl AsFd, size: usize) -> io::Result<Self> {
        let (head, tail) = (offset_of!(Page, data_head), offset_of!(Page, data_tail));
        let data = RingBuffer { head, tail, start: page_size(), size, copy: Vec::new() };
        Ok(Self { memory: SharedMemory::map(event.as_fd(), 0, data.start + size)?, data })
    }

    pub(crate) fn unread_bytes(&self) -> u64 {
        let position = |counter| self.memory.word(counter).load(Ordering::Relaxed);
        position(self.data.head).wrapping_sub(position(self.data.tail))
    }

    /// Visits every record that has arrived, and gives their size in bytes.
    pub fn read(&mut self, visit: impl FnMut(Record<'_>)) -> usize {
        let (_, bytes) = self.data.take(&self.memory, &self.memory);
        records(bytes).for_each(visit);
        bytes.len()
    }
}

/// The buffers of an event whose hardware writes a trace.
pub(crate) struct TraceRings {
    ring: Ring,
    memory: SharedMemory,
    trace: RingBuffer,
}

/// What such an event has published since the last look.
pub(crate) struct AuxBatch<'a> {
    records: &'a [u8],
    room_for_records: usize,
    pub trace: &'a [u8],
    room_for_trace: usize,
    /// How many bytes of trace came before these.
    pub position: u64,
}

impl TraceRings {
    /// Both sizes are powers of two. Each is raised to the least that the driver can work with.
    pub(crate) fn map(event: &impl AsFd, for_records: usize, for_trace: usize) -> io::Result<Self> {
        // The hardware stops a page short of what is unread, and half way to be restarted.
        let (for_records, size) = (for_records.max(page_size()), for_trace.max(4 * page_size()));
        let ring = Ring::map(event, for_records)?;
        let offset = (page_size() + for_records) as u64;
        ring.memory.word(offset_of!(Page, aux_offset)).store(offset, Ordering::Relaxed);
        ring.memory.word(offset_of!(Page, aux_size)).store(size as u64, Ordering::Relaxed);
        // As the mapping is writable, the kernel never overwrites what has not been read.
        let memory = SharedMemory::map(event.as_fd(), offset, size)?;
        let (head, tail) = (offset_of!(Page, aux_head), offset_of!(Page, aux_tail));
        Ok(Self {
            ring,
            memory,
            trace: RingBuffer { head, tail, start: 0, size, copy: Vec::new() },
        })
    }

    /// Empties both buffers. The two agree only if the event is disabled meanwhile.
    pub(crate) fn take(&mut self) -> AuxBatch<'_> {
        let (page, data) = (&self.ring.memory, &mut self.ring.data);
        let (room_for_records, room_for_trace) = (data.size, self.trace.size);
        let (position, trace) = self.trace.take(page, &self.memory);
        AuxBatch {
            records: data.take(page, page).1,
            room_for_records,
            trace,
            room_for_trace,
            position,
        }
    }
}

impl AuxBatch<'_> {
    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        records(self.records)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.records.len() + self.trace.len()
    }

    /// Whether records may be missing at the end. The kernel tells only once there is room again.
    pub(crate) fn may_lack_records(&self) -> bool {
        const LONGEST_RECORD: usize = 128;
        self.records.len() + LONGEST_RECORD > self.room_for_records
    }

    /// How full the fuller buffer was, from 0 to 1.
    pub(crate) fn fullness(&self) -> f64 {
        let share =
            |bytes: &[u8], room| fsprof_profile::number::ratio(bytes.len() as u64, room as u64);
        share(self.records, self.room_for_records).max(share(self.trace, self.room_for_trace))
    }
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let mut header = bytes.split_off(..HEADER)?;
        let (kind, misc, size) = (header.get_u32_le(), header.get_u16_le(), header.get_u16_le());
        let body = bytes.split_off(..usize::from(size).saturating_sub(HEADER))?;
        Some(Record { kind, misc, body })
    })
}
