//! Damaged DWARF costs names and earns one note, and does no more harm than that.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use fastrand::Rng;
use fsprof_profile::Profile;
use fsprof_tests::{Workload, need};
use object::{Object, ObjectSection};

use super::super::strided_offset::StridedOffset;
use super::super::type_source::{
    DeclaredVariable, Field, Local, RecordType, TypeDescription, TypeForm, TypeId, TypeSource,
    VariableId,
};
use super::super::types::Types;
use super::super::types::field_path::field_paths;
use super::Program;

const MUTANTS: u64 = 150;

fn debug_sections(bytes: &[u8]) -> Result<Vec<(String, Range<usize>)>> {
    let place = |section: object::Section<'_, '_>| {
        let name = section.name().ok().filter(|name| name.starts_with(".debug_"))?;
        let (start, size) = section.file_range().filter(|&(_, size)| size > 0)?;
        Some((name.to_owned(), start.try_into().ok()?..(start + size).try_into().ok()?))
    };
    Ok(object::File::parse(bytes)?.sections().filter_map(place).collect())
}

fn name_copy(bytes: &[u8], directory: &Path) -> Result<Profile> {
    let path = directory.join("mutant");
    fs::write(&path, bytes)?;
    let program = Program::open(&path)?;
    Ok(program.name(&program.probes(), [program.symbol("pools")?.start + 8]))
}

#[test]
fn random_damage_gives_at_most_one_note() -> Result<()> {
    let directory = tempfile::tempdir()?;
    for compiler in ["gcc", "clang"] {
        let workload = Workload::new("names/shapes.c").compiler(compiler).flags(["-O2"]);
        let original = fs::read(need!(workload.build()))?;
        let sections = debug_sections(&original)?;
        let mut noticed = 0;
        for seed in 0..MUTANTS {
            let (mut rng, mut bytes) = (Rng::with_seed(seed), original.clone());
            let (_, section) = &sections[rng.usize(..sections.len())];
            for _ in 0..rng.usize(1..20) {
                bytes[rng.usize(section.clone())] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
            }
            let notes = name_copy(&bytes, directory.path())?.notes;
            assert!(notes.len() <= 1, "{compiler}, seed {seed}: {notes:?}");
            noticed += notes.len();
        }
        assert!(noticed > 0);
    }
    Ok(())
}

#[test]
fn symbols_outlast_a_ruined_unit() -> Result<()> {
    let workload = Workload::new("names/shapes.c").compiler("gcc").flags(["-O2"]);
    let mut bytes = fs::read(need!(workload.build()))?;
    let sections = debug_sections(&bytes)?;
    let (_, info) = sections.iter().find(|(name, _)| name == ".debug_info").context("no DWARF")?;
    bytes[info.start + 64..info.end].fill(0xff);
    let profile = name_copy(&bytes, tempfile::tempdir()?.path())?;

    assert!(
        matches!(&profile.notes[..], [note] if note.contains("damaged")),
        "{:?}",
        profile.notes
    );
    let name = &profile.lines[0].accesses[0].name;
    assert_eq!(name.variable.as_ref().map(|it| (&*it.name, it.offset)), Some(("pools", 8)));
    assert_eq!(name.type_name, None);
    assert!(profile.sites[0].frames[0].function.is_some());
    Ok(())
}

/// Type `n` is a union of two of the type that the function gives for `n`, or a scalar.
struct Unions(fn(u64) -> Option<u64>);

impl TypeSource for Unions {
    fn describe(&self, id: TypeId) -> Option<TypeDescription> {
        let form = self.0(id.0).map_or(TypeForm::Scalar, |inner| {
            let field = Field {
                name: None,
                ty: TypeId(inner),
                offset: 0,
                alignment: None,
                bits: None,
                base_class: false,
                declaration: None,
            };
            TypeForm::Record(RecordType {
                overlapping: true,
                fields: vec![field; 2],
                argument: None,
            })
        });
        Some(TypeDescription { size: Some(8), form, ..TypeDescription::default() })
    }

    fn variable(&self, _: VariableId) -> Option<DeclaredVariable> {
        None
    }

    fn global(&self, _: u64) -> Option<VariableId> {
        None
    }

    fn locals(&self, _: u64) -> Vec<Local> {
        Vec::new()
    }

    fn result(&self, _: u64, _: Option<u64>) -> Option<TypeId> {
        None
    }
}

#[test]
fn a_type_that_contains_itself_is_damage() {
    let types = Types::new(Box::new(Unions(|id| Some((id + 1) % 3))));
    assert!(types.get(TypeId(0)).is_none());
    assert_eq!(types.damage().as_deref(), Some("a type contains itself"));
}

#[test]
fn exponentially_many_routes_are_given_up() {
    let types = Types::new(Box::new(Unions(|id| id.checked_sub(1))));
    assert_eq!(field_paths(&types.get(TypeId(3)).unwrap(), StridedOffset::exactly(0), 8).len(), 8);
    assert!(field_paths(&types.get(TypeId(60)).unwrap(), StridedOffset::exactly(0), 8).is_empty());
}
