//! Puts a variable, or each element of an array, in a struct with padding, and adds `.value` to
//! each use.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use fsprof_profile::Language;
use fsprof_report::Declared;
use tree_sitter::Node;

use super::check_layout_is_free;
use crate::checkout::is_vendored;
use crate::source::{Source, ancestors, children};
use crate::{FOR_A_VARIABLE, FOR_VALUES, Patcher};

pub(super) fn wrap(patcher: &mut Patcher, declared: &Declared, is_array: bool) -> Result<()> {
    let name = declared.bare_name();
    let kinds = ["var_spec", "field_declaration", "short_var_declaration", "parameter_declaration"];
    let files = patcher.checkout.mentioning(Language::Go, name);
    let declares = |source: &Source, it: Node| {
        let names = [it.child_by_field_name("left"), it.child_by_field_name("type").map(|_| it)]
            .into_iter()
            .flatten();
        names.flat_map(children).any(|it| {
            it.kind().ends_with("identifier")
                && it.kind() != "type_identifier"
                && source.text(it) == name
        })
    };
    let all = files.iter().flat_map(|source| {
        source.nodes(&kinds).filter(|&it| declares(source, it)).map(move |it| (source, it))
    });
    let [(source, node)] = all.filter(|it| !is_vendored(&it.0.path)).collect::<Vec<_>>()[..] else {
        bail!(
            "{name} is not declared exactly once under this directory, so its uses cannot be told"
        );
    };
    ensure!(
        !name.starts_with(char::is_uppercase) || source.word(1) == "main",
        "other packages may use {name}"
    );
    let made = node
        .child_by_field_name("right")
        .or(node.child_by_field_name("value"))
        .map(children)
        .unwrap_or_default();
    let of_type = match made[..] {
        [] => node.child_by_field_name("type").filter(|it| it.kind() != "slice_type"),
        [call]
            if is_array
                && node.child_by_field_name("type").is_none()
                && ["make", "new"].contains(&source.field(call, "function")) =>
        {
            call.child_by_field_name("arguments").and_then(|it| it.named_child(0))
        }
        _ => None,
    };
    let value =
        if is_array { of_type.and_then(|it| it.child_by_field_name("element")) } else { of_type };
    let is_alone = node.children_by_field_name("name", &mut node.walk()).count() <= 1;
    let value = value.filter(|_| is_alone && node.kind() != "parameter_declaration");
    let value =
        value.with_context(|| format!("{name} is not declared alone and without a value"))?;
    if let Some(holder) = ancestors(node).find(|it| it.kind() == "struct_type") {
        check_layout_is_free(patcher, source, holder)?;
    }

    for user in files.iter().filter(|it| it.path.parent() == source.path.parent()) {
        let own = if Rc::ptr_eq(user, source) { node.byte_range() } else { 0..0 };
        rewrite_uses(patcher, user, declared, &own, is_array)?;
    }
    let statement =
        node.parent().filter(|it| it.kind() == "var_declaration").unwrap_or(node).start_byte();
    patcher.edits.comment(source, statement, if is_array { FOR_VALUES } else { FOR_A_VARIABLE });
    let line = format!("{}{}", source.newline(statement), source.indent(statement));
    let padding = format!("{line}\t_     [{}]byte", patcher.line_size);
    let after = format!("{}{line}}}", if is_array { "" } else { &padding });
    patcher.edits.wrap(
        source,
        value.byte_range(),
        &format!("struct {{{padding}{line}\tvalue "),
        &after,
    );
    Ok(())
}

/// `own` has the bytes of the declaration.
fn rewrite_uses(
    patcher: &mut Patcher,
    user: &Rc<Source>,
    declared: &Declared,
    own: &Range<usize>,
    is_array: bool,
) -> Result<()> {
    let name = declared.bare_name();
    for token in user.occurrences(name).filter(|&it| !own.contains(&user.start(it))) {
        let reference = user.node_of(token).and_then(|it| {
            ancestors(it).find(|it| {
                !["identifier", "field_identifier"].contains(&it.kind())
                    && (it.kind() != "selector_expression" || it.end_byte() != user.end(token))
            })
        });
        let is_counted = reference.is_some_and(|it| match it.kind() {
            "range_clause" => !is_array || unwrap_in_loop(patcher, user, it).is_some(),
            _ => {
                it.kind() == "argument_list"
                    && ["len", "cap"].contains(&user.word_before(user.token_at(it.start_byte())))
            }
        });
        let is_element = reference.is_some_and(|it| it.kind() == "index_expression")
            && user.word(token + 1) == "[";
        let is_whole = if is_array {
            !is_counted && !is_element
        } else {
            user.word(token + 1) == ":"
                || (user.word_before(token) == ".") != declared.holder.is_some()
        };
        ensure!(
            !is_whole,
            "{}:{} uses {name} as a whole",
            user.path.display(),
            user.tokens[token].line
        );
        if !is_array || is_element {
            let end = if is_array { user.tokens[token + 1].last } else { token };
            patcher.edits.insert(user, user.end(end), ".value");
        }
    }
    Ok(())
}

/// Adds `.value` to the uses of a loop's element. `None` if the name may mean something else too.
fn unwrap_in_loop(patcher: &mut Patcher, source: &Rc<Source>, clause: Node<'_>) -> Option<()> {
    let Some((_, element)) = source.field(clause, "left").split_once(',') else { return Some(()) };
    let body = clause.parent()?.child_by_field_name("body")?.byte_range();
    source.text(clause).contains(":=").then_some(())?;
    let is_use = |&it: &usize| body.contains(&source.start(it)) && source.word_before(it) != ".";
    for token in source.occurrences(element.trim()).filter(is_use) {
        let is_declared = source.node_of(token)?.parent().is_some_and(|it| {
            let is_left = it.parent().and_then(|it| it.child_by_field_name("left")) == Some(it);
            it.kind() == "expression_list" && is_left
                || it.kind().ends_with("_spec")
                || it.kind().starts_with("parameter")
        });
        (!is_declared && source.word(token + 1) != ":").then_some(())?;
        patcher.edits.insert(source, source.end(token), ".value");
    }
    Some(())
}
