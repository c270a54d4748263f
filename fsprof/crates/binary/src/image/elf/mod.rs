//! An executable or a library, with the indexes and debug files that are found for it on demand.

mod cfi;
pub(crate) mod debug;
mod decompress;
pub(crate) mod file;
mod go_table;
mod got;
mod symtab;
mod vdso;

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use gimli::{DebugFrame, EhFrame, Vendor};
use rustc_hash::FxHashMap;

use self::cfi::CfiIndex;
use self::debug::debuginfod::Debuginfod;
use self::debug::search::{FoundElf, NotFound, SearchPaths};
use self::debug::split::{Skeleton, SplitUnits};
use self::debug::{advice, dwarf};
use self::file::{Elf, ThreadLocals};
use super::build_id::BuildId;
use super::bytes::SectionReader;
use super::root::Root;
use super::symbol_table::SymbolTable;
use super::traits::{
    CallFrames, Code, DebugInfo, Dwarf, FrameRule, GotEntry, Image, Linkage, Segments, Symbol,
    Symbols,
};
use crate::instructions::Architecture;

#[derive(Debug)]
pub struct ElfImage {
    file: FoundElf,
    search_paths: SearchPaths,
    symbols: OnceLock<SymbolTable>,
    go_functions: OnceLock<SymbolTable>,
    eh_frame: OnceLock<Option<CfiIndex<EhFrame<SectionReader>>>>,
    debug_frame: OnceLock<Option<CfiIndex<DebugFrame<SectionReader>>>>,
    debug_file: OnceLock<Result<FoundElf, NotFound>>,
    debug_symbols: OnceLock<SymbolTable>,
    packed_symbols: OnceLock<Option<SymbolTable>>,
    thread_locals: OnceLock<SymbolTable>,
    dwarf: OnceLock<Result<Arc<Dwarf>, String>>,
    split_units: SplitUnits,
    got: OnceLock<Option<FxHashMap<u64, GotEntry>>>,
}

impl ElfImage {
    pub(super) fn new(file: FoundElf, search_paths: SearchPaths) -> Self {
        Self {
            file,
            search_paths,
            symbols: OnceLock::new(),
            go_functions: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            debug_file: OnceLock::new(),
            debug_symbols: OnceLock::new(),
            packed_symbols: OnceLock::new(),
            thread_locals: OnceLock::new(),
            dwarf: OnceLock::new(),
            split_units: SplitUnits::default(),
            got: OnceLock::new(),
        }
    }

    /// `path` is the file's name as its process sees it. The file need not have it any more.
    #[expect(clippy::needless_pass_by_value, reason = "closing the file is part of the job")]
    pub fn open(file: File, path: &Path) -> Result<Self> {
        let elf = Elf::map(&file).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self::of_elf(elf, path))
    }

    /// Where in the file the functions of these names start, each with the index of its name.
    pub fn file_offsets_of(&self, names: &[&str]) -> Vec<(usize, u64)> {
        let functions = symtab::functions_named(self.elf(), names).into_iter();
        functions.filter_map(|(name, at)| Some((name, self.elf().file_offset_of(at)?))).collect()
    }

    /// The binary with this build id from a debuginfod server, if one is set and has it.
    pub fn download(build_id: &[u8], path: &Path) -> Option<Self> {
        let elf = Debuginfod::from_environment()?.executable(&BuildId::new(build_id)?);
        let elf = elf.inspect_err(|error| log::debug!("{}: {error:#}", path.display())).ok()?;
        Some(Self::of_elf(elf, path))
    }

    /// The vdso of the running kernel's 64-bit processes.
    pub fn vdso() -> Result<Self> {
        Ok(Self::of_elf(Elf::parse(&vdso::read()?.into())?, Path::new("[vdso]")))
    }

    /// Looks for the image's debug files inside `root`.
    #[must_use]
    pub fn within(mut self, root: Root) -> Self {
        self.search_paths.root = root;
        self
    }

    /// Asks these servers for its debug files, in place of those that the environment names.
    #[must_use]
    pub fn served_by(mut self, servers: &'static Debuginfod) -> Self {
        self.search_paths.debuginfod = Some(servers);
        self
    }

    fn of_elf(elf: Elf, path: &Path) -> Self {
        let search_paths =
            SearchPaths { root: Root::default(), debuginfod: Debuginfod::from_environment() };
        Self::new(FoundElf { elf, path: path.to_owned() }, search_paths)
    }

    fn load_dwarf(&self) -> Result<Arc<Dwarf>, String> {
        self.changed_file().map_or(Ok(()), Err)?;
        let path = self.file.path.display();
        let debug_file = self.debug_file().map_err(|NotFound(obstacle)| {
            let cause = obstacle.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            let cure = advice::for_missing_dwarf(&self.file, &self.search_paths);
            format!("no debug info for {path}{cause}: {cure}")
        })?;
        dwarf::load(debug_file, &self.search_paths).map_err(|error| {
            let file = debug_file.path.display();
            format!("cannot use the debug info in {file} ({error:#}): build or install it again")
        })
    }

    fn changed_file(&self) -> Option<String> {
        let debug_file = self.debug_file.get().and_then(|found| found.as_ref().ok());
        let changed =
            [Some(&self.file), debug_file].into_iter().flatten().find(|it| it.elf.has_changed())?;
        Some(format!(
            "{} was overwritten during the run, so its names are lost: replace files by renaming, \
             or profile again",
            changed.path.display()
        ))
    }

    fn elf(&self) -> &Elf {
        &self.file.elf
    }

    fn debug_file(&self) -> Result<&FoundElf, &NotFound> {
        self.debug_file.get_or_init(|| self.search_paths.debug_file(&self.file)).as_ref()
    }

    fn go_functions(&self) -> &SymbolTable {
        self.go_functions.get_or_init(|| go_table::functions(&self.file.elf))
    }

    fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| symtab::functions_and_data(self.elf()))
    }

    fn debug_symbols(&self) -> Option<&SymbolTable> {
        let separate = self.debug_file().ok().filter(|it| it.path != self.file.path)?;
        Some(self.debug_symbols.get_or_init(|| symtab::functions_and_data(&separate.elf)))
    }

    /// `MiniDebugInfo`: the symbols that Fedora and RHEL keep in a stripped file, packed with xz.
    fn packed_symbols(&self) -> Option<&SymbolTable> {
        let read = || {
            let packed = self.elf().section(".gnu_debugdata").ok().filter(|it| !it.is_empty())?;
            let elf = decompress::unpack_xz(&packed).and_then(|bytes| Elf::parse(&bytes.into()));
            let path = self.file.path.display();
            let elf = elf.inspect_err(|error| log::debug!("{path}: .gnu_debugdata: {error:#}"));
            Some(symtab::functions_and_data(&elf.ok()?))
        };
        self.packed_symbols.get_or_init(read).as_ref()
    }

    fn eh_frame(&self) -> Option<&CfiIndex<EhFrame<SectionReader>>> {
        let index = || {
            let mut section = EhFrame::from(self.elf().section(".eh_frame").ok()?);
            section.set_vendor(self.vendor());
            Some(CfiIndex::new(section, self.elf().section_address(".eh_frame")?))
        };
        self.eh_frame.get_or_init(index).as_ref()
    }

    fn debug_frame(&self) -> Option<&CfiIndex<DebugFrame<SectionReader>>> {
        let index = || {
            let mut section = DebugFrame::from(self.elf().section(".debug_frame").ok()?);
            section.set_vendor(self.vendor());
            Some(CfiIndex::new(section, 0))
        };
        self.debug_frame.get_or_init(index).as_ref()
    }

    /// arm64 has a rule of its own for signed return addresses.
    fn vendor(&self) -> Vendor {
        match self.elf().architecture {
            Some(Architecture::Aarch64) => Vendor::AArch64,
            _ => Vendor::Default,
        }
    }
}

impl Image for ElfImage {
    fn path(&self) -> &Path {
        &self.file.path
    }

    fn build_id(&self) -> Option<&[u8]> {
        self.elf().build_id.as_ref().map(BuildId::bytes)
    }

    fn warning(&self) -> Option<String> {
        if matches!(self.dwarf.get(), Some(Err(_))) {
            return None;
        }
        self.changed_file().or_else(|| self.split_units.warning().map(str::to_owned))
    }
}

impl Segments for ElfImage {
    fn extent(&self) -> Range<u64> {
        self.elf().extent()
    }

    fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.elf().address_of(file_offset)
    }

    fn loads_page(&self, address: u64) -> bool {
        self.elf().loads_page(address)
    }
}

impl Code for ElfImage {
    fn architecture(&self) -> Option<Architecture> {
        self.elf().architecture
    }

    fn bytes_at(&self, address: u64, up_to: usize) -> Option<Vec<u8>> {
        self.elf().constant_bytes(address, up_to)
    }

    fn start_of_bytes_at(&self, address: u64) -> Option<u64> {
        self.elf().segment_start(address)
    }

    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let framed = self.eh_frame().and_then(|frames| frames.function_at(address));
        let named = framed.or_else(|| self.symbols().function_at(address));
        named.or_else(|| self.go_functions().function_at(address))
    }

    fn is_duff_device(&self, address: u64) -> bool {
        self.go_functions().at(address).is_some_and(|it| it.name.starts_with("runtime.duff"))
    }
}

impl CallFrames for ElfImage {
    fn frame_rule_at(&self, address: u64) -> Option<FrameRule> {
        let frame_pointer = self.architecture()?.frame_pointer();
        let rule = self.eh_frame().and_then(|frames| frames.rule_at(address, frame_pointer));
        rule.or_else(|| self.debug_frame()?.rule_at(address, frame_pointer))
    }
}

impl Symbols for ElfImage {
    fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let symbol = self.symbols().at(address).or_else(|| self.debug_symbols()?.at(address));
        let symbol = symbol.or_else(|| self.go_functions().at(address));
        let symbol = symbol.or_else(|| self.packed_symbols()?.at(address));
        symbol.filter(|_| self.changed_file().is_none())
    }

    fn export(&self, name: &str) -> Option<u64> {
        symtab::export(self.elf(), name)
    }

    fn thread_local_at(&self, offset: u64) -> Option<Symbol> {
        let file = self.debug_file().ok()?;
        let table = self.thread_locals.get_or_init(|| symtab::thread_locals(&file.elf));
        table.at(offset).filter(|symbol| table.count(&symbol.name) == 1)
    }
}

impl Linkage for ElfImage {
    fn got_entry_at(&self, address: u64) -> Option<&GotEntry> {
        self.got.get_or_init(|| got::entries(self.elf())).as_ref()?.get(&address)
    }

    fn tls_template(&self) -> Option<u64> {
        Some(self.elf().thread_locals?.initial_values)
    }

    fn tls_offset(&self) -> Option<i64> {
        let ThreadLocals { size, alignment, .. } = self.elf().thread_locals?;
        (self.architecture()?.convention().tls_offset)(size, alignment.max(1))
    }
}

impl DebugInfo for ElfImage {
    fn dwarf(&self) -> Result<&Arc<Dwarf>, &str> {
        self.dwarf.get_or_init(|| self.load_dwarf()).as_ref().map_err(String::as_str)
    }

    fn split_dwarf(&self, skeleton: &gimli::Unit<SectionReader>) -> Option<Arc<Dwarf>> {
        let wanted = Skeleton::new(self.dwarf().ok()?, skeleton)?;
        self.split_units.get(&wanted, &self.file, &self.search_paths)
    }
}
