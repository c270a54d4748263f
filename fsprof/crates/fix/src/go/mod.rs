//! Go. It cannot align, so fields are moved, or blank ones are added as padding.

mod values;

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use fsprof_profile::{Language, Layout};
use fsprof_report::{Change, TypeChange, unqualified};
use tree_sitter::Node;

use crate::checkout::is_vendored;
use crate::source::{Source, ancestors, children, nodes_in, size_by_name, words};
use crate::{FOR_FIELDS, FOR_VALUES, Patcher};

/// One name in a struct. A declaration can have several.
struct Field<'a> {
    declaration: Node<'a>,
    name: Node<'a>,
}

pub(crate) fn apply(patcher: &mut Patcher, change: &Change) -> Result<()> {
    match change {
        Change::Type(change) => change_type(patcher, change),
        Change::Start(variable) => values::wrap(patcher, variable, false),
        Change::Elements { array, .. } => values::wrap(patcher, array, true),
        Change::Allocation(_) => bail!("Go cannot align an allocation"),
    }
}

fn change_type(patcher: &mut Patcher, change: &TypeChange) -> Result<()> {
    let (source, start) = find_struct(patcher, &change.layout)?;
    let node =
        source.nodes(&["struct_type"]).find(|it| it.start_byte() == start).context("it is gone")?;
    check_layout_is_free(patcher, &source, node)?;
    let (fields, line_size) = (fields(node), patcher.line_size);
    if let Some((lines, to)) = lines_to_move(&source, &fields, change) {
        patcher.edits.move_lines(
            &source,
            &lines,
            to,
            "Not beside what other threads use, to avoid false sharing.",
        );
        return Ok(());
    }
    // gofmt lines the types up.
    let padding = |field: &Field| {
        let type_start =
            field.declaration.child_by_field_name("type").map_or(0, |it| it.start_byte());
        let width = source.slice(field.declaration.start_byte()..type_start).chars().count();
        let is_alone = source.starts_line(field.declaration.start_byte());
        [format!("{:width$}[{line_size}]byte", "_ ", width = if is_alone { width } else { 0 })]
    };
    // A check for nil reads the first byte, so an element's padding comes first.
    let first = (change.has_own_lines || change.gaps.is_empty()).then_some(&0);
    for &member in first.into_iter().chain(&change.gaps) {
        let (field, why) = (&fields[member], if member == 0 { FOR_VALUES } else { FOR_FIELDS });
        match field.name.prev_sibling().filter(|it| it.kind() == ",") {
            None => patcher.edits.declare_before(
                &source,
                field.declaration.start_byte(),
                why,
                &padding(field),
            ),
            Some(comma) => {
                let rest = field
                    .declaration
                    .child_by_field_name("type")
                    .context("it has no type")?
                    .start_byte();
                let end = format!(" {}", source.slice(rest..field.declaration.end_byte()));
                let (between, lines) =
                    (comma.start_byte()..field.name.start_byte(), [format!("_ [{line_size}]byte")]);
                patcher.edits.declare_between(&source, between, [&end, ""], why, &lines);
            }
        }
    }
    Ok(())
}

/// Encoders write exported fields in their order, so those stay.
fn lines_to_move(
    source: &Source,
    fields: &[Field],
    change: &TypeChange,
) -> Option<(Vec<Range<usize>>, usize)> {
    let (members, after) = change.reorder.as_ref()?;
    let lines = |&member: &usize| {
        let Field { declaration, name } = fields[member];
        let is_alone = fields.iter().filter(|it| it.declaration == declaration).count() == 1;
        let (start, end) = (declaration.start_byte(), declaration.end_byte());
        (is_alone && source.starts_line(start) && source.ends_line(end)).then(|| {
            (
                source.above_comments(start)..source.line_end(end),
                source.text(name).starts_with(char::is_lowercase),
            )
        })
    };
    let moved =
        members.iter().map(|it| lines(it).filter(|lines| lines.1 && *it > 0).map(|it| it.0));
    moved.collect::<Option<_>>().zip(lines(after).map(|it| it.0.end))
}

fn fields(node: Node<'_>) -> Vec<Field<'_>> {
    let declarations = children(node).into_iter().flat_map(children);
    let of_one = |declaration: Node<'_>| -> Vec<_> {
        let names: Vec<_> =
            declaration.children_by_field_name("name", &mut declaration.walk()).collect();
        // An embedded field is called after its type.
        let embedded = || nodes_in(declaration, &["type_identifier"]).take(1).collect();
        if names.is_empty() { embedded() } else { names }
            .into_iter()
            .map(|it| (it.start_byte(), it.end_byte()))
            .collect()
    };
    let pairs = declarations
        .flat_map(|declaration| of_one(declaration).into_iter().map(move |it| (declaration, it)));
    pairs
        .filter_map(|(declaration, (start, end))| {
            Some(Field { declaration, name: declaration.descendant_for_byte_range(start, end)? })
        })
        .collect()
}

/// Go records no place for a type, so it goes by its name, its package and its fields.
fn find_struct(patcher: &Patcher, layout: &Layout) -> Result<(Rc<Source>, usize)> {
    let is_anonymous = layout.name.starts_with("struct");
    let name = if is_anonymous { "" } else { unqualified(&layout.name) };
    let package =
        layout.name.split('[').next().and_then(|it| it.rsplit_once('.')).map_or("", |it| it.0);
    let mut found = Vec::new();
    for source in
        patcher.checkout.mentioning(Language::Go, if is_anonymous { "struct" } else { name })
    {
        for node in source.nodes(&["struct_type"]).filter(|&it| name_of(&source, it) == name) {
            let fields = fields(node);
            let fits = fields.len() == layout.members.len()
                && fields.iter().zip(&layout.members).all(|(field, member)| {
                    member.name.as_deref() == Some(source.text(field.name))
                        && size_by_name(source.field(field.declaration, "type"))
                            .is_none_or(|it| it == member.size)
                });
            let folder = source.path.parent().filter(|it| !it.as_os_str().is_empty());
            let is_in_package = folder
                .is_some_and(|it| std::path::Path::new(package).ends_with(it))
                || source.word(1) == package;
            found.push((
                (!is_vendored(&source.path), is_in_package || is_anonymous, fits),
                source.clone(),
                node.start_byte(),
            ));
        }
    }
    found.retain(|it| it.0.2 || !is_anonymous);
    let best = found.iter().map(|it| it.0).max();
    found.retain(|it| Some(it.0) == best);
    match &found[..] {
        [((.., true), source, start)] => Ok((source.clone(), *start)),
        [((.., false), source, _), ..] => Err(source.changed(&format!("the fields of {name}"))),
        [] => bail!("{} is not declared under this directory", layout.name),
        _ => bail!(
            "several structs look like {}: run this in the directory of its package",
            layout.name
        ),
    }
}

/// Empty for an anonymous struct.
fn name_of<'a>(source: &'a Source, node: Node<'_>) -> &'a str {
    node.parent().filter(|it| it.kind() == "type_spec").map_or("", |it| source.field(it, "name"))
}

fn check_layout_is_free(patcher: &Patcher, home: &Rc<Source>, node: Node<'_>) -> Result<()> {
    let name = name_of(home, node);
    let users = if name.is_empty() {
        vec![home.clone()]
    } else {
        patcher.checkout.mentioning(Language::Go, name)
    };
    let is_exported = name.starts_with(char::is_uppercase);
    for source in users.iter().filter(|it| is_exported || it.path.parent() == home.path.parent()) {
        let at =
            |node: Node| format!("{}:{}", source.path.display(), node.start_position().row + 1);
        for literal in source.nodes(&["composite_literal"]) {
            let Some((of_type, body)) =
                literal.child_by_field_name("type").zip(literal.child_by_field_name("body"))
            else {
                continue;
            };
            let is_it = |it: Node| {
                it == node
                    || !name.is_empty()
                        && unqualified(source.text(it).trim_start_matches('*')) == name
                        && !source.text(it).starts_with(['['])
                        && it.kind() != "map_type"
            };
            let holds_it = nodes_in(of_type, &["type_identifier", "struct_type"]).any(is_it);
            // The elements of a slice or a map may leave their type out.
            let values: Vec<_> = nodes_in(body, &["literal_value"])
                .filter(|&it| {
                    if is_it(of_type) {
                        it == body
                    } else {
                        holds_it
                            && it != body
                            && it.parent().is_some_and(|it| it.kind() != "composite_literal")
                    }
                })
                .collect();
            if let Some(unkeyed) = values
                .into_iter()
                .find(|&it| children(it).iter().any(|it| it.kind() != "keyed_element"))
            {
                bail!(
                    "{} fills it by position: give that literal the names of its fields",
                    at(unkeyed)
                );
            }
        }
        check_has_one_name(source, node, home)?;
        if let Some(line) = line_that_prints(source, name) {
            bail!("{}:{line} prints it whole, and would show the change", source.path.display());
        }
        let is_typed_here = |call: Node| {
            ancestors(call)
                .find(|it| {
                    it.kind().ends_with("_declaration")
                        && it.parent().is_some_and(|it| it.kind() == "source_file")
                })
                .is_some_and(|it| words(source.text(it)).any(|it| it == name))
        };
        let mut calls = source.nodes(&["call_expression"]);
        let is_binary = |it: &Node| {
            ["binary.Read", "binary.Write", "binary.Encode", "binary.Decode", "binary.Append"]
                .contains(&source.field(*it, "function"))
        };
        if let Some(call) = calls.find(|it| is_binary(it) && is_typed_here(*it)) {
            bail!(
                "the layout of {name} must stay as it is: {} may read or write it as bytes",
                at(call)
            );
        }
    }
    Ok(())
}

/// Its literals could go by an alias, and a struct with the same fields could be converted to it.
fn check_has_one_name(source: &Source, node: Node<'_>, home: &Source) -> Result<()> {
    let name = name_of(home, node);
    let is_other = |it: &Node| {
        let of_type = it.child_by_field_name("type").filter(|&it| it != node);
        of_type.is_some_and(|it| match it.kind() {
            "struct_type" => field_names(source, it) == field_names(home, node),
            _ => source.text(it) == name,
        })
    };
    match source.nodes(&["type_spec", "type_alias"]).find(is_other) {
        Some(other) => bail!(
            "{} in {} has the same fields",
            source.field(other, "name"),
            source.path.display()
        ),
        None => Ok(()),
    }
}

/// Where `fmt` or `log` gets a variable of the type.
fn line_that_prints(source: &Source, name: &str) -> Option<usize> {
    let is_between = |it: usize| ["*", "&", "(", "new", ":=", "="].contains(&source.word(it));
    let variable = |token: usize| Some(source.word((0..token).rev().find(|&it| !is_between(it))?));
    let variables: Vec<_> = source.occurrences(name).filter_map(variable).collect();
    let is_printed = |&token: &usize| {
        let package =
            source.tokens[token].parent.map_or("", |call| source.word(call.wrapping_sub(3)));
        ["fmt", "log"].contains(&package)
            && variables.contains(&source.word(token))
            && [",", ")"].contains(&source.word(token + 1))
    };
    (0..source.tokens.len()).find(is_printed).map(|token| source.tokens[token].line)
}

fn field_names<'a>(source: &'a Source, node: Node<'_>) -> Vec<&'a str> {
    fields(node).iter().map(|it| source.text(it.name)).collect()
}
