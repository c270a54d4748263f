//! A unit's line table: the names of its files, and the source line of an address.
//!
//! The `addr2line` crate is not used, because it opens every unit before its first answer. With
//! version 0.26 giving lines and inlined frames, naming 20 addresses spread over a library took
//! about as long, but more memory (peak resident size, x86-64, Debian 12):
//!
//! | Debug info | This module | `addr2line` |
//! |---|---|---|
//! | libc 2.36, 4,126 units | 34 MB | 55 MB |
//! | libstdc++ 12 | 23 MB | 32 MB |
//! | Python 3.11, 180 units | 36 MB | 42 MB |
//!
//! It also takes the first unit of a `.dwo` file for the code's, and so loses the inlined frames
//! of `clang++ -gdwarf-5 -gsplit-dwarf -fdebug-types-section`. And it replaces little: the files of
//! declarations, qualified names and variables need these units and their file tables anyway.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::sync::Arc;

use fsprof_binary::image::{Dwarf, SectionReader};
use fsprof_profile::Library;
use gimli::{AttributeValue, CompleteLineProgram, IncompleteLineProgram, LineSequence};
use rustc_hash::FxHashMap;

pub(crate) struct LineTables {
    dwarf: Arc<Dwarf>,
    directory: Option<SectionReader>,
    program: Option<IncompleteLineProgram<SectionReader>>,
    table: OnceCell<gimli::Result<LineProgram>>,
    paths: RefCell<FxHashMap<u64, Option<String>>>,
    libraries: OnceCell<Vec<Library>>,
}

/// Only the sequences that are asked about are kept as rows.
struct LineProgram {
    program: CompleteLineProgram<SectionReader>,
    sequences: Vec<(LineSequence<SectionReader>, OnceCell<Vec<SourceRow>>)>,
}

#[derive(Clone, Copy)]
pub(crate) struct SourceRow {
    address: u64,
    pub file: u32,
    /// 0 if the compiler does not know.
    pub line: u32,
}

impl LineTables {
    pub(crate) fn take_from(dwarf: &Arc<Dwarf>, unit: &mut gimli::Unit<SectionReader>) -> Self {
        Self {
            dwarf: Arc::clone(dwarf),
            directory: unit.comp_dir.clone(),
            program: unit.line_program.take(),
            table: OnceCell::new(),
            paths: RefCell::default(),
            libraries: OnceCell::new(),
        }
    }

    /// Those that any of the unit's files belongs to.
    pub(crate) fn libraries(&self) -> &[Library] {
        self.libraries.get_or_init(|| {
            let count = self.program.as_ref().map_or(0, |it| it.header().file_names().len());
            let paths = (0..=count as u64).filter_map(|file| self.join(file));
            paths.filter_map(|path| Library::of_file(&path)).collect()
        })
    }

    pub(crate) fn path(&self, file: u64) -> Option<String> {
        self.paths.borrow_mut().entry(file).or_insert_with(|| self.join(file)).clone()
    }

    pub(crate) fn row_at(&self, address: u64) -> gimli::Result<Option<SourceRow>> {
        let Some(program) = &self.program else { return Ok(None) };
        let table = self.table.get_or_init(|| LineProgram::new(program.clone()));
        Ok(table.as_ref().map_err(|error| *error)?.row_at(address))
    }

    fn join(&self, file: u64) -> Option<String> {
        let header = self.program.as_ref()?.header();
        let file = header.file(file)?;
        let text = |value: AttributeValue<SectionReader>| self.dwarf.attr_line_string(value).ok();
        // Directory 0 is the unit's own.
        let own = file.directory_index() == 0;
        let base = self.directory.clone().filter(|_| !own || header.version() < 5);
        let directory = file.directory(header).filter(|_| !own || base.is_none()).and_then(text);
        let parts = [base, directory, Some(text(file.path_name())?)].into_iter().flatten();
        let path: PathBuf = parts.map(|part| String::from_utf8_lossy(&part).into_owned()).collect();
        Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
    }
}

impl LineProgram {
    fn new(program: IncompleteLineProgram<SectionReader>) -> gimli::Result<Self> {
        let (program, mut sequences) = program.sequences()?;
        sequences.retain(|sequence| sequence.start != 0);
        sequences.sort_unstable_by_key(|sequence| sequence.start);
        let sequences = sequences.into_iter().map(|it| (it, OnceCell::new())).collect();
        Ok(Self { program, sequences })
    }

    fn row_at(&self, address: u64) -> Option<SourceRow> {
        let after = self.sequences.partition_point(|(sequence, _)| sequence.start <= address);
        let (sequence, rows) = &self.sequences[after.checked_sub(1)?];
        let rows = (address < sequence.end).then(|| rows.get_or_init(|| self.rows(sequence)))?;
        Some(rows[rows.partition_point(|row| row.address <= address).checked_sub(1)?])
    }

    fn rows(&self, sequence: &LineSequence<SectionReader>) -> Vec<SourceRow> {
        let mut rows = self.program.resume_from(sequence);
        let next = || {
            let (_, row) = rows.next_row().ok()??;
            let line = row.line().and_then(|line| u32::try_from(line.get()).ok()).unwrap_or(0);
            Some(SourceRow {
                address: row.address(),
                file: row.file_index().try_into().ok()?,
                line,
            })
        };
        std::iter::from_fn(next).collect()
    }
}
