//! A recording's binaries are found by build id, and a wrong one never gives a name.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use fsprof_tests::perf_data::{Fields, Format, Mapping, Recording, Sample};
use fsprof_tests::{Launch, Report, Result, Workload, need};
use serde_json::json;

use super::{LOCAL_HITM, MAIN, Made, STORE_MISS, WORKER, fsprof_report, notes, record};

/// A recording of `connection.c`, whose binary is not yet anywhere that fsprof looks.
struct Scene {
    made: Made,
    program: PathBuf,
    recorded_path: PathBuf,
    build_id: String,
    _home: tempfile::TempDir,
}

fn build(flags: &[&str]) -> Result<PathBuf> {
    Workload::new("connection.c").flags(["-O2", "-no-pie", "-fno-pic"]).flags(flags).build()
}

pub(crate) fn hex(digits: &str) -> Result<u64> {
    Ok(u64::from_str_radix(digits.trim().trim_start_matches("0x"), 16)?)
}

pub(crate) fn map_segments(recording: &mut Recording, program: &Path, path: &str) -> Result<()> {
    let headers = Command::new("readelf").arg("-lW").arg(program).read()?;
    for row in headers.lines().filter(|row| row.trim_start().starts_with("LOAD")) {
        let cells: Vec<_> = row.split_whitespace().collect();
        let (offset, address, size) = (hex(cells[1])?, hex(cells[2])?, hex(cells[4])?);
        let (start, offset) = (address & !0xfff, offset & !0xfff);
        let size = (address + size).next_multiple_of(0x1000) - start;
        let mode = if row.contains("R E") { "r-xp" } else { "rw-p" };
        recording.map(MAIN, Mapping { start, size, offset, path, inode: 2, mode })?;
    }
    Ok(())
}

/// The last instruction that uses `operand`, and the address that it uses.
fn use_of(listing: &str, operand: &str) -> Result<Sample> {
    let row =
        listing.lines().rev().find_map(|row| row.strip_suffix(operand)).context("no such use")?;
    let (ip, rest) = row.split_once(':').context("no address")?;
    let (_, address) = rest.rsplit_once('#').context("no operand")?;
    Ok(Sample { ip: hex(ip)?, address: hex(address)?, ..Sample::default() })
}

impl Scene {
    fn new(program: PathBuf, with_build_id: bool) -> Result<Self> {
        Self::in_format(Format::default(), program, with_build_id)
    }

    fn in_format(format: Format, program: PathBuf, with_build_id: bool) -> Result<Self> {
        let home = tempfile::TempDir::new()?;
        let recorded_path = home.path().join("bin/connection");
        let path = recorded_path.to_str().context("not UTF-8")?;
        let note = Command::new("readelf").arg("-n").arg(&program).read()?;
        let build_id = note.split_once("Build ID: ").context("no build id")?.1[..40].to_owned();
        let listing = Command::new("objdump").arg("-d").arg(&program).read()?;
        let read = Sample { data_src: LOCAL_HITM, weight: 200, ..use_of(&listing, "<conn+0x4>")? };
        let write = Sample { data_src: STORE_MISS, ..use_of(&listing, "<conn+0x10>")? };
        let made = record(format, |recording| {
            map_segments(recording, &program, path)?;
            if with_build_id {
                let byte = |at| Ok(u8::try_from(hex(&build_id[at..at + 2])?)?);
                recording
                    .build_id(path, &(0..40).step_by(2).map(byte).collect::<Result<Vec<_>>>()?);
            }
            (0..100).try_for_each(|_| {
                recording.sample(MAIN, read)?;
                recording.sample(WORKER, write)
            })
        })?;
        Ok(Self { made, program, recorded_path, build_id, _home: home })
    }

    fn report(&self, arguments: &[&str]) -> Result<Report> {
        let mut command = fsprof_report(&self.made.path)?;
        command.args(arguments).current_dir(&self.made.dir).env("HOME", self.made.dir.path());
        Report::parse(&command.env_remove("PERF_BUILDID_DIR").read()?)
    }
}

fn install(program: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("no parent")?)?;
    Ok(fs::copy(program, to).map(drop)?)
}

fn assert_named(report: &Report) {
    let seen: Vec<_> = (report.accesses())
        .map(|access| (access.field.as_deref(), access.size, access.function.as_deref()))
        .collect();
    let expected =
        [(Some("daddr"), Some(4), Some("find_conn")), (Some("bytes_rx"), Some(8), Some("receive"))];
    assert_eq!(seen, expected, "{report}\n{}", notes(report));
}

fn assert_unnamed(report: &Report, why: &str) {
    assert_eq!(report.accesses().count(), 2);
    let named =
        |access: &fsprof_tests::Access| access.symbol.is_some() || access.function.is_some();
    assert!(!report.accesses().any(named), "{report}");
    assert!(notes(report).contains(why), "{}", notes(report));
}

#[test]
fn the_recorded_path_gives_names_only_if_its_build_id_matches() -> Result<()> {
    let scene = Scene::new(need!(build(&[])), true)?;
    assert_unnamed(&scene.report(&[])?, "--symfs");
    install(&build(&["-DFIXED"])?, &scene.recorded_path)?;
    assert_unnamed(&scene.report(&[])?, "build id");
    install(&scene.program, &scene.recorded_path)?;
    assert_named(&scene.report(&[])?);
    Ok(())
}

#[test]
fn a_call_chain_becomes_the_stack_of_its_access() -> Result<()> {
    let with_chains = Format { fields: Fields::Mixed, ..Format::default() };
    let scene = Scene::in_format(with_chains, need!(build(&[])), true)?;
    install(&scene.program, &scene.recorded_path)?;
    let report = scene.report(&[])?;
    let [load, store] = [0, 1].map(|nth| &report.json["lines"][0]["accesses"][nth]["stacks"]);
    assert_eq!([load, store], [&json!([{"stack": 0, "count": 100}]), &json!([])]);
    assert!(crate::callers::has_stack(&report, &["find_conn"]), "{}", report.json["stacks"]);
    Ok(())
}

#[test]
fn the_build_id_cache_outlives_a_rebuild() -> Result<()> {
    let scene = Scene::new(need!(build(&[])), true)?;
    install(&build(&["-DFIXED"])?, &scene.recorded_path)?;
    let (first, rest) = scene.build_id.split_at(2);
    install(
        &scene.program,
        &scene.made.dir.path().join(format!(".debug/.build-id/{first}/{rest}/elf")),
    )?;
    assert_named(&scene.report(&[])?);
    Ok(())
}

#[test]
fn symfs_holds_another_machines_files() -> Result<()> {
    let scene = Scene::new(need!(build(&[])), true)?;
    let root = scene.made.dir.path().join("root");
    install(&scene.program, &root.join(scene.recorded_path.strip_prefix("/")?))?;
    assert_named(&scene.report(&["--symfs", "root"])?);
    Ok(())
}

#[test]
fn names_that_no_build_id_vouches_for_come_with_a_note() -> Result<()> {
    let scene = Scene::new(need!(build(&[])), false)?;
    install(&scene.program, &scene.recorded_path)?;
    let report = scene.report(&[])?;
    assert_named(&report);
    assert!(notes(&report).contains("--buildid-mmap"), "{}", notes(&report));
    Ok(())
}
