//! The hash by which a linker marks one build of a file, and the paths that are made from it.

use std::fmt;
use std::path::PathBuf;

use object::read::elf::{FileHeader, NoteIterator};
use object::{LittleEndian, elf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildId(Vec<u8>);

impl BuildId {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        (2..=64).contains(&bytes.len()).then(|| Self(bytes.to_vec()))
    }

    pub fn among(notes: NoteIterator<'_, impl FileHeader<Endian = LittleEndian>>) -> Option<Self> {
        let note = notes.map_while(Result::ok).find(|note| {
            note.name() == elf::ELF_NOTE_GNU && note.n_type(LittleEndian) == elf::NT_GNU_BUILD_ID
        })?;
        Self::new(note.desc())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Where packages install the debug file.
    pub fn debug_path(&self) -> PathBuf {
        let (folder, file) = self.0.split_at(1);
        let (folder, file) = (hex::encode(folder), hex::encode(file));
        format!("/usr/lib/debug/.build-id/{folder}/{file}.debug").into()
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(&self.0))
    }
}
