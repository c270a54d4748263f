//! One declaration or statement, by its tokens.

use std::ops::RangeInclusive;

use anyhow::{Result, anyhow};

use crate::source::{Source, is_name, words};

const ACCESS: [&str; 3] = ["public", "protected", "private"];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Statement {
    pub(super) first: usize,
    /// The token that it was found by.
    pub(super) name: usize,
    /// Its semicolon.
    pub(super) last: usize,
}

impl Statement {
    /// The one that declares `name` on that line.
    pub(super) fn declaring(source: &Source, name: &str, line: u32) -> Result<Self> {
        let on_line = source
            .occurrences(name)
            .filter(|&it| u32::try_from(source.tokens[it].line) == Ok(line));
        // A pointer to a function has its name in brackets.
        let outer = |token: usize| match source.tokens[token].parent {
            Some(bracket) if source.word(bracket) == "(" && source.word(bracket + 1) == "*" => {
                bracket
            }
            _ => token,
        };
        let mut statements = on_line.map(|it| Self { name: it, ..Self::around(source, outer(it)) });
        let found = statements.find(|it| it.declares(source) && !it.is_in_a_macro_call(source));
        found.ok_or_else(|| {
            let mut line_words = (0..source.tokens.len())
                .filter(|&it| u32::try_from(source.tokens[it].line) == Ok(line));
            let is_macro = |token: usize| {
                let word = source.word(token);
                let is_defined = source
                    .directives
                    .iter()
                    .any(|it| words(source.slice(it.clone())).take(2).eq(["define", word]));
                is_defined && source.word_before(token) != "["
                    || is_name(word) && word == word.to_uppercase() && source.word(token + 1) == "("
            };
            if line_words.any(is_macro) {
                anyhow!("a macro declares {name}, at {}:{line}", source.path.display())
            } else {
                anyhow!(
                    "{}:{line} has changed since the profile, or declares {name} in an unknown way",
                    source.path.display()
                )
            }
        })
    }

    /// Debug info places a captured variable at its lambda. This is its own declaration.
    pub(super) fn captured(source: &Source, name: &str, line: u32) -> Option<Self> {
        let starts_lambda = |&it: &usize| {
            u32::try_from(source.tokens[it].line) == Ok(line) && source.word(it + 1) == "&"
        };
        let lambda = source.occurrences("[").find(starts_lambda)?;
        let is_in_scope = |&it: &usize| {
            source.around(lambda).any(|outer| source.tokens[it].parent == Some(outer))
        };
        let earlier = source.occurrences(name).take_while(|&it| it < lambda).filter(is_in_scope);
        let is_declaration =
            |it: &Self| it.declares(source) && !["&", "*"].contains(&source.word_before(it.name));
        earlier.map(|it| Self::around(source, it)).filter(is_declaration).last()
    }

    pub(super) fn around(source: &Source, token: usize) -> Self {
        let parent = source.tokens[token].parent;
        let is_sibling = |&it: &usize| source.tokens[it].parent == parent;
        let siblings = || (parent.map_or(0, |it| it + 1)..token).rev().filter(is_sibling);
        let before = siblings().find(|&it| ends_statement(source, it));
        let mut after = (token..source.tokens.len())
            .take_while(|&it| parent.is_none_or(|open| it < source.tokens[open].last));
        let last = after
            .find(|it| is_sibling(it) && (source.word(*it) == ";" || ends_statement(source, *it)));
        Self {
            first: before.or(parent).map_or(0, |it| it + 1),
            name: token,
            last: last.unwrap_or(token),
        }
    }

    pub(super) fn tokens(self) -> RangeInclusive<usize> {
        self.first..=self.last
    }

    /// Those that are not within brackets of its own.
    pub(super) fn outer_tokens(self, source: &Source) -> impl Iterator<Item = usize> {
        self.tokens()
            .filter(move |&it| source.tokens[it].parent == source.tokens[self.first].parent)
    }

    pub(super) fn has(self, source: &Source, word: &str) -> bool {
        self.outer_tokens(source).any(|token| source.word(token) == word)
    }

    /// Whether its name stands where one is declared.
    pub(super) fn declares(self, source: &Source) -> bool {
        let (before, after) = (source.word_before(self.name), source.word(self.name + 1));
        let follows_type = is_name(before)
            && !["struct", "union", "enum", "class", "return", "sizeof"].contains(&before)
            || ["*", "&", ",", ">", ">>", "}", ")", "]]", "::"].contains(&before);
        self.name > self.first && follows_type && ![".", "->", "::", "<"].contains(&after)
    }

    fn is_in_a_macro_call(self, source: &Source) -> bool {
        source.word(self.last) != ";"
            && source.tokens[self.name].parent.is_some_and(|it| is_name(source.word_before(it)))
    }

    /// The commas between its declarators.
    pub(super) fn commas(self, source: &Source) -> Vec<usize> {
        let mut depth = 0_usize;
        let is_between = |&token: &usize| {
            match source.word(token) {
                "<" => depth += 1,
                close @ (">" | ">>") => depth = depth.saturating_sub(close.len()),
                _ => {}
            }
            depth == 0 && source.word(token) == ","
        };
        self.outer_tokens(source).filter(is_between).collect()
    }

    pub(super) fn comma_before(self, source: &Source) -> Option<usize> {
        self.commas(source).into_iter().rfind(|&comma| comma < self.name)
    }

    /// The last token of the declarator that has its name.
    pub(super) fn declarator_end(self, source: &Source) -> usize {
        self.commas(source).into_iter().find(|&comma| comma > self.name).unwrap_or(self.last) - 1
    }

    /// What all its declarators have in common, and a space. `None` if that defines a type.
    pub(super) fn specifiers(self, source: &Source) -> Option<String> {
        let end = self.commas(source).first().copied().unwrap_or(self.last);
        let ends_name = |&it: &usize| it == end || ["[", "=", ":", "{"].contains(&source.word(it));
        let mut first = self.outer_tokens(source).find(ends_name).filter(|&it| {
            source.word(it) != "{" || source.word(source.tokens[it].last + 1) == ","
        })? - 1;
        while ["*", "&"].contains(&source.word_before(first)) {
            first -= 1;
        }
        (first > self.first)
            .then(|| format!("{} ", source.slice(source.start(self.first)..source.end(first - 1))))
    }
}

/// A semicolon, the colon of an access specifier, or the brace that ends a function or a block.
fn ends_statement(source: &Source, token: usize) -> bool {
    match source.word(token) {
        ";" => true,
        ":" => ACCESS.contains(&source.word_before(token)),
        "}" => {
            let opening = (0..token).rfind(|&it| source.tokens[it].last == token).unwrap_or(0);
            let is_continued = [";", ","].contains(&source.word(token + 1));
            !is_continued && type_keyword(source, opening).is_none()
        }
        _ => false,
    }
}

/// The `struct` or the like, if this brace starts the body of a type.
pub(super) fn type_keyword(source: &Source, brace: usize) -> Option<usize> {
    let parent = source.tokens[brace].parent;
    let head = (0..brace)
        .rev()
        .take_while(|&it| Some(it) != parent)
        .filter(|&it| source.tokens[it].parent == parent);
    let is_attribute = |it: usize| {
        let name = source.word_before(it);
        name.starts_with("__")
            || ["alignas", "_Alignas"].contains(&name)
            || name == name.to_uppercase()
    };
    let mut head = head.take_while(|&it| match source.word(it) {
        ";" | "}" | "=" => false,
        "(" => is_attribute(it),
        _ => true,
    });
    head.find(|&it| ["struct", "class", "union", "enum"].contains(&source.word(it)))
}
