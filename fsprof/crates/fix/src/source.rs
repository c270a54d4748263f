//! One parsed file. Macros defeat any grammar, so it is also kept as a flat list of tokens, which
//! know their brackets. Its bytes need not be UTF-8.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Error, anyhow};
use fsprof_profile::Language;
use tree_sitter::{Node, Parser, Tree};

pub(crate) struct Source {
    /// From the root of the checkout.
    pub(crate) path: PathBuf,
    pub(crate) language: Language,
    pub(crate) bytes: Rc<[u8]>,
    tree: Tree,
    /// Without comments, and without the lines of the preprocessor.
    pub(crate) tokens: Vec<Token>,
    /// Those lines, whole.
    pub(crate) directives: Vec<Range<usize>>,
}

pub(crate) struct Token {
    pub(crate) bytes: Range<usize>,
    /// From 1.
    pub(crate) line: usize,
    /// The opening bracket that it is within.
    pub(crate) parent: Option<usize>,
    /// For an opening bracket, the closing one. For any other token, itself.
    pub(crate) last: usize,
}

impl Source {
    pub(crate) fn parse(path: PathBuf, language: Language, bytes: Rc<[u8]>) -> Option<Self> {
        let grammar = match language {
            Language::C => tree_sitter_c::LANGUAGE,
            Language::Cpp => tree_sitter_cpp::LANGUAGE,
            Language::Rust => tree_sitter_rust::LANGUAGE,
            Language::Go => tree_sitter_go::LANGUAGE,
            _ => tree_sitter_java::LANGUAGE,
        };
        let mut parser = Parser::new();
        parser.set_language(&grammar.into()).ok()?;
        let tree = parser.parse(&bytes, None)?;
        let mut source =
            Self { path, language, bytes, tree, tokens: Vec::new(), directives: Vec::new() };
        (source.tokens, source.directives) = source.tokenize();
        Some(source)
    }

    fn tokenize(&self) -> (Vec<Token>, Vec<Range<usize>>) {
        let is_whole = |node: &Node| {
            let is_text = ["string", "char", "rune"].iter().any(|it| node.kind().contains(it));
            node.child_count() == 0
                || node.kind().contains("comment")
                || is_text && node.kind().ends_with("literal")
        };
        let has_preprocessor = matches!(self.language, Language::C | Language::Cpp);
        let (mut tokens, mut open) = (Vec::<Token>::new(), Vec::new());
        let mut directives = Vec::<Range<usize>>::new();
        for node in descendants(self.tree.root_node(), |it| !is_whole(it)).filter(is_whole) {
            let (bytes, text) = (node.byte_range(), self.text(node).trim());
            if has_preprocessor && text.starts_with('#') && self.starts_line(bytes.start) {
                let mut end = self.line_end(bytes.start);
                while self.bytes[..end].trim_ascii_end().ends_with(b"\\") && end < self.bytes.len()
                {
                    end = self.line_end(end);
                }
                directives.push(bytes.start..end);
            }
            let is_blank = self.bytes[bytes.clone()].trim_ascii().is_empty();
            if is_blank
                || node.kind().contains("comment")
                || directives.last().is_some_and(|it| it.contains(&bytes.start))
            {
                continue;
            }
            let index = tokens.len();
            if matches!(text, ")" | "]" | "}" | "]]")
                && let Some(opening) = open.pop()
            {
                let opening: &mut Token = &mut tokens[opening];
                opening.last = index;
            }
            let (line, parent) = (node.start_position().row + 1, open.last().copied());
            tokens.push(Token { bytes, line, parent, last: index });
            open.extend(matches!(text, "(" | "[" | "{" | "[[").then_some(index));
        }
        (tokens, directives)
    }

    /// Empty past the end.
    pub(crate) fn word(&self, token: usize) -> &str {
        self.tokens.get(token).map_or("", |it| self.slice(it.bytes.clone()))
    }

    pub(crate) fn word_before(&self, token: usize) -> &str {
        self.word(token.wrapping_sub(1))
    }

    /// The tokens that are this word.
    pub(crate) fn occurrences<'a>(&'a self, word: &'a str) -> impl Iterator<Item = usize> + 'a {
        (0..self.tokens.len()).filter(move |&token| self.word(token) == word)
    }

    /// The tokens directly within a bracket. A nested pair stands as its opening one.
    pub(crate) fn inside(&self, bracket: usize) -> impl Iterator<Item = usize> {
        let end = self.tokens[bracket].last;
        let next = |&token: &usize| Some(self.tokens.get(token)?.last + 1);
        std::iter::successors(Some(bracket + 1), next).take_while(move |&token| token < end)
    }

    /// The brackets around a token, the innermost first.
    pub(crate) fn around(&self, token: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.tokens[token].parent, |&it| self.tokens[it].parent)
    }

    pub(crate) fn start(&self, token: usize) -> usize {
        self.tokens[token].bytes.start
    }

    pub(crate) fn end(&self, token: usize) -> usize {
        self.tokens[token].bytes.end
    }

    /// The first token from `byte` on.
    pub(crate) fn token_at(&self, byte: usize) -> usize {
        self.tokens.partition_point(|token| token.bytes.start < byte)
    }

    pub(crate) fn nodes<'a>(&'a self, kinds: &'a [&str]) -> impl Iterator<Item = Node<'a>> {
        nodes_in(self.tree.root_node(), kinds)
    }

    pub(crate) fn node_of(&self, token: usize) -> Option<Node<'_>> {
        self.tree.root_node().descendant_for_byte_range(self.start(token), self.end(token))
    }

    /// How many places the grammar could not read.
    pub(crate) fn errors(&self) -> usize {
        let damaged = descendants(self.tree.root_node(), Node::has_error);
        damaged.filter(|node| node.is_error() || node.is_missing()).count()
    }

    pub(crate) fn text(&self, node: Node<'_>) -> &str {
        self.slice(node.byte_range())
    }

    /// Empty if the node has no such child.
    pub(crate) fn field(&self, node: Node<'_>, name: &str) -> &str {
        node.child_by_field_name(name).map_or("", |child| self.text(child))
    }

    /// Empty unless it is UTF-8.
    pub(crate) fn slice(&self, bytes: Range<usize>) -> &str {
        str::from_utf8(&self.bytes[bytes]).unwrap_or_default()
    }

    pub(crate) fn line_start(&self, byte: usize) -> usize {
        let mark = if self.bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        memchr::memrchr(b'\n', &self.bytes[..byte]).map_or(mark.min(byte), |it| it + 1)
    }

    /// After the line's ending.
    pub(crate) fn line_end(&self, byte: usize) -> usize {
        memchr::memchr(b'\n', &self.bytes[byte..]).map_or(self.bytes.len(), |it| byte + it + 1)
    }

    pub(crate) fn starts_line(&self, byte: usize) -> bool {
        self.bytes[self.line_start(byte)..byte].trim_ascii().is_empty()
    }

    /// Whether nothing but a whole comment follows on its line.
    pub(crate) fn ends_line(&self, byte: usize) -> bool {
        let rest = self.bytes[byte..self.line_end(byte)].trim_ascii();
        let is_comment =
            rest.starts_with(b"/*") && rest.ends_with(b"*/") || rest.starts_with(b"//");
        let next = self.tokens.get(self.token_at(byte));
        (rest.is_empty() || is_comment)
            && next.is_none_or(|it| it.bytes.start >= self.line_end(byte))
    }

    pub(crate) fn indent(&self, byte: usize) -> &str {
        let line = &self.bytes[self.line_start(byte)..byte];
        let length = line.iter().take_while(|it| b" \t".contains(it)).count();
        str::from_utf8(&line[..length]).unwrap_or_default()
    }

    /// The ending of the line that has `byte`, or of the one before if that has none.
    pub(crate) fn newline(&self, byte: usize) -> &'static str {
        let end = memchr::memrchr(b'\n', &self.bytes[..self.line_end(byte)]).unwrap_or(0);
        if self.bytes[..end].ends_with(b"\r") { "\r\n" } else { "\n" }
    }

    /// Where the comment starts that stands directly above the line of `byte`, or else that line.
    pub(crate) fn above_comments(&self, byte: usize) -> usize {
        let mut start = self.line_start(byte);
        while let Some(last) = self.bytes[..start].trim_ascii_end().len().checked_sub(1)
            && self.line_end(last) == start
            && let Some(node) = self.tree.root_node().descendant_for_byte_range(last, last + 1)
            && let Some(comment) = ancestors(node).filter(|it| it.kind().contains("comment")).last()
            && self.starts_line(comment.start_byte())
        {
            start = self.line_start(comment.start_byte());
        }
        start
    }

    pub(crate) fn changed(&self, what: &str) -> Error {
        anyhow!(
            "{} has changed since the profile, in {what}: build it and profile again",
            self.path.display()
        )
    }
}

pub(crate) fn nodes_in<'a>(node: Node<'a>, kinds: &'a [&str]) -> impl Iterator<Item = Node<'a>> {
    descendants(node, |_| true).filter(|node| kinds.contains(&node.kind()))
}

pub(crate) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    let all: Vec<_> = node.named_children(&mut node.walk()).collect();
    all.into_iter().filter(|child| !child.kind().contains("comment")).collect()
}

/// It comes first itself.
pub(crate) fn ancestors(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    std::iter::successors(Some(node), Node::parent)
}

/// In the order of the text, without recursion.
fn descendants<'a>(
    root: Node<'a>,
    enters: impl Fn(&Node<'a>) -> bool,
) -> impl Iterator<Item = Node<'a>> {
    let mut cursor = root.walk();
    std::iter::successors(Some(root), move |node| {
        if !(enters(node) && cursor.goto_first_child()) {
            while !cursor.goto_next_sibling() {
                cursor.goto_parent().then_some(())?;
            }
        }
        Some(cursor.node())
    })
}

pub(crate) fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

/// The identifiers in some text.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

/// The size of a number whose type's name tells it, as `uint32_t`, `i64` and `float32` do.
pub(crate) fn size_by_name(type_name: &str) -> Option<u64> {
    let name = type_name.strip_suffix("_t").unwrap_or(type_name);
    let bits =
        ["uint", "int", "float", "u", "i", "f"].iter().find_map(|it| name.strip_prefix(it))?;
    bits.parse::<u64>().ok().filter(|bits| [8, 16, 32, 64, 128].contains(bits)).map(|bits| bits / 8)
}
