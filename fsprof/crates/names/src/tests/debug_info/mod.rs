//! Images of real compilers' output. This file has what sampling needs of them.

mod damage;
mod go;
mod packaging;
mod sample;
mod servers;

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use fsprof_binary::image::{Code, DebugInfo, ElfImage, Image, Segments, SymbolKind, Symbols};
use fsprof_tests::need;
use object::ObjectSection;

use self::sample::{PROGRAM, Sample};

#[test]
#[cfg(target_arch = "x86_64")]
fn functions_and_frames_are_found_with_or_without_symbols() -> Result<()> {
    use fsprof_binary::image::{CallFrames, FrameRule, ReturnAddress};
    use fsprof_binary::instructions::Architecture;
    use fsprof_binary::instructions::instruction::Sum;

    let on_entry = FrameRule {
        saved_frame_pointer: None,
        cfa: Sum::offset(Architecture::X86_64.stack_pointer(), 8),
        return_address: ReturnAddress::AtCfa(-8),
    };
    for (compiler, script) in [
        ("gcc", "true"),
        ("gcc", "strip sample"),
        ("gcc -g -fno-asynchronous-unwind-tables", "true"),
    ] {
        let sample = need!(Sample::build(compiler));
        sample.shell(script)?;
        let image = sample.image()?;
        let function = image.function_at(sample.deposit + 1);
        assert_eq!(function.map(|it| it.start), Some(sample.deposit), "{compiler}; {script}");
        assert_eq!(image.frame_rule_at(sample.deposit), Some(on_entry), "{compiler}; {script}");
        assert_eq!(image.function_at(sample.accounts), None);
    }
    Ok(())
}

#[test]
fn data_has_symbols_and_only_constants_have_bytes() -> Result<()> {
    let sample = need!(Sample::build("gcc"));
    let image = sample.image()?;
    let accounts = image.symbol_at(sample.accounts + 127).unwrap();
    assert_eq!(accounts.addresses, sample.accounts..sample.accounts + 128);
    assert_eq!((accounts.name.as_str(), accounts.kind), ("accounts", SymbolKind::Data));
    assert!(image.extent().contains(&(sample.accounts + 127)));

    assert_eq!(image.bytes_at(sample.motto, 5).unwrap(), b"never");
    assert!(image.bytes_at(sample.motto, usize::MAX).unwrap().starts_with(b"never written"));
    assert_eq!(image.bytes_at(sample.accounts, 8), None);
    assert_eq!(image.bytes_at(u64::MAX, 8), None);
    Ok(())
}

#[test]
fn the_mapping_of_this_code_leads_to_its_symbol() -> Result<()> {
    let here = (the_mapping_of_this_code_leads_to_its_symbol as *const ()).addr() as u64;
    let maps = procfs::process::Process::myself()?.maps()?;
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&here)).unwrap();
    let image = ElfImage::open(File::open("/proc/self/exe")?, Path::new("/tests"))?;

    let address = image.address_of(map.offset).unwrap() + (here - map.address.0);
    let symbol = image.symbol_at(address).unwrap();
    assert!(symbol.name.contains("leads_to_its_symbol"), "{symbol:?}");
    assert_eq!(symbol.addresses.start, address);
    Ok(())
}

#[test]
fn images_hold_no_descriptors_and_share_their_root() -> Result<()> {
    let sample = need!(Sample::build("gcc -g"));
    let images = (0..2000).map(|_| sample.image()).collect::<Result<Vec<_>>>()?;
    assert!(images.iter().all(|image| image.dwarf().is_ok() && image.path() == PROGRAM));

    let open = fs::read_dir("/proc/self/fd")?.flatten().flat_map(|it| fs::read_link(it.path()));
    assert_eq!(open.filter(|file| file.starts_with(sample.path("/"))).count(), 1);
    Ok(())
}

#[test]
fn the_vdso_has_functions() -> Result<()> {
    let vdso = ElfImage::vdso()?;
    let mut symbols = vdso.extent().filter_map(|address| vdso.symbol_at(address));
    let clock = symbols.find(|symbol| symbol.name.ends_with("clock_gettime")).unwrap();
    assert!(vdso.bytes_at(clock.addresses.start, 4).is_some());
    Ok(())
}

#[test]
fn code_is_found_from_the_start_of_its_page_whatever_the_page_size() -> Result<()> {
    // lld packs the segments in the file, so one large page holds the starts of several.
    let flags = "-fuse-ld=lld -Wl,-z,max-page-size=65536,-z,noseparate-code,--build-id=0x";
    let long_note = "00".repeat(5000);
    let sample = need!(Sample::build(&format!("gcc {flags}{long_note}")));
    let image = ElfImage::open(File::open(sample.path(sample::PROGRAM))?, Path::new("/sample"))?;
    let bytes = fs::read(sample.path(sample::PROGRAM))?;
    let file = object::File::parse(&*bytes)?;
    let text = object::Object::section_by_name(&file, ".text").unwrap();
    let in_file = text.file_range().unwrap().0 + sample.deposit - text.address();
    assert!(in_file > 4096 && in_file != sample.deposit);
    for page in [4 << 10, 16 << 10, 64 << 10] {
        let start = image.address_of(in_file - in_file % page);
        assert_eq!(start, Some(sample.deposit - in_file % page), "{page}");
    }
    Ok(())
}

#[test]
fn a_stripped_file_has_the_symbols_of_its_mini_debug_info() -> Result<()> {
    let pack = "objcopy --only-keep-debug sample mini; objcopy --strip-debug mini; xz mini";
    for (damage, expected) in [("true", Some("deposit")), ("truncate -s 99 mini.xz", None)] {
        let sample = need!(Sample::build("gcc"));
        let add = "strip sample; objcopy --add-section .gnu_debugdata=mini.xz sample";
        sample.shell(&format!("{pack}; {damage}; {add}"))?;
        let symbol = sample.image()?.symbol_at(sample.deposit);
        assert_eq!(symbol.map(|it| it.name).as_deref(), expected);
    }
    Ok(())
}
