//! The uses of an array whose elements get wrapped. Each must be of one element, or not care what
//! an element is.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::statement::Statement;
use crate::Patcher;
use crate::source::{Source, is_name, words};

/// Given the array and its size, these treat it as bytes whose order matters.
const COPIERS: [&str; 8] = ["cpy", "move", "cmp", "read", "write", "send", "recv", "sort"];
const ARITHMETIC: [&str; 7] = ["[", "+", "-", "++", "--", "+=", "-="];

pub(super) struct Uses<'a> {
    pub(super) source: &'a Rc<Source>,
    pub(super) name: &'a str,
    /// The name in its declaration.
    pub(super) own: Option<usize>,
    /// The block outside which the name means something else.
    pub(super) scope: Option<usize>,
    /// Whether the array is on the heap.
    pub(super) is_pointer: bool,
}

impl Uses<'_> {
    pub(super) fn rewrite(&self, patcher: &mut Patcher) -> Result<()> {
        let Self { source, name, .. } = *self;
        let path = source.path.display();
        let in_macro = source.directives.iter().any(|it| {
            let mut words = words(source.slice(it.clone()));
            words.next() == Some("define") && words.skip(1).any(|it| it == name)
        });
        ensure!(!in_macro, "a macro in {path} uses {name}");
        let in_scope = |&it: &usize| {
            Some(it) != self.own
                && self.scope.is_none_or(|scope| source.around(it).any(|it| it == scope))
        };
        for token in source.occurrences(name).filter(in_scope) {
            let at = format!("{path}:{}", source.tokens[token].line);
            let index = match [1, 2, 3].map(|nth| source.word(token + nth)) {
                _ if self.is_indifferent(token) => continue,
                ["=", ..] if self.is_pointer => {
                    resize_allocation(patcher, source, token)?;
                    continue;
                }
                ["[", ..] => token + 1,
                [".", "at", "("] => token + 3,
                _ => bail!("{at} uses {name} as a whole, and not one element of it"),
            };
            let before = source.word_before(token);
            let is_declaration = is_name(before)
                && Statement::around(source, token).declares(source)
                && !["else", "do"].contains(&before);
            ensure!(!is_declaration, "{at} declares {name} too");
            ensure!(
                before != "&" || self.points_to_one(token, index),
                "{at} may take the address of more than one element of {name}"
            );
            patcher.edits.insert(source, source.end(source.tokens[index].last), ".value");
        }
        Ok(())
    }

    fn is_indifferent(&self, token: usize) -> bool {
        let source = self.source;
        let has_one_argument = |call: usize| source.inside(call).all(|it| source.word(it) != ",");
        let before = (0..token).rev().find(|&it| !["(", "*"].contains(&source.word(it)));
        match [1, 2, 3].map(|nth| source.word(token + nth)) {
            _ if before.is_some_and(|it| source.word(it) == "sizeof") => {
                self.is_size_harmless(token)
            }
            [".", "size" | "empty" | "reserve", "("] => true,
            [".", "resize", "("] => has_one_argument(token + 3),
            // The initializer of a member.
            ["(", ..] => {
                [":", ","].contains(&source.word_before(token)) && has_one_argument(token + 1)
            }
            ["==" | "!=", "NULL", _] => self.is_pointer,
            [")", ..] if self.is_pointer => {
                let callee = before.map_or("", |it| source.word(it));
                source.word_before(token) != "*" && ["free", "!", "if", "assert"].contains(&callee)
            }
            _ => is_passed_with_its_size(source, token),
        }
    }

    /// A size may be divided only by that of the array's own element.
    fn is_size_harmless(&self, token: usize) -> bool {
        let source = self.source;
        let next = (token + 1..=token + 2).find(|&it| source.word(it) != ")").unwrap_or(token);
        source.word(next) != "/" || (next + 1..next + 6).any(|it| source.word(it) == self.name)
    }

    /// For `&name[index]`: whether what gets that pointer, as far as this file shows, stays with it.
    fn points_to_one(&self, token: usize, index: usize) -> bool {
        let source = self.source;
        let has_second = || {
            source
                .occurrences(self.name)
                .any(|it| source.word_before(it) == "&" && source.word(it + 2) == "1")
        };
        let is_first = (source.word(index + 1), source.word(index + 2)) == ("0", "]");
        let stays = |pointer: &str| {
            source.occurrences(pointer).all(|it| {
                let next = source.word(it + 1);
                let is_followed = source.word_before(it) == "*" && !["++", "--"].contains(&next);
                (is_followed || !ARITHMETIC.contains(&next))
                    && !["++", "--"].contains(&source.word_before(it))
            })
        };
        let receiver = match source.word_before(token - 1) {
            "=" => Some(source.word_before(token - 2)),
            _ => parameter_for(source, token),
        };
        (!is_first || has_second())
            && !ARITHMETIC.contains(&source.word(source.tokens[index].last + 1))
            && receiver.filter(|it| is_name(it)).is_none_or(stays)
    }
}

/// The name of the parameter that an argument goes to, if this file defines the function.
fn parameter_for(source: &Source, argument: usize) -> Option<&str> {
    let call = source.tokens[argument].parent?;
    let is_definition = |&it: &usize| {
        source.word(it + 1) == "(" && source.word(source.tokens[it + 1].last + 1) == "{"
    };
    let list = source.occurrences(source.word_before(call)).find(is_definition)? + 1;
    let commas = |list| source.inside(list).filter(|&it| source.word(it) == ",");
    let nth = commas(call).take_while(|&it| it < argument).count();
    Some(source.word_before(commas(list).nth(nth).unwrap_or(source.tokens[list].last)))
}

/// As it is to `memset`.
fn is_passed_with_its_size(source: &Source, token: usize) -> bool {
    source.tokens[token].parent.filter(|&it| source.word(it) == "(").is_some_and(|call| {
        let function = source.word_before(call);
        let is_copier = COPIERS.iter().any(|it| function.contains(it));
        let is_size = |it: usize| {
            source.word(it) == "sizeof"
                && (1..4).any(|nth| {
                    source.word(it + nth) == source.word(token) && source.word(it + nth + 1) != "["
                })
        };
        !is_copier
            && source.word(token + 1) == ","
            && source.inside(call).any(is_size)
            && !source.inside(call).any(|it| source.word(it) == "/")
    })
}

/// For `name = calloc(count, sizeof(long))`, which must now take its size from the pointer.
pub(super) fn resize_allocation(
    patcher: &mut Patcher,
    source: &Rc<Source>,
    token: usize,
) -> Result<()> {
    let (name, value) = (source.word(token), token + 2);
    let call = if source.word(value) == "(" { source.tokens[value].last + 1 } else { value };
    if source.word(call) == "NULL" {
        return Ok(());
    }
    let is_allocation = source.word(call).ends_with("alloc") && source.word(call + 1) == "(";
    let sizes =
        is_allocation.then(|| source.inside(call + 1).filter(|&it| source.word(it) == "sizeof"));
    let size = sizes.and_then(|mut all| all.next().filter(|_| all.next().is_none())).with_context(
        || {
            format!(
                "{}:{} does not allocate {name} by the size of its elements",
                source.path.display(),
                source.tokens[token].line
            )
        },
    )?;
    patcher.edits.replace(source, source.start(value)..source.start(call), "");
    if !(1..4).any(|nth| source.word(size + nth) == name) {
        ensure!(source.word(size + 1) == "(", "{name} is allocated by the size of something else");
        let operand = source.start(size + 1)..source.end(source.tokens[size + 1].last);
        patcher.edits.replace(source, operand, format!("(*{name})"));
    }
    Ok(())
}
