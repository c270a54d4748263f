//! Files that are broken or hostile cost their own names and one note, and nothing more.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use fsprof_binary::image::{Code, DebugInfo, ElfImage, Symbols};
use fsprof_tests::{need, paths};
use object::{Object, ObjectSection};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::sample::{PROGRAM, Sample};

const LINKED: &str = "detach sample.debug; objcopy --add-gnu-debuglink=sample.debug sample";

#[test]
fn a_wrong_debug_file_is_refused_with_the_reason() -> Result<()> {
    let rebuilt = "gcc -g -O0 sample.c -o sample.debug";
    let cases = [
        ("rm sample.debug; mkfifo sample.debug", "not a regular file"),
        ("rm sample.debug; mkdir sample.debug", "not a regular file"),
        ("rm -f sample.debug; ln -s sample.debug sample.debug", "symbolic links"),
        ("ln -sf sample sample.debug", "holds no DWARF"),
        ("truncate -s 2000 sample.debug", "cut off"),
        ("truncate -s 0 sample.debug", "not an ELF file"),
        (rebuilt, "another build"),
    ];
    for compiler in ["gcc -g", "gcc -g -Wl,--build-id=none"] {
        for (script, cause) in cases {
            let sample = need!(Sample::build(compiler));
            sample.shell(&format!("{LINKED}; {script}"))?;
            sample.assert_lost(sample.image()?, cause);
        }
    }
    Ok(())
}

#[test]
fn other_damage_is_explained_too() -> Result<()> {
    need!(paths::tool("dwz"));
    let dwz = |then| format!("cp sample twin; dwz -m common sample twin; {then}");
    for (compiler, script, cause) in [
        ("gcc -g", "strip sample; objcopy --add-gnu-debuglink=sample sample", "holds no DWARF"),
        ("gcc -g", "truncate -s -100 sample", "cut off"),
        (
            "gcc -g -Wl,--build-id=none",
            &format!("{LINKED}; truncate -s 1T sample.debug"),
            "too large",
        ),
        ("gcc -g", &dwz("rm common"), "common is missing"),
        ("gcc -g", &dwz("ln -sf sample common"), "another build"),
        ("gcc -g -gsplit-dwarf", "rm sample.dwo", "sample.dwo was not found"),
        ("gcc -g -gsplit-dwarf", "rm sample.dwo; mkfifo sample.dwp", "not a regular file"),
        ("gcc -g -gsplit-dwarf", "gcc -g -gsplit-dwarf -Dopened=x -c sample.c", "another build"),
    ] {
        let sample = need!(Sample::build(compiler));
        sample.shell(script)?;
        sample.assert_lost(sample.image()?, cause);
    }
    Ok(())
}

#[test]
fn a_symlink_does_not_lead_out_of_the_root() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let outside = outside.path().join("sample.debug");
    for target in [outside.clone(), Path::new(&"../".repeat(20)).join(outside.strip_prefix("/")?)] {
        let sample = need!(Sample::build("gcc -g"));
        let (outside, target) = (outside.display(), target.display());
        sample
            .shell(&format!("{LINKED}; mv sample.debug {outside}; ln -s {target} sample.debug"))?;
        sample.assert_lost(sample.image()?, "no debug info");

        let from_the_host =
            ElfImage::open(File::open(sample.path(PROGRAM))?, &sample.path(PROGRAM))?;
        sample.assert_named(from_the_host, "the same link, followed from the host's root");
    }
    Ok(())
}

#[test]
fn a_compressed_section_is_not_taken_at_its_word() -> Result<()> {
    /// Where a compression header has the unpacked size.
    const SIZE_FIELD: u64 = 8;
    for format in ["zlib", "zstd"] {
        let sample = need!(Sample::build("gcc -g"));
        sample.shell(&format!("objcopy --compress-debug-sections={format} sample"))?;
        let bytes = fs::read(sample.path(PROGRAM))?;
        let object = object::File::parse(bytes.as_slice())?;
        let section = object.section_by_name(".debug_info").and_then(|it| it.file_range());
        let (start, _) = section.context("no .debug_info")?;
        for claimed in [1, 1 << 20, 1 << 42, u64::MAX] {
            let file = File::options().write(true).open(sample.path(PROGRAM))?;
            file.write_all_at(&u64::to_le_bytes(claimed), start + SIZE_FIELD)?;
            sample.assert_lost(sample.image()?, "is damaged");
        }
    }
    Ok(())
}

#[test]
fn a_binary_that_changes_in_place_gives_no_wrong_names() -> Result<()> {
    for script in ["truncate -s 0 sample", "gcc -g -Dbalance=debt sample.c -o new; cat new >sample"]
    {
        for loaded_before in [false, true] {
            let sample = need!(Sample::build("gcc -g"));
            let image = sample.image()?;
            assert!(image.function_at(sample.deposit).is_some());
            assert!(!loaded_before || image.dwarf().is_ok());

            sample.shell(script)?;
            assert_eq!(image.bytes_at(sample.deposit, 16), None);
            assert_eq!(image.symbol_at(sample.deposit), None);
            sample.assert_lost(image, "overwritten during the run");
        }
    }
    Ok(())
}

/// A few bytes to write over some part of a file.
#[derive(Clone, Debug)]
struct Mutation {
    part: Index,
    offset: Index,
    bytes: Vec<u8>,
}

fn mutations() -> impl Strategy<Value = Vec<Mutation>> {
    let bytes = prop_oneof![
        prop::collection::vec(any::<u8>(), 1..3),
        (prop_oneof![Just(0), Just(0x80), Just(0xff)], 1..9_usize).prop_map(|(it, n)| vec![it; n]),
    ];
    let one = (any::<Index>(), any::<Index>(), bytes);
    prop::collection::vec(
        one.prop_map(|(part, offset, bytes)| Mutation { part, offset, bytes }),
        1..6,
    )
}

/// The headers, the section table and each section that is parsed, so that none is hit less often
/// for being small.
fn parts(file: &[u8]) -> Result<Vec<(usize, usize)>> {
    const SECTION_HEADER: usize = 64;
    let object = object::File::parse(file)?;
    let table = object.sections().count() * SECTION_HEADER;
    let mut parts = vec![(0, 800), (file.len() - table, table)];
    for section in object.sections() {
        let name = section.name()?;
        if ["debug", "tab", "eh_frame", "build-id", ".text"].iter().any(|it| name.contains(it))
            && let Some((start, size @ 1..)) = section.file_range()
        {
            parts.push((start.try_into()?, size.try_into()?));
        }
    }
    Ok(parts)
}

/// Names the sample with `victim` mutated in many ways. `PROPTEST_CASES` and `PROPTEST_RNG_SEED`
/// try others.
fn survives_mutations(compiler: &str, script: &str, victim: &str) -> Result<()> {
    let sample = need!(Sample::build(compiler));
    sample.shell(script)?;
    let victim = sample.path("/usr/bin").join(victim);
    let sound = fs::read(&victim)?;
    let parts = parts(&sound)?;

    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(4);
    }
    let cut = prop::option::weighted(0.05, any::<Index>());
    let outcome = TestRunner::new(config).run(&(mutations(), cut), |(mutations, cut)| {
        let mut bytes = sound.clone();
        for mutation in mutations {
            let (start, size) = *mutation.part.get(&parts);
            let place = bytes[start + mutation.offset.index(size)..].iter_mut();
            place.zip(mutation.bytes).for_each(|(old, new)| *old = new);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(sound.len())));
        fs::write(&victim, bytes)?;

        let Ok(image) = sample.image() else { return Ok(()) };
        if let Some(function) = image.function_at(sample.deposit) {
            prop_assert!(function.contains(&sample.deposit));
        }
        prop_assert!(image.bytes_at(sample.deposit, 16).is_none_or(|code| code.len() <= 16));
        let notes = sample.names(image).notes;
        prop_assert!(notes.len() <= 1, "{notes:?}");
        Ok(())
    });
    Ok(outcome?)
}

#[test]
fn mutated_binaries() -> Result<()> {
    survives_mutations("gcc -gdwarf-4", "true", "sample")?;
    survives_mutations("gcc -gdwarf-5", "true", "sample")?;
    survives_mutations("clang -gdwarf-5", "true", "sample")
}

#[test]
fn mutated_compressed_sections() -> Result<()> {
    survives_mutations("gcc -g", "objcopy --compress-debug-sections=zlib sample", "sample")?;
    survives_mutations("gcc -g", "objcopy --compress-debug-sections=zstd sample", "sample")
}

#[test]
fn mutated_debug_files() -> Result<()> {
    need!(paths::tool("dwz"));
    survives_mutations("gcc -g", LINKED, "sample.debug")?;
    survives_mutations("gcc -g", "cp sample twin; dwz -m common sample twin", "common")?;
    survives_mutations("gcc -g -gsplit-dwarf", "true", "sample.dwo")?;
    survives_mutations("gcc -gdwarf-4 -gsplit-dwarf", "dwp -e sample; rm sample.dwo", "sample.dwp")
}
