//! Objects and their classes, in the same terms for every runtime.

use std::rc::Rc;

use fsprof_profile::{Array, Language, Layout, LayoutKind, Library, Member, RuntimeRole};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Class {
    pub(crate) layout: Layout,
    /// By the offset of their member.
    pub(crate) roles: Vec<(u64, RuntimeRole)>,
    /// Its own name, and those of the classes that it extends.
    pub(crate) ancestry: Vec<String>,
    pub(crate) stability: Stability,
}

/// How far one look at a value of a class can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Stability {
    /// It stays where it is for as long as it lives.
    #[default]
    Ordinary,
    /// A collector moves it. Allocation is so regular that one place often gets a value of the
    /// same class again, with others in between.
    Movable,
    /// It never moves, and its place is hardly ever reused.
    Permanent,
    /// The class word alone does not tell its fields, as with Java's `Class` and its statics.
    Vague,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Object {
    pub(crate) start: u64,
    pub(crate) class: Rc<Class>,
    /// What the program calls it.
    pub(crate) name: Option<Rc<str>>,
}

impl Class {
    pub(crate) fn new(language: Language, name: impl Into<String>, size: u64) -> Self {
        let (name, kind) = (name.into(), LayoutKind::Struct);
        let layout = Layout { name, kind, language, size, alignment: 8, ..Layout::default() };
        Self { layout, ..Self::default() }
    }

    /// For one whose fields the program cannot move.
    pub(crate) fn sealed(mut self) -> Self {
        self.layout.wrapper = true;
        self
    }

    pub(crate) fn of_library(mut self, is_library: bool) -> Self {
        self.layout.library = is_library.then(Library::default);
        self
    }

    /// Does nothing if another member starts there.
    pub(crate) fn add(&mut self, name: &str, type_name: &str, offset: u64, size: u64) {
        self.insert(Member {
            name: Some(name.into()),
            type_name: type_name.into(),
            offset,
            size,
            alignment: size.clamp(1, 8),
            ..Member::default()
        });
    }

    pub(crate) fn insert(&mut self, member: Member) {
        let members = &mut self.layout.members;
        if let Err(place) = members.binary_search_by_key(&member.offset, |it| it.offset) {
            members.insert(place, member);
        }
    }

    /// They run on to the end of each object.
    pub(crate) fn add_elements(&mut self, type_name: &str, offset: u64, stride: u64) {
        self.insert(Member {
            name: Some("[]".into()),
            type_name: type_name.into(),
            offset,
            alignment: stride.clamp(1, 8),
            array: Some(Array { stride: stride.max(1), length: None }),
            ..Member::default()
        });
    }

    pub(crate) fn elements(&self) -> Option<&Member> {
        self.layout.members.last().filter(|it| it.array.is_some())
    }

    pub(crate) fn member_at(&self, offset: u64) -> Option<&Member> {
        let members = &self.layout.members;
        let member = members[..members.partition_point(|it| it.offset <= offset)].last()?;
        (member.array.is_some() || offset - member.offset < member.size).then_some(member)
    }

    pub(crate) fn role_at(&self, offset: u64) -> Option<RuntimeRole> {
        let member = self.member_at(offset)?;
        Some(self.roles.iter().find(|it| it.0 == member.offset)?.1)
    }
}

impl Object {
    pub(crate) fn new(start: u64, class: Rc<Class>) -> Self {
        Self { start, class, name: None }
    }
}
