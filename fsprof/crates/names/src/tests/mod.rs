//! Names the instructions and globals of real compilers' output. No test here runs a program.

mod callers;
mod damage;
mod debug_info;
mod offsets;
mod reuse;
mod shapes;

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use fsprof_binary::image::{ElfImage, Image};
use fsprof_binary::instructions::instruction::Instruction;
use fsprof_profile::{Access, Address, Line, Profile, Region, Site};
use object::{Object, ObjectSymbol};

struct Program {
    image: Arc<dyn Image>,
    symbols: Vec<(String, Range<u64>)>,
}

impl Program {
    fn open(path: &Path) -> Result<Self> {
        let bytes = fs::read(path)?;
        let file = object::File::parse(&*bytes)?;
        let symbols = file.symbols().filter_map(|symbol| {
            let addresses = symbol.address()..symbol.address() + symbol.size();
            Some((symbol.name().ok()?.to_owned(), addresses))
        });
        Ok(Self {
            image: Arc::new(ElfImage::open(File::open(path)?, path)?),
            symbols: symbols.collect(),
        })
    }

    fn symbol(&self, name: &str) -> Result<Range<u64>> {
        let found = self.symbols.iter().find(|(other, _)| other == name);
        Ok(found.with_context(|| format!("no symbol {name}"))?.1.clone())
    }

    /// The instructions of the functions that have `probe` in their names.
    fn probes(&self) -> Vec<Instruction> {
        let decode = |(_, code): &(String, Range<u64>)| {
            let bytes =
                self.image.bytes_at(code.start, (code.end - code.start).try_into().ok()?)?;
            Some(self.image.architecture()?.decode(&bytes, code.start))
        };
        let probes = self.symbols.iter().filter(|(name, _)| name.contains("probe"));
        probes.filter_map(decode).flatten().collect()
    }

    /// A profile with these sites, and a line with an access of one byte at each of `data`.
    fn name(&self, code: &[Instruction], data: impl IntoIterator<Item = u64>) -> Profile {
        let site = |it: &Instruction| Site {
            module: Some(0),
            address: Address(it.address),
            ..Site::default()
        };
        let access = |address| {
            let region = Region::Module { module: 0, address };
            Access { address, size: Some(1), site: code.len(), region, ..Access::default() }
        };
        let accesses = data.into_iter().map(Address).map(access).collect();
        let mut profile = Profile {
            sites: code.iter().map(site).chain([Site::default()]).collect(),
            lines: vec![Line { accesses, ..Line::default() }],
            ..Profile::default()
        };
        super::name(&mut profile, &[Some(Arc::clone(&self.image))]);
        profile
    }
}
