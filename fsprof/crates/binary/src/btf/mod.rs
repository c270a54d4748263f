//! BTF, the kernel's compact description of its own types.
//!
//! Parsing only notes where each type starts. A type is decoded when it is asked for.

#[cfg(test)]
mod tests;
mod types;

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};

pub use self::types::{BtfMember, BtfType, BtfTypeId};
use self::types::{BtfRecord, FUNCTION, STRUCT, VARIABLE};

const FOLDER: &str = "/sys/kernel/btf";
const MAGIC: u16 = 0xeb9f;
/// Types refer to each other no deeper than this, unless they form a cycle.
const DEEPEST: usize = 32;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct BtfHeader {
    magic: u16,
    version_and_flags: u16,
    length: u32,
    types: [u32; 2],
    strings: [u32; 2],
}

#[derive(Debug)]
pub struct Btf {
    words: Vec<u32>,
    strings: Vec<u8>,
    /// Where in `words` each type starts, in order of id.
    starts: Vec<usize>,
    /// A module's types and strings are numbered on from the kernel's.
    base: Option<Arc<Self>>,
    /// Its own functions and variables, in order of name.
    declarations: OnceLock<Vec<BtfTypeId>>,
    /// Its own structs, likewise.
    structs: OnceLock<Vec<BtfTypeId>>,
}

impl Btf {
    pub fn running() -> Result<Self> {
        Self::read("vmlinux", None)
    }

    pub(crate) fn of_module(name: &str, kernel: Arc<Self>) -> Result<Self> {
        Self::read(name, Some(kernel))
    }

    fn read(name: &str, base: Option<Arc<Self>>) -> Result<Self> {
        let path = format!("{FOLDER}/{name}");
        let bytes = std::fs::read(&path).with_context(|| {
            format!("cannot read {path}: use a kernel built with CONFIG_DEBUG_INFO_BTF")
        })?;
        Self::parse(&bytes, base).with_context(|| format!("cannot parse {path}"))
    }

    fn parse(bytes: &[u8], base: Option<Arc<Self>>) -> Result<Self> {
        let header = bytes.get(..size_of::<BtfHeader>()).context("the header is cut short")?;
        let header: BtfHeader = bytemuck::pod_read_unaligned(header);
        ensure!(header.magic == MAGIC, "this is not BTF");
        let section = |[offset, size]: [u32; 2]| {
            let start = header.length as usize + offset as usize;
            bytes.get(start..start + size as usize).context("a section is cut short")
        };
        let types = section(header.types)?;
        let mut words = vec![0; types.len() / 4];
        let whole = size_of_val(words.as_slice());
        bytemuck::cast_slice_mut(&mut words).copy_from_slice(&types[..whole]);

        let mut starts = Vec::new();
        let mut at = 0;
        // A kind from a later kernel has no known length, so the types after it are out of reach.
        while let Some(record) = BtfRecord::read(&words[at..]) {
            starts.push(at);
            at += record.words();
        }
        ensure!(base.as_ref().is_none_or(|base| base.is_whole()), "its base has unknown types");
        let strings = section(header.strings)?.to_vec();
        let (declarations, structs) = Default::default();
        Ok(Self { words, strings, starts, base, declarations, structs })
    }

    pub fn get(&self, id: BtfTypeId) -> Option<BtfType<'_>> {
        self.record(id).map(|record| record.decode(self))
    }

    /// The byte offset of `member` in `struct structure`, also inside anonymous members.
    pub fn offset_of(&self, structure: &str, member: &str) -> Option<u32> {
        let mut candidates = self.named(&self.structs, &[STRUCT], structure);
        candidates.find_map(|id| self.bit_offset_in(id, member, DEEPEST)).map(|bits| bits / 8)
    }

    /// The type of the function or variable called `name`, unless there are several.
    pub fn declared(&self, name: &str) -> Option<BtfTypeId> {
        let mut matching = self.named(&self.declarations, &[FUNCTION, VARIABLE], name);
        match (self.get(matching.next()?)?, matching.next()) {
            (BtfType::Declaration(ty), None) => Some(ty),
            _ => None,
        }
    }

    fn bit_offset_in(&self, id: BtfTypeId, name: &str, depth: usize) -> Option<u32> {
        let depth = depth.checked_sub(1)?;
        match self.get(id)? {
            BtfType::Composite { members, .. } => {
                members.iter().find_map(|member| match member.name {
                    Some(own) => (own == name).then_some(member.bit_offset),
                    None => {
                        self.bit_offset_in(member.ty, name, depth)?.checked_add(member.bit_offset)
                    }
                })
            }
            BtfType::Alias { target, .. } => self.bit_offset_in(target, name, depth),
            _ => None,
        }
    }

    /// `index` keeps the types of these kinds in order of name.
    fn named<'a>(
        &'a self,
        index: &'a OnceLock<Vec<BtfTypeId>>,
        kinds: &[u32],
        name: &'a str,
    ) -> impl Iterator<Item = BtfTypeId> + use<'a> {
        let name_of = |id: BtfTypeId| self.string(self.record(id)?.name);
        let ids = index.get_or_init(|| {
            let wanted = self.records().filter(|(_, record)| kinds.contains(&record.kind()));
            let mut ids: Vec<_> = wanted.map(|(id, _)| id).collect();
            ids.sort_by_cached_key(|&id| name_of(id));
            ids
        });
        let first = ids.partition_point(|&id| name_of(id) < Some(name));
        ids[first..].iter().copied().take_while(move |&id| name_of(id) == Some(name))
    }

    /// Those of its base are left out.
    fn records(&self) -> impl Iterator<Item = (BtfTypeId, BtfRecord<'_>)> {
        let in_base = self.base.as_ref().map_or(0, |base| base.starts.len());
        (1..).skip(in_base).map(BtfTypeId).map_while(|id| Some((id, self.record(id)?)))
    }

    fn record(&self, id: BtfTypeId) -> Option<BtfRecord<'_>> {
        let index = (id.0 as usize).checked_sub(1)?;
        let (owner, index) = self.owner(index, |btf| btf.starts.len());
        BtfRecord::read(&owner.words[*owner.starts.get(index)?..])
    }

    fn string(&self, offset: u32) -> Option<&str> {
        let (owner, offset) = self.owner(offset as usize, |btf| btf.strings.len());
        let text = CStr::from_bytes_until_nul(owner.strings.get(offset..)?).ok()?;
        text.to_str().ok().filter(|text| !text.is_empty())
    }

    /// Which of this and its base has the item at `index`, and the index there.
    fn owner(&self, index: usize, length: fn(&Self) -> usize) -> (&Self, usize) {
        match self.base.as_deref() {
            Some(base) if index < length(base) => (base, index),
            Some(base) => (self, index - length(base)),
            None => (self, index),
        }
    }

    fn is_whole(&self) -> bool {
        let last = self
            .starts
            .last()
            .and_then(|&at| Some(at + BtfRecord::read(&self.words[at..])?.words()));
        last == Some(self.words.len())
    }
}
