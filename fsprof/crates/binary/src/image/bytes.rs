//! Shared, immutable bytes: a mapped file, or what was decompressed from one.

use std::fs::File;
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, io};

use gimli::{CloneStableDeref, EndianReader, LittleEndian, StableDeref};

use super::file_mapping::FileMapping;

/// A part of some [`Bytes`], which it keeps alive.
pub type SectionReader = EndianReader<LittleEndian, Bytes>;

#[derive(Clone)]
pub struct Bytes(Arc<ByteOwner>);

enum ByteOwner {
    Mapped(FileMapping),
    Owned(Vec<u8>),
}

impl Bytes {
    pub fn map(file: &File) -> io::Result<Self> {
        Ok(Self(Arc::new(ByteOwner::Mapped(FileMapping::new(file)?))))
    }

    pub(crate) fn was_truncated(&self) -> bool {
        matches!(&*self.0, ByteOwner::Mapped(mapped) if mapped.was_truncated())
    }

    pub fn reader(&self) -> SectionReader {
        SectionReader::new(self.clone(), LittleEndian)
    }

    /// The `size` bytes at `offset`, if all of them are there.
    pub fn part(&self, offset: u64, size: u64) -> Option<SectionReader> {
        let start = usize::try_from(offset).ok()?;
        let end = start.checked_add(usize::try_from(size).ok()?)?;
        (end <= self.len()).then(|| self.reader().range(start..end))
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(ByteOwner::Owned(bytes)))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            ByteOwner::Mapped(mapped) => mapped,
            ByteOwner::Owned(bytes) => bytes,
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

// SAFETY: the bytes lie behind an `Arc` that gives no mutable access, so they never move.
unsafe impl StableDeref for Bytes {}
// SAFETY: a clone shares that `Arc`.
unsafe impl CloneStableDeref for Bytes {}
