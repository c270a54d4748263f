//! What a recording says of the machine that it was made on, and of its binaries.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytes::{Buf, TryGetError};
use fsprof_common::sighting::Entry;
use fsprof_profile::Cpu;
use fsprof_profile::number::{MAX_CPUS, ranges};

use super::records::RecordStream;
use super::sample::{skip, take};
use crate::event::Mapping;
use crate::event::record::until_nul;

const KERNEL: &str = "[kernel.kallsyms]";
const HAS_BUILD_ID_SIZE: u16 = 1 << 15;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Feature {
    BuildIds,
    Architecture,
    CpuId,
    Cores,
    Nodes,
    Caches,
}

impl Feature {
    /// `None` for the features that fsprof has no use for.
    pub(crate) fn from_number(number: u64) -> Option<Self> {
        Some(match number {
            2 => Self::BuildIds,
            6 => Self::Architecture,
            9 => Self::CpuId,
            13 => Self::Cores,
            14 => Self::Nodes,
            20 => Self::Caches,
            _ => return None,
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct RecordedHost {
    /// `AuthenticAMD,25,17,1` on x86, and the MIDR in hexadecimal on Arm.
    pub(crate) cpu_id: String,
    pub line_size: Option<u32>,
    architecture: Option<String>,
    cpus: BTreeMap<u32, Cpu>,
    build_ids: HashMap<PathBuf, Vec<u8>>,
}

impl RecordedHost {
    pub(crate) fn read_feature(&mut self, feature: Feature, mut bytes: &[u8]) -> Result<()> {
        match feature {
            Feature::BuildIds => {
                let mut records = RecordStream::new(bytes);
                while let Some(record) = records.next()? {
                    self.read_build_id(record.misc, record.body)?;
                }
            }
            Feature::Architecture => self.architecture = Some(text(&mut bytes)?.to_owned()),
            Feature::CpuId => self.cpu_id = text(&mut bytes)?.to_owned(),
            Feature::Cores => self.read_cores(&mut bytes)?,
            Feature::Nodes => self.read_nodes(&mut bytes)?,
            Feature::Caches => self.line_size = line_size(&mut bytes)?,
        }
        Ok(())
    }

    pub(crate) fn read_build_id(&mut self, misc: u16, mut body: &[u8]) -> Result<(), TryGetError> {
        let _pid = body.try_get_u32_le()?;
        let field = take(&mut body, 24)?;
        let size = if misc & HAS_BUILD_ID_SIZE == 0 { 20 } else { field[20].min(20) };
        let path = OsStr::from_bytes(until_nul(body));
        self.build_ids.insert(path.into(), field[..size.into()].to_vec());
        Ok(())
    }

    /// The build id of what a mapping calls `path`.
    pub(crate) fn build_id(&self, path: &Path) -> Option<&[u8]> {
        let path = if is_kernel_name(path) { Path::new(KERNEL) } else { path };
        self.build_ids.get(path).map(Vec::as_slice)
    }

    /// Build ids come with each mapping or in a table. This gives each what the other has.
    pub(crate) fn exchange_build_id(&mut self, mapping: &mut Mapping) {
        match &mapping.build_id {
            Some(id) => drop(self.build_ids.insert(mapping.path.clone(), id.clone())),
            None => mapping.build_id = self.build_id(&mapping.path).map(<[u8]>::to_vec),
        }
    }

    pub(crate) fn cpus(&self) -> Vec<Cpu> {
        self.cpus.values().copied().collect()
    }

    /// The architecture, if it has none of PEBS, IBS and SPE.
    pub(crate) fn foreign_architecture(&self) -> Option<&str> {
        let is_known = |name: &str| name.ends_with("86") || ["x86_64", "aarch64"].contains(&name);
        self.architecture.as_deref().filter(|name| !is_known(name))
    }

    /// POWER gives its own version register in the same form.
    pub(crate) fn midr(&self) -> Option<u64> {
        let number = u64::from_str_radix(self.cpu_id.strip_prefix("0x")?, 16).ok();
        number.filter(|_| self.foreign_architecture().is_none())
    }

    /// The family and model, if the CPU is AMD's.
    pub(crate) fn amd_model(&self) -> Option<(u32, u32)> {
        let mut numbers = self.cpu_id.strip_prefix("AuthenticAMD,")?.split(',').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    fn read_cores(&mut self, bytes: &mut &[u8]) -> Result<()> {
        for _package in 0..count(bytes)? {
            text(bytes)?;
        }
        for _core in 0..count(bytes)? {
            let siblings = ranges(text(bytes)?)?;
            for &id in &siblings {
                self.cpu(id).core = siblings.first().copied();
            }
        }
        Ok(())
    }

    fn read_nodes(&mut self, bytes: &mut &[u8]) -> Result<()> {
        for _ in 0..count(bytes)? {
            let node = bytes.try_get_u32_le()?;
            let _total_and_free_memory = take(bytes, 16)?;
            for id in ranges(text(bytes)?)? {
                self.cpu(id).node = Some(node);
            }
        }
        Ok(())
    }

    fn cpu(&mut self, id: u32) -> &mut Cpu {
        self.cpus.entry(id).or_insert(Cpu { id, ..Cpu::default() })
    }
}

/// The kernel's mapping has the name of its first symbol appended.
pub(crate) fn is_kernel_name(path: &Path) -> bool {
    path.as_os_str().as_bytes().starts_with(KERNEL.as_bytes())
}

/// perf writes -1 for a CPU that it does not know.
#[inline]
pub(crate) fn known_cpu(cpu: Option<u32>) -> u32 {
    cpu.filter(|&cpu| cpu < MAX_CPUS).unwrap_or(Entry::UNKNOWN_CPU)
}

/// That of the first cache: they are listed from the innermost.
fn line_size(bytes: &mut &[u8]) -> Result<Option<u32>> {
    let (_version, caches) = (bytes.try_get_u32_le()?, bytes.try_get_u32_le()?);
    if caches == 0 {
        return Ok(None);
    }
    skip(bytes, 1, 4)?;
    Ok(Some(bytes.try_get_u32_le()?))
}

/// The length of a list that has at most one item for each CPU.
fn count(bytes: &mut &[u8]) -> Result<u32> {
    let count = bytes.try_get_u32_le()?;
    ensure!(count <= MAX_CPUS, "more than {MAX_CPUS} CPUs");
    Ok(count)
}

fn text<'a>(bytes: &mut &'a [u8]) -> Result<&'a str> {
    let size = bytes.try_get_u32_le()?;
    Ok(str::from_utf8(until_nul(take(bytes, size.into())?))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_arm_has_a_midr() {
        for (name, foreign, midr) in
            [("aarch64", None, Some(0x4e_1202)), ("ppc64le", Some("ppc64le"), None)]
        {
            let (cpu_id, architecture) = ("0x004e1202".into(), Some(name.into()));
            let host = RecordedHost { cpu_id, architecture, ..RecordedHost::default() };
            assert_eq!((host.foreign_architecture(), host.midr()), (foreign, midr));
        }
    }
}
