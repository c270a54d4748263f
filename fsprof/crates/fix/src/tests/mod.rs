//! Each test gives a source and a change, and gets the patched text or the reason for none.

mod c;
mod go;
mod java;
mod rust;

use std::collections::BTreeSet;
use std::fs;

use fsprof_profile::{Declaration, Language, Layout, LayoutKind, Member};
use fsprof_report::{Change, Declared, TypeChange};
use tempfile::TempDir;

use crate::checkout::Checkout;
use crate::source::words;

/// The first file is the one that is profiled and shown.
struct Project<'a> {
    language: Language,
    files: Vec<(&'a str, &'a str)>,
}

impl<'a> Project<'a> {
    fn new(language: Language, path: &'a str, text: &'a str) -> Self {
        Self { language, files: vec![(path, text)] }
    }

    fn with(mut self, path: &'a str, text: &'a str) -> Self {
        self.files.push((path, text));
        self
    }

    /// The first line that has the word.
    fn place(&self, word: &str) -> Option<Declaration> {
        let (path, text) = self.files[0];
        let line = text.lines().position(|line| words(line).any(|it| it == word))?;
        Some(Declaration { file: format!("/build/{path}"), line: u32::try_from(line + 1).ok()? })
    }

    /// Each member has eight bytes.
    fn layout(&self, name: &str, members: &str) -> Layout {
        let member = |(name, nth): (&str, u64)| Member {
            name: Some(name.into()),
            type_name: "long".into(),
            offset: 8 * nth,
            size: 8,
            declaration: self.place(name),
            ..Member::default()
        };
        Layout {
            name: name.into(),
            kind: LayoutKind::Struct,
            language: self.language,
            alignment: 8,
            members: words(members).zip(0..).map(member).collect(),
            ..Layout::default()
        }
    }

    fn own_lines(&self, name: &str, members: &str) -> TypeChange {
        let layout = self.layout(name, members);
        TypeChange { layout, has_own_lines: true, is_in_variable: true, ..TypeChange::default() }
    }

    /// The second member must be parted from the first. A move to the end would do too.
    fn parting(&self, name: &str, members: &str) -> TypeChange {
        let (whole, second) = (self.own_lines(name, members), BTreeSet::from([1]));
        let last = whole.layout.members.len() - 1;
        TypeChange {
            reorder: (last > 1).then(|| (vec![1], last)),
            line_starts: second.clone(),
            gaps: second.clone(),
            isolated: second,
            has_own_lines: false,
            ..whole
        }
    }

    fn variable(&self, name: &str) -> Declared {
        let declaration = self.place(name);
        Declared { name: name.into(), declaration, language: self.language, holder: None }
    }

    fn elements(&self, name: &str) -> Change {
        Change::Elements { array: self.variable(name), element: "long".into() }
    }

    fn change(&self, change: TypeChange) -> String {
        self.patched(&[Change::Type(change)])
    }

    fn patched(&self, changes: &[Change]) -> String {
        let dir = TempDir::new().unwrap();
        for (path, text) in &self.files {
            let path = dir.path().join(path);
            fs::create_dir_all(path.with_file_name("")).unwrap();
            fs::write(path, text).unwrap();
        }
        let checkout = Checkout::new(dir.path(), &[], &[]).unwrap();
        let diff = match crate::apply(&checkout, &Change::merged(changes.iter()), 64) {
            Ok(diff) => String::from_utf8(diff).unwrap(),
            Err(why) => return format!("declined: {why:#}"),
        };
        let (path, text) = self.files[0];
        let own = diff.split("--- a/").find(|it| it.starts_with(path)).unwrap();
        diffy::apply(text, &diffy::Patch::from_str(&format!("--- a/{own}")).unwrap()).unwrap()
    }
}

#[track_caller]
fn assert_has(patched: &str, part: &str) {
    assert!(patched.contains(part), "{part:?} is not in:\n{patched}");
}

#[track_caller]
fn assert_declined(patched: &str, reason: &str) {
    assert!(patched.starts_with("declined: "), "{patched}");
    assert_has(patched, reason);
}
