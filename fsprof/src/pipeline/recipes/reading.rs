//! Reads the code around a sample into what the compiler of recipes needs.

use std::fs::File;
use std::os::unix::fs::FileExt;

use fsprof_analysis::address_space::Area;
use fsprof_binary::image::{FrameRule, ReturnAddress};
use fsprof_binary::instructions::Architecture;
use fsprof_binary::instructions::function::DecodedFunction;
use fsprof_binary::instructions::instruction::{Base, Sum};
use fsprof_binary::instructions::recipe::{ReturnSlot, SampleContext};
use fsprof_common::is_kernel;
use fsprof_common::recipe::Recipe;
use fsprof_common::recipe_table::{Fingerprint, fingerprint_start};
use fsprof_common::snapshot::Snapshot;

use super::Compiler;
use crate::pipeline::late_memory;

/// How much is decoded on either side of a sample whose function has no known start.
pub(crate) const WINDOW: u64 = 512;

/// For generated code, and for files that could not be opened.
pub(crate) fn compile_from_memory(
    area: &Area,
    snapshot: &Snapshot,
    compile: Compiler<'_>,
) -> Option<Recipe> {
    let ip = Some(snapshot.ip()).filter(|&ip| !is_kernel(ip))?;
    let memory = File::open(format!("/proc/{}/mem", snapshot.task.pid)).ok()?;
    let read = |address, length| {
        let mut bytes = vec![0; length];
        let length = memory.read_at(&mut bytes, address).ok()?;
        bytes.truncate(length);
        Some(bytes)
    };
    let function =
        decode_around(Architecture::HOST, area.mapping.start, ip, WINDOW, read, |_, _| None)?;
    Some(compile(&context(&function, ip, None)?))
}

/// Decodes up to `reach` bytes on either side of `address`, from the earliest byte that leads to it
/// and is not below `lowest`. Instruction streams that start at different bytes soon agree.
/// `read_data` finds jump tables.
pub(crate) fn decode_around(
    architecture: Architecture,
    lowest: u64,
    address: u64,
    reach: u64,
    read: impl Fn(u64, usize) -> Option<Vec<u8>>,
    read_data: impl Fn(u64, usize) -> Option<Vec<u8>>,
) -> Option<DecodedFunction> {
    let most = reach.min(address.checked_sub(lowest)?);
    let halved = std::iter::successors(Some(most), |&before| (before > 0).then_some(before / 2));
    halved.flat_map(|before| (before.saturating_sub(3)..=before).rev()).find_map(|before| {
        let start = address - before;
        let bytes = read(start, usize::try_from(before + reach).ok()?)?;
        Some(DecodedFunction::decode(architecture, &bytes, start, &read_data))
            .filter(|it| it.position(address).is_some())
    })
}

pub(crate) fn context(
    function: &DecodedFunction,
    address: u64,
    frame: Option<FrameRule>,
) -> Option<SampleContext<'_>> {
    let link = frame.and_then(|FrameRule { cfa, return_address, .. }| match return_address {
        ReturnAddress::AtCfa(offset) => Some(ReturnSlot::InMemory(Sum {
            displacement: cfa.displacement.wrapping_add(offset),
            ..cfa
        })),
        ReturnAddress::In(register) => Some(ReturnSlot::In(register)),
        ReturnAddress::Unknown => None,
    });
    let has_frame_pointer =
        frame.is_some_and(|it| it.cfa.base == Base::Reg(function.architecture.frame_pointer()));
    let position = function.position(address)?;
    Some(SampleContext { function, position, link, has_frame_pointer, probe: None })
}

/// Of the code that is now at the place of a sample. Zeros if it cannot be read.
pub(crate) fn fingerprint(sample: &Snapshot) -> Fingerprint {
    let (mut code, start) = (Fingerprint::default(), fingerprint_start(sample.ip()));
    // Either thread may have ended.
    [sample.task.tid, sample.task.pid]
        .into_iter()
        .find_map(|thread| late_memory::fill(thread, start, bytemuck::bytes_of_mut(&mut code)));
    code
}
