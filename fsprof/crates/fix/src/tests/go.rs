use fsprof_profile::Language;

use super::{Project, assert_declined, assert_has};

const CONN: &str = "\
package main

type conn struct {
\tid    int64
\tbytes int64 // so far
\tmtu   int64
}
";

fn go(text: &str) -> Project<'_> {
    Project::new(Language::Go, "main.go", text)
}

fn parted(text: &str, members: &str) -> String {
    go(text).change(go(text).parting("main.conn", members))
}

#[test]
fn a_private_field_moves_and_an_exported_one_is_padded() {
    assert_has(&parted(CONN, "id bytes mtu"), "sharing.\n\tbytes int64 // so far\n}");
    let exported = parted(&CONN.replace("bytes", "Bytes"), "id Bytes mtu");
    assert_has(&exported, "\t_     [64]byte\n\tBytes int64 // so far\n\tmtu");
}

#[test]
fn a_literal_without_keys_or_a_binary_encoding_prevents_a_patch() {
    for (code, reason) in [
        ("var first = conn{1, 2, 3}", "main.go:8 fills it by position"),
        ("var all = []conn{{1, 2, 3}}", "main.go:8 fills it by position"),
        ("type short = conn", "short in main.go has the same fields"),
        ("type view struct { id, bytes, mtu int64 }", "has the same fields"),
        ("func show(c *conn) { fmt.Println(c) }", "prints it whole"),
        ("func save(c *conn) { binary.Write(out, order, c) }", "as bytes"),
    ] {
        assert_declined(&parted(&format!("{CONN}{code}\n"), "id bytes mtu"), reason);
    }
    assert_has(&parted(&format!("{CONN}var first = conn{{id: 1}}\n"), "id bytes mtu"), "sharing");
}

#[test]
fn numbers_are_wrapped_if_every_use_is_of_one_element() {
    let padded = |code: &str| {
        let text = format!("package main\n\nvar hits [8]int64\n\nfunc f(i int) {{ {code} }}\n");
        go(&text).patched(&[go(&text).elements("hits")])
    };
    let patched = padded("hits[i%len(hits)]++");
    assert_has(&patched, "var hits [8]struct {\n\t_     [64]byte\n\tvalue int64\n}");
    assert_has(&patched, "hits[i%len(hits)].value++");
    assert_has(&padded("for _, hit := range hits { i += hit }"), "i += hit.value");
    assert_declined(&padded("sum(hits[:])"), "uses hits as a whole");
}
