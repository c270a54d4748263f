//! Undoes `perf record -z`, which spreads one endless zstd frame over many records.
//!
//! `ruzstd` would not do: it holds back the last window of a frame that has not ended.

use std::io::{self, ErrorKind, Read};

use zstd_safe::{DCtx, InBuffer, OutBuffer};

/// Reads as what has been pushed so far, decompressed.
#[derive(Default)]
pub(crate) struct ZstdStream {
    context: DCtx<'static>,
    input: Vec<u8>,
    consumed: usize,
}

impl ZstdStream {
    pub(crate) fn push(&mut self, compressed: &[u8]) {
        self.input.drain(..self.consumed);
        self.input.extend_from_slice(compressed);
        self.consumed = 0;
    }
}

impl Read for ZstdStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut input = InBuffer { src: &self.input, pos: self.consumed };
        let mut output = OutBuffer::around(buffer);
        loop {
            self.context.decompress_stream(&mut output, &mut input).map_err(|code| {
                io::Error::new(ErrorKind::InvalidData, zstd_safe::get_error_name(code))
            })?;
            self.consumed = input.pos;
            if output.pos() > 0 || self.consumed == self.input.len() {
                return Ok(output.pos());
            }
        }
    }
}
