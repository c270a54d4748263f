//! `HotSpot`, with each collector and each form of header.

use fsprof_tests::{Launch, Report, Result, Sandbox, Verdict, Workload, need, paths};

use super::Profiled;

const SOURCE: &str = "Contend.java";
const EXPORT: &str = "--add-exports=java.base/jdk.internal.misc=ALL-UNNAMED";
/// A collection then comes every few milliseconds, and moves an object each time for a while.
const SMALL_HEAP: &str = "-Xmx32m";

fn profile(version: u32, flags: &[&str], mode: &str) -> Result<Profiled> {
    profile_within(&[], version, flags, mode)
}

fn profile_within(wrapper: &[&str], version: u32, flags: &[&str], mode: &str) -> Result<Profiled> {
    let classes = Workload::new("runtimes/Contend.java").flags([EXPORT]).build()?;
    let (java, sandbox) = (paths::java(version)?, Sandbox::with_two_cpus()?);
    let mut command = sandbox.command("env");
    command.args(wrapper).arg(java).args([EXPORT, SMALL_HEAP, "-XX:-UsePerfData"]).args(flags);
    command.arg("-cp").arg(classes).args(["Contend", mode]);
    Profiled::new(&sandbox, command, "offsets")
}

fn assert_names(run: &Profiled) -> Result<()> {
    let types = ["Contend$Ring", "Contend$Ring", "Contend$Totals", "long[]"];
    for ((field, offset), type_name) in run.answers.iter().zip(types) {
        let named: Vec<_> =
            run.accesses().filter(|it| it["field"] == **field && it["type"] == type_name).collect();
        assert!(!named.is_empty(), "no {field}:\n{}", run.text);
        assert!(named.iter().all(|it| it["type_offset"] == *offset), "{field}:\n{}", run.text);
    }
    // The only short that these threads write is the ring's, wherever that has been moved.
    for access in run.accesses().filter(|it| it["size"] == 2 && !it["type"].is_null()) {
        let is_worker = access["thread"].as_str().is_some_and(|it| it.starts_with("worker"));
        assert!(!is_worker || access["type"] == "Contend$Ring", "{access}");
    }
    run.assert_made_at(("field", "head"), SOURCE, "produce")?;
    run.assert_made_at(("field", "tail"), SOURCE, "consume")
}

macro_rules! names {
    ($($test:ident: $version:literal $($flag:literal)*;)*) => {$(
        #[test]
        fn $test() -> Result<()> {
            assert_names(&need!(profile($version, &[$($flag),*], "everything")))
        }
    )*};
}

names! {
    names_in_17_with_g1: 17 "-XX:+UseG1GC";
    names_in_17_with_zgc: 17 "-XX:+UseZGC";
    names_in_17_with_wide_pointers: 17
        "-XX:+UseSerialGC" "-XX:-UseCompressedOops" "-XX:-UseCompressedClassPointers";
    names_in_21_with_parallel: 21 "-XX:+UseParallelGC";
    names_in_21_with_every_line: 21 "-XX:+UnlockDiagnosticVMOptions" "-XX:+DebugNonSafepoints";
    names_in_25_with_compact_headers: 25 "-XX:+UseG1GC" "-XX:+UseCompactObjectHeaders";
    names_in_25_with_zgc: 25 "-XX:+UseZGC";
}

#[test]
fn names_in_namespaces_of_its_own() -> Result<()> {
    let unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
    assert_names(&need!(profile_within(&unshare, 25, &["-XX:+UseSerialGC"], "everything")))
}

#[test]
fn a_launched_object_that_moves_is_one_finding_with_advice_in_java() -> Result<()> {
    let classes = need!(Workload::new("runtimes/Contend.java").flags([EXPORT]).build());
    let (java, sandbox) = (need!(paths::java(17)), need!(Sandbox::with_two_cpus()));
    let saved = sandbox.path("profile.json");
    let mut fsprof = sandbox.fsprof()?;
    fsprof.arg("-o").arg(&saved).arg("--").arg(java).args([EXPORT, SMALL_HEAP, "-cp"]).arg(classes);
    fsprof.args(["Contend", "fields", "1500"]).read()?;
    let text = sandbox.fsprof()?.arg("report").arg(&saved).read()?;
    let run = Profiled { report: Report::open(saved)?, text, answers: Vec::new() };
    let rings =
        run.report.findings.iter().filter(|it| it.type_name.as_deref() == Some("Contend$Ring"));
    assert_eq!(rings.count(), 1, "{}", run.text);
    assert_eq!(run.worst().verdict, Verdict::FalseSharing, "{}", run.text);
    run.assert_says(&["@Contended", "-XX:-RestrictContended", "inheritance", "(object header"]);
    Ok(())
}

#[test]
fn an_atomic_leads_to_its_caller_and_its_owner() -> Result<()> {
    let run = need!(profile(21, &[], "owners"));
    run.assert_made_at(("expression", "Stats.hits"), SOURCE, "hit")?;
    run.assert_says(&["LongAdder"]);
    Ok(())
}

#[test]
fn interpreted_code_has_its_method() -> Result<()> {
    let run = need!(profile(25, &["-Xint"], "fields"));
    let mut heads = run.accesses().filter(|access| access["field"] == "head");
    assert!(heads.any(|it| it["user_code"]["function"] == "Contend.produce"), "{}", run.text);
    Ok(())
}

#[test]
fn the_jvms_own_data_gets_its_own_cure() -> Result<()> {
    for (mode, phrases) in [
        ("cards", ["card table", "-XX:+UseCondCardMark"]),
        ("monitor", ["Contend$Ring", "synchronized"]),
        ("supertypes", ["secondary-superclass cache", "JDK 23"]),
    ] {
        need!(profile(17, &["-XX:+UseParallelGC"], mode)).assert_says(&phrases);
    }
    Ok(())
}
