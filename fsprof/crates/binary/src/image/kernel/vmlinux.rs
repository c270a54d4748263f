//! The uncompressed kernel with its DWARF, where a debug package or a build tree provides it.

use std::path::Path;

use object::{Object, ObjectSymbol};

use crate::image::build_id::BuildId;
use crate::image::elf::ElfImage;
use crate::image::elf::debug::search::{FileSearch, NotFound, SearchPaths, is_debug_file_of};

#[derive(Debug)]
pub(crate) struct Vmlinux {
    pub image: ElfImage,
    /// How far from its linked address the kernel was loaded.
    pub(crate) slide: u64,
}

impl Vmlinux {
    /// Asks no debuginfod: the file is hundreds of megabytes, and BTF tells most of what it does.
    pub(crate) fn find(
        id: &BuildId,
        text_start: impl FnOnce() -> Option<u64>,
    ) -> Result<Self, NotFound> {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let paths = [
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/lib/modules/{release}/build/vmlinux"),
            format!("/boot/vmlinux-{release}"),
        ];
        let search_paths = SearchPaths::default();
        let mut search = FileSearch::new(&search_paths);
        let found = search.by_build_id(id).or_else(|| {
            let accept = |elf: &_| is_debug_file_of(elf, id);
            paths.iter().find_map(|path| search.at(&search_paths.root, Path::new(path), accept))
        });
        let file = search.finish(found)?;
        let object = file.elf.object().ok();
        let linked = object.and_then(|it| Some(it.symbol_by_name("_stext")?.address()));
        let (running, linked) = text_start().zip(linked).ok_or_else(NotFound::default)?;
        let slide = running.wrapping_sub(linked);
        Ok(Self { image: ElfImage::new(file, search_paths), slide })
    }
}
