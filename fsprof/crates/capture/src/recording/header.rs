//! Opens a `perf.data`: its header, and the sections that a file keeps apart from its records.
//!
//! In pipe mode there are no sections, and the same facts come as records.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable};

use super::event::{MAX_EVENTS, MAX_IDS, RecordedEvent, RecordedEvents};
use super::host::{Feature, RecordedHost};

pub const MAGIC_SIZE: u64 = 8;
const MAGIC: &[u8] = b"PERFILE2";
const BIG_ENDIAN_MAGIC: &[u8] = b"2ELIFREP";
const FIRST_MAGIC: &[u8] = b"PERFFILE";
const PIPE_HEADER_SIZE: u64 = 16;
const MAX_ATTRIBUTES_SIZE: u64 = 4096;
const MAX_SECTION_SIZE: u64 = 64 << 20;
const DIRECTORY_FEATURE: u64 = 24;
pub const IN_PARTS: &str =
    "it is in parts, which fsprof does not join: record it again without --threads";
const CUT_IN_HEADER: &str = "it ends inside its header: copy or record it again";

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct FileHeader {
    magic: [u8; 8],
    size: u64,
    attributes_size: u64,
    attributes: Section,
    data: Section,
    event_types: Section,
    /// A bit for each feature that has a section. Those past 63 are unassigned.
    features: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Section {
    offset: u64,
    size: u64,
}

/// Why a recording holds less than it should.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Damage {
    /// perf never got to finish the header.
    Killed,
    Truncated,
    /// All records are there, but not all the sections after them.
    SectionsMissing,
    Damaged(String),
}

pub(crate) struct OpenedRecording {
    pub events: RecordedEvents,
    pub host: RecordedHost,
    pub records: Box<dyn Read + Send>,
    pub(crate) damage: Option<Damage>,
}

/// Whether input that starts with `head` is a recording, even one that cannot be read.
pub fn is_recording(head: &[u8]) -> bool {
    [MAGIC, BIG_ENDIAN_MAGIC, FIRST_MAGIC].iter().any(|magic| head.starts_with(magic))
}

/// `head` is what has already been read from `file`.
pub(crate) fn open(head: Vec<u8>, file: File) -> Result<OpenedRecording> {
    let mut input = io::Cursor::new(head).chain(file);
    let mut start = [0; 16];
    input.read_exact(&mut start).context(CUT_IN_HEADER)?;
    match start.split_at(MAGIC.len()) {
        (MAGIC, size) if size == PIPE_HEADER_SIZE.to_le_bytes() => {
            let (events, host) = Default::default();
            Ok(OpenedRecording { events, host, records: Box::new(input), damage: None })
        }
        (MAGIC, _) if input.get_ref().1.metadata()?.is_file() => open_file(input.into_inner().1),
        (MAGIC, _) => {
            open_file(spool(&start, input).context("cannot copy it to a temporary file")?)
        }
        (BIG_ENDIAN_MAGIC, _) => bail!("it is from a big-endian machine, which is not supported"),
        _ => bail!("it is from a perf older than 3.3: record it again with 4.4 or later"),
    }
}

/// What is needed to read the records follows them, so a file sent down a pipe needs a home.
fn spool(start: &[u8], mut rest: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(start)?;
    io::copy(&mut rest, &mut file)?;
    Ok(file)
}

fn open_file(mut file: File) -> Result<OpenedRecording> {
    let header: FileHeader = read_at(&file, 0).context(CUT_IN_HEADER)?;
    ensure!(header.features >> DIRECTORY_FEATURE & 1 == 0, IN_PARTS);
    let events = read_events(&file, &header)?;
    let (Section { offset, size }, length) = (header.data, file.metadata()?.len());
    let mut host = RecordedHost::default();
    let damage = if size == 0 {
        Some(Damage::Killed)
    } else if offset.saturating_add(size) > length {
        Some(Damage::Truncated)
    } else {
        read_features(&file, &header, &mut host)
    };
    file.seek(SeekFrom::Start(offset.min(length)))?;
    let records = Box::new(file.take(if size == 0 { u64::MAX } else { size }));
    Ok(OpenedRecording { events, host, records, damage })
}

fn read_events(file: &File, header: &FileHeader) -> Result<RecordedEvents> {
    let (size, ids_size) = (header.attributes_size, size_of::<Section>());
    ensure!(
        (ids_size as u64 + 1..=MAX_ATTRIBUTES_SIZE).contains(&size),
        "its header is damaged: it gives each event {size} bytes (the limit is {MAX_ATTRIBUTES_SIZE})"
    );
    let all = read_section(file, header.attributes, size * MAX_EVENTS as u64, "events")?;
    let (mut events, mut room_for_ids) = (RecordedEvents::default(), 8 * MAX_IDS as u64);
    for entry in all.chunks_exact(usize::try_from(size)?) {
        let (attributes, ids) = entry.split_at(entry.len() - ids_size);
        let ids = read_section(file, bytemuck::pod_read_unaligned(ids), room_for_ids, "event ids")?;
        room_for_ids -= ids.len() as u64;
        events.add(RecordedEvent::parse(attributes), &ids)?;
    }
    Ok(events)
}

/// Reads all the features that can be read. The records are of use without them.
fn read_features(file: &File, header: &FileHeader, host: &mut RecordedHost) -> Option<Damage> {
    let table = header.data.offset + header.data.size;
    let present = (0..64).filter(|number| header.features >> number & 1 != 0);
    let mut damage = None;
    for (number, place) in present.zip((table..).step_by(size_of::<Section>())) {
        let mut read = |feature| -> Result<()> {
            let bytes = read_section(file, read_at(file, place)?, MAX_SECTION_SIZE, "features")?;
            host.read_feature(feature, &bytes)
        };
        if Feature::from_number(number).is_some_and(|feature| read(feature).is_err()) {
            damage = Some(Damage::SectionsMissing);
        }
    }
    damage
}

fn read_section(file: &File, section: Section, limit: u64, content: &str) -> Result<Vec<u8>> {
    let Section { offset, size } = section;
    ensure!(
        size <= limit,
        "its header is damaged: it claims {size} bytes of {content} (the limit is {limit})"
    );
    ensure!(offset.saturating_add(size) <= file.metadata()?.len(), CUT_IN_HEADER);
    let mut bytes = vec![0; usize::try_from(size)?];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

fn read_at<T: Pod>(file: &File, offset: u64) -> io::Result<T> {
    let mut value = T::zeroed();
    file.read_exact_at(bytemuck::bytes_of_mut(&mut value), offset)?;
    Ok(value)
}
