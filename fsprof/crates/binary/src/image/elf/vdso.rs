//! The library that the kernel maps into every process, and that no file holds.

use std::{ptr, slice};

use anyhow::{Context, Result};
use procfs::process::{MMapPath, Process};

/// A copy of fsprof's own, which every 64-bit process on this kernel shares.
pub(crate) fn read() -> Result<Vec<u8>> {
    let mut maps = Process::myself()?.maps()?.into_iter();
    let map = maps.find(|map| map.pathname == MMapPath::Vdso).context("there is no vdso")?;
    let (start, end) = (usize::try_from(map.address.0)?, usize::try_from(map.address.1)?);
    // SAFETY: the kernel keeps these pages mapped, readable and unchanged while the process lives.
    Ok(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), end - start) }.to_vec())
}
