//! Splits a stream of bytes into perf records, holding a fixed amount of it in memory.
//!
//! This, the header and the order of records are not left to `linux-perf-data`. Its 0.13 reads
//! sound recordings, but fsprof also promises a report from damaged ones, in bounded memory:
//!
//! | Input | `linux-perf-data` | Here |
//! |---|---|---|
//! | A million samples, in rounds of 10,000 | 0.34 s, 8 MB | 0.12 s, 4 MB |
//! | A million, without rounds | 0.53 s, 229 MB | 0.14 s, 39 MB |
//! | Four million, without rounds | 2.2 s, 909 MB | 0.49 s, 39 MB |
//! | A file that lacks its last 10 bytes, or whose perf was killed | does not open | every sample |
//! | A pipe that ends inside a record | ends without a word | a warning |
//! | A size of 2^50 for the events, a feature or an AUX trace | aborts | a warning or an error |
//!
//! The times are for splitting, parsing and sorting: the median of three optimized runs on an
//! x86-64 VM. Taking only the header from the crate would save nothing, since files that it does
//! not open would still need ours. It parses neither the topology, nor a pipe's build ids, nor a
//! sample's weight and data source.

use std::io::{self, ErrorKind, Read};

use bytes::Buf;

use crate::perf::Record;

const HEADER_SIZE: usize = 8;
/// More than the largest record, whose size has 16 bits.
const BUFFER_SIZE: usize = 1 << 17;

/// The kinds of record that the perf tool adds to the kernel's.
pub(crate) mod kind {
    pub(crate) const ATTRIBUTES: u32 = 64;
    pub(crate) const TRACING_DATA: u32 = 66;
    pub(crate) const BUILD_ID: u32 = 67;
    pub(crate) const FINISHED_ROUND: u32 = 68;
    pub(crate) const AUXTRACE_INFO: u32 = 70;
    pub(crate) const AUXTRACE: u32 = 71;
    pub(crate) const TIME_CONVERSION: u32 = 79;
    pub(crate) const FEATURE: u32 = 80;
    pub(crate) const COMPRESSED: u32 = 81;
    pub(crate) const COMPRESSED_ALIGNED: u32 = 83;
}

pub(crate) struct RecordStream<R> {
    pub source: R,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl<R: Read> RecordStream<R> {
    pub(crate) fn new(source: R) -> Self {
        Self { source, buffer: vec![0; BUFFER_SIZE].into(), start: 0, end: 0 }
    }

    /// `None` when the source holds no whole record. It may be asked again once it has more.
    ///
    /// An error of kind [`ErrorKind::InvalidData`] means that the stream is damaged here.
    #[inline]
    pub(crate) fn next(&mut self) -> io::Result<Option<Record<'_>>> {
        if !self.ensure_buffered(HEADER_SIZE)? {
            return Ok(None);
        }
        let mut header = &self.buffer[self.start..][..HEADER_SIZE];
        let (kind, misc) = (header.get_u32_le(), header.get_u16_le());
        let size = usize::from(header.get_u16_le());
        if size < HEADER_SIZE {
            return Err(io::Error::new(ErrorKind::InvalidData, "a record has no size"));
        }
        if !self.ensure_buffered(size)? {
            return Ok(None);
        }
        let body = &self.buffer[self.start + HEADER_SIZE..self.start + size];
        self.start += size;
        Ok(Some(Record { kind, misc, body }))
    }

    /// Some of the next `up_to` bytes, which are not records. Empty at the end of the source.
    pub(crate) fn raw(&mut self, up_to: u64) -> io::Result<&[u8]> {
        self.ensure_buffered(1)?;
        let start = self.start;
        self.start += (self.end - start).min(usize::try_from(up_to).unwrap_or(usize::MAX));
        Ok(&self.buffer[start..self.start])
    }

    pub(crate) fn is_inside_a_record(&self) -> bool {
        self.start < self.end
    }

    /// Whether `wanted` unread bytes could be had.
    #[inline]
    fn ensure_buffered(&mut self, wanted: usize) -> io::Result<bool> {
        if self.end - self.start >= wanted { Ok(true) } else { self.refill(wanted) }
    }

    fn refill(&mut self, wanted: usize) -> io::Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < wanted {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Ok(false),
                Ok(read) => self.end += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}
