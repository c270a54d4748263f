//! Streams a recording from end to end, through its compressed records and its AUX traces.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use anyhow::Result;
use bytes::{Buf, TryGetError};

use super::file::{self, Flaw, Opened};
use super::inflate::Inflater;
use super::interpreter::Interpreter;
use super::order::Item;
use super::records::{Records, kind};
use super::sample::take;
use super::trace::Stretch;
use crate::perf::Record;

/// What the reader is in the middle of.
#[derive(Clone, Copy)]
enum Within {
    Records,
    CompressedRecords,
    Trace(Stretch),
    /// So many bytes that are of no use.
    Padding(u64),
    End,
}

pub struct Reader {
    pub interpreter: Interpreter,
    pub flaw: Option<Flaw>,
    records: Records<Box<dyn Read>>,
    compressed: Records<Inflater>,
    within: Within,
}

impl Reader {
    /// Reads far enough for the events and the machine to be known, in pipe mode too.
    pub fn open(head: Vec<u8>, file: File) -> Result<Self> {
        let Opened { events, machine, records, flaw } = file::open(head, file)?;
        let mut reader = Self {
            interpreter: Interpreter { events, machine, ..Interpreter::default() },
            flaw,
            records: Records::new(records),
            compressed: Records::new(Inflater::default()),
            within: Within::Records,
        };
        reader.read_until_due()?;
        Ok(reader)
    }

    /// Delivers all samples and changes in order of time.
    pub fn replay(&mut self, mut deliver: impl FnMut(Item)) -> io::Result<()> {
        loop {
            self.interpreter.release(&mut deliver);
            if matches!(self.within, Within::End) {
                return Ok(());
            }
            self.read_until_due()?;
        }
    }

    fn read_until_due(&mut self) -> io::Result<()> {
        while !self.interpreter.order.is_due() {
            self.within = match self.step() {
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    self.end(Some(Flaw::Damaged(error.to_string())))
                }
                within => within?,
            };
        }
        Ok(())
    }

    /// Reads one record, or one bufferful of what follows a record.
    #[inline]
    fn step(&mut self) -> io::Result<Within> {
        Ok(match self.within {
            Within::Records => self.record()?,
            Within::CompressedRecords => match self.compressed.next()? {
                Some(record) => {
                    self.interpreter.take(record);
                    Within::CompressedRecords
                }
                None => Within::Records,
            },
            Within::Trace(Stretch { size: 0, .. }) | Within::Padding(0) => Within::Records,
            Within::Trace(stretch) => self.trace(stretch)?,
            Within::Padding(size) => match self.records.raw(size)?.len() {
                0 => self.end(Some(Flaw::Truncated)),
                read => Within::Padding(size - read as u64),
            },
            Within::End => Within::End,
        })
    }

    #[inline]
    fn record(&mut self) -> io::Result<Within> {
        let Some(record) = self.records.next()? else {
            let cut = self.records.is_inside_a_record() || self.compressed.is_inside_a_record();
            return Ok(self.end(cut.then_some(Flaw::Truncated)));
        };
        let Record { mut body, .. } = record;
        let too_short =
            |_: TryGetError| io::Error::new(ErrorKind::InvalidData, "a record is too short");
        Ok(match record.kind {
            kind::AUXTRACE => Within::Trace(Stretch::parse(body).map_err(too_short)?),
            kind::TRACING_DATA => Within::Padding(body.try_get_u32_le().map_err(too_short)?.into()),
            kind::COMPRESSED => {
                self.compressed.source.push(body);
                Within::CompressedRecords
            }
            kind::COMPRESSED_ALIGNED => {
                let payload = body.try_get_u64_le().and_then(|size| take(&mut body, size));
                self.compressed.source.push(payload.map_err(too_short)?);
                Within::CompressedRecords
            }
            _ => {
                self.interpreter.take(record);
                Within::Records
            }
        })
    }

    fn trace(&mut self, mut stretch: Stretch) -> io::Result<Within> {
        let Interpreter { trace: Some(trace), clock, order, .. } = &mut self.interpreter else {
            return Ok(Within::Padding(stretch.size));
        };
        let bytes = self.records.raw(stretch.size)?;
        if bytes.is_empty() {
            return Ok(self.end(Some(Flaw::Truncated)));
        }
        stretch.size -= bytes.len() as u64;
        trace.feed(stretch, bytes, *clock, order);
        stretch.offset = stretch.offset.saturating_add(bytes.len() as u64);
        Ok(Within::Trace(stretch))
    }

    /// What the header showed to be wrong explains what is found at the end.
    fn end(&mut self, flaw: Option<Flaw>) -> Within {
        self.flaw = self.flaw.take().or(flaw);
        self.interpreter.order.end();
        Within::End
    }
}
