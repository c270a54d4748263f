//! Parses the perf records that announce mappings and threads.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytes::{Buf, TryGetError};
use perf_event_open_sys::bindings as perf;

use super::{Change, FileId, Mapping};
use crate::perf::Record;

/// When a record of a mapping has a build id in place of its file's device and inode.
///
/// The flag for that is not enough. The kernel fills in one header for all listeners, and leaves the
/// flag set for those that follow one who asked for build ids. They get the device and inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildIds {
    /// The record comes straight from an event that did not ask.
    Never,
    /// The event asked.
    IfFlagged,
    /// The event did not ask, but `perf inject` may have added them since.
    IfNoInode,
}

/// The change that a record announces, if it is of such a kind.
pub fn parse(record: Record<'_>, build_ids: BuildIds) -> Result<Option<Change>, TryGetError> {
    let Record { kind, misc, mut body } = record;
    let misc = u32::from(misc);
    let body = &mut body;
    Ok(Some(match kind {
        perf::PERF_RECORD_MMAP | perf::PERF_RECORD_MMAP2 => {
            let (pid, _tid) = (body.try_get_u32_le()?, body.try_get_u32_le()?);
            Change::Map { pid, mapping: mapping(kind, misc, body, build_ids)? }
        }
        perf::PERF_RECORD_COMM => {
            let (pid, tid) = (body.try_get_u32_le()?, body.try_get_u32_le()?);
            let name = String::from_utf8_lossy(until_nul(body)).into_owned();
            if misc & perf::PERF_RECORD_MISC_COMM_EXEC == 0 {
                Change::Name { pid, tid, name }
            } else {
                Change::Exec { pid, name }
            }
        }
        perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT => {
            let (pid, parent_pid) = (body.try_get_u32_le()?, body.try_get_u32_le()?);
            let (tid, parent_tid) = (body.try_get_u32_le()?, body.try_get_u32_le()?);
            if kind == perf::PERF_RECORD_FORK {
                Change::Fork { pid, tid, parent_pid, parent_tid }
            } else {
                Change::Exit { pid, tid }
            }
        }
        _ => return Ok(None),
    }))
}

fn mapping(
    kind: u32,
    misc: u32,
    body: &mut &[u8],
    build_ids: BuildIds,
) -> Result<Mapping, TryGetError> {
    let start = body.try_get_u64_le()?;
    let mut mapping = Mapping {
        start,
        end: start.saturating_add(body.try_get_u64_le()?),
        file_offset: body.try_get_u64_le()?,
        executable: misc & perf::PERF_RECORD_MISC_MMAP_DATA == 0,
        ..Mapping::default()
    };
    if kind == perf::PERF_RECORD_MMAP2 {
        let mut identity = [0; 24];
        body.try_copy_to_slice(&mut identity)?;
        let mut fields = &identity[..];
        let (major, minor) = (fields.get_u32_le(), fields.get_u32_le());
        let (inode, generation) = (fields.get_u64_le(), fields.get_u64_le());
        // The kernel's minor numbers have 20 bits, and its generations 32.
        let may_be_inode = minor < 1 << 20 && generation < 1 << 32;
        let has_build_id = match build_ids {
            _ if misc & perf::PERF_RECORD_MISC_MMAP_BUILD_ID == 0 => false,
            BuildIds::Never => false,
            BuildIds::IfFlagged => true,
            BuildIds::IfNoInode => !may_be_inode,
        };
        if has_build_id {
            mapping.build_id = identity[4..].get(..identity[0].into()).map(<[u8]>::to_vec);
        } else {
            mapping.file =
                Some(FileId { major, minor, inode }).filter(|&it| it != FileId::default());
            mapping.inode_generation = mapping.file.map(|_| generation);
        }
        let (protection, flags) = (body.try_get_i32_le()?, body.try_get_i32_le()?);
        mapping.writable = protection & libc::PROT_WRITE != 0;
        mapping.shared = flags & libc::MAP_SHARED != 0;
    }
    let path = until_nul(body);
    if path != b"//anon" {
        mapping.path = PathBuf::from(OsStr::from_bytes(path));
    }
    Ok(mapping)
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flagged(identity: &[u8], build_ids: BuildIds) -> Mapping {
        let body = [&[0; 32], identity, &[0; 8], b"/lib.so\0"].concat();
        let misc = perf::PERF_RECORD_MISC_MMAP_BUILD_ID.try_into().unwrap();
        match parse(Record { kind: perf::PERF_RECORD_MMAP2, misc, body: &body }, build_ids) {
            Ok(Some(Change::Map { mapping, .. })) => mapping,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_flag_that_leaked_from_another_event_leaves_the_inode() {
        // The major number of a SCSI disk is also a likely length of a build id.
        for (major, generation) in [(0, 0), (8, 0), (8, 0xdead_beef), (259, 1)] {
            let words: [u64; 3] = [2 << 32 | u64::from(major), 4242, generation];
            for build_ids in [BuildIds::Never, BuildIds::IfNoInode] {
                let mapping = flagged(bytemuck::bytes_of(&words), build_ids);
                assert_eq!(mapping.file, Some(FileId { major, minor: 2, inode: 4242 }));
                assert_eq!((mapping.build_id, mapping.inode_generation), (None, Some(generation)));
            }
        }
    }

    #[test]
    fn a_build_id_that_was_asked_for_or_injected_is_kept() {
        let (long, short, like_an_inode) = ([0xab; 20], [0xab; 8], [1, 0, 0, 0, 2, 0, 0, 0]);
        let cases: [(&[u8], _); 3] = [
            (&long, BuildIds::IfNoInode),
            (&short, BuildIds::IfNoInode),
            (&like_an_inode, BuildIds::IfFlagged),
        ];
        for (id, build_ids) in cases {
            let mut identity = [&[id.len().try_into().unwrap(), 0, 0, 0], id].concat();
            identity.resize(24, 0);
            let mapping = flagged(&identity, build_ids);
            assert_eq!((mapping.build_id.as_deref(), mapping.file), (Some(id), None));
        }
    }
}
