//! Checks the `names:` comments of `tests/workloads/names/shapes.*` under many compiler settings.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use fsprof_profile::{OperandName, Profile, Written};
use fsprof_tests::{Workload, need, paths};

use super::Program;

#[test]
fn c_from_gcc() -> Result<()> {
    let settings = [
        "-O0",
        "-Og",
        "-O2",
        "-O3 -flto",
        "-O2 -no-pie -fno-pie -gdwarf-4",
        "-O2 -gsplit-dwarf",
        "-O2 -shared -fPIC",
        "-O2 -shared -fPIC -ftls-model=initial-exec",
        "-O2 -shared -fPIC -mtls-dialect=gnu2 -fno-plt",
    ];
    check_all("shapes.c", "gcc", &settings)
}

#[test]
fn c_from_clang() -> Result<()> {
    let settings = [
        "-O0",
        "-O1 -gdwarf-4",
        "-O2 -gsplit-dwarf",
        "-O3 -flto -fuse-ld=lld",
        "-O2 -fPIC -ftls-model=local-exec",
        "-O2 -shared -fPIC",
    ];
    check_all("shapes.c", "clang", &settings)
}

#[test]
fn cpp_from_gcc() -> Result<()> {
    check_all("shapes.cpp", "g++", &["-O0", "-O2 -flto", "-O2 -gdwarf-4 -fdebug-types-section"])
}

#[test]
fn cpp_from_clang() -> Result<()> {
    check_all("shapes.cpp", "clang++", &["-O0", "-O2"])
}

#[test]
fn rust() -> Result<()> {
    check_all("shapes.rs", "rustc", &["-Copt-level=0", "-Copt-level=3"])
}

#[test]
fn go() -> Result<()> {
    check_all("shapes.go", "go", &["-buildmode=exe"])
}

#[test]
fn an_array_keeps_its_ranks() -> Result<()> {
    let program = Program::open(&need!(Workload::new("names/shapes.c").flags(["-O2"]).build()))?;
    let profile = program.name(&[], [program.symbol("grid")?.start]);
    let variable = profile.lines[0].accesses[0].name.variable.as_ref();
    let wanted = Written { type_name: "long int".into(), lengths: vec![Some(2), Some(3)] };
    assert_eq!(variable.and_then(|it| it.written.as_ref()), Some(&wanted));
    Ok(())
}

#[test]
fn a_declaration_keeps_its_qualifiers() -> Result<()> {
    let program = Program::open(&need!(Workload::new("names/shapes.c").flags(["-O2"]).build()))?;
    for (symbol, wanted) in
        [("title", "const char *volatile"), ("ticks", "_Atomic int"), ("flags", "volatile int")]
    {
        let profile = program.name(&[], [program.symbol(symbol)?.start]);
        let variable = profile.lines[0].accesses[0].name.variable.as_ref();
        assert_eq!(variable.and_then(|it| Some(&*it.written.as_ref()?.type_name)), Some(wanted));
    }
    Ok(())
}

#[test]
fn a_generic_atomic_is_named_as_its_alias_was() -> Result<()> {
    let workload = Workload::new("names/generic_atomics.rs").flags(["--crate-name=core"]);
    let program = Program::open(&need!(workload.build()))?;
    let profile = program.name(&[], [program.symbol("QUEUE")?.start]);
    assert_eq!(profile.lines[0].accesses[0].name.field.as_deref(), Some("tail.v.value"));
    let atomic = profile.layouts.iter().find(|layout| layout.wrapper).map(|it| it.name.as_str());
    assert_eq!(atomic, Some("core::sync::atomic::AtomicU64"));
    Ok(())
}

#[test]
fn arm64_from_gcc() -> Result<()> {
    let tools = need!(paths::bundle("gcc-arm64")).join("bin");
    let [gcc, gxx] = ["gcc", "g++"].map(|name| tools.join(name).display().to_string());
    // Out-of-line atomics leave no store on the line that a comment marks.
    let settings = [
        "-mno-outline-atomics -O0",
        "-march=armv8.1-a -O2",
        "-march=armv8.3-a -mbranch-protection=standard -static -O3",
    ];
    check_all("shapes.c", &gcc, &settings)?;
    check_all("shapes.cpp", &gxx, &settings[..2])
}

#[test]
fn arm64_from_clang() -> Result<()> {
    let root = need!(paths::bundle("gcc-arm64"));
    let root = root.display();
    let cross =
        format!("--target=aarch64-linux-gnu --sysroot={root} -fuse-ld=lld -march=armv8.1-a");
    check_all("shapes.c", "clang", &[&format!("{cross} -O0"), &format!("{cross} -O2")])
}

#[test]
fn arm64_from_go() -> Result<()> {
    check_all("shapes.go", "go", &["GOARCH=arm64"])
}

/// A setting is a list of flags, or one variable of the environment.
fn check_all(file: &str, compiler: &str, settings: &[&str]) -> Result<()> {
    let path = paths::workspace().join("tests/workloads/names").join(file);
    let source = fs::read_to_string(&path)?;
    let mut faults = Vec::new();
    for flags in settings {
        let workload = Workload::new(&path).compiler(compiler);
        let workload = match flags.split_once('=').filter(|_| !flags.starts_with('-')) {
            Some((name, value)) => workload.env(name, value),
            None => workload.flags(flags.split(' ')),
        };
        let program = Program::open(&need!(workload.build()))?;
        let mut stores = program.probes();
        stores.retain(|it| it.operands.iter().any(|operand| operand.usage.writes()));
        let profile = program.name(&stores, []);
        assert_eq!(profile.notes, [""; 0], "{flags}");
        for (number, text) in (1..).zip(source.lines()) {
            let Some(wanted) = expectation(text, !flags.ends_with('0')) else { continue };
            let found = names_on_line(&profile, file, number);
            if !found.iter().any(|name| matches(name, wanted)) {
                faults.push(format!("{flags}, line {number}: wanted {wanted}, found {found:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{compiler} {file}:\n{}", faults.join("\n"));
    Ok(())
}

fn expectation(line: &str, inlined: bool) -> Option<&str> {
    let conditional = line.split_once(" names if inlined: ").filter(|_| inlined);
    let (_, wanted) = line.split_once(" names: ").or(conditional)?;
    Some(wanted.trim_end_matches(" */"))
}

/// Unoptimized code also stores temporaries on most lines.
fn names_on_line(profile: &Profile, file: &str, line: u32) -> BTreeSet<String> {
    let sites = profile.sites.iter().filter(|site| {
        let own =
            site.frames.iter().find(|it| it.file.as_ref().is_some_and(|it| it.ends_with(file)));
        own.is_some_and(|frame| frame.line == Some(line))
    });
    let spell = |operand: Option<&OperandName>| match operand {
        Some(OperandName { type_name, field: Some(field), .. }) => format!("{type_name}, {field}"),
        Some(scalar) => scalar.type_name.clone(),
        None => "nothing".to_owned(),
    };
    sites.map(|site| spell(site.operand.as_ref())).collect()
}

/// A `*` stands for what compilers spell differently.
fn matches(name: &str, wanted: &str) -> bool {
    let around = |(start, end)| name.starts_with(start) && name.ends_with(end);
    wanted.split_once('*').map_or(name == wanted, around)
}
