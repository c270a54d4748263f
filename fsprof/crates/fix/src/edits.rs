//! Changes of text, in the style of the lines around them, and the diff that they make.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use diffy::PatchFormatter;
use fsprof_profile::Language;

use crate::checkout::Checkout;
use crate::source::Source;

#[derive(Clone, Default)]
pub(crate) struct Edits {
    files: BTreeMap<PathBuf, FileEdits>,
}

#[derive(Clone)]
struct FileEdits {
    source: Rc<Source>,
    /// Those at one place keep their order.
    edits: Vec<(Range<usize>, Vec<u8>)>,
    /// What has been added that a file needs only once.
    added: BTreeSet<String>,
}

impl Edits {
    pub(crate) fn replace(
        &mut self,
        source: &Rc<Source>,
        bytes: Range<usize>,
        text: impl Into<Vec<u8>>,
    ) {
        let (edits, edit) = (&mut self.file(source).edits, (bytes, text.into()));
        if !edits.contains(&edit) {
            edits.push(edit);
        }
    }

    pub(crate) fn insert(&mut self, source: &Rc<Source>, byte: usize, text: impl Into<Vec<u8>>) {
        self.replace(source, byte..byte, text);
    }

    pub(crate) fn wrap(
        &mut self,
        source: &Rc<Source>,
        bytes: Range<usize>,
        before: &str,
        after: &str,
    ) {
        self.insert(source, bytes.start, before);
        self.insert(source, bytes.end, after);
    }

    /// Tells whether this is the first time that the file is asked for `what`.
    pub(crate) fn is_first(&mut self, source: &Rc<Source>, what: &str) -> bool {
        self.file(source).added.insert(what.into())
    }

    /// Explains what starts at `byte`, unless the file has that comment by now.
    pub(crate) fn comment(&mut self, source: &Rc<Source>, byte: usize, text: &str) {
        let comment = self.comment_once(source, byte, text);
        self.lines_at(source, byte, source.line_start(byte), comment.as_slice());
    }

    /// Adds declarations before the one at `byte`, and before the comment that belongs to that.
    pub(crate) fn declare_before(
        &mut self,
        source: &Rc<Source>,
        byte: usize,
        why: &str,
        lines: &[String],
    ) {
        let lines = [self.comment_once(source, byte, why).as_slice(), lines].concat();
        self.lines_at(source, byte, source.above_comments(byte), &lines);
    }

    /// Adds declarations after the one that has `bytes`.
    pub(crate) fn declare_after(
        &mut self,
        source: &Rc<Source>,
        bytes: Range<usize>,
        why: &str,
        lines: &[String],
    ) {
        let (indent, newline) = (source.indent(bytes.start), source.newline(bytes.end));
        if source.ends_line(bytes.end) {
            let comment = self.is_first(source, why).then(|| own_line_comment(source, why));
            let text = comment.iter().chain(lines).flat_map(|line| [indent, line, newline]);
            self.insert(source, source.line_end(bytes.end), text.collect::<String>());
        } else {
            let comment = self.is_first(source, why).then(|| format!("/* {why} */ "));
            let separator = if source.language == Language::Go { "; " } else { " " };
            self.insert(
                source,
                bytes.end,
                format!("{separator}{}{}", comment.unwrap_or_default(), lines.join(separator)),
            );
        }
    }

    /// Ends a declaration of several names at the comma that has `bytes`, adds others, and starts
    /// it again. `around` is what must end the first part, and what must start the second.
    pub(crate) fn declare_between(
        &mut self,
        source: &Rc<Source>,
        bytes: Range<usize>,
        [end, start]: [&str; 2],
        why: &str,
        lines: &[String],
    ) {
        let break_line = format!("{}{}", source.newline(bytes.start), source.indent(bytes.start));
        let comment = self.is_first(source, why).then(|| own_line_comment(source, why));
        let all = [&[end.into()], comment.as_slice(), lines, &[start.into()]].concat();
        self.replace(source, bytes, all.join(&break_line));
    }

    /// Moves whole lines to the line that starts at `to`.
    pub(crate) fn move_lines(
        &mut self,
        source: &Rc<Source>,
        lines: &[Range<usize>],
        to: usize,
        why: &str,
    ) {
        let Some(first) = lines.first() else { return };
        let (indent, newline) =
            (source.indent(source.start(source.token_at(first.start))), source.newline(to));
        let mut text = format!("{indent}{}{newline}", own_line_comment(source, why)).into_bytes();
        for bytes in lines {
            text.extend(&source.bytes[bytes.clone()]);
            self.replace(source, bytes.clone(), "");
        }
        self.insert(source, to, text);
    }

    pub(crate) fn diff(&self, checkout: &Checkout) -> Result<Vec<u8>> {
        let mut diff = Vec::new();
        for FileEdits { source, edits, .. } in self.files.values() {
            checkout.check_editable(source)?;
            let path = source.path.to_str().context("the name of its file is not UTF-8")?;
            let patched = patched(&source.bytes, edits.clone())?;
            // Macros, and bit fields without names, are too much for the grammars of C and C++.
            let is_c = matches!(source.language, Language::C | Language::Cpp);
            let parsed = || Source::parse(source.path.clone(), source.language, patched[..].into());
            ensure!(
                is_c || parsed().is_some_and(|it| it.errors() <= source.errors()),
                "{path} would no longer parse"
            );
            let [old, new] = ["a", "b"].map(|side| header_name(&format!("{side}/{path}")));
            diff.extend(format!("--- {old}\n+++ {new}\n").bytes());
            let (mut hunks, formatter) =
                (Vec::new(), PatchFormatter::new().suppress_blank_empty(false));
            formatter.write_patch_into(
                &diffy::create_patch_bytes(&source.bytes, &patched),
                &mut hunks,
            )?;
            diff.extend(hunks.split_inclusive(|&byte| byte == b'\n').skip(2).flatten());
        }
        Ok(diff)
    }

    fn comment_once(&mut self, source: &Rc<Source>, byte: usize, text: &str) -> Option<String> {
        let comment = if source.starts_line(byte) {
            own_line_comment(source, text)
        } else {
            format!("/* {text} */")
        };
        self.is_first(source, text).then_some(comment)
    }

    /// At `line` if `byte` starts its line, and else in front of `byte` itself.
    fn lines_at(&mut self, source: &Rc<Source>, byte: usize, line: usize, lines: &[String]) {
        if source.starts_line(byte) {
            let text = lines.iter().flat_map(|it| [source.indent(byte), it, source.newline(byte)]);
            self.insert(source, line, text.collect::<String>());
        } else {
            let ends = |line: &str| {
                if source.language == Language::Go && !line.ends_with('/') { "; " } else { " " }
            };
            self.insert(
                source,
                byte,
                lines.iter().flat_map(|it| [it, ends(it)]).collect::<String>(),
            );
        }
    }

    fn file(&mut self, source: &Rc<Source>) -> &mut FileEdits {
        let new =
            || FileEdits { source: source.clone(), edits: Vec::new(), added: BTreeSet::new() };
        self.files.entry(source.path.clone()).or_insert_with(new)
    }
}

/// As git writes it. `patch` needs the tab to tell where a name with spaces ends.
fn header_name(path: &str) -> String {
    if path.contains(|it: char| it.is_control() || "\"\\".contains(it)) {
        let escaped = |byte: u8| match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
            _ => char::from(byte).into(),
        };
        format!("\"{}\"", path.bytes().map(escaped).collect::<String>())
    } else if path.contains(' ') {
        format!("{path}\t")
    } else {
        path.into()
    }
}

/// Some C files keep to the older kind of comment.
fn own_line_comment(source: &Source, text: &str) -> String {
    let is_c = matches!(source.language, Language::C | Language::Cpp);
    let mut comments =
        source.nodes(&["comment"]).map(|it| source.bytes[it.byte_range()].starts_with(b"//"));
    let is_old =
        is_c && comments.next().is_some_and(|first| !first) && !comments.any(|is_new| is_new);
    if is_old { format!("/* {text} */") } else { format!("// {text}") }
}

fn patched(original: &[u8], mut edits: Vec<(Range<usize>, Vec<u8>)>) -> Result<Vec<u8>> {
    edits.sort_by_key(|(bytes, _)| (bytes.start, bytes.end));
    let (mut patched, mut copied) = (Vec::new(), 0);
    for (bytes, text) in edits {
        patched.extend(
            original
                .get(copied..bytes.start)
                .context("its change overlaps that of another finding")?,
        );
        patched.extend(text);
        copied = bytes.end;
    }
    patched.extend(&original[copied..]);
    Ok(patched)
}
