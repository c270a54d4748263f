//! Wraps a field, a static or the elements of an array, and follows that up wherever they are made
//! and used. Uses are found by their tokens, since many stand in macros.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use fsprof_profile::Language;
use fsprof_report::Declared;
use tree_sitter::Node;

use super::Struct;
use super::wrapper::{Needs, Wrapper};
use crate::source::{Source, ancestors, children, is_name, nodes_in, words};
use crate::{FOR_A_VARIABLE, FOR_VALUES, Patcher};

/// Methods that take their value whole, or that the wrapper has itself.
const OPAQUE: [&str; 12] = [
    "into",
    "clone",
    "to_owned",
    "unwrap",
    "expect",
    "map",
    "and_then",
    "eq",
    "ne",
    "cmp",
    "partial_cmp",
    "borrow",
];

pub(super) fn wrap_field(patcher: &mut Patcher, owner: &Struct, name: &str) -> Result<()> {
    let source = &owner.source;
    let field = owner.fields().into_iter().find(|&it| source.field(it, "name") == name);
    let field = field.with_context(|| {
        format!("{} is a tuple, whose fields cannot be told from others", owner.name())
    })?;
    let is_visible = check_private(patcher, owner, field)?;
    check_has_one_name(patcher, owner)?;
    let crate_files = files_of_crate(patcher, source, name);
    let declarations = crate_files.iter().flat_map(|it| {
        it.nodes(&["field_declaration"]).filter(|&field| it.field(field, "name") == name)
    });
    let is_unique = declarations.count() == 1 && !["start", "end"].contains(&name);
    let mut needs = Needs { derives: owner.derives(), is_visible, has_field: false };
    for user in &crate_files {
        for token in user
            .occurrences(name)
            .filter(|&it| user.word_before(it) == "." && user.word(it + 1) != "(")
        {
            let of_self =
                (user.word_before(token - 1) == "self").then(|| self_type(user, token)).flatten();
            if !derefs_by_itself(user, token) && of_self.is_none_or(|it| it == owner.name()) {
                ensure!(
                    is_unique || of_self.is_some(),
                    "{} may use another struct's {name}",
                    place(user, token)
                );
                patcher.edits.insert(user, user.end(token), ".0");
                needs.has_field = true;
            }
        }
    }
    let wrapper = Wrapper::provide(patcher, source, field, &needs)?;
    wrapper.wrap_type(
        patcher,
        source,
        field.child_by_field_name("type").context("it has no type")?,
        FOR_A_VARIABLE,
    );
    for (value, is_shorthand) in initializers(owner, name, &crate_files)? {
        if is_shorthand {
            patcher.edits.insert(source, value.start, format!("{name}: "));
        }
        wrapper.wrap_value(patcher, source, value);
    }
    Ok(())
}

pub(super) fn wrap_static(patcher: &mut Patcher, variable: &Declared) -> Result<()> {
    let (source, start) = find_variable(patcher, variable)?;
    let (node, name) = (variable_at(&source, start)?, variable.bare_name());
    ensure!(
        node.kind() == "static_item" && !source.text(node).contains("static mut"),
        "{name} is not a plain static"
    );
    let mut needs =
        Needs { is_visible: check_static_is_private(patcher, &source, node)?, ..Needs::default() };
    for user in files_of_crate(patcher, &source, name) {
        needs.derives.extend(is_formatted(&user, name).then_some("Debug"));
        let is_use = |&it: &usize| {
            let is_imported = user
                .node_of(it)
                .is_some_and(|it| ancestors(it).any(|it| it.kind() == "use_declaration"));
            !is_imported && user.word_before(it) != "static"
        };
        ensure!(
            Rc::ptr_eq(&user, &source)
                || user.occurrences(name).all(|it| user.word_before(it) != "static"),
            "several statics are called {name}"
        );
        for token in
            user.occurrences(name).filter(is_use).filter(|&it| !derefs_by_itself(&user, it))
        {
            patcher.edits.insert(&user, user.end(token), ".0");
            needs.has_field = true;
        }
    }
    let wrapper = Wrapper::provide(patcher, &source, node, &needs)?;
    let [type_name, value] =
        ["type", "value"].map(|it| node.child_by_field_name(it).context("it has no value here"));
    wrapper.wrap_type(patcher, &source, type_name?, FOR_A_VARIABLE);
    wrapper.wrap_value(patcher, &source, value?.byte_range());
    Ok(())
}

pub(super) fn wrap_elements(patcher: &mut Patcher, array: &Declared) -> Result<()> {
    let name = array.bare_name();
    let owner =
        array.holder.as_ref().map(|it| Struct::find(patcher, &it.name, Some(it))).transpose()?;
    let (source, start) = match &owner {
        Some(owner) => {
            let field =
                owner.fields().into_iter().find(|&it| owner.source.field(it, "name") == name);
            (owner.source.clone(), field.context("it is in a tuple")?.start_byte())
        }
        None => find_variable(patcher, array)?,
    };
    let (node, crate_files) =
        (variable_at(&source, start)?, files_of_crate(patcher, &source, name));
    let element = node.child_by_field_name("type").and_then(|it| elements_in(&source, it).next());
    let element = element
        .with_context(|| format!("the declaration of {name} does not spell out its elements"))?;
    let mut needs = Needs { derives: vec!["Default"], ..Needs::default() };
    let values = if let Some(owner) = &owner {
        owner.check_layout_is_free(patcher)?;
        check_has_one_name(patcher, owner)?;
        (needs.derives, needs.is_visible) = (owner.derives(), check_private(patcher, owner, node)?);
        initializers(owner, name, &crate_files)?.into_iter().map(|it| it.0).collect()
    } else {
        needs.is_visible = check_static_is_private(patcher, &source, node)?;
        Vec::from_iter(node.child_by_field_name("value").map(|it| it.byte_range()))
    };
    for user in &crate_files {
        let mut alike = user
            .nodes(&["source_file"])
            .flat_map(|it| elements_in(user, it))
            .filter(|&it| user.text(it) == source.text(element));
        ensure!(
            alike.all(|it| Rc::ptr_eq(user, &source) && it == element),
            "{} has the type of {name} in other places too",
            user.path.display()
        );
        needs.derives.extend((owner.is_none() && is_formatted(user, name)).then_some("Debug"));
        if let Some(token) = user.occurrences(name).find(|&it| maps_by_path(user, it)) {
            bail!(
                "{} hands the elements of {name} to a function of their type",
                place(user, token)
            );
        }
        for token in user.occurrences(name).filter(|&it| user.word(it + 1) == "[") {
            let end = user.tokens[token + 1].last;
            if !derefs_by_itself(user, end) {
                ensure!(
                    !user.inside(token + 1).any(|it| user.word(it).starts_with("..")),
                    "{} takes a slice of {name}",
                    place(user, token)
                );
                patcher.edits.insert(user, user.end(end), ".0");
                needs.has_field = true;
            }
        }
    }
    let wrapper = Wrapper::provide(patcher, &source, node, &needs)?;
    wrapper.wrap_type(patcher, &source, element, FOR_VALUES);
    let head =
        source.text(element).split('<').next().and_then(|it| words(it).last()).unwrap_or_default();
    for value in values {
        let calls = constructors(&source, &value, head);
        let is_default = words(source.slice(value.clone())).any(|it| it == "default");
        ensure!(
            !calls.is_empty() || is_default && needs.derives.contains(&"Default"),
            "the elements of {name} are not made where it is"
        );
        for call in calls {
            wrapper.wrap_value(patcher, &source, call);
        }
    }
    Ok(())
}

/// The types of the elements of all arrays, slices and vectors within `node`.
fn elements_in<'a>(source: &'a Source, node: Node<'a>) -> impl Iterator<Item = Node<'a>> {
    nodes_in(node, &["array_type", "generic_type"]).filter_map(|it| {
        match source.field(it, "type") {
            "Vec" => children(it.child_by_field_name("type_arguments")?).first().copied(),
            _ => it.child_by_field_name("element"),
        }
    })
}

/// The outermost calls such as `Mutex::new(0)` within `bytes`.
fn constructors(source: &Source, bytes: &Range<usize>, type_name: &str) -> Vec<Range<usize>> {
    let (mut calls, mut token) = (Vec::new(), source.token_at(bytes.start));
    while token < source.token_at(bytes.end) {
        if [0, 1, 3].map(|nth| source.word(token + nth)) == [type_name, "::", "("] {
            let mut first = token;
            while source.word_before(first) == "::" && is_name(source.word_before(first - 1)) {
                first -= 2;
            }
            token = source.tokens[token + 3].last;
            calls.push(source.start(first)..source.end(token));
        }
        token += 1;
    }
    calls
}

/// The value of a field in each literal of its struct, and whether that is only the field's name.
fn initializers(
    owner: &Struct,
    name: &str,
    files: &[Rc<Source>],
) -> Result<Vec<(Range<usize>, bool)>> {
    let mut values = Vec::new();
    for source in files {
        for token in source
            .occurrences(name)
            .filter(|&it| ["{", ",", "]", "ref", "mut"].contains(&source.word_before(it)))
        {
            let Some(brace) = source.tokens[token].parent.filter(|&it| source.word(it) == "{")
            else {
                continue;
            };
            let named = match source.word_before(brace) {
                "Self" => self_type(source, brace).unwrap_or_default(),
                ">" => bail!("{} may be a literal of {}", place(source, token), owner.name()),
                other => other,
            };
            let parent =
                source.node_of(brace).and_then(|it| it.parent()).map_or("", |it| it.kind());
            let is_field = [":", ",", "}"].contains(&source.word(token + 1));
            if named != owner.name()
                || !is_field
                || ["field_declaration_list", "block"].contains(&parent)
            {
                continue;
            }
            ensure!(parent != "struct_pattern", "{} takes {named} apart", place(source, token));
            ensure!(
                Rc::ptr_eq(source, &owner.source),
                "{} makes a {named} in another module",
                place(source, token)
            );
            let starts_field = |it: usize| {
                source.word(it + 1) == ".."
                    || source.word(it + 1) == "#"
                    || it + 1 == source.tokens[brace].last
                    || is_name(source.word(it + 1))
                        && [":", ",", "}"].contains(&source.word(it + 2))
            };
            let end = source
                .inside(brace)
                .find(|&it| it > token && source.word(it) == "," && starts_field(it));
            let is_shorthand = source.word(token + 1) != ":";
            let first = if is_shorthand { token } else { token + 2 };
            values.push((
                source.start(first)..source.end(end.unwrap_or(source.tokens[brace].last) - 1),
                is_shorthand,
            ));
        }
    }
    Ok(values)
}

/// Whether what follows the value that ends at `token` works through `Deref`.
fn derefs_by_itself(source: &Source, token: usize) -> bool {
    match [1, 2, 3].map(|nth| source.word(token + nth)) {
        [".", method, "(" | "::"] => {
            !OPAQUE.iter().any(|it| method == *it || method.starts_with(&format!("{it}_")))
        }
        [next, ..] => next == "[",
    }
}

/// Whether a macro may print it whole.
fn is_formatted(source: &Source, name: &str) -> bool {
    let in_macro =
        |it: usize| source.tokens[it].parent.is_some_and(|it| source.word_before(it) == "!");
    source.slice(0..source.bytes.len()).contains(&format!("{{{name}:"))
        || source
            .occurrences(name)
            .any(|it| in_macro(it) && [",", ")"].contains(&source.word(it + 1)))
}

/// As in `name.iter().map(read)`. Only a call or a closure would dereference the wrapper.
fn maps_by_path(source: &Source, token: usize) -> bool {
    let call = |&end: &usize| {
        (source.word(end + 1) == "." && source.word(end + 3) == "(")
            .then(|| source.tokens[end + 3].last)
    };
    let mut ends = std::iter::successors(Some(token), call);
    source.word(token + 2).contains("iter")
        && ends.any(|end| {
            let takes_function =
                ["map", "for_each", "filter", "any", "all"].contains(&source.word(end + 2));
            takes_function && !["|", "move"].contains(&source.word(end + 4))
        })
}

/// A literal under another name would be missed.
fn check_has_one_name(patcher: &Patcher, owner: &Struct) -> Result<()> {
    for source in files_of_crate(patcher, &owner.source, owner.name()) {
        let is_renamed = |&it: &usize| {
            let alias =
                source.node_of(it).and_then(|it| ancestors(it).find(|it| it.kind() == "type_item"));
            let is_whole = ["=", "::"].contains(&source.word_before(it));
            source.word(it + 1) == "as"
                || is_whole && alias.is_some_and(|it| source.field(it, "name") != "Target")
        };
        if let Some(token) = source.occurrences(owner.name()).find(is_renamed) {
            bail!("{} gives {} another name", place(&source, token), owner.name());
        }
    }
    Ok(())
}

/// What `Self` means at `token`.
fn self_type(source: &Source, token: usize) -> Option<&str> {
    let block = ancestors(source.node_of(token)?).find(|it| it.kind() == "impl_item")?;
    words(source.field(block, "type").split('<').next()?).last()
}

fn files_of_crate(patcher: &Patcher, source: &Source, word: &str) -> Vec<Rc<Source>> {
    let manifest = |source: &Source| patcher.checkout.build_files(source).first().map(|it| it.0);
    let mut files = patcher.checkout.mentioning(Language::Rust, word);
    // Without a manifest, a file with `main` is a program of its own.
    let is_program = |it: &Source| {
        manifest(it).is_none() && it.occurrences("main").any(|token| it.word_before(token) == "fn")
    };
    files.retain(|it| {
        manifest(it) == manifest(source)
            && (it.path == source.path || !is_program(it) || !is_program(source))
    });
    files
}

/// Tells whether other modules see the field. Fails if other crates do.
fn check_private(patcher: &Patcher, owner: &Struct, field: Node<'_>) -> Result<bool> {
    let is_public = owner.source.text(owner.node()).starts_with("pub ");
    if is_public {
        check_static_is_private(patcher, &owner.source, field)
    } else {
        Ok(owner.source.text(field).starts_with("pub"))
    }
}

fn check_static_is_private(patcher: &Patcher, source: &Source, node: Node<'_>) -> Result<bool> {
    let manifests = patcher.checkout.build_files(source);
    let is_library = manifests
        .first()
        .is_some_and(|it| patcher.checkout.has_file(&it.0.with_file_name("src/lib.rs")));
    ensure!(
        !is_library || !source.text(node).starts_with("pub "),
        "other crates may use {}",
        source.field(node, "name")
    );
    Ok(source.text(node).starts_with("pub"))
}

/// Its file, and where its declaration starts.
fn find_variable(patcher: &Patcher, variable: &Declared) -> Result<(Rc<Source>, usize)> {
    let name = variable.bare_name();
    let at = variable
        .declaration
        .as_ref()
        .context("the profile does not tell where the array or the variable is declared")?;
    let source = patcher.checkout.locate(&at.file)?;
    let is_it = |it: &Node| {
        let lines = it.start_position().row + 1..=it.end_position().row + 1;
        [source.field(*it, "name"), source.field(*it, "pattern")].contains(&name)
            && lines.contains(&(at.line as usize))
    };
    let start =
        source.nodes(&["static_item", "let_declaration"]).find(is_it).map(|it| it.start_byte());
    let start = start.with_context(|| {
        format!(
            "{}:{} does not declare {name}: a macro may, or the file has changed",
            source.path.display(),
            at.line
        )
    })?;
    Ok((source, start))
}

fn variable_at(source: &Source, start: usize) -> Result<Node<'_>> {
    let mut all = source.nodes(&["static_item", "let_declaration", "field_declaration"]);
    all.find(|it| it.start_byte() == start).context("its declaration is gone")
}

fn place(source: &Source, token: usize) -> String {
    format!("{}:{}", source.path.display(), source.tokens[token].line)
}
