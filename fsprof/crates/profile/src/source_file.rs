//! What a source file was like when it was profiled, so that a patch is never made for another.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Library, Profile};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFile {
    pub path: String,
    pub checksum: u32,
}

impl SourceFile {
    /// No larger one is read, in bytes.
    pub const LARGEST: u64 = 16 << 20;

    /// It is the same whatever a checkout has made of the ends of lines.
    pub fn checksum(text: &[u8]) -> u32 {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut sum = crc32fast::Hasher::new();
        text.trim_ascii_end().split(|&byte| byte == b'\r').for_each(|part| sum.update(part));
        sum.finalize()
    }
}

impl Profile {
    /// The user's own files in which contended data is declared or used.
    pub fn contended_files(&self) -> BTreeSet<&str> {
        let lines = self.lines.iter().filter(|line| line.verdict.is_contended());
        let mut files = BTreeSet::new();
        for access in lines.flat_map(|line| &line.accesses) {
            let name = &access.name;
            let layout = name.layout.map(|layout| &self.layouts[layout]);
            let inner = layout.iter().flat_map(|it| &it.members).filter_map(|it| it.layout);
            let of_types = layout.into_iter().chain(inner.map(|it| &self.layouts[it]));
            let declarations = (of_types.map(|it| &it.declaration))
                .chain(name.variable.iter().map(|it| &it.declaration))
                .chain(name.expression.iter().map(|it| &it.declaration));
            files.extend(declarations.flatten().map(|it| it.file.as_str()));
            files.extend(self.frames(access.site).filter_map(|frame| frame.file));
        }
        files.retain(|file| Library::of_file(file).is_none());
        files
    }
}
