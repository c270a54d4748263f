//! How many samples in a runtime's heap get a class and a field, and how many get a wrong one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;

use anyhow::{Context, Result};
use fsprof_tests::{Launch, Sandbox, paths};
use serde_json::Value;

use crate::figures::{Table, float, percent};
use crate::names::PYTHON_WORK;
use crate::{Options, target};

/// A small heap with compressed pointers lies here, and nothing else does.
const JAVA_HEAP: Range<u64> = 1 << 31..1 << 32;
/// Where mimalloc asks for its memory.
const PYTHON_HEAP: Range<u64> = 2 << 40..32 << 40;
/// The C type by which the interpreter's code reaches each of these.
const BUILT_IN_TYPES: [(&str, &str); 7] = [
    ("dict", "PyDictObject"),
    ("list", "PyListObject"),
    ("tuple", "PyTupleObject"),
    ("int", "PyLongObject"),
    ("float", "PyFloatObject"),
    ("str", "PyASCIIObject"),
    ("function", "PyFunctionObject"),
];

#[derive(Default)]
struct Coverage {
    all: u64,
    with_class: u64,
    with_field: u64,
    /// Those that something independent can confirm or contradict.
    checked: u64,
    wrong: u64,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let headings = ["Runtime", "Heap samples", "With a class", "And a field", "Checked", "Wrong"];
    let mut table = Table::new(&headings);
    for name in ["jdk-17", "jdk-21", "jdk-25", "python-13", "python-14"] {
        if options.selects(name) {
            let Coverage { all, with_class, with_field, checked, wrong } = measure(name, options)?;
            let [class, field] = [with_class, with_field].map(|it| percent(float(it) / float(all)));
            let [all, checked, wrong] = [all, checked, wrong].map(|it| it.to_string());
            table.row([name.into(), all, class, field, checked, wrong]);
        }
    }
    println!("{table}");
    Ok(())
}

fn program(name: &str, sandbox: &Sandbox) -> Result<Command> {
    let (kind, version) = name.split_once('-').context("no version")?;
    if kind == "python" {
        let mut command = sandbox.command(paths::python(version.parse()?)?);
        command.args(["-c", PYTHON_WORK]);
        return Ok(command);
    }
    let mut command = sandbox.command(paths::java(version.parse()?)?);
    command.args(["-Xmx256m", "-cp"]).arg(target("Compile.java").build()?).arg("Compile");
    command.arg(paths::workspace().join("bench/targets/Compile.java"));
    Ok(command)
}

/// A profile keeps only its costliest lines, so each round is short enough to keep them all.
fn measure(name: &str, options: &Options) -> Result<Coverage> {
    let sandbox = Sandbox::new()?;
    let mut process = program(name, &sandbox)?.start()?;
    process.wait_for("ready")?;
    let mut coverage = Coverage::default();
    for round in 0..options.rounds_or(5) {
        let report = sandbox.profile(&process).args(["--user-only"]).seconds(1.5).run()?;
        coverage.add(&report.json["profile"], name.starts_with("jdk")).context("odd profile")?;
        if let Some(keep) = &options.keep {
            std::fs::copy(sandbox.path("profile.json"), keep.join(format!("{name}-{round}.json")))?;
        }
    }
    Ok(coverage)
}

impl Coverage {
    fn add(&mut self, profile: &Value, is_java: bool) -> Option<()> {
        let lines = profile["lines"].as_array()?.iter();
        let mut fields_of_sites = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for access in lines.filter_map(|line| line["accesses"].as_array()).flatten() {
            let number = usize::try_from(access["site"].as_u64()?).ok()?;
            let (site, name) = (&profile["sites"][number], &access["name"]);
            let address = u64::from_str_radix(&access["address"].as_str()?[2..], 16).ok()?;
            let layout = name["layout"].as_u64().and_then(|it| usize::try_from(it).ok());
            let language = layout.map(|it| &profile["layouts"][it]["language"]);
            let is_managed = language.is_some_and(|it| it == "java" || it == "python");
            // The collector's own threads are no part of the program.
            let is_counted = if is_java {
                JAVA_HEAP.contains(&address) && site["from_runtime"] == true
            } else {
                // The same heap has hash tables, the allocator's lists and the structs of C code.
                let c_type = name["type_name"].as_str().filter(|_| !is_managed);
                let is_object =
                    |it: &str| it.to_lowercase().ends_with("object") && !it.contains("keys");
                PYTHON_HEAP.contains(&address) && c_type.is_none_or(is_object)
            };
            let samples = access["samples"].as_u64()? * u64::from(is_counted);
            self.all += samples;
            if !is_managed {
                continue;
            }
            self.with_class += samples;
            self.with_field += samples * u64::from(name["field"].is_string());
            if is_java && site["frames"][0]["file"].is_string() {
                let field = name["field"].as_str().and_then(|it| it.split(['[', ':']).next());
                *fields_of_sites.entry(number).or_default().entry(field).or_default() += samples;
            } else if let Some(ours) = BUILT_IN_TYPES.iter().find(|it| name["type_name"] == it.0)
                && name["type_size"].is_u64()
                && BUILT_IN_TYPES.iter().any(|it| site["operand"]["type_name"] == it.1)
            {
                self.checked += samples;
                self.wrong += samples * u64::from(site["operand"]["type_name"] != ours.1);
            }
        }
        // An instruction of a compiled method always uses the same field.
        for fields in fields_of_sites.values().filter(|it| it.values().sum::<u64>() > 1) {
            self.checked += fields.values().sum::<u64>();
            self.wrong += fields.values().sum::<u64>() - fields.values().max()?;
        }
        Some(())
    }
}
