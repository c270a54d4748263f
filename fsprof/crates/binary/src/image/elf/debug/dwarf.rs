//! Loading the DWARF of a debug file, together with the supplement that `dwz` gave it.

use std::sync::Arc;

use anyhow::{Context, Result};
use gimli::SectionId;
use object::Object;

use super::search::{FoundElf, NotFound, SearchPaths, SupplementLink};
use crate::image::bytes::{Bytes, SectionReader};
use crate::image::elf::file::Elf;
use crate::image::traits::Dwarf;

pub(crate) fn load(debug_file: &FoundElf, search_paths: &SearchPaths) -> Result<Arc<Dwarf>> {
    let mut dwarf = sections(&debug_file.elf)?;
    if let Some(link) = supplement_link(&debug_file.elf).context("its dwz link is damaged")? {
        let supplement =
            search_paths.supplement(debug_file, &link).map_err(|NotFound(obstacle)| {
                let missing = || format!("{} is missing", link.path.display());
                anyhow::Error::msg(obstacle.unwrap_or_else(missing))
            });
        dwarf.set_sup(supplement.and_then(|it| sections(&it.elf)).context("it needs a dwz file")?);
    }
    Ok(Arc::new(dwarf))
}

fn sections(elf: &Elf) -> Result<Dwarf> {
    Dwarf::load(|id| section(elf, id, Some(id.name())))
}

/// Loads the section `id`, which this kind of file calls `name` if it can have it.
pub(crate) fn section(elf: &Elf, id: SectionId, name: Option<&str>) -> Result<SectionReader> {
    // Macros can outweigh all the rest, and name nothing.
    let needed = !matches!(id, SectionId::DebugMacinfo | SectionId::DebugMacro);
    name.filter(|_| needed).map_or_else(|| Ok(Bytes::default().reader()), |name| elf.section(name))
}

fn supplement_link(elf: &Elf) -> Result<Option<SupplementLink>> {
    let Some((path, id)) = elf.object()?.gnu_debugaltlink()? else {
        return Ok(SupplementLink::standard(elf)?.filter(|link| !link.path.as_os_str().is_empty()));
    };
    SupplementLink::new(path, id).map(Some)
}
