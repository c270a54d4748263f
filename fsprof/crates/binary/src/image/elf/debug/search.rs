//! Finding a debug file, and making sure that it is the right one.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gimli::Reader as _;
use object::Object;

use super::debuginfod::Debuginfod;
use crate::image::build_id::BuildId;
use crate::image::elf::file::Elf;
use crate::image::root::Root;

/// A sparse file costs its maker nothing, however long its checksum would take.
const LARGEST_CHECKSUMMED: usize = 4 << 30;

/// Where the debug files of an image may be.
#[derive(Clone, Debug, Default)]
pub(crate) struct SearchPaths {
    pub root: Root,
    pub debuginfod: Option<&'static Debuginfod>,
}

/// An ELF file and where it was found.
#[derive(Clone, Debug)]
pub(crate) struct FoundElf {
    pub elf: Elf,
    pub path: PathBuf,
}

/// Why a search found nothing: the first thing that went wrong, if more did than absence.
#[derive(Clone, Debug, Default)]
pub(crate) struct NotFound(pub Option<String>);

/// One search for one file.
pub(crate) struct FileSearch<'a> {
    search_paths: &'a SearchPaths,
    obstacle: Option<String>,
}

impl SearchPaths {
    /// The file that holds the DWARF of `binary`, which may be that one itself.
    pub(crate) fn debug_file(&self, binary: &FoundElf) -> Result<FoundElf, NotFound> {
        let mut search = FileSearch::new(self);
        let id = binary.elf.build_id.as_ref();
        let found = (search.check(&binary.path, binary.elf.has_dwarf()) == Some(true))
            .then(|| binary.clone())
            .or_else(|| search.by_build_id(id?))
            .or_else(|| search.by_debug_link(binary))
            .or_else(|| search.download(id?));
        search.finish(found)
    }

    /// The file into which `dwz` moved what `debug_file` has in common with others.
    pub(crate) fn supplement(
        &self,
        debug_file: &FoundElf,
        link: &SupplementLink,
    ) -> Result<FoundElf, NotFound> {
        let mut search = FileSearch::new(self);
        let SupplementLink { path, id } = link;
        // A relative link starts from the file itself, and build-id folders may hold symlinks.
        let real = self.root.follow(&debug_file.path).unwrap_or_else(|| debug_file.path.clone());
        let found = search
            .at(&self.root, &real.with_file_name(path), |elf| is_debug_file_of(elf, id))
            .or_else(|| search.by_build_id(id))
            .or_else(|| search.download(id));
        search.finish(found)
    }
}

/// A debug file's reference to its supplement.
pub(crate) struct SupplementLink {
    pub path: PathBuf,
    pub id: BuildId,
}

impl SupplementLink {
    pub(crate) fn new(path: &[u8], id: &[u8]) -> Result<Self> {
        Ok(Self { path: path_from(path).to_owned(), id: BuildId::new(id).context("it has no id")? })
    }

    /// DWARF 5's form of the link. The supplement has one too, with the same id and no path.
    pub(crate) fn standard(elf: &Elf) -> Result<Option<Self>> {
        let mut section = elf.section(".debug_sup")?;
        if section.is_empty() {
            return Ok(None);
        }
        let (_version, _is_supplement) = (section.read_u16()?, section.read_u8()?);
        let path = section.read_null_terminated_slice()?;
        let length = usize::try_from(section.read_uleb128()?)?;
        Self::new(&path, &section.split(length)?).map(Some)
    }
}

impl FoundElf {
    pub(crate) fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }
}

impl<'a> FileSearch<'a> {
    pub(crate) fn new(search_paths: &'a SearchPaths) -> Self {
        Self { search_paths, obstacle: None }
    }

    pub(crate) fn finish<T>(self, found: Option<T>) -> Result<T, NotFound> {
        found.ok_or(NotFound(self.obstacle))
    }

    /// The file at `path`, if there is one and `accept` has nothing against it.
    pub(crate) fn at(
        &mut self,
        root: &Root,
        path: &Path,
        accept: impl FnOnce(&Elf) -> Result<()>,
    ) -> Option<FoundElf> {
        let file = match root.open(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return None;
            }
            opened => self.check(path, opened.map_err(Into::into))?,
        };
        let elf = self.check(path, Elf::map(&file))?;
        self.check(path, accept(&elf))?;
        Some(FoundElf { elf, path: path.to_owned() })
    }

    pub(crate) fn check<T>(&mut self, path: &Path, result: Result<T>) -> Option<T> {
        let note = |error| {
            self.obstacle.get_or_insert_with(|| format!("{}: {error:#}", path.display()));
        };
        result.map_err(note).ok()
    }

    /// A build id cannot lead anywhere but to that build, so the host's folder is tried too.
    pub(crate) fn by_build_id(&mut self, id: &BuildId) -> Option<FoundElf> {
        [&self.search_paths.root, &Root::default()]
            .into_iter()
            .find_map(|root| self.at(root, &id.debug_path(), |elf| is_debug_file_of(elf, id)))
    }

    fn by_debug_link(&mut self, binary: &FoundElf) -> Option<FoundElf> {
        let (name, checksum) = binary.elf.object().ok()?.gnu_debuglink().ok()??;
        let here = binary.directory();
        let mirror = Path::new("/usr/lib/debug").join(here.strip_prefix("/").unwrap_or(here));
        let accept = |elf: &Elf| {
            // Packaging tools rewrite debug files after the link is made, so the id counts first.
            if let (Some(id), Some(_)) = (&binary.elf.build_id, &elf.build_id) {
                return is_debug_file_of(elf, id);
            }
            ensure!(elf.has_dwarf()?, "it holds no DWARF");
            ensure!(elf.bytes.len() <= LARGEST_CHECKSUMMED, "it is too large to check");
            ensure!(crc32fast::hash(&elf.bytes) == checksum, "it belongs to another build");
            Ok(())
        };
        let name = path_from(name).file_name()?;
        [here, &here.join(".debug"), &mirror]
            .into_iter()
            .find_map(|directory| self.at(&self.search_paths.root, &directory.join(name), accept))
    }

    fn download(&mut self, id: &BuildId) -> Option<FoundElf> {
        let fetched = self.search_paths.debuginfod?.debug_file(id);
        let elf = self.check(Path::new("debuginfod"), fetched)?;
        Some(FoundElf { elf, path: id.debug_path() })
    }
}

pub(crate) fn is_debug_file_of(elf: &Elf, id: &BuildId) -> Result<()> {
    let has_dwarf = elf.has_dwarf()?;
    let own_id = elf.build_id.clone().or(SupplementLink::standard(elf)?.map(|link| link.id));
    ensure!(own_id.as_ref() == Some(id), "it belongs to another build");
    // A supplement may hold nothing but strings.
    ensure!(has_dwarf || elf.section_address(".debug_str").is_some(), "it holds no DWARF");
    Ok(())
}

pub(crate) fn path_from(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
