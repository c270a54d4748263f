use fsprof_profile::Language;
use fsprof_report::Change;

use super::{Project, assert_declined, assert_has};

const QUEUE: &str = "\
#[derive(Debug, Default)]
struct Queue {
    head: AtomicU64,
    /// The next free slot.
    tail: AtomicU64,
}

impl Queue {
    fn new(tail: AtomicU64) -> Self {
        Self { head: AtomicU64::new(0), tail }
    }

    fn push(&self) {
        self.tail.fetch_add(1, Relaxed);
        wake(&self.tail);
    }
}
";

fn rust(text: &str) -> Project<'_> {
    Project::new(Language::Rust, "src/main.rs", text)
}

fn parted(project: &Project) -> String {
    project.change(project.parting("app::Queue", "head tail"))
}

#[test]
fn a_field_is_wrapped_wherever_it_is_made_and_used() {
    let patched = parted(&rust(QUEUE));
    for part in [
        "#[derive(Default)]\n#[repr(align(64))]\nstruct CacheAligned<T>(T);",
        "self.0.fmt(formatter)",
        "    /// The next free slot.\n    tail: CacheAligned<AtomicU64>,",
        "Self { head: AtomicU64::new(0), tail: CacheAligned(tail) }",
        "self.tail.fetch_add(1, Relaxed);\n        wake(&self.tail.0);",
    ] {
        assert_has(&patched, part);
    }
}

#[test]
fn crossbeam_is_used_only_by_a_crate_that_has_it() {
    let text = QUEUE.replace("Debug, ", "").replace("wake(&self.tail);", "");
    let manifest = "[package]\nname = \"app\"\n[dependencies]\ncrossbeam-utils = \"0.8\"\n";
    let patched = parted(&rust(&text).with("Cargo.toml", manifest));
    assert_has(&patched, "tail: crossbeam_utils::CachePadded<AtomicU64>,");
    assert!(!parted(&rust(&text)).contains("crossbeam"));
}

#[test]
fn a_type_is_aligned_behind_its_attributes() {
    let project = rust(QUEUE);
    let patched = project.change(project.own_lines("app::Queue", "head tail"));
    assert_has(&patched, "sharing.\n#[repr(align(64))]\nstruct Queue {");
}

#[test]
fn what_depends_on_a_layout_or_a_field_prevents_a_patch() {
    for (before, after, reason) in [
        ("#[repr(packed)]", "", "repr(packed)"),
        ("#[derive(Serialize)]", "", "what Serialize derives"),
        ("#[repr(C)]", "extern \"C\" { fn drain(queue: *mut Queue); }", "depends on it"),
        ("", "const _: () = assert!(size_of::<Queue>() == 16);", "depends on it"),
        ("", "type Short = Queue;", "another name"),
        ("", "fn f(Queue { tail, .. }: Queue) {}", "takes Queue apart"),
    ] {
        assert_declined(&parted(&rust(&format!("{before}\n{QUEUE}{after}\n"))), reason);
    }
}

#[test]
fn a_struct_that_has_changed_or_is_elsewhere_is_declined() {
    let change = rust(QUEUE).parting("app::Queue", "head tail");
    let grown = QUEUE.replace("    head: AtomicU64,", "    head: AtomicU64,\n    size: usize,");
    assert_declined(&rust(&grown).change(change.clone()), "has changed since");
    assert_declined(&rust("fn main() {}").change(change), "a dependency or a macro");
}

#[test]
fn statics_and_their_elements_are_wrapped() {
    let project = rust("static HITS: AtomicU64 = AtomicU64::new(0);\nfn f() { add(&HITS) }\n");
    let patched = project.patched(&[Change::Start(project.variable("HITS"))]);
    assert_has(&patched, "static HITS: CacheAligned<AtomicU64> = CacheAligned(AtomicU64::new(0));");
    assert_has(&patched, "add(&HITS.0)");

    let project = rust("static ALL: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];\n");
    let patched = project.patched(&[project.elements("ALL")]);
    assert_has(
        &patched,
        "[CacheAligned<AtomicU64>; 4] = [const { CacheAligned(AtomicU64::new(0)) }; 4]",
    );
}

#[test]
fn an_array_may_be_printed_but_not_mapped_by_a_path() {
    let padded = |code: &str| {
        let text = format!(
            "static ALL: [Cell; 4] = [const {{ Cell::new(0) }}; 4];\nfn f() {{ {code} }}\n"
        );
        rust(&text).patched(&[rust(&text).elements("ALL")])
    };
    assert_has(&padded(r#"println!("{ALL:?}");"#), "core::fmt::Debug for CacheAligned");
    assert_has(&padded("ALL.iter().map(|it| read(it));"), "CacheAligned<Cell>");
    assert_declined(&padded("ALL.iter().map(read);"), "a function of their type");
}
