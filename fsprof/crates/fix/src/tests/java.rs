use fsprof_profile::Language;
use fsprof_report::{Change, Declared};

use super::{Project, assert_declined, assert_has};

fn java(text: &str) -> Project<'_> {
    Project::new(Language::Java, "app/Stats.java", text)
}

fn parted(text: &str) -> String {
    java(text).change(java(text).parting("app.Stats", "hits misses"))
}

#[test]
fn a_field_gets_padding_of_its_own_type_on_both_sides() {
    let patched = parted("package app;\nclass Stats {\n    volatile long hits, misses = 1;\n}\n");
    assert_has(&patched, "    volatile long hits;\n");
    assert_has(
        &patched,
        "missesBefore7;\n    volatile long misses = 1;\n    private transient long missesAfter0,",
    );
}

#[test]
fn a_record_and_a_class_that_has_changed_are_declined() {
    assert_declined(
        &parted("package app;\nrecord Stats(long hits, long misses) {}\n"),
        "is a record",
    );
    assert_declined(
        &parted("package app;\nclass Stats { int hits; long misses; }\n"),
        "has changed",
    );
}

#[test]
fn an_atomic_is_padded_where_its_owner_makes_it() {
    let project = java("class Stats {\n    final AtomicLong hits = new AtomicLong();\n}\n");
    let holder = Some(project.layout("java.util.concurrent.atomic.AtomicLong", "value"));
    let patched =
        project.patched(&[Change::Start(Declared { holder, ..project.variable("Stats.hits") })]);
    assert_has(&patched, "new AtomicLong() { transient long p0, p1, p2, p3, p4, p5, p6, p7; };");
}
