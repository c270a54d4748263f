//! Follows the advice. The code that a report prints must build in a workload's source, and the
//! patch from `fsprof fix` must make the finding go.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail};
use fsprof_tests::{Profiling, Report, Result, Sandbox, Status, Verdict, Workload, need, paths};
use serde::Deserialize;

/// What a Rust program would take from `crossbeam_utils`.
const CACHE_PADDED: &str = "
#[derive(Default)]
#[repr(align(128))]
struct CachePadded<T>(T);
impl<T> std::ops::Deref for CachePadded<T> {
    type Target = T;
    fn deref(&self) -> &T { &self.0 }
}";

macro_rules! cases {
    ($($name:ident: $source:literal => $remedy:pat,)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            follow($source, |remedy| matches!(remedy, $remedy))
        }
    )*};
}

cases! {
    c_fields: "connection.c" => "reorder",
    c_fields_in_shared_memory: "contended/sysv_segment.c" => "split",
    c_elements: "contended/array_elements.c" => "pad-elements",
    c_elements_of_a_library_type: "contended/mutex_array.c" => "pad-elements",
    c_elements_of_a_whole_line: "advice/straddling.c" => "align-allocation",
    c_globals: "contended/neighbours.c" => "align-objects",
    c_allocations: "advice/allocations.c" => "align-objects",
    cpp_fields: "advice/ring.cc" => "split",
    rust_fields: "advice/queue.rs" => "split",
    // Code that is handed one element does not show that it is in an array.
    rust_elements: "advice/shards.rs" => "pad-elements" | "align-objects",
    go_fields: "advice/cache.go" => "split",
    go_elements: "advice/workers.go" => "pad-elements",
}

#[derive(Debug, Deserialize)]
struct Advice {
    remedy: String,
    summary: String,
    code: String,
    line: Option<usize>,
}

fn follow(source: &str, is_expected: fn(&str) -> bool) -> Result<()> {
    let source = paths::workspace().join("tests/workloads").join(source);
    let before = need!(profile(&source));
    assert_eq!(before.only_finding()?.verdict, Verdict::FalseSharing, "{before}");
    let advice = &before.json["findings"][0]["advice"];
    let advice = Advice::deserialize(advice).with_context(|| format!("{advice}\n{before}"))?;
    assert!(is_expected(&advice.remedy), "{advice:?}\n{before}");

    let name = source.file_name().context("no file name")?;
    let fixed = paths::cache("advice")?.join(name);
    fs::write(&fixed, apply(&advice, &fs::read_to_string(&source)?)?)?;
    workload(&fixed).build()?;

    let fixed = paths::cache(format!("patched/{}", name.display()))?.join(name);
    fs::write(&fixed, fs::read(&source)?)?;
    crate::fix::apply(&before, &fixed.with_file_name(""))?;
    let text = fs::read_to_string(&fixed)?;
    // One workload checks that its globals share a line. Now it must find that they do not.
    let text = text.replace("&cache_hits / LINE_SIZE ==", "&cache_hits / LINE_SIZE !=");
    fs::write(&fixed, &text)?;
    let after = profile(&fixed)?;
    // Go's scheduler shares a little data of its own, whatever the program does.
    let types = after.findings.iter().map(|it| it.type_name.as_deref().unwrap_or_default());
    let is_runtimes: Vec<_> = types.map(|it| it.starts_with("runtime.")).collect();
    let is_cured = after.status == Status::Clean || is_runtimes.iter().min() == Some(&true);
    assert!(is_cured, "{advice:?}\n{text}\n{after}");
    Ok(())
}

fn workload(source: &Path) -> Workload {
    let optimize = match source.extension().and_then(|extension| extension.to_str()) {
        Some("go") => None,
        Some("rs") => Some("-O"),
        // When it optimizes these loops, gcc gives their only typed pointer no location.
        _ if source.ends_with("sysv_segment.c") => None,
        _ => Some("-O2"),
    };
    Workload::new(source).flags(optimize)
}

fn profile(source: &Path) -> Result<Report> {
    let program = workload(source).build()?;
    let sandbox = Sandbox::with_two_cpus()?;
    let _target = sandbox.start(&program)?;
    // A workload may have forked by now.
    let pids = fs::read_to_string(sandbox.cgroup().path().join("cgroup.procs"))?;
    let pids = pids.lines().flat_map(|pid| ["--pid", pid]);
    Profiling::new(&sandbox).args(pids).args(["--user-only"]).densely().run()
}

/// Does what a reader would, from nothing but the advice.
fn apply(advice: &Advice, source: &str) -> Result<String> {
    let mut source = Source(source.lines().map(String::from).collect());
    let code: Vec<_> = advice.code.lines().collect();
    if advice.remedy == "reorder" {
        for [previous, moved] in code.array_windows() {
            let line = source.0.remove(source.declaration(moved, 0)?);
            source.0.insert(source.declaration(previous, 0)? + 1, line);
        }
    } else if let [padding @ "_ [64]byte", field] = code[..] {
        source.0.insert(source.declaration(field, 0)?, padding.into());
    } else {
        let from = advice.line.map_or(0, |line| line - 1);
        code.iter().try_for_each(|code| source.change(code, from))?;
    }
    let mut text = source.0.join("\n");
    if [&advice.summary, &advice.code].iter().any(|text| text.contains("aligned_alloc(64, ")) {
        text = text.replace("= malloc(", "= aligned_alloc(64, ");
    }
    if advice.code.contains("CachePadded") {
        text.push_str(CACHE_PADDED);
    }
    Ok(text)
}

struct Source(Vec<String>);

impl Source {
    /// Makes the change that one line of advised code shows, at or after the line `from`.
    fn change(&mut self, code: &str, from: usize) -> Result<()> {
        if let Some(member) = code.strip_prefix("struct padded { ") {
            let (type_name, line) = (words(member).nth(2).context("no type")?, &mut self.0[from]);
            *line = format!("{code} {}", line.replacen(type_name, "struct padded", 1));
        } else if let Some((head, rest)) = code.split_once(" { ") {
            let name = words(head).filter(|&word| word != "struct").last().context("no name")?;
            let opening = self.find(from, |line| line.ends_with('{') && has(line, name))?;
            self.0[opening] = format!("{head} {{");
            if let Some(field) = rest.strip_suffix("; … }") {
                self.0.insert(opening + 1, field.into());
            }
        } else if code.starts_with("_Alignas(") || code.starts_with("alignas(") {
            let (attribute, declaration) = code.split_once(' ').context("no declaration")?;
            let line = self.declaration(declaration, from)?;
            self.0[line].insert_str(0, attribute);
        } else if let Some((name, _)) = code.split_once(": CachePadded<") {
            let line = self.find(from, |line| line.trim().starts_with(&format!("{name}: ")))?;
            self.0[line] = self.0[line].replacen(": ", ": CachePadded<", 1).replace(',', ">,");
        } else if !code.starts_with("aligned_alloc(") {
            bail!("cannot follow {code:?}");
        }
        Ok(())
    }

    /// The line that declares what `code` does. It has the same words, and may have qualifiers.
    fn declaration(&self, code: &str, from: usize) -> Result<usize> {
        let ends = [words(code).next(), words(code).last()];
        self.find(from, |line| ends.iter().flatten().all(|word| has(line, word)))
            .with_context(|| format!("looking for {code:?}"))
    }

    fn find(&self, from: usize, is_it: impl Fn(&str) -> bool) -> Result<usize> {
        (from..self.0.len()).find(|&line| is_it(&self.0[line])).context("no such line")
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

fn has(line: &str, word: &str) -> bool {
    words(line).any(|each| each == word)
}
