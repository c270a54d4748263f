//! Java. `@Contended` would need flags in the user's build, so a patch pads. The JVM orders fields
//! by their size, and those of one size as they are declared: so padding has its neighbour's type.
//! It is private and transient, which leaves the serialized form as it is.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use fsprof_profile::{Language, Layout, Member};
use fsprof_report::{Change, Declared, TypeChange};
use tree_sitter::Node;

use crate::source::{Source, ancestors, children, nodes_in};
use crate::{FOR_VALUES, Patcher};

const CLASSES: [&str; 3] = ["class_declaration", "enum_declaration", "record_declaration"];
const NUMBERS: [&str; 8] = ["boolean", "byte", "char", "short", "int", "float", "long", "double"];
const AROUND_A_FIELD: &str =
    "Unused fields of the same type keep it apart, to avoid false sharing.";
const NAMES_IN_A_LINE: usize = 4;

pub(crate) fn apply(patcher: &mut Patcher, change: &Change) -> Result<()> {
    match change {
        Change::Type(change) => change_class(patcher, change),
        Change::Start(owner) => pad_object(patcher, owner),
        _ => bail!("a wider stride changes each index"),
    }
}

fn change_class(patcher: &mut Patcher, change: &TypeChange) -> Result<()> {
    let layout = &change.layout;
    for member in change.isolated.iter().map(|&member| &layout.members[member]) {
        pad_field(patcher, change, member, true)?;
    }
    if change.isolated.is_empty() {
        let last = layout.members.last().filter(|it| !it.type_name.is_empty());
        pad_field(
            patcher,
            change,
            last.with_context(|| format!("{} has no fields", layout.name))?,
            false,
        )?;
    }
    Ok(())
}

fn pad_field(
    patcher: &mut Patcher,
    change: &TypeChange,
    member: &Member,
    is_on_both_sides: bool,
) -> Result<()> {
    let (class_name, name) = (
        member.declared_by.as_ref().unwrap_or(&change.layout.name),
        member.name.as_deref().unwrap_or_default(),
    );
    let (source, start) = find_class(patcher, class_name)?;
    let class = class_at(&source, start)?;
    ensure!(
        class.kind() != "record_declaration",
        "{class_name} is a record, which can have no further fields"
    );
    let annotations = children(class).into_iter().filter(|it| it.kind() == "modifiers");
    let is_generated = annotations.into_iter().any(|it| {
        ["@AllArgs", "@Builder", "@Value", "@Entity"]
            .iter()
            .any(|name| source.text(it).contains(name))
    });
    ensure!(!is_generated, "an annotation makes code from the fields of {class_name}");
    let field = variables(class).find(|&it| source.field(it, "name") == name);
    let declaration = field
        .and_then(|it| it.parent())
        .ok_or_else(|| source.changed(&format!("the fields of {class_name}")))?;
    let is_static = has_modifier(&source, declaration, "static");
    check_fields(&source, class, &change.layout, member, is_static)?;

    let type_name =
        if NUMBERS.contains(&member.type_name.as_str()) { &member.type_name } else { "Object" };
    let (modifier, count) =
        (if is_static { "static" } else { "transient" }, patcher.line_size / member.size.max(1));
    let padding = |side: &str| -> Vec<String> {
        let names: Vec<_> = (0..count).map(|nth| format!("{name}{side}{nth}")).collect();
        names
            .chunks(NAMES_IN_A_LINE)
            .map(|names| format!("private {modifier} {type_name} {};", names.join(", ")))
            .collect()
    };
    let why = if is_on_both_sides { AROUND_A_FIELD } else { FOR_VALUES };
    let field = field.unwrap_or(declaration);
    let first = declaration.child_by_field_name("declarator").unwrap_or(field);
    let again = source.slice(declaration.start_byte()..first.start_byte());
    let mut split = |comma: Node, lines: &[String]| {
        let next = comma.next_sibling().map_or(comma.end_byte(), |it| it.start_byte());
        patcher.edits.declare_between(&source, comma.start_byte()..next, [";", again], why, lines);
    };
    let [before, after] =
        [field.prev_sibling(), field.next_sibling()].map(|it| it.filter(|it| it.kind() == ","));
    if let Some(comma) = before.filter(|_| is_on_both_sides) {
        split(comma, &padding("Before"));
    }
    if let Some(comma) = after {
        split(comma, &padding("After"));
    }
    if is_on_both_sides && before.is_none() {
        patcher.edits.declare_before(&source, declaration.start_byte(), why, &padding("Before"));
    }
    if after.is_none() {
        patcher.edits.declare_after(&source, declaration.byte_range(), why, &padding("After"));
    }
    Ok(())
}

/// Has the `new` for a field make a subclass with padding.
fn pad_object(patcher: &mut Patcher, owner: &Declared) -> Result<()> {
    let (class_name, name) = owner.name.rsplit_once('.').context("its owner is not known")?;
    let name = name.split('[').next().unwrap_or(name);
    let of_object = owner
        .holder
        .as_ref()
        .map_or("", |it| it.name.rsplit(['.', '$']).next().unwrap_or_default());
    ensure!(
        of_object.starts_with("Atomic") && !of_object.ends_with("Array"),
        "{of_object} cannot be padded from outside"
    );
    let (source, start) = find_class(patcher, class_name)?;
    let class = class_at(&source, start)?;
    let is_assigned = |it: &Node| {
        let target = source.field(*it, "left").trim_start_matches("this.");
        target.split('[').next() == Some(name)
    };
    let initial = variables(class)
        .filter(|&it| source.field(it, "name") == name)
        .filter_map(|it| it.child_by_field_name("value"));
    let assigned = nodes_in(class, &["assignment_expression"])
        .filter(is_assigned)
        .filter_map(|it| it.child_by_field_name("right"));
    // A method of the same class may make it.
    let maker = |value: Node<'_>| {
        let is_called = |it: &Node| {
            value.kind() == "method_invocation"
                && source.field(*it, "name") == source.field(value, "name")
        };
        nodes_in(class, &["method_declaration"])
            .find(is_called)
            .map_or(value.byte_range(), |it| it.byte_range())
    };
    let makers: Vec<_> = initial.chain(assigned).map(maker).collect();
    let creations = nodes_in(class, &["object_creation_expression"])
        .filter(|it| makers.iter().any(|maker| maker.contains(&it.start_byte())));
    let is_it = |it: &Node| {
        source
            .field(*it, "type")
            .trim_end_matches("<>")
            .rsplit('.')
            .next()
            .is_some_and(|it| it.split('<').next() == Some(of_object))
    };
    let creations: Vec<_> = creations
        .filter(is_it)
        .filter(|&it| children(it).iter().all(|it| it.kind() != "class_body"))
        .collect();
    ensure!(!creations.is_empty(), "{class_name} does not make the {of_object} for {name} itself");
    let is_serialized = source.field(class, "interfaces").contains("Serializable");
    ensure!(!is_serialized, "{class_name} is serialized, with the class of {name}");
    let names: Vec<_> = (0..patcher.line_size / 8).map(|nth| format!("p{nth}")).collect();
    for creation in creations {
        let statement = ancestors(creation)
            .find(|it| it.kind().ends_with("_statement") || it.kind().ends_with("_declaration"));
        patcher.edits.comment(&source, statement.unwrap_or(creation).start_byte(), FOR_VALUES);
        patcher.edits.insert(
            &source,
            creation.end_byte(),
            format!(" {{ transient long {}; }}", names.join(", ")),
        );
    }
    Ok(())
}

/// By its binary name, or by the end of that.
fn find_class(patcher: &Patcher, name: &str) -> Result<(Rc<Source>, usize)> {
    let simple = name.rsplit(['.', '$']).next().unwrap_or(name);
    let mut found = Vec::new();
    for source in patcher.checkout.mentioning(Language::Java, simple) {
        let package = source
            .nodes(&["package_declaration"])
            .flat_map(children)
            .last()
            .map(|it| format!("{}.", source.text(it)));
        for class in source.nodes(&CLASSES).filter(|&it| source.field(it, "name") == simple) {
            let outer = ancestors(class)
                .filter(|it| CLASSES.contains(&it.kind()) || it.kind() == "interface_declaration");
            let mut names: Vec<_> = outer.map(|it| source.field(it, "name")).collect();
            names.reverse();
            if name == simple
                || name == format!("{}{}", package.as_deref().unwrap_or_default(), names.join("$"))
            {
                found.push((source.clone(), class.start_byte()));
            }
        }
    }
    ensure!(
        found.len() < 2,
        "several classes are called {name}: run this in the directory of its module"
    );
    found.pop().with_context(|| format!("{name} is not declared under this directory"))
}

fn class_at(source: &Source, start: usize) -> Result<Node<'_>> {
    source.nodes(&CLASSES).find(|it| it.start_byte() == start).context("its class is gone")
}

/// The declarators of its own fields.
fn variables(class: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let is_own = move |it: &Node| {
        let body = it
            .parent()
            .filter(|it| it.kind() == "field_declaration")
            .and_then(|it| ancestors(it).find(|it| it.kind().ends_with("_body")));
        body.and_then(|it| it.parent()) == Some(class)
    };
    nodes_in(class, &["variable_declarator"]).filter(is_own)
}

fn has_modifier(source: &Source, declaration: Node<'_>, modifier: &str) -> bool {
    let modifiers = children(declaration).into_iter().filter(|it| it.kind() == "modifiers");
    modifiers.into_iter().any(|it| source.text(it).split_whitespace().any(|it| it == modifier))
}

/// Fails unless the class has the same fields as in the profile, of the same primitive types.
fn check_fields(
    source: &Source,
    class: Node<'_>,
    layout: &Layout,
    member: &Member,
    are_static: bool,
) -> Result<()> {
    let kind = |type_name: &str| NUMBERS.iter().position(|it| *it == type_name);
    let written: BTreeSet<_> = variables(class)
        .filter_map(|it| {
            let declaration =
                it.parent().filter(|&it| has_modifier(source, it, "static") == are_static)?;
            let is_array = it.child_by_field_name("dimensions").is_some();
            Some((
                source.field(it, "name"),
                kind(source.field(declaration, "type")).filter(|_| !is_array),
            ))
        })
        .collect();
    // The compiler's own fields have a dollar in their names, and the header has brackets.
    let alike = layout.members.iter().filter(|it| it.declared_by == member.declared_by);
    let profiled = alike.filter_map(|it| {
        Some((it.name.as_deref().filter(|it| !it.contains(['$', '(']))?, kind(&it.type_name)))
    });
    ensure!(
        written == profiled.collect(),
        source.changed(&format!("the fields of {}", source.field(class, "name")))
    );
    Ok(())
}
