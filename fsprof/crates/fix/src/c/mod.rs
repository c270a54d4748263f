//! C and C++. A move is best, since it is free, and then alignment. Padding is the last choice,
//! but works at any address.

mod arrays;
mod record;
mod statement;
mod survey;
mod uses;

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use fsprof_profile::Language;
use fsprof_report::{Change, Declared, TypeChange};

use self::record::Record;
use self::statement::Statement;
use self::survey::Survey;
use crate::source::Source;
use crate::{FOR_A_VARIABLE, FOR_FIELDS, FOR_VALUES, Patcher};

pub(crate) fn apply(patcher: &mut Patcher, change: &Change) -> Result<()> {
    match change {
        Change::Type(change) => change_type(patcher, change),
        Change::Start(declared) => align_variable(patcher, declared),
        Change::Elements { array, .. } => arrays::pad_elements(patcher, array),
        Change::Allocation(pointer) => arrays::align_allocation(patcher, pointer),
    }
}

fn alignment(language: Language, line_size: u64) -> String {
    format!("{}({line_size}) ", if language == Language::C { "_Alignas" } else { "alignas" })
}

/// A header of C may also be included from C++, which has no `_Alignas`.
fn alignment_in(patcher: &Patcher, source: &Source, language: Language) -> String {
    let is_for_both =
        source.directives.iter().any(|it| source.slice(it.clone()).contains("__cplusplus"));
    if is_for_both {
        format!("__attribute__((aligned({}))) ", patcher.line_size)
    } else {
        alignment(language, patcher.line_size)
    }
}

fn align_variable(patcher: &mut Patcher, declared: &Declared) -> Result<()> {
    let (source, statement) = find_definition(patcher, declared)?;
    if is_line_aligned(&source, statement, patcher.line_size) {
        return Ok(());
    }
    let (start, specifier) =
        (source.start(statement.first), alignment_in(patcher, &source, declared.language));
    patcher.edits.comment(&source, start, FOR_A_VARIABLE);
    patcher.edits.insert(&source, start, specifier);
    Ok(())
}

fn is_line_aligned(source: &Source, statement: Statement, line_size: u64) -> bool {
    statement.tokens().any(|token| {
        let size = source.word(token + 2);
        ["alignas", "_Alignas", "aligned"].contains(&source.word(token))
            && size.parse().map_or(size.to_lowercase().contains("line"), |it: u64| it >= line_size)
    })
}

/// Debug info may lead to a declaration in a header, and not to the definition.
fn find_definition(patcher: &Patcher, declared: &Declared) -> Result<(Rc<Source>, Statement)> {
    let name = declared.bare_name();
    let place = declared
        .declaration
        .as_ref()
        .with_context(|| format!("the profile has no declaration of {name}"))?;
    let source = patcher.checkout.locate(&place.file)?;
    let statement = Statement::declaring(&source, name, place.line)
        .or_else(|why| Statement::captured(&source, name, place.line).ok_or(why))?;
    ensure!(
        source.tokens[statement.name].parent.is_none_or(|it| source.word(it) == "{"),
        "{name} is a parameter, and its callers decide where it lies"
    );
    if !statement.has(&source, "extern") {
        return Ok((source, statement));
    }
    let defines = |source: &Rc<Source>| {
        let globals = source.occurrences(name).filter(|&it| source.tokens[it].parent.is_none());
        let mut statements = globals.map(|it| Statement::around(source, it));
        let is_definition = |it: &Statement| {
            it.declares(source) && !it.has(source, "extern") && !it.has(source, "static")
        };
        Some((source.clone(), statements.find(is_definition)?))
    };
    let found = patcher.checkout.mentioning(declared.language, name).iter().find_map(defines);
    found.with_context(|| format!("{name} is not defined under this directory"))
}

fn change_type(patcher: &mut Patcher, change: &TypeChange) -> Result<()> {
    let record = Record::find(patcher.checkout, &change.layout)?;
    let survey = Survey::of(patcher, &record, change.layout.language);
    if let Some(why) = &survey.fixed_layout {
        bail!("the layout of {} must stay as it is: {why}", change.layout.name);
    }
    if let Some((lines, to)) = survey.allows_moves.then(|| record.lines_to_move(change)).flatten() {
        patcher.edits.move_lines(
            &record.source,
            &lines,
            to,
            "Not beside what other threads use, to avoid false sharing.",
        );
        return Ok(());
    }
    let is_c = change.layout.language == Language::C;
    if survey.allows_alignment && (change.is_in_variable || !is_c || survey.is_allocated_aligned) {
        align(patcher, &record, change)
    } else {
        pad(patcher, &record, change, survey.is_filled_by_position || !is_c)
    }
}

fn align(patcher: &mut Patcher, record: &Record, change: &TypeChange) -> Result<()> {
    let (source, language, line_size) = (&record.source, change.layout.language, patcher.line_size);
    for &member in &change.line_starts {
        let statement = record.statement(member)?;
        patcher.edits.comment(source, source.start(statement.first), FOR_FIELDS);
        if change.layout.members[member].bits.is_some() {
            let attribute = format!(" __attribute__((aligned({line_size})))");
            patcher.edits.insert(source, source.end(statement.declarator_end(source)), attribute);
        } else {
            let specifier = alignment_in(patcher, source, language);
            patcher.edits.insert(source, source.start(statement.first), specifier);
        }
    }
    if change.line_starts.is_empty() {
        let attribute = match language {
            Language::C => format!(" __attribute__((aligned({line_size})))"),
            _ => format!(" alignas({line_size})"),
        };
        patcher.edits.comment(source, source.start(record.whole.first), FOR_VALUES);
        patcher.edits.insert(source, source.end(record.keyword), attribute);
    }
    Ok(())
}

/// Bit fields without names take no part in initializers or structured bindings.
fn pad(
    patcher: &mut Patcher,
    record: &Record,
    change: &TypeChange,
    is_nameless: bool,
) -> Result<()> {
    let (source, members, line_size) = (&record.source, &change.layout.members, patcher.line_size);
    let padding = |name: &str, bytes: u64| {
        let words = vec![": 64"; usize::try_from(bytes.div_ceil(8)).unwrap_or(8)];
        [if is_nameless {
            format!("long long {};", words.join(", "))
        } else {
            format!("char {name}[{bytes}];")
        }]
    };
    for &member in &change.gaps {
        let statement = record.statement(member)?;
        let lines = padding(&format!("pad_before_{}", source.word(statement.name)), line_size);
        match statement.comma_before(source) {
            None => patcher.edits.declare_before(
                source,
                source.start(statement.first),
                FOR_FIELDS,
                &lines,
            ),
            Some(comma) => {
                let between = source.start(comma)..source.start(comma + 1);
                let specifiers = statement
                    .specifiers(source)
                    .context("its fields are declared in one with their type")?;
                patcher.edits.declare_between(
                    source,
                    between,
                    [";", &specifiers],
                    FOR_FIELDS,
                    &lines,
                );
            }
        }
    }
    let last = members.len() - 1;
    if members[last].array.is_some_and(|array| array.length.is_none_or(|it| it <= 1)) {
        ensure!(
            !change.gaps.is_empty(),
            "it ends in a flexible array, and may not start on a cache line"
        );
    } else if change.has_own_lines || change.gaps.is_empty() {
        let statement = record.statement(last)?;
        // Its size and its address are multiples of its alignment, so no more is needed.
        let lines = padding("pad_to_next", line_size - change.layout.alignment.clamp(1, 8));
        patcher.edits.declare_after(
            source,
            source.start(statement.first)..source.end(statement.last),
            FOR_VALUES,
            &lines,
        );
    }
    Ok(())
}
