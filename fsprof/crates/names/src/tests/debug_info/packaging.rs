//! Every way in which debug info is shipped gives the same names.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use fsprof_binary::image::ElfImage;
use fsprof_tests::{need, paths};

use super::sample::{PROGRAM, Sample};

const WITHOUT_ID: &str = "gcc -g -Wl,--build-id=none";

fn assert_all_named(cases: &[(&str, &str)]) -> Result<()> {
    for (compiler, script) in cases {
        let sample = need!(Sample::build(compiler));
        sample.shell(script)?;
        sample.assert_named(sample.image()?, &format!("{compiler}; {script}"));
    }
    Ok(())
}

#[test]
fn in_the_binary() -> Result<()> {
    assert_all_named(&[
        ("gcc -gdwarf-4", "true"),
        ("gcc -gdwarf-5 -g3", "true"),
        ("gcc -g -gdwarf64", "true"),
        ("clang -gdwarf-4", "true"),
        ("clang -gdwarf-5", "true"),
        ("gcc -g", "objcopy --compress-debug-sections=zlib sample"),
        ("gcc -g", "objcopy --compress-debug-sections=zlib-gnu sample"),
        ("gcc -g", "objcopy --compress-debug-sections=zstd sample"),
    ])
}

#[test]
fn in_a_separate_file() -> Result<()> {
    let linked = |place| format!("detach {place}; objcopy --add-gnu-debuglink={place} sample");
    assert_all_named(&[
        ("gcc -g", "detach $BY_ID; objcopy --compress-debug-sections=zlib $BY_ID"),
        (WITHOUT_ID, &linked("sample.debug")),
        (WITHOUT_ID, &linked(".debug/sample")),
        (WITHOUT_ID, &linked("$ROOT/usr/lib/debug/usr/bin/sample.debug")),
        ("gcc -g", &(linked("sample.debug") + "; objcopy --compress-debug-sections sample.debug")),
    ])
}

#[test]
fn shared_through_dwz() -> Result<()> {
    need!(paths::tool("dwz"));
    let dwz = |options| format!("cp sample twin; dwz {options} sample twin; ");
    let move_to_its_id = r#"id=$(readelf -n common | sed -n 's|.*Build ID: \(..\)|\1/|p')
        install -D common "$ROOT/usr/lib/debug/.build-id/$id.debug"; rm common"#;
    let behind_a_symlink = r#"detach sample.debug; mkdir -p "$(dirname $BY_ID)"
        ln -s /usr/bin/sample.debug $BY_ID"#;
    assert_all_named(&[
        ("gcc -g", &(dwz("-m common -M /usr/bin/common") + "detach $BY_ID")),
        ("gcc -gdwarf-4", &(dwz("-m common -r") + behind_a_symlink)),
        ("gcc -g", &(dwz("-m common") + move_to_its_id)),
        ("gcc -g", &dwz("--dwarf-5 -m common")),
    ])
}

#[test]
fn split_from_the_binary() -> Result<()> {
    need!(paths::tool("llvm-dwp"));
    assert_all_named(&[
        ("gcc -gdwarf-4 -gsplit-dwarf", "true"),
        ("gcc -gdwarf-5 -gsplit-dwarf", "detach $BY_ID"),
        ("clang -gdwarf-5 -gsplit-dwarf", "true"),
        ("clang -gdwarf-5 -gsplit-dwarf=single", "true"),
        ("gcc -gdwarf-4 -gsplit-dwarf", "dwp -e sample; rm sample.dwo"),
        ("clang -gdwarf-5 -gsplit-dwarf", "llvm-dwp sample.dwo -o sample.dwp; rm sample.dwo"),
    ])
}

#[test]
fn a_binary_keeps_its_names_when_it_is_deleted_or_replaced() -> Result<()> {
    let sample = need!(Sample::build("gcc -g"));
    sample.shell("detach sample.debug; objcopy --add-gnu-debuglink=sample.debug sample")?;
    let running = File::open(sample.path(PROGRAM))?;
    sample.shell("cp /bin/true new; mv new sample")?;

    let image = ElfImage::open(running, Path::new(PROGRAM))?;
    sample.assert_named(image.within(sample.root()?), "replaced");
    Ok(())
}

#[test]
fn a_missing_debug_file_comes_with_its_cure() -> Result<()> {
    let sample = need!(Sample::build("gcc"));
    sample.assert_lost(sample.image()?, "no debug info for /usr/bin/sample: build it with");

    sample.shell("mkdir -p $ROOT/var/lib/dpkg/info $ROOT/var/lib/rpm")?;
    fs::write(sample.path("/var/lib/dpkg/info/other.list"), "/usr/bin/sample2\n")?;
    fs::write(sample.path("/var/lib/dpkg/info/tools:amd64.list"), "/bin\n/bin/sample\n")?;
    sample.assert_lost(sample.image()?, "no debug info for /usr/bin/sample: install tools-dbgsym");

    fs::write(sample.path("/var/lib/rpm/rpmdb.sqlite"), "")?;
    sample.assert_lost(
        sample.image()?,
        "dnf --enablerepo='*debug*' install /usr/lib/debug/.build-id/",
    );
    Ok(())
}
