//! Tells the readers of language runtimes what each process has mapped.

use fsprof_analysis::address_space::{AddressSpaces, MappedCode};
use fsprof_runtimes::{LoadedImage, Mappings, is_runtime};

pub(super) struct KnownMappings<'a>(pub(super) &'a AddressSpaces);

impl Mappings for KnownMappings<'_> {
    fn knows(&self, pid: u32) -> bool {
        self.0.knows(pid)
    }

    fn runtime_images(&self, pid: u32) -> Vec<LoadedImage> {
        let loaded =
            |code: &MappedCode| Some(LoadedImage { image: code.image()?.clone(), bias: code.bias });
        self.0.all_code(pid).filter(|it| is_runtime(&it.module.path)).filter_map(loaded).collect()
    }

    fn is_generated(&self, pid: u32, ip: u64) -> bool {
        let area = self.0.area(pid, ip).filter(|_| !fsprof_common::is_kernel(ip));
        area.is_some_and(|area| area.mapping.file.is_none())
    }
}
