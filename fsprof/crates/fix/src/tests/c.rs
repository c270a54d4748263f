use fsprof_profile::{Array, Language};
use fsprof_report::{Change, TypeChange};

use super::{Project, assert_declined, assert_has};

const CONN: &str = "\
struct conn {
    long id;
    /* Bytes so far. */
    long bytes; /* not packets */
    long mtu;
};
";

fn c(text: &str) -> Project<'_> {
    Project::new(Language::C, "conn.c", text)
}

fn cpp(text: &str) -> Project<'_> {
    Project::new(Language::Cpp, "conn.cc", text)
}

fn parted(project: &Project) -> String {
    project.change(project.parting("conn", "id bytes mtu"))
}

fn parted_beside(code: &str) -> String {
    parted(&c(&format!("{CONN}{code}\n")))
}

#[test]
fn a_field_moves_with_its_comments() {
    let expected = "\
struct conn {
    long id;
    long mtu;
    /* Not beside what other threads use, to avoid false sharing. */
    /* Bytes so far. */
    long bytes; /* not packets */
};
";
    assert_eq!(parted(&c(CONN)), expected);
    assert_eq!(parted(&c(&CONN.replace('\n', "\r\n"))), expected.replace('\n', "\r\n"));
    assert_eq!(parted(&c(CONN.trim_end())), expected.trim_end());
    assert_has(&parted_beside("struct conn a = {.id = 1}, b = {0};"), "mtu;\n    /* Not beside");
}

#[test]
fn nothing_moves_in_a_struct_that_is_filled_by_position() {
    for code in [
        "struct conn first = {1, 2, 3};",
        "struct conn all[] = {{1, 2}, {3, 4}};",
        "typedef struct conn conn_t; conn_t make(void) { return (conn_t){1, 2, 3}; }",
        "struct host { struct conn inner; }; struct host host = {{1, 2}};",
        "#define NEW_CONN(id) ((struct conn){id, 0, 1500})",
    ] {
        assert_has(
            &parted_beside(code),
            "_Alignas(64) long bytes; /* not packets */\n    long mtu;",
        );
    }
    let header = Project::new(Language::C, "conn.h", CONN);
    assert_has(
        &parted(&header.with("use.c", "struct conn a = {1, 2};")),
        "_Alignas(64) long bytes",
    );
}

#[test]
fn a_type_from_malloc_is_padded_and_not_aligned() {
    let own_lines = |code: &str| {
        let text = format!("{CONN}void make(int n) {{ {code} }}\n");
        let change = c(&text).own_lines("conn", "id bytes mtu");
        c(&text).change(TypeChange { is_in_variable: false, ..change })
    };
    for code in [
        "struct conn *all = calloc(n, sizeof *all);",
        "void *one = xmalloc(sizeof(struct conn));",
        "struct conn *unseen = from_elsewhere(n);",
    ] {
        assert_has(&own_lines(code), "    char pad_to_next[56];\n};");
    }
    let aligned = own_lines("struct conn *all = aligned_alloc(64, n * sizeof *all);");
    assert_has(&aligned, "struct __attribute__((aligned(64))) conn {");
}

#[test]
fn padding_takes_no_part_in_positional_initializers() {
    let code =
        "struct conn a = {1, 2, 3}; void *make(void) { return malloc(sizeof(struct conn)); }";
    assert_has(
        &parted_beside(code),
        "    long long : 64, : 64, : 64, : 64, : 64, : 64, : 64, : 64;\n",
    );
}

#[test]
fn a_layout_that_is_a_format_stays() {
    for (code, reason) in [
        ("void save(struct conn *c) { write(1, c, sizeof *c); }", "conn.c:7 reads or writes it"),
        ("struct conn s; void f(int n) { fwrite(&s, 1, n, out); }", "as bytes"),
        ("struct conn s; void f(void) { long to[3]; memcpy(to, &s, sizeof to); }", "as bytes"),
        ("long f(struct conn *c) { return ((long *)c)[1]; }", "as bytes"),
        ("_Static_assert(sizeof(struct conn) == 24, \"\");", "conn.c:7 asserts it"),
        ("struct __attribute__((packed)) wire { char tag; struct conn body; };", "is packed"),
    ] {
        assert_declined(&parted_beside(code), reason);
    }
    assert_declined(&parted(&c(&format!("#pragma pack(1)\n{CONN}"))), "is packed");
}

#[test]
fn nothing_is_added_behind_a_flexible_array() {
    let project = c("struct msg {\n    long size;\n    char data[];\n};\n");
    let mut change = TypeChange { is_in_variable: false, ..project.own_lines("msg", "size data") };
    change.layout.members[1].array = Some(Array { stride: 1, length: None });
    assert_declined(&project.change(change), "flexible array");
}

#[test]
fn members_of_a_class_keep_the_order_of_their_construction() {
    let text = "class conn {\n    std::mutex id;\n    Counter bytes{id};\n    long mtu = 0;\n};\n";
    assert_has(&parted(&cpp(text)), "    alignas(64) Counter bytes{id};\n    long mtu = 0;");
    let old = parted(&cpp(text).with("Makefile", "CXXFLAGS = -std=c++14"));
    assert_has(&old, ": 64;\n    Counter bytes{id};");
}

#[test]
fn one_of_several_declarators_gets_a_declaration_of_its_own() {
    let project =
        c("struct conn {\n    long id, bytes;\n};\nvoid *p = malloc(sizeof(struct conn));\n");
    let patched = project.change(project.parting("conn", "id bytes"));
    assert_has(&patched, "    long id;\n");
    assert_has(&patched, "    char pad_before_bytes[64];\n    long bytes;\n");
}

#[test]
fn two_findings_in_one_type_give_one_patch() {
    let project = c(CONN);
    let first = project.parting("conn", "id bytes mtu");
    let second = TypeChange { line_starts: [2].into(), ..first.clone() };
    let patched = project.patched(&[first, second].map(Change::Type));
    assert_has(&patched, "_Alignas(64) long bytes; /* not packets */\n    _Alignas(64) long mtu;");
    assert_eq!(patched.matches("false sharing").count(), 1, "{patched}");
}

#[test]
fn a_source_that_differs_from_the_profile_is_declined() {
    let change = c(CONN).parting("conn", "id bytes mtu");
    for (old, new) in [
        ("struct conn", "\nstruct conn"),
        ("long mtu;", "long mtu;\n    long more;"),
        ("long mtu", "uint32_t mtu"),
        ("long bytes", "long octets"),
    ] {
        assert_declined(&c(&CONN.replace(old, new)).change(change.clone()), "has changed since");
    }
}

#[test]
fn macros_and_generated_code_are_declined() {
    let text = "struct conn {\n    long id;\n    COUNTER(bytes);\n    long mtu;\n};\n";
    assert_declined(&parted(&c(text)), "a macro declares bytes, at conn.c:3");
    assert_declined(&parted(&c(&format!("/* DO NOT EDIT */\n{CONN}"))), "is generated code");
}

#[test]
fn a_global_is_aligned_where_it_is_defined() {
    let project = c("static alignas(64) long level;\nstatic long hits = 1;\n");
    let patched = project.patched(&["level", "hits"].map(|it| Change::Start(project.variable(it))));
    assert_has(&patched, "sharing.\n_Alignas(64) static long hits = 1;");
    assert!(patched.starts_with("static alignas(64) long level;"), "{patched}");
}

#[test]
fn numbers_are_wrapped_if_every_use_is_of_one_element() {
    let padded = |code: &str| {
        let text = format!("static long hits[8];\nlong f(int i) {{ {code} }}\n");
        c(&text).patched(&[c(&text).elements("hits")])
    };
    let patched = padded("memset(hits, 0, sizeof hits); return hits[hits[i]]++;");
    assert_has(&patched, "static struct { _Alignas(64) long value; } hits[8];");
    assert_has(&patched, "memset(hits, 0, sizeof hits); return hits[hits[i].value].value++;");
    assert_declined(&padded("return sum(hits, 8);"), "uses hits as a whole");
    assert_declined(&padded("return sum(&hits[0], 8);"), "more than one element");
    assert_declined(&padded("long *next = &hits[1]; return next[1];"), "more than one element");
    assert_declined(&padded("return sizeof(hits) / sizeof(long);"), "as a whole");
    assert_has(
        &padded("long *own = &hits[i]; return *own + sizeof hits / sizeof hits[0];"),
        "&hits[i].value",
    );
}

#[test]
fn numbers_from_calloc_are_padded_and_allocated_by_their_new_size() {
    let text = "void f(int n) {\n    long *sums = (long *)calloc(n, sizeof(long));\n    if (!sums) return;\n    sums[0]++;\n    free(sums);\n}\n";
    let patched = c(text).patched(&[c(text).elements("sums")]);
    assert_has(&patched, "struct { long value; char pad[64]; } *sums = calloc(n, sizeof(*sums));");
    assert_has(&patched, "sums[0].value++;\n    free(sums);");
    let text = text.replace("sizeof(long)", "8");
    assert_declined(&c(&text).patched(&[c(&text).elements("sums")]), "by the size of its elements");
}

#[test]
fn each_initializer_of_an_element_gets_braces() {
    let padded = |list: &str| {
        let text = format!("mutex_t locks[4] = {list};\n");
        c(&text).patched(&[c(&text).elements("locks")])
    };
    assert_has(&padded("{MUTEX_INIT, [1 ... 3] = {1}}"), "= {{MUTEX_INIT}, [1 ... 3] = {{1}}};");
    assert_declined(&padded("{ALL_FOUR}"), "does not give each element apart");
}

#[test]
fn a_vector_gets_padded_elements() {
    let project = cpp(
        "int f(int n) {\n    std::vector<long> sums(n);\n    return sums.at(0) + sums[1];\n}\n",
    );
    let patched = project.patched(&[project.elements("sums")]);
    assert_has(
        &patched,
        "struct Padded_sums { alignas(64) long value; };\n    std::vector<Padded_sums> sums(n);",
    );
    assert_has(&patched, "sums.at(0).value + sums[1].value");
}

#[test]
fn an_array_from_malloc_starts_on_a_line() {
    let project = c("void f(int n) {\n    struct row *rows = malloc(n * sizeof *rows);\n}\n");
    let patched = project.patched(&[Change::Allocation(project.variable("rows"))]);
    assert_has(&patched, "rows = aligned_alloc(64, n * sizeof *rows);");
}
