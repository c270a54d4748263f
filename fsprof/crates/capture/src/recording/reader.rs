//! Streams a recording from end to end, through its compressed records and its AUX traces.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use anyhow::Result;
use bytes::{Buf, TryGetError};

use super::header::{self, Damage, OpenedRecording};
use super::order::OrderedEvent;
use super::parser::RecordParser;
use super::records::{RecordStream, kind};
use super::sample::take;
use super::spe_trace::AuxChunk;
use super::zstd::ZstdStream;
use crate::perf::Record;

/// What the reader is in the middle of.
#[derive(Clone, Copy)]
enum ReadState {
    Records,
    CompressedRecords,
    Trace(AuxChunk),
    /// So many bytes that are of no use.
    Padding(u64),
    End,
}

pub(crate) struct RecordingReader {
    pub parser: RecordParser,
    pub(crate) damage: Option<Damage>,
    records: RecordStream<Box<dyn Read + Send>>,
    compressed: RecordStream<ZstdStream>,
    state: ReadState,
}

impl RecordingReader {
    /// Reads far enough for the events and the machine to be known, in pipe mode too.
    pub(crate) fn open(head: Vec<u8>, file: File) -> Result<Self> {
        let OpenedRecording { events, host, records, damage } = header::open(head, file)?;
        let mut reader = Self {
            parser: RecordParser { events, host, ..RecordParser::default() },
            damage,
            records: RecordStream::new(records),
            compressed: RecordStream::new(ZstdStream::default()),
            state: ReadState::Records,
        };
        reader.read_until_due()?;
        Ok(reader)
    }

    /// Delivers all samples and changes in order of time.
    pub(crate) fn read_events(&mut self, mut deliver: impl FnMut(OrderedEvent)) -> io::Result<()> {
        loop {
            self.parser.release(&mut deliver);
            if matches!(self.state, ReadState::End) {
                return Ok(());
            }
            self.read_until_due()?;
        }
    }

    fn read_until_due(&mut self) -> io::Result<()> {
        while !self.parser.order.is_due() {
            self.state = match self.step() {
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    self.end(Some(Damage::Damaged(error.to_string())))
                }
                state => state?,
            };
        }
        Ok(())
    }

    /// Reads one record, or one bufferful of what follows a record.
    #[inline]
    fn step(&mut self) -> io::Result<ReadState> {
        Ok(match self.state {
            ReadState::Records => self.record()?,
            ReadState::CompressedRecords => match self.compressed.next()? {
                Some(record) => {
                    self.parser.parse(record);
                    ReadState::CompressedRecords
                }
                None => ReadState::Records,
            },
            ReadState::Trace(AuxChunk { size: 0, .. }) | ReadState::Padding(0) => {
                ReadState::Records
            }
            ReadState::Trace(chunk) => self.trace(chunk)?,
            ReadState::Padding(size) => match self.records.raw(size)?.len() {
                0 => self.end(Some(Damage::Truncated)),
                read => ReadState::Padding(size - read as u64),
            },
            ReadState::End => ReadState::End,
        })
    }

    #[inline]
    fn record(&mut self) -> io::Result<ReadState> {
        let Some(record) = self.records.next()? else {
            let cut = self.records.is_inside_a_record() || self.compressed.is_inside_a_record();
            return Ok(self.end(cut.then_some(Damage::Truncated)));
        };
        let Record { mut body, .. } = record;
        let too_short =
            |_: TryGetError| io::Error::new(ErrorKind::InvalidData, "a record is too short");
        Ok(match record.kind {
            kind::AUXTRACE => ReadState::Trace(AuxChunk::parse(body).map_err(too_short)?),
            kind::TRACING_DATA => {
                ReadState::Padding(body.try_get_u32_le().map_err(too_short)?.into())
            }
            kind::COMPRESSED => {
                self.compressed.source.push(body);
                ReadState::CompressedRecords
            }
            kind::COMPRESSED_ALIGNED => {
                let payload = body.try_get_u64_le().and_then(|size| take(&mut body, size));
                self.compressed.source.push(payload.map_err(too_short)?);
                ReadState::CompressedRecords
            }
            _ => {
                self.parser.parse(record);
                ReadState::Records
            }
        })
    }

    fn trace(&mut self, mut chunk: AuxChunk) -> io::Result<ReadState> {
        let RecordParser { trace: Some(trace), clock, order, .. } = &mut self.parser else {
            return Ok(ReadState::Padding(chunk.size));
        };
        let bytes = self.records.raw(chunk.size)?;
        if bytes.is_empty() {
            return Ok(self.end(Some(Damage::Truncated)));
        }
        chunk.size -= bytes.len() as u64;
        trace.feed(chunk, bytes, *clock, order);
        chunk.offset = chunk.offset.saturating_add(bytes.len() as u64);
        Ok(ReadState::Trace(chunk))
    }

    /// What the header showed to be wrong explains what is found at the end.
    fn end(&mut self, damage: Option<Damage>) -> ReadState {
        self.damage = self.damage.take().or(damage);
        self.parser.order.end();
        ReadState::End
    }
}
