//! One ELF file: its segments, which are read at once, and its sections, which are read on demand.

use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{CompressionFormat, FileKind, LittleEndian as Le, Object, ObjectSection};

use super::decompress::decompress;
use crate::image::build_id::BuildId;
use crate::image::bytes::{Bytes, SectionReader};
use crate::instructions::Architecture;

/// arm64 kernels are built with any of these.
const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

#[derive(Clone, Debug)]
pub struct Elf {
    pub bytes: Bytes,
    pub architecture: Option<Architecture>,
    pub build_id: Option<BuildId>,
    pub(crate) thread_locals: Option<ThreadLocals>,
    segments: Vec<Segment>,
    head_checksum: u32,
}

/// The block of them that each thread gets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadLocals {
    pub size: u64,
    pub alignment: u64,
    /// The address of the values that they start with.
    pub(crate) initial_values: u64,
}

#[derive(Clone, Debug)]
struct Segment {
    addresses: Range<u64>,
    in_file: Range<u64>,
    alignment: u64,
    writable: bool,
    executable: bool,
}

impl Elf {
    pub(crate) fn map(file: &File) -> Result<Self> {
        Self::parse(&Bytes::map(file)?)
    }

    /// Needs only the program headers, as the kernel does to run the file.
    pub(crate) fn parse(bytes: &Bytes) -> Result<Self> {
        match FileKind::parse(&**bytes) {
            Ok(FileKind::Elf64) => Self::parse_as::<FileHeader64<Le>>(bytes),
            Ok(FileKind::Elf32) => Self::parse_as::<FileHeader32<Le>>(bytes),
            _ => bail!("not an ELF file"),
        }
    }

    fn parse_as<Header: FileHeader<Endian = Le>>(bytes: &Bytes) -> Result<Self> {
        let data: &[u8] = bytes;
        let header = Header::parse(data)?;
        let headers = header.program_headers(header.endian()?, data)?;
        let loaded = headers.iter().filter(|header| header.p_type(Le) == elf::PT_LOAD);
        let per_thread = headers.iter().find(|header| header.p_type(Le) == elf::PT_TLS);
        Ok(Self {
            thread_locals: per_thread.map(|it| ThreadLocals {
                size: it.p_memsz(Le).into(),
                alignment: it.p_align(Le).into(),
                initial_values: it.p_vaddr(Le).into(),
            }),
            bytes: bytes.clone(),
            architecture: architecture(header.e_machine(Le)).filter(|_| header.is_class_64()),
            build_id: headers
                .iter()
                .find_map(|header| noted_build_id(header, data))
                .or_else(|| sectioned_build_id(data)),
            segments: loaded.map(Segment::new).collect(),
            head_checksum: head_checksum(data),
        })
    }

    /// Whether the file has been cut short or overwritten in place since it was mapped.
    pub(crate) fn has_changed(&self) -> bool {
        head_checksum(&self.bytes) != self.head_checksum || self.bytes.was_truncated()
    }

    pub(crate) fn object(&self) -> Result<object::File<'_>> {
        object::File::parse(&*self.bytes).context("its section table is damaged or cut off")
    }

    pub(crate) fn extent(&self) -> Range<u64> {
        let addresses = self.segments.iter().map(|segment| segment.addresses.clone());
        addresses.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// A mapping starts on a page boundary, which can lie before its segment and inside another.
    /// Code is what gets asked about, so executable segments come first.
    pub(crate) fn address_of(&self, file_offset: u64) -> Option<u64> {
        let holders =
            self.segments.iter().filter_map(|it| Some((it, it.page_to_map(file_offset)?)));
        let (segment, _) = holders.min_by_key(|&(it, page)| (!it.executable, page))?;
        Some(segment.addresses.start.wrapping_add(file_offset).wrapping_sub(segment.in_file.start))
    }

    pub(crate) fn loads_page(&self, address: u64) -> bool {
        self.segments.iter().any(|Segment { addresses, in_file, .. }| {
            let end = addresses.start.saturating_add(in_file.end - in_file.start);
            let start = addresses.start - addresses.start % PAGE_SIZES[0];
            !in_file.is_empty() && (start..end).contains(&address)
        })
    }

    pub(crate) fn file_offset_of(&self, address: u64) -> Option<u64> {
        self.segment_at(address)?.file_offset_of(address)
    }

    /// Up to `up_to` bytes of the read-only segment that holds `address`.
    pub(crate) fn constant_bytes(&self, address: u64, up_to: usize) -> Option<Vec<u8>> {
        let segment = self.segment_at(address).filter(|segment| !segment.writable)?;
        let start = usize::try_from(segment.file_offset_of(address)?).ok()?;
        let end = usize::try_from(segment.in_file.end).ok()?.min(self.bytes.len());
        let bytes = self.bytes.get(start..end.min(start.saturating_add(up_to)))?.to_vec();
        (!bytes.is_empty() && !self.has_changed()).then_some(bytes)
    }

    pub(crate) fn segment_start(&self, address: u64) -> Option<u64> {
        Some(self.segment_at(address)?.addresses.start)
    }

    fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }

    pub(crate) fn has_dwarf(&self) -> Result<bool> {
        let section = find_section(&self.object()?, ".debug_info").and_then(|it| it.file_range());
        Ok(section.is_some_and(|(_, size)| size > 0))
    }

    pub(crate) fn section_address(&self, name: &str) -> Option<u64> {
        Some(self.object().ok()?.section_by_name(name)?.address())
    }

    /// The section's contents, decompressed; empty if there is no such section.
    pub(crate) fn section(&self, name: &str) -> Result<SectionReader> {
        let object = self.object()?;
        let contents = find_section(&object, name).map(|section| self.contents(&section));
        let contents = contents.transpose().with_context(|| format!("{name} is damaged"))?;
        Ok(contents.unwrap_or_else(|| Bytes::default().reader()))
    }

    fn contents(&self, section: &object::Section<'_, '_>) -> Result<SectionReader> {
        let range = section.compressed_file_range()?;
        let stored = self.bytes.part(range.offset, range.compressed_size);
        let stored = stored.context("it lies beyond the end of the file")?;
        if range.format == CompressionFormat::None {
            return Ok(stored);
        }
        Ok(Bytes::from(decompress(section.compressed_data()?)?).reader())
    }
}

/// Older toolchains rename a debug section that they compress.
fn find_section<'data, 'file>(
    object: &'file object::File<'data>,
    name: &str,
) -> Option<object::Section<'data, 'file>> {
    let compressed =
        || object.section_by_name(&format!(".zdebug_{}", name.strip_prefix(".debug_")?));
    object.section_by_name(name).or_else(compressed)
}

impl Segment {
    fn new(header: &impl ProgramHeader<Endian = Le>) -> Self {
        let span = |start: u64, size: u64| start..start.saturating_add(size);
        Self {
            addresses: span(header.p_vaddr(Le).into(), header.p_memsz(Le).into()),
            in_file: span(header.p_offset(Le).into(), header.p_filesz(Le).into()),
            alignment: header.p_align(Le).into(),
            writable: header.p_flags(Le) & elf::PF_W != 0,
            executable: header.p_flags(Le) & elf::PF_X != 0,
        }
    }

    /// The smallest size of page with which a mapping of the segment can start at `file_offset`.
    fn page_to_map(&self, file_offset: u64) -> Option<u64> {
        let Range { start, end } = self.in_file;
        PAGE_SIZES.into_iter().find(|&page| {
            let is_possible =
                page == PAGE_SIZES[0] || page <= self.alignment && file_offset.is_multiple_of(page);
            is_possible && (start - start % page..end).contains(&file_offset)
        })
    }

    fn file_offset_of(&self, address: u64) -> Option<u64> {
        self.in_file.start.checked_add(address.checked_sub(self.addresses.start)?)
    }
}

/// The head of a file holds the sizes of all parts, and usually the build id.
fn head_checksum(file: &[u8]) -> u32 {
    const HEAD_BYTES: usize = 4096;
    crc32fast::hash(&file[..file.len().min(HEAD_BYTES)])
}

fn architecture(machine: u16) -> Option<Architecture> {
    match machine {
        elf::EM_X86_64 => Some(Architecture::X86_64),
        elf::EM_AARCH64 => Some(Architecture::Aarch64),
        _ => None,
    }
}

fn noted_build_id(header: &impl ProgramHeader<Endian = Le>, data: &[u8]) -> Option<BuildId> {
    BuildId::among(header.notes(Le, data).ok()??)
}

/// A dwz file has no segments, and Go puts the note outside them.
fn sectioned_build_id(data: &[u8]) -> Option<BuildId> {
    BuildId::new(object::File::parse(data).ok()?.build_id().ok()??)
}
