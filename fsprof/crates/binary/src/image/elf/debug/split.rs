//! Split DWARF: the units that a compiler left in `.dwo` files, or that were packed into a `.dwp`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Result, ensure};
use gimli::{DwarfPackage, DwoId};
use rustc_hash::FxHashMap;

use super::dwarf::section;
use super::search::{FileSearch, FoundElf, NotFound, SearchPaths, path_from};
use crate::image::bytes::{Bytes, SectionReader};
use crate::image::elf::file::Elf;
use crate::image::traits::Dwarf;

/// What a binary keeps of a split unit.
pub(crate) struct Skeleton<'a> {
    parent: &'a Dwarf,
    id: DwoId,
    compiled_in: PathBuf,
    name: PathBuf,
}

impl<'a> Skeleton<'a> {
    pub(crate) fn new(parent: &'a Dwarf, unit: &gimli::Unit<SectionReader>) -> Option<Self> {
        let path =
            |text: Option<SectionReader>| path_from(text.as_deref().unwrap_or_default()).to_owned();
        let name = unit.dwo_name().ok()?.and_then(|name| parent.attr_string(unit, name).ok());
        Some(Self {
            parent,
            id: unit.dwo_id?,
            compiled_in: path(unit.comp_dir.clone()),
            name: path(name),
        })
    }
}

/// The split units of one image, each loaded once.
#[derive(Debug, Default)]
pub(crate) struct SplitUnits {
    package: OnceLock<Result<DwarfPackage<SectionReader>, NotFound>>,
    loaded: Mutex<FxHashMap<DwoId, Option<Arc<Dwarf>>>>,
    warning: OnceLock<String>,
}

impl SplitUnits {
    pub(crate) fn get(
        &self,
        wanted: &Skeleton<'_>,
        binary: &FoundElf,
        search_paths: &SearchPaths,
    ) -> Option<Arc<Dwarf>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let unit = loaded.entry(wanted.id).or_insert_with(|| {
            let explain = |cause| self.warning.get_or_init(|| explanation(wanted, binary, cause));
            self.load(wanted, binary, search_paths).map(Arc::new).map_err(explain).ok()
        });
        unit.clone()
    }

    /// One sentence for all units that could not be loaded.
    pub(crate) fn warning(&self) -> Option<&str> {
        self.warning.get().map(String::as_str)
    }

    fn load(
        &self,
        wanted: &Skeleton<'_>,
        binary: &FoundElf,
        search_paths: &SearchPaths,
    ) -> Result<Dwarf, NotFound> {
        let package = self.package.get_or_init(|| find_package(binary, search_paths)).as_ref();
        if let Ok(package) = package
            && let Ok(Some(unit)) = package.find_cu(wanted.id, wanted.parent)
        {
            return Ok(unit);
        }
        let mut search = FileSearch::new(search_paths);
        let found = unit_paths(wanted, binary).iter().find_map(|path| {
            let file = search.at(&search_paths.root, path, |_| Ok(()))?;
            search.check(path, load_unit(&file.elf, wanted))
        });
        let package_obstacle = || package.err()?.0.clone();
        search.finish(found).map_err(|cause| NotFound(cause.0.or_else(package_obstacle)))
    }
}

fn find_package(
    binary: &FoundElf,
    search_paths: &SearchPaths,
) -> Result<DwarfPackage<SectionReader>, NotFound> {
    let beside = binary.path.with_added_extension("dwp");
    let installed = Path::new("/usr/lib/debug").join(beside.strip_prefix("/").unwrap_or(&beside));
    let mut search = FileSearch::new(search_paths);
    let found = [beside, installed].iter().find_map(|path| {
        let file = search.at(&search_paths.root, path, |_| Ok(()))?;
        let load = |id| section(&file.elf, id, id.dwo_name());
        search.check(path, DwarfPackage::load(load, Bytes::default().reader()))
    });
    search.finish(found)
}

/// Where the compiler wrote the file, then where it would be had it moved with the binary.
fn unit_paths(wanted: &Skeleton<'_>, binary: &FoundElf) -> Vec<PathBuf> {
    let Skeleton { name, compiled_in, .. } = wanted;
    let here = binary.directory();
    let search_paths =
        [Some(compiled_in.join(name)), Some(name.clone()), name.file_name().map(Into::into)];
    search_paths.into_iter().flatten().map(|path| here.join(path)).collect()
}

fn load_unit(elf: &Elf, wanted: &Skeleton<'_>) -> Result<Dwarf> {
    let mut dwarf = Dwarf::load(|id| section(elf, id, id.dwo_name()))?;
    dwarf.make_dwo(wanted.parent);
    let mut units = dwarf.units().map_while(Result::ok);
    let matches = units.any(|it| dwarf.unit(it).is_ok_and(|it| it.dwo_id == Some(wanted.id)));
    ensure!(matches, "it belongs to another build");
    Ok(dwarf)
}

fn explanation(wanted: &Skeleton<'_>, binary: &FoundElf, cause: NotFound) -> String {
    format!(
        "split debug info of {} is missing ({}): keep its .dwo files where they were built, or put \
         {} beside it",
        binary.path.display(),
        cause.0.unwrap_or_else(|| format!("{} was not found", wanted.name.display())),
        binary.path.with_added_extension("dwp").file_name().unwrap_or_default().display(),
    )
}
