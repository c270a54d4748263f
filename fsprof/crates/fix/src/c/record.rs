//! Finds a struct in its file, by the lines that the profile gives for its members.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use fsprof_profile::{Layout, Member};
use fsprof_report::TypeChange;

use super::statement::{Statement, type_keyword};
use crate::checkout::Checkout;
use crate::source::{Source, is_name, size_by_name};

pub(super) struct Record {
    pub(super) source: Rc<Source>,
    /// `struct` or `class`.
    pub(super) keyword: usize,
    /// Its opening brace.
    pub(super) body: usize,
    pub(super) whole: Statement,
    /// By member: its declaration, or why it has none.
    members: Vec<Result<Statement, String>>,
}

impl Record {
    pub(super) fn find(checkout: &Checkout, layout: &Layout) -> Result<Self> {
        let name = &layout.name;
        let place = layout.members.iter().find_map(|it| it.declaration.as_ref());
        let place = layout
            .declaration
            .as_ref()
            .or(place)
            .with_context(|| format!("the profile has no declaration of {name}"))?;
        let source = checkout.locate(&place.file)?;
        let declaration = |member: &Member| match (&member.name, &member.declaration) {
            (Some(name), Some(at)) if at.file == place.file => {
                Some(Statement::declaring(&source, name, at.line))
            }
            _ => None,
        };
        let mut members = Vec::new();
        for found in layout.members.iter().map(declaration) {
            members.push(match found {
                Some(Ok(statement)) => Ok(statement),
                Some(Err(why)) if why.to_string().starts_with("a macro") => Err(why.to_string()),
                Some(Err(changed)) => return Err(changed),
                None => Err(format!("a part of {name} has no declaration of its own")),
            });
        }
        let mut statements = members.iter().flatten();
        let Some(first) = statements.next() else {
            anyhow::bail!(
                "{}",
                members
                    .pop()
                    .and_then(Result::err)
                    .unwrap_or_else(|| format!("{name} has no fields"))
            );
        };
        let body = source.tokens[first.first]
            .parent
            .filter(|&it| statements.all(|other| source.tokens[other.first].parent == Some(it)));
        let found = body.and_then(|body| Some((body, type_keyword(&source, body)?)));
        let (body, keyword) = found.ok_or_else(|| source.changed(name))?;
        let whole = Statement::around(&source, keyword);
        let record = Self { source, keyword, body, whole, members };
        record.check(layout)?;
        Ok(record)
    }

    pub(super) fn statement(&self, member: usize) -> Result<Statement> {
        self.members[member].clone().map_err(anyhow::Error::msg)
    }

    pub(super) fn has_directives(&self) -> bool {
        let body =
            self.source.start(self.body)..self.source.end(self.source.tokens[self.body].last);
        self.source.directives.iter().any(|it| body.contains(&it.start))
    }

    /// Every statement in its body.
    pub(super) fn statements(&self) -> impl Iterator<Item = Statement> {
        let ends = self.source.inside(self.body).filter(|&it| self.source.word(it) == ";");
        ends.map(|end| Statement::around(&self.source, end))
    }

    /// The lines of the members that move, and the start of the line that they go to. `None` unless
    /// each has lines of its own. The first member stays, since a pointer to it may stand for the
    /// whole.
    pub(super) fn lines_to_move(&self, change: &TypeChange) -> Option<(Vec<Range<usize>>, usize)> {
        let (source, (members, after)) = (&self.source, change.reorder.as_ref()?);
        let end_of = |it: Statement| {
            source.ends_line(source.end(it.last)).then(|| source.line_end(source.end(it.last)))
        };
        let lines = |&member: &usize| {
            let statement = self
                .statement(member)
                .ok()
                .filter(|it| it.commas(source).is_empty() && !it.has(source, "{"))?;
            let start = Some(source.start(statement.first))
                .filter(|&it| member > 0 && source.starts_line(it))?;
            Some(source.above_comments(start)..end_of(statement)?)
        };
        let anchor =
            self.statement(*after).ok().filter(|it| it.declarator_end(source) + 1 == it.last)?;
        (!self.has_directives()).then_some(())?;
        members.iter().map(lines).collect::<Option<_>>().zip(end_of(anchor))
    }

    /// Fails if the source has other fields than the profile, as far as text can tell.
    fn check(&self, layout: &Layout) -> Result<()> {
        let source = &self.source;
        for (member, statement) in layout.members.iter().zip(&self.members) {
            let Ok(statement) = statement else { continue };
            let size = member.array.map_or(member.size, |array| array.stride);
            let written =
                size_by_name(source.word_before(statement.name)).filter(|_| member.bits.is_none());
            let is_list = source.word(statement.name + 1) == "["
                && source.word(statement.name + 3) == "]"
                && source.word(statement.name + 4) != "[";
            let length =
                source.word(statement.name + 2).parse::<u64>().ok().filter(|&it| is_list && it > 0);
            let is_same = written.is_none_or(|it| it == size)
                && length
                    .zip(member.array.and_then(|it| it.length))
                    .is_none_or(|(ours, theirs)| theirs % ours == 0);
            ensure!(
                is_same,
                source.changed(&format!("the type of {}", source.word(statement.name)))
            );
        }
        let known: Vec<_> = self.members.iter().flatten().collect();
        let is_field = |it: &Statement| {
            let others = [
                "(", "{", "static", "using", "typedef", "friend", "enum", "template", ":", "class",
            ];
            it.last > it.first + 1
                && !others.iter().any(|word| it.has(source, word))
                && it
                    .outer_tokens(source)
                    .filter(|&it| is_name(source.word(it)) && source.word(it) != "struct")
                    .count()
                    > 1
        };
        let is_new = |it: &Statement| {
            known.iter().filter(|known| known.last == it.last).count() <= it.commas(source).len()
        };
        let has_new_field =
            !self.has_directives() && self.statements().any(|it| is_field(&it) && is_new(&it));
        let is_in_order = known.is_sorted_by_key(|it| it.name);
        ensure!(
            is_in_order && !has_new_field,
            source.changed(&format!("the fields of {}", layout.name))
        );
        Ok(())
    }
}
