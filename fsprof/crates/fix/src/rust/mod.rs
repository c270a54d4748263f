//! Rust. The compiler orders fields, so none is moved: a type is aligned, or a value is wrapped.

mod values;
mod wrapper;

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use fsprof_profile::{Language, Layout};
use fsprof_report::{Change, TypeChange, unqualified};
use tree_sitter::Node;

use crate::checkout::is_vendored;
use crate::source::{Source, ancestors, children, size_by_name, words};
use crate::{FOR_VALUES, Patcher};

/// They hold their arguments in themselves, and not behind a pointer.
const INLINE: [&str; 8] =
    ["Mutex", "RwLock", "UnsafeCell", "Cell", "RefCell", "Option", "ManuallyDrop", "MaybeUninit"];
/// They take a struct's bytes for a format.
const BY_BYTES: [&str; 8] =
    ["Pod", "NoUninit", "AsBytes", "IntoBytes", "FromBytes", "Unaligned", "transmute", "Archive"];

/// A struct of the user's, by its file and its first token.
#[derive(Clone)]
struct Struct {
    source: Rc<Source>,
    start: usize,
}

pub(crate) fn apply(patcher: &mut Patcher, change: &Change) -> Result<()> {
    match change {
        Change::Type(change) => change_type(patcher, change),
        Change::Start(variable) => values::wrap_static(patcher, variable),
        Change::Elements { array, element } => {
            attempt(patcher, |it| values::wrap_elements(it, array), element)
        }
        Change::Allocation(_) => bail!("only a type can be aligned in Rust"),
    }
}

/// If `wrap` is not safe, aligning a struct of the user's within the value does as well.
fn attempt(
    patcher: &mut Patcher,
    wrap: impl FnOnce(&mut Patcher) -> Result<()>,
    type_name: &str,
) -> Result<()> {
    let before = patcher.edits.clone();
    wrap(patcher).or_else(|refusal| {
        patcher.edits = before;
        let content =
            contents(type_name).into_iter().find_map(|name| Struct::find(patcher, name, None).ok());
        content.ok_or(refusal)?.align(patcher)
    })
}

/// The types that a value of this one has within itself, the outermost first.
fn contents(type_name: &str) -> Vec<&str> {
    let (mut found, mut depth, mut start) = (vec![type_name], 0, 0);
    for (at, character) in
        type_name.char_indices().filter(|_| INLINE.contains(&unqualified(type_name)))
    {
        depth += i32::from("<([".contains(character)) - i32::from(">)]".contains(character));
        if matches!((character, depth), (',', 1) | ('>', 0)) {
            found.extend(contents(type_name[start..at].trim()));
        }
        if matches!((character, depth), ('<' | ',', 1)) {
            start = at + 1;
        }
    }
    found
}

fn change_type(patcher: &mut Patcher, change: &TypeChange) -> Result<()> {
    let found = Struct::find(patcher, &change.layout.name, Some(&change.layout))?;
    if change.isolated.is_empty() {
        return found.align(patcher);
    }
    found.check_layout_is_free(patcher)?;
    for member in change.isolated.iter().map(|&member| &change.layout.members[member]) {
        let name = member.name.as_deref().unwrap_or_default();
        attempt(patcher, |it| values::wrap_field(it, &found, name), &member.type_name)?;
    }
    Ok(())
}

impl Struct {
    /// rustc records no place for a type, so it goes by its name, its module and its fields.
    fn find(patcher: &Patcher, full_name: &str, layout: Option<&Layout>) -> Result<Self> {
        let (name, path) =
            (unqualified(full_name), full_name.split('<').next().unwrap_or(full_name));
        ensure!(
            !["std::", "core::", "alloc::"].iter().any(|it| path.starts_with(it)),
            "{name} is the standard library's"
        );
        let mut namesakes = Vec::new();
        for source in patcher.checkout.mentioning(Language::Rust, name) {
            let items =
                source.nodes(&["struct_item"]).filter(|&it| source.field(it, "name") == name);
            namesakes
                .extend(items.map(|it| Self { source: source.clone(), start: it.start_byte() }));
        }
        let likeness = |it: &Self| {
            (
                !is_vendored(&it.source.path),
                layout.is_none_or(|layout| it.has_fields_of(layout)),
                it.likeness(patcher, path),
            )
        };
        let best = namesakes.iter().map(likeness).max();
        namesakes.retain(|it| Some(likeness(it)) == best);
        match (&namesakes[..], best) {
            ([only], Some((_, true, (is_of_crate, _)))) if is_of_crate || layout.is_some() => {
                Ok(only.clone())
            }
            ([first, ..], Some((_, false, _))) => {
                Err(first.source.changed(&format!("the fields of {name}")))
            }
            ([_, _, ..], _) => {
                bail!("several structs are called {name}: run this in the directory of its crate")
            }
            _ => bail!(
                "no struct {path} is written out under this directory: a dependency or a macro may declare it"
            ),
        }
    }

    /// Whether it may be in the crate that `path` starts with, and how many of the modules fit.
    fn likeness(&self, patcher: &Patcher, path: &str) -> (bool, usize) {
        let file = self.source.path.to_string_lossy().replace('-', "_");
        let modules = ancestors(self.node())
            .filter(|it| it.kind() == "mod_item")
            .map(|it| self.source.field(it, "name"));
        let own: Vec<_> = words(&file).chain(modules).collect();
        let mut parts = path.split("::");
        let package = parts.next().unwrap_or_default();
        let manifests = patcher.checkout.build_files(&self.source);
        let is_named = |(_, text): &(_, String)| {
            text.replace('-', "_").contains(&format!("name = \"{package}\""))
        };
        (
            own.contains(&package) || manifests.first().is_none_or(is_named),
            parts.filter(|it| own.contains(it)).count(),
        )
    }

    fn node(&self) -> Node<'_> {
        let token = self.source.node_of(self.source.token_at(self.start));
        let item = token.and_then(|it| ancestors(it).find(|it| it.kind() == "struct_item"));
        item.expect("the struct was found by this node")
    }

    fn name(&self) -> &str {
        self.source.field(self.node(), "name")
    }

    /// Empty for a tuple struct.
    fn fields(&self) -> Vec<Node<'_>> {
        let all = self.node().child_by_field_name("body").map(children).unwrap_or_default();
        all.into_iter().filter(|it| it.kind() == "field_declaration").collect()
    }

    fn has_fields_of(&self, layout: &Layout) -> bool {
        let (source, fields) = (&self.source, self.fields());
        let member = |field: &Node| {
            layout
                .members
                .iter()
                .find(|it| it.name.as_deref() == Some(source.field(*field, "name")))
        };
        let is_optional = |field: &Node| attributes(source, *field).any(|it| it.contains("cfg("));
        let fits = |field: &Node| match member(field) {
            Some(member) => {
                size_by_name(source.field(*field, "type")).is_none_or(|it| it == member.size)
            }
            // A field without bytes may be left out of the layout.
            None => {
                is_optional(field)
                    || ["Phantom", "()", "; 0]"]
                        .iter()
                        .any(|it| source.field(*field, "type").contains(it))
            }
        };
        let is_tuple = layout
            .members
            .iter()
            .all(|it| it.name.as_ref().is_some_and(|it| it.starts_with(char::is_numeric)));
        fields.iter().all(fits)
            && (fields.iter().filter_map(member).count() >= layout.members.len()
                || is_tuple && fields.is_empty())
    }

    fn derives(&self) -> Vec<&str> {
        let derives =
            attributes(&self.source, self.node()).filter_map(|it| it.split_once("derive("));
        let paths = derives.flat_map(|it| it.1.split(',')).filter_map(|path| words(path).last());
        paths.collect()
    }

    fn check_layout_is_free(&self, patcher: &Patcher) -> Result<()> {
        let (name, node) = (self.name(), self.node());
        let reprs: Vec<_> = attributes(&self.source, node)
            .filter(|it| it.starts_with("#[repr"))
            .flat_map(words)
            .collect();
        if let Some(repr) = ["packed", "transparent"].into_iter().find(|it| reprs.contains(it)) {
            bail!("the layout of {name} must stay as it is: it is repr({repr})");
        }
        let is_format = self.derives().iter().any(|it| BY_BYTES.contains(it));
        ensure!(
            !is_format,
            "the layout of {name} must stay as it is: it is read or written as bytes"
        );
        for source in patcher.checkout.mentioning(Language::Rust, name) {
            for token in source.occurrences(name) {
                let at = format!("{}:{}", source.path.display(), source.tokens[token].line);
                let line = source.slice(
                    source.line_start(source.start(token))..source.line_end(source.start(token)),
                );
                let within = |kind| {
                    source.node_of(token).and_then(|it| ancestors(it).find(|it| it.kind() == kind))
                };
                let is_foreign = within("foreign_mod_item").is_some()
                    || within("function_item").is_some_and(|it| {
                        source.text(it).split('(').next().is_some_and(|it| it.contains("extern"))
                    });
                let is_in_packed = within("struct_item")
                    .is_some_and(|it| attributes(&source, it).any(|it| it.contains("packed")));
                let is_measured = line.contains("assert")
                    && (line.contains("size_of") || line.contains("offset_of"))
                    && line.contains("==")
                    || line.contains("assert_eq") && line.contains("size_of");
                let is_cast = words(line).any(|it| {
                    BY_BYTES.contains(&it)
                        || reprs.contains(&"C")
                            && ["from_raw_parts", "read_unaligned"].contains(&it)
                });
                ensure!(
                    !(is_foreign && reprs.contains(&"C") || is_in_packed || is_measured || is_cast),
                    "the layout of {name} must stay as it is: {at} depends on it"
                );
            }
        }
        Ok(())
    }

    fn align(&self, patcher: &mut Patcher) -> Result<()> {
        self.check_layout_is_free(patcher)?;
        let (source, start) = (&self.source, self.start);
        let attribute = format!("#[repr(align({}))]", patcher.line_size);
        let is_aligned = attributes(source, self.node()).any(|it| it == attribute);
        (!is_aligned)
            .then_some(())
            .with_context(|| source.changed(&format!("the alignment of {}", self.name())))?;
        patcher.edits.comment(source, start, FOR_VALUES);
        let separator = if source.starts_line(start) {
            format!("{}{}", source.newline(start), source.indent(start))
        } else {
            " ".into()
        };
        patcher.edits.insert(source, start, attribute + &separator);
        Ok(())
    }
}

/// Those in front of an item or a field, the nearest first.
fn attribute_nodes(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let before = std::iter::successors(node.prev_named_sibling(), Node::prev_named_sibling);
    before
        .take_while(|it| it.kind() == "attribute_item" || it.kind().contains("comment"))
        .filter(|it| it.kind() == "attribute_item")
}

fn attributes<'a>(source: &'a Source, node: Node<'a>) -> impl Iterator<Item = &'a str> {
    attribute_nodes(node).map(|it| source.text(it))
}
