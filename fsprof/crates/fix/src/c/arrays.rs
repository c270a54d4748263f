//! Arrays whose elements are numbers or a library's type, and arrays on the heap.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use fsprof_profile::Language;
use fsprof_report::Declared;

use super::record::Record;
use super::statement::{Statement, type_keyword};
use super::survey::Survey;
use super::uses::{self, Uses};
use super::{alignment_in, find_definition};
use crate::source::Source;
use crate::{FOR_VALUES, Patcher};

const STORAGE: [&str; 5] = ["static", "inline", "_Thread_local", "thread_local", "mutable"];

/// Wraps each element in a struct, and adds `.value` to each use.
pub(super) fn pad_elements(patcher: &mut Patcher, array: &Declared) -> Result<()> {
    let (source, statement) = find_definition(patcher, array)?;
    let (name, brackets) = (array.bare_name(), statement.name + 1);
    let is_plain =
        source.word(brackets) == "[" && source.word(source.tokens[brackets].last + 1) != "[";
    let template = template_element(&source, statement);
    let is_in_a_type =
        source.tokens[statement.name].parent.is_some_and(|it| type_keyword(&source, it).is_some());
    let is_pointer = array.language == Language::C
        && !is_in_a_type
        && source.word_before(statement.name) == "*"
        && ["=", ";"].contains(&source.word(brackets));
    ensure!(
        (is_plain || is_pointer || template.is_some()) && statement.commas(&source).is_empty(),
        "{name} is not declared as one plain array"
    );
    let type_end = statement.name - usize::from(is_pointer);
    let is_list = |&it: &usize| it > statement.name && source.word(it) == "{";
    for list in statement.outer_tokens(&source).filter(is_list) {
        ensure!(
            wrap_initializers(patcher, &source, list, template.is_none()),
            "the initializer of {name} does not give each element apart"
        );
    }
    ensure!(
        (statement.first..type_end).all(|it| !["auto", "*"].contains(&source.word(it))),
        "the elements of {name} are pointers"
    );

    if is_pointer && source.word(brackets) == "=" {
        uses::resize_allocation(patcher, &source, statement.name)?;
    }
    let mut can_align = !is_pointer;
    if let Some(holder) = &array.holder {
        let survey = Survey::of(patcher, &Record::find(patcher.checkout, holder)?, array.language);
        if let Some(why) = survey.fixed_layout {
            bail!("the layout of {} must stay as it is: {why}", holder.name);
        }
        ensure!(!survey.is_filled_by_position, "{} is initialized by position", holder.name);
        can_align = survey.allows_alignment && array.language == Language::Cpp;
    }
    let is_alone = array.holder.is_none()
        && (statement.has(&source, "static") || source.tokens[statement.name].parent.is_some());
    let in_header =
        source.path.extension().is_some_and(|it| it.as_encoded_bytes().starts_with(b"h"));
    let users = if is_alone && !in_header {
        vec![source.clone()]
    } else {
        patcher.checkout.mentioning(array.language, name)
    };
    for user in users {
        let own = Rc::ptr_eq(&user, &source).then_some(statement.name);
        let scope = own.and_then(|it| source.tokens[it].parent).filter(|&it| {
            array.holder.is_none()
                && type_keyword(&source, it).is_none()
                && source.word_before(it) == ")"
        });
        Uses { source: &user, name, own, scope, is_pointer }.rewrite(patcher)?;
    }

    let (before, after) = match (can_align, patcher.line_size) {
        (true, _) => (alignment_in(patcher, &source, array.language), " value; }".to_owned()),
        (false, size) => (String::new(), format!(" value; char pad[{size}]; }}")),
    };
    let start = source.start(statement.first);
    patcher.edits.comment(&source, start, FOR_VALUES);
    if let Some((first, last)) = template {
        let bytes = source.start(first)..source.end(last);
        let wrapper = format!("Padded_{name}");
        let definition =
            format!("struct {wrapper} {{ {before}{}{after};", source.slice(bytes.clone()));
        patcher.edits.insert(
            &source,
            start,
            format!("{definition}{}{}", source.newline(start), source.indent(start)),
        );
        patcher.edits.replace(&source, bytes, wrapper);
    } else {
        let is_outside = |it: usize| {
            STORAGE.contains(&source.word(it))
                || source.word(it).to_lowercase().ends_with("alignas")
        };
        let mut first = statement.first;
        while is_outside(first) {
            first = if source.word(first + 1) == "(" && !STORAGE.contains(&source.word(first)) {
                source.tokens[first + 1].last + 1
            } else {
                first + 1
            };
        }
        let bytes = source.start(first)..source.end(type_end - 1);
        patcher.edits.wrap(&source, bytes, &format!("struct {{ {before}"), &after);
    }
    Ok(())
}

/// Puts braces around each element of a list. Tells whether its elements could be told apart.
fn wrap_initializers(
    patcher: &mut Patcher,
    source: &Rc<Source>,
    list: usize,
    is_plain: bool,
) -> bool {
    let tokens: Vec<_> = source.inside(list).collect();
    let items = tokens.split(|&it| source.word(it) == ",").filter(|it| !it.is_empty());
    let wrap = |item: &[usize]| {
        // A designator may come first. Any other macro might stand for several elements.
        let (&value, before) = item.split_last()?;
        let word = source.word(value);
        let is_one = word == "{" || word.contains("INIT") || word.starts_with(char::is_numeric);
        (is_plain && is_one && before.last().is_none_or(|&it| source.word(it) == "=")).then(|| {
            let bytes = source.start(value)..source.end(source.tokens[value].last);
            patcher.edits.wrap(source, bytes, "{", "}");
        })
    };
    tokens.iter().all(|&it| source.word(it) == "0") || items.map(wrap).all(|it| it.is_some())
}

/// The first and the last token of the element of a `std::array` or a `std::vector`.
fn template_element(source: &Source, statement: Statement) -> Option<(usize, usize)> {
    let is_list =
        |&it: &usize| ["array", "vector"].contains(&source.word(it)) && source.word(it + 1) == "<";
    let list = (statement.first..statement.name).find(is_list)?;
    let arguments = source.node_of(list + 1)?.parent()?.named_child(0)?;
    // A vector that is filled with a value would need that wrapped too.
    let has_value = source.word(statement.name + 1) == "("
        && source.inside(statement.name + 1).any(|it| source.word(it) == ",");
    (!has_value).then(|| {
        (source.token_at(arguments.start_byte()), source.token_at(arguments.end_byte()) - 1)
    })
}

/// Has each `malloc` for a pointer give memory that starts on a line.
pub(super) fn align_allocation(patcher: &mut Patcher, pointer: &Declared) -> Result<()> {
    let name = pointer.bare_name();
    let place = pointer
        .declaration
        .as_ref()
        .with_context(|| format!("the profile has no declaration of {name}"))?;
    let source = patcher.checkout.locate(&place.file)?;
    let assignments = source.occurrences(name).filter(|&it| source.word(it + 1) == "=");
    let value = |token: usize| {
        if source.word(token + 2) == "(" { source.tokens[token + 2].last + 1 } else { token + 2 }
    };
    let calls: Vec<_> =
        assignments.map(value).filter(|&it| source.word(it).contains("alloc")).collect();
    ensure!(!calls.is_empty(), "{} does not allocate {name} itself", source.path.display());
    for call in calls {
        let (function, line_size) = (source.word(call), patcher.line_size);
        ensure!(
            function == "malloc" && source.word(call + 1) == "(",
            "{name} comes from {function}, which cannot align it"
        );
        let arguments = source.end(call + 1)..source.start(source.tokens[call + 1].last);
        let statement = Statement::around(&source, call);
        patcher.edits.comment(
            &source,
            source.start(statement.first),
            "Starts on a cache line, to avoid false sharing between its elements.",
        );
        patcher.edits.replace(&source, source.tokens[call].bytes.clone(), "aligned_alloc");
        // The size must be a multiple of the alignment, as that of these elements is.
        patcher.edits.insert(&source, arguments.start, format!("{line_size}, "));
    }
    Ok(())
}
