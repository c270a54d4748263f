//! An executable or a library, with the indexes and debug files that are found for it on demand.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{DebugFrame, EhFrame, Vendor};
use rustc_hash::FxHashMap;

use super::bytes::SectionReader;
use super::dwarf::{self, Dwarf};
use super::elf::Elf;
use super::frames::{FrameRule, Frames};
use super::links::{GotEntry, links};
use super::search::{FoundElf, NotFound, SearchPaths};
use super::split::{Skeleton, SplitUnits};
use super::symbol_table::{Symbol, SymbolTable};
use super::{cure, go_table};
use crate::instructions::Architecture;

#[derive(Debug)]
pub struct Binary {
    pub file: FoundElf,
    pub places: SearchPaths,
    symbols: OnceLock<SymbolTable>,
    go_functions: OnceLock<SymbolTable>,
    eh_frame: OnceLock<Option<Frames<EhFrame<SectionReader>>>>,
    debug_frame: OnceLock<Option<Frames<DebugFrame<SectionReader>>>>,
    debug_file: OnceLock<Result<FoundElf, NotFound>>,
    debug_symbols: OnceLock<SymbolTable>,
    thread_locals: OnceLock<SymbolTable>,
    dwarf: OnceLock<Result<Arc<Dwarf>, String>>,
    split_units: SplitUnits,
    links: OnceLock<Option<FxHashMap<u64, GotEntry>>>,
}

impl Binary {
    pub fn new(file: FoundElf, places: SearchPaths) -> Self {
        Self {
            file,
            places,
            symbols: OnceLock::new(),
            go_functions: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            debug_file: OnceLock::new(),
            debug_symbols: OnceLock::new(),
            thread_locals: OnceLock::new(),
            dwarf: OnceLock::new(),
            split_units: SplitUnits::default(),
            links: OnceLock::new(),
        }
    }

    /// Asked while sampling, so it looks for no other file.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let framed = self.eh_frame().and_then(|frames| frames.function_at(address));
        let named = framed.or_else(|| self.symbols().function_at(address));
        named.or_else(|| self.go_functions().function_at(address))
    }

    /// Go's compiler calls into the middle of these unrolled loops, to run only so many rounds.
    pub fn is_duff_device(&self, address: u64) -> bool {
        self.go_functions().at(address).is_some_and(|it| it.name.starts_with("runtime.duff"))
    }

    pub fn frame_at(&self, address: u64) -> Option<FrameRule> {
        let rule = self.eh_frame().and_then(|frames| frames.rule_at(address));
        rule.or_else(|| self.debug_frame()?.rule_at(address))
    }

    pub fn link_at(&self, address: u64) -> Option<&GotEntry> {
        self.links.get_or_init(|| links(&self.file.elf)).as_ref()?.get(&address)
    }

    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let symbol = self.symbols().at(address).or_else(|| self.debug_symbols()?.at(address));
        let symbol = symbol.or_else(|| self.go_functions().at(address));
        symbol.filter(|_| self.changed_file().is_none())
    }

    pub fn thread_local_at(&self, offset: u64) -> Option<Symbol> {
        let file = self.debug_file().ok()?;
        let table = self.thread_locals.get_or_init(|| SymbolTable::of_thread_locals(&file.elf));
        table.at(offset).filter(|symbol| table.count(&symbol.name) == 1)
    }

    pub fn dwarf(&self) -> Result<&Arc<Dwarf>, &str> {
        self.dwarf.get_or_init(|| self.load_dwarf()).as_ref().map_err(String::as_str)
    }

    pub fn split_unit(&self, wanted: &Skeleton<'_>) -> Result<Arc<Dwarf>, &str> {
        self.split_units.get(wanted, &self.file, &self.places)
    }

    /// What went wrong after the DWARF was loaded.
    pub fn warning(&self) -> Option<String> {
        if matches!(self.dwarf.get(), Some(Err(_))) {
            return None;
        }
        self.changed_file().or_else(|| self.split_units.trouble().map(str::to_owned))
    }

    fn load_dwarf(&self) -> Result<Arc<Dwarf>, String> {
        self.changed_file().map_or(Ok(()), Err)?;
        let path = self.file.path.display();
        let debug_file = self.debug_file().map_err(|NotFound(obstacle)| {
            let cause = obstacle.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            let cure = cure::for_missing_dwarf(&self.file, &self.places);
            format!("no debug info for {path}{cause}: {cure}")
        })?;
        dwarf::load(debug_file, &self.places).map_err(|error| {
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
        self.debug_file.get_or_init(|| self.places.debug_file(&self.file)).as_ref()
    }

    fn go_functions(&self) -> &SymbolTable {
        self.go_functions.get_or_init(|| go_table::functions(&self.file.elf))
    }

    fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| SymbolTable::of_elf(self.elf()))
    }

    fn debug_symbols(&self) -> Option<&SymbolTable> {
        let separate = self.debug_file().ok().filter(|it| it.path != self.file.path)?;
        Some(self.debug_symbols.get_or_init(|| SymbolTable::of_elf(&separate.elf)))
    }

    fn eh_frame(&self) -> Option<&Frames<EhFrame<SectionReader>>> {
        let index = || {
            let mut section = EhFrame::from(self.elf().section(".eh_frame").ok()?);
            section.set_vendor(self.vendor());
            Some(Frames::new(section, self.elf().section_address(".eh_frame")?))
        };
        self.eh_frame.get_or_init(index).as_ref()
    }

    fn debug_frame(&self) -> Option<&Frames<DebugFrame<SectionReader>>> {
        let index = || {
            let mut section = DebugFrame::from(self.elf().section(".debug_frame").ok()?);
            section.set_vendor(self.vendor());
            Some(Frames::new(section, 0))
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
