//! What the program does with a struct that depends on its layout. It goes by names alone, and
//! takes whatever might be the struct to be it.

use std::collections::BTreeSet;
use std::rc::Rc;

use fsprof_profile::Language;

use super::record::Record;
use super::statement::{Statement, type_keyword};
use crate::Patcher;
use crate::source::{Source, is_name, size_by_name, words};

/// A search for the types that hold a type stops at so many.
const MOST_NAMES: usize = 64;
/// Parts of the names of functions.
const TRANSFERS: [&str; 9] =
    ["fread", "fwrite", "pread", "pwrite", "send", "recv", "ioctl", "serial", "crc"];
const SYSTEM_TRANSFERS: [&str; 10] =
    ["read", "write", "fread", "fwrite", "pread", "pwrite", "send", "sendto", "recv", "recvfrom"];
const ALLOCATORS: [&str; 10] =
    ["alloc", "new", "create", "make", "get", "pool", "arena", "map", "brk", "dup"];
const OLD_STANDARDS: [&str; 7] =
    ["++98", "++03", "++0x", "++11", "++14", "CXX_STANDARD 11", "CXX_STANDARD 14"];

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Survey {
    /// Why no change is safe.
    pub(super) fixed_layout: Option<String>,
    pub(super) allows_moves: bool,
    /// Whether nothing may put it at an address that ignores its alignment.
    pub(super) allows_alignment: bool,
    pub(super) is_allocated_aligned: bool,
    pub(super) is_filled_by_position: bool,
}

impl Survey {
    pub(super) fn of(patcher: &Patcher, record: &Record, language: Language) -> Self {
        let source = &record.source;
        let is_old = |text: &String| OLD_STANDARDS.iter().any(|it| text.contains(it));
        // The members of a class are built and destroyed in their order.
        let is_plain =
            |it: Statement| !["(", "{", "=", "<", "::"].iter().any(|word| it.has(source, word));
        let has_labels = source
            .inside(record.body)
            .any(|it| ["public", "private", "protected", "("].contains(&source.word(it)));
        let mut survey = Self {
            fixed_layout: None,
            allows_moves: language == Language::C,
            allows_alignment: language == Language::C
                || !patcher.checkout.build_files(source).iter().any(|it| is_old(&it.1)),
            is_allocated_aligned: false,
            is_filled_by_position: false,
        };
        survey.allows_moves |= !has_labels && record.statements().all(is_plain);
        let (names, sources) = survey.holders(patcher, record, language);
        for source in &sources {
            survey.read(source, &names, record, patcher.line_size, language);
        }
        survey
    }

    /// The names of the struct and of the types that hold it by value, and the files that use any.
    fn holders(
        &mut self,
        patcher: &Patcher,
        record: &Record,
        language: Language,
    ) -> (BTreeSet<String>, Vec<Rc<Source>>) {
        let (mut names, mut sources) = (BTreeSet::new(), vec![record.source.clone()]);
        let mut pending = self.names_of_type(&record.source, record.body);
        while let Some(name) = pending.pop() {
            if names.len() >= MOST_NAMES {
                (self.allows_moves, self.allows_alignment, self.is_filled_by_position) =
                    (false, false, true);
                break;
            }
            if !names.insert(name.clone()) {
                continue;
            }
            for source in patcher.checkout.mentioning(language, &name) {
                for token in source.occurrences(&name).filter(|&it| is_by_value(&source, it)) {
                    let statement = Statement::around(&source, token);
                    if statement.has(&source, "typedef") {
                        pending.extend(declared_names(&source, statement, token));
                    } else if source.word(statement.first) == "using" {
                        pending.push(source.word(statement.first + 1).into());
                    } else if let Some(body) =
                        source.tokens[token].parent.filter(|&it| source.word(it) == "{")
                    {
                        pending.extend(self.names_of_type(&source, body));
                    }
                }
                if !sources.iter().any(|known| Rc::ptr_eq(known, &source)) {
                    sources.push(source);
                }
            }
        }
        (names, sources)
    }

    /// The tag and the typedefs of the type whose body this is, and of those that it stands in.
    fn names_of_type(&mut self, source: &Source, body: usize) -> Vec<String> {
        let mut names = Vec::new();
        for body in [body].into_iter().chain(source.around(body)) {
            let Some(keyword) = type_keyword(source, body).filter(|_| source.word(body) == "{")
            else {
                break;
            };
            let (whole, end) = (Statement::around(source, keyword), source.tokens[body].last);
            let is_packed = (keyword..body)
                .chain(end..whole.last)
                .any(|it| source.word(it).to_lowercase().contains("packed"));
            let pragmas = source.directives.iter().filter(|it| it.start < source.start(body));
            let mut pragmas = pragmas.map(|it| words(source.slice(it.clone())).collect::<Vec<_>>());
            let pragma = pragmas.rfind(|words| words.starts_with(&["pragma", "pack"]));
            if is_packed || pragma.is_some_and(|words| words.len() > 2 && words[2] != "pop") {
                self.fixed_layout = Some(format!("{} is packed", place(source, keyword)));
            }
            // The members of a union may be read through one another.
            self.allows_moves &= source.word(keyword) != "union";
            let head = (keyword + 1..body)
                .filter(|&it| source.tokens[it].parent == source.tokens[keyword].parent);
            let tag = head.take_while(|&it| source.word(it) != ":").filter(|&it| {
                is_name(source.word(it)) && source.word(it) != "final" && source.word(it + 1) != "("
            });
            names.extend(tag.last().map(|it| source.word(it).to_owned()));
            if whole.has(source, "typedef") {
                names.extend(declared_names(source, whole, end));
            }
        }
        names
    }

    fn read(
        &mut self,
        source: &Source,
        names: &BTreeSet<String>,
        record: &Record,
        line_size: u64,
        language: Language,
    ) {
        let mut mentions: Vec<_> =
            (0..source.tokens.len()).filter(|&it| names.contains(source.word(it))).collect();
        // Its own definition can declare variables, even if it has no name.
        mentions
            .extend((source.path == record.source.path).then(|| source.tokens[record.body].last));
        let (mut variables, mut pointers) = (BTreeSet::new(), BTreeSet::new());
        for &token in &mentions {
            let statement = Statement::around(source, token);
            for name in declared_tokens(source, statement, token) {
                let is_pointer = source.word_before(name) == "*";
                (if is_pointer { &mut pointers } else { &mut variables }).insert(source.word(name));
            }
            self.read_initializers(source, statement, token, language);
            let is_placed = (statement.first..token)
                .any(|it| source.word(it) == "new" && source.word(it + 1) == "(");
            self.allows_alignment &= !is_placed;
            let call = source.tokens[token].parent.map(|it| source.word_before(it));
            if call.is_some_and(|it| it.contains("offsetof") || it.contains("container_of")) {
                self.allows_moves = false;
                self.read_size(source, token, false, line_size);
            }
        }
        for token in source.occurrences("sizeof") {
            let end = if source.word(token + 1) == "(" {
                source.tokens[token + 1].last
            } else {
                token + 2
            };
            let is_whole = |it: usize| ![".", "->"].contains(&source.word(it + 1));
            let mut operand = (token + 1..=end).filter(|&it| is_whole(it));
            let is_type = |it: usize| {
                let is_followed = source.word_before(it) == "*" || source.word(it + 1) == "[";
                names.contains(source.word(it)) && source.word(it + 1) != "*"
                    || is_followed && pointers.contains(source.word(it))
            };
            if operand.clone().any(is_type) {
                self.read_size(source, token, true, line_size);
            } else if operand.any(|it| variables.contains(source.word(it))) {
                self.read_size(source, token, false, line_size);
            }
        }
        let is_address = |&it: &usize| match source.word(it) {
            _ if ![",", ")", ";"].contains(&source.word(it + 1)) => false,
            word if variables.contains(word) => source.word_before(it) == "&",
            word => pointers.contains(word),
        };
        let is_own = |word: &str| {
            names.contains(word) || variables.contains(word) || pointers.contains(word)
        };
        let mut addresses = (0..source.tokens.len()).filter(is_address);
        if let Some(token) = addresses.find(|&it| is_taken_for_bytes(source, it, is_own)) {
            self.fixed_layout =
                Some(format!("{} reads or writes it as bytes", place(source, token)));
        }
        // Nothing is known of what a macro does with it.
        let defines = source
            .directives
            .iter()
            .map(|it| source.slice(it.clone()))
            .filter(|it| words(it).next() == Some("define"));
        for text in defines.filter(|text| words(text).skip(2).any(|it| names.contains(it))) {
            self.allows_alignment &= !text.contains("sizeof") && !text.contains("alloc");
            self.is_filled_by_position |= text.contains('{');
            self.allows_moves = false;
        }
    }

    fn read_initializers(
        &mut self,
        source: &Source,
        statement: Statement,
        mention: usize,
        language: Language,
    ) {
        // A compound literal has its type in brackets.
        let literal = source.tokens[mention].parent.filter(|&it| {
            source.word(it) == "(" && !is_name(source.word_before(it))
                || source.word_before(it) == "return"
        });
        let literal =
            literal.map(|it| source.tokens[it].last + 1).filter(|&it| source.word(it) == "{");
        let declared =
            declared_tokens(source, statement, mention).filter(|&it| source.word_before(it) != "*");
        let values = declared.filter_map(|name| {
            let after = (name + 1..statement.last).find(|&it| {
                source.tokens[it].parent == source.tokens[name].parent
                    && !["[", "]"].contains(&source.word(it))
            })?;
            (source.word(after) == "=").then_some(after + 1)
        });
        for value in values.chain(literal).collect::<Vec<_>>() {
            let word = source.word(value);
            let is_macro = is_name(word) && word == word.to_uppercase();
            self.is_filled_by_position |= is_macro || word == "{" && is_positional(source, value);
        }
        // C++ can fill a struct from a list that does not name it, and take it apart by position.
        let has_lists = || {
            let starts_list = |it: usize| {
                source.word(it + 1) != "}"
                    && type_keyword(source, it).is_none()
                    && !source.inside(it).any(|it| {
                        source.word(it) == ";"
                            || source.word(it) == "{" && source.word_before(it) == ")"
                    })
            };
            source.occurrences("{").any(starts_list)
                || source
                    .occurrences("auto")
                    .any(|it| (1..3).any(|nth| source.word(it + nth) == "["))
        };
        self.allows_moves &= !self.is_filled_by_position
            && (language == Language::C || !self.allows_moves || !has_lists());
    }

    /// For a `sizeof` or an `offsetof` at `token`. One that `may_allocate` is not that of a variable.
    fn read_size(&mut self, source: &Source, token: usize, may_allocate: bool, line_size: u64) {
        let calls = source.around(token).take_while(|&it| source.word(it) != "{");
        let is_call = |&it: &usize| {
            let name = source.word_before(it);
            source.word(it) == "("
                && is_name(name)
                && !["if", "while", "for", "return", "sizeof"].contains(&name)
                && !name.contains("offsetof")
        };
        let Some(call) = calls.into_iter().find(is_call) else {
            self.allows_alignment &= !may_allocate;
            return;
        };
        let (name, at) = (source.word_before(call).to_lowercase(), place(source, token));
        let is_aligned = |argument: usize| {
            let word = source.word(argument);
            word.to_lowercase().contains("alignof")
                || word.parse::<u64>().is_ok_and(|it| it >= line_size)
        };
        if name.contains("assert") || name.contains("bug_on") {
            self.fixed_layout = Some(format!("{at} asserts it"));
        } else if ["read", "write"].contains(&name.as_str())
            || TRANSFERS.iter().any(|it| name.contains(it))
        {
            self.fixed_layout = Some(format!("{at} reads or writes it as bytes"));
        } else if name == "aligned_alloc" && is_aligned(call + 1) {
            self.is_allocated_aligned = true;
        } else if may_allocate && ALLOCATORS.iter().any(|it| name.contains(it)) {
            self.allows_alignment = false;
        }
    }
}

/// Whether the pointer at `token` is cast to one to numbers, or goes to a function that takes any
/// bytes. A copy by the size of the type itself is harmless.
fn is_taken_for_bytes(source: &Source, token: usize, is_own: impl Fn(&str) -> bool) -> bool {
    let start = token - usize::from(source.word_before(token) == "&");
    let [target, star, close] = [3, 2, 1].map(|back| source.word(start.wrapping_sub(back)));
    let is_number =
        ["char", "short", "int", "long"].contains(&target) || size_by_name(target).is_some();
    let is_call = |&call: &usize| {
        source.tokens[call].parent.is_some_and(|it| type_keyword(source, it).is_none())
    };
    let in_call = source.tokens[token].parent.filter(is_call).is_some_and(|call| {
        match source.word_before(call) {
            "memcpy" | "memmove" | "memcmp" => !(call..source.tokens[call].last).any(|it| {
                source.word(it) == "sizeof" && (1..4).any(|nth| is_own(source.word(it + nth)))
            }),
            function => {
                SYSTEM_TRANSFERS.contains(&function)
                    && ![".", "->"].contains(&source.word_before(call - 1))
            }
        }
    });
    in_call || is_number && (star, close) == ("*", ")")
}

fn place(source: &Source, token: usize) -> String {
    format!("{}:{}", source.path.display(), source.tokens[token].line)
}

/// Whether the name of a type at `token` declares something that holds a value of it.
fn is_by_value(source: &Source, token: usize) -> bool {
    let next = source.word(token + 1);
    is_name(next) && source.word(token + 2) != "("
        || next == ";" && source.word_before(token) == "="
        || next == "," && source.word_before(token) == "<"
}

/// The names that a statement declares with the type that ends at `type_end`.
fn declared_tokens(
    source: &Source,
    statement: Statement,
    type_end: usize,
) -> impl Iterator<Item = usize> {
    let is_parameter = source.tokens[type_end].parent.is_some_and(|it| source.word(it) == "(");
    let end = if is_parameter {
        source.tokens[type_end].parent.map_or(type_end, |it| source.tokens[it].last)
    } else {
        statement.last
    };
    let commas = if is_parameter { Vec::new() } else { statement.commas(source) };
    let starts = [type_end].into_iter().chain(commas.into_iter().filter(move |&it| it > type_end));
    starts.filter_map(move |start| {
        let is_skipped =
            |it: usize| ["*", "&", "const", "volatile", "restrict"].contains(&source.word(it));
        (start + 1..end)
            .find(|&it| !is_skipped(it))
            .filter(|&it| is_name(source.word(it)) && source.word(it + 1) != "(")
    })
}

fn declared_names(source: &Source, statement: Statement, type_end: usize) -> Vec<String> {
    let by_value =
        declared_tokens(source, statement, type_end).filter(|&it| source.word_before(it) != "*");
    by_value.map(|token| source.word(token).into()).collect()
}

/// Whether any value in the list, or in one within it, has no designator. `{0}` means the same in
/// any order.
fn is_positional(source: &Source, list: usize) -> bool {
    let lists = (list..source.tokens[list].last).filter(|&it| source.word(it) == "{");
    lists.filter(|&it| (source.word(it + 1), source.word(it + 2)) != ("0", "}")).any(|list| {
        let mut starts =
            source.inside(list).filter(|&it| it == list + 1 || source.word_before(it) == ",");
        starts.any(|it| {
            source.word(it) != "."
                && !(source.word(it) == "[" && source.word(source.tokens[it].last + 2) == "{")
        })
    })
}
