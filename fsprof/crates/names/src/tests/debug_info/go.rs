//! The functions of stripped Go programs.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use fsprof_binary::image::{Code, ElfImage, Segments, Symbols};
use fsprof_tests::{Launch, Workload, need};
use object::{Object, ObjectSection};

/// Runs `change` on a stripped copy, whose functions must then be those of the whole program.
fn check(flags: &[&str], change: fn(&Path) -> Result<()>) -> Result<()> {
    let program = need!(Workload::new("advice/workers.go").flags(flags).build());
    let stripped = tempfile::NamedTempFile::new()?;
    Command::new("strip").arg("-o").arg(stripped.path()).arg(&program).read()?;
    change(stripped.path())?;
    let open = |path: &Path| ElfImage::open(File::open(path)?, path);
    let (whole, stripped) = (open(&program)?, open(stripped.path())?);

    for name in ["runtime.mallocgc", "runtime.duffcopy", "main.main"] {
        let mut symbols = whole.extent().step_by(32).filter_map(|address| whole.symbol_at(address));
        let is_duff_device = name == "runtime.duffcopy";
        let code = match symbols.find(|it| it.name == name) {
            // Go 1.26 has none.
            None if is_duff_device => continue,
            symbol => symbol.context(name)?.addresses,
        };
        let start = stripped.function_at(code.end - 1).map(|it| it.start);
        assert_eq!(start, Some(code.start), "{name}, {flags:?}");
        assert_eq!(stripped.symbol_at(code.start).context(name)?.name, name, "{flags:?}");
        assert_eq!(stripped.is_duff_device(code.start), is_duff_device);
    }
    Ok(())
}

#[test]
fn a_stripped_program_keeps_its_functions() -> Result<()> {
    check(&["-buildmode=exe"], |_| Ok(()))?;
    check(&["-buildmode=pie"], |_| Ok(()))
}

/// It merges the table into another section, and leaves addresses to the loader.
#[test]
fn so_does_one_that_lld_has_linked() -> Result<()> {
    check(&["-buildmode=pie", "-ldflags=-linkmode=external -extldflags=-fuse-ld=lld"], |_| Ok(()))
}

#[test]
fn so_does_one_in_the_form_of_go_1_26() -> Result<()> {
    check(&["-buildmode=exe"], |path| {
        const CODE_START: usize = 24;
        let mut bytes = fs::read(path)?;
        let object = object::File::parse(&*bytes)?;
        let is_older = object.section_by_name(".go.module").is_none();
        let table = object.section_by_name(".gopclntab").and_then(|it| it.file_range());
        let header = usize::try_from(table.context("no table")?.0)?;
        bytes[header + CODE_START..][..8].fill(0);
        fs::write(path, bytes)?;
        if is_older {
            Command::new("objcopy")
                .arg("--rename-section=.noptrdata=.go.module")
                .arg(path)
                .read()?;
        }
        Ok(())
    })
}
