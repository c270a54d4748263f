//! Writes an expression step by step, leaving out what only a library's author would know.

use fsprof_profile::{Declaration, Expression, Language, Library};

use crate::type_source::ELEMENTS;
use crate::types::Type;
use crate::types::field_path::{FieldPath, PathStep, Selector};
use crate::types::library::{LibraryRole, captured_name, tuple_position};

/// What a method, or gcc's body of a lambda, calls its own object.
const SELVES: [&str; 3] = ["this", "self", "__closure"];

#[derive(Clone, Debug)]
pub(crate) struct Spelling {
    /// Written as C would, until it is finished.
    so_far: Expression,
    /// Of the last variable or field in the text.
    declaration: Option<Declaration>,
    root: String,
    /// Whether it starts at a variable of the user's.
    pub is_own: bool,
    /// How many pointers it follows that the text shows.
    pub pointers: usize,
    needs_arrow: bool,
    /// The dependency whose type it is inside. That type's arrays are not the user's to index.
    dependency: Option<Library>,
}

impl Spelling {
    pub(crate) fn variable(
        name: &str,
        declaration: Option<Declaration>,
        language: Language,
        is_own: bool,
    ) -> Self {
        // Go marks a variable that has moved to the heap.
        let name = name.trim_start_matches('&');
        let is_written =
            name.starts_with(|it: char| it.is_alphabetic() || it == '_') && !name.starts_with("__");
        let (object, text) = (name.to_owned(), name.to_owned());
        Self {
            so_far: Expression {
                object,
                text,
                language,
                declaration: declaration.clone(),
                ..Expression::default()
            },
            declaration,
            root: name.to_owned(),
            is_own: is_own && is_written,
            pointers: 0,
            needs_arrow: false,
            dependency: None,
        }
    }

    pub(crate) fn starts_at_self(&self) -> bool {
        SELVES.contains(&self.root.as_str())
    }

    /// Goes into an object, which `is_in_row` if it is one of several that lie side by side.
    pub(crate) fn descend(&mut self, path: &FieldPath, is_in_row: bool) {
        // An `Arc<str>` is described as if its content had no size.
        let is_counted =
            path.steps.first().is_some_and(|it| it.from.ty.role == LibraryRole::Counted);
        if is_in_row && !is_counted {
            self.index(None);
        }
        for step in &path.steps {
            match step.selector {
                Selector::Element(_) => self.index(step.index()),
                Selector::Field(_) => self.field(step),
            }
        }
    }

    /// Goes to what the pointer that it has reached leads to.
    pub(crate) fn follow(&mut self, pointer: &Type) {
        let is_c = matches!(self.so_far.language, Language::C | Language::Cpp);
        self.needs_arrow |= is_c && !pointer.name.ends_with('&');
        // A Go channel or map is a pointer that the language hides.
        if ["chan ", "chan<- ", "<-chan ", "map["].iter().any(|it| pointer.name.starts_with(it)) {
            self.so_far.library_type.get_or_insert_with(|| pointer.name.clone());
        }
        self.pointers += usize::from(self.so_far.object != self.so_far.text);
        self.so_far.placed_by.clone_from(&self.dependency);
        self.so_far.object.clone_from(&self.so_far.text);
        self.so_far.declaration.clone_from(&self.declaration);
    }

    pub(crate) fn finish(self) -> Expression {
        let Expression { object, text, language, .. } = &self.so_far;
        Expression {
            object: language.spell_path(object),
            text: language.spell_path(text),
            ..self.so_far
        }
    }

    pub(crate) fn index(&mut self, index: Option<i64>) {
        if self.dependency.is_none() {
            self.show(&index.map_or("[…]".into(), |index| format!("[{index}]")));
        }
    }

    fn field(&mut self, step: &PathStep) {
        let (ty, field) = (&step.from.ty, step.field());
        let declaration = field.and_then(|field| field.declaration.clone());
        let is_this = self.starts_at_self() && self.so_far.text == self.root;
        if let Some(name) = step.field_name().and_then(|it| captured_name(ty, it, is_this)) {
            *self = Self::variable(name, declaration, ty.language, ty.library.is_none());
        } else if self.is_internal(step) {
            self.so_far.library_type.get_or_insert_with(|| ty.name.clone());
            self.dependency = self
                .dependency
                .take()
                .or_else(|| ty.library.clone().filter(|it| it.name.is_some()));
            let internals = &mut self.so_far.internals;
            internals.extend(step.field_name().map(|name| format!(".{name}")));
        } else if let Some(name) = step.spoken_name() {
            let within = if self.dependency.is_some() { "[…]" } else { "" };
            let sign = if self.needs_arrow && within.is_empty() { "->" } else { "." };
            self.show(&format!("{within}{sign}{name}"));
            self.declaration =
                declaration.filter(|_| ty.library.is_none()).or(self.declaration.take());
        }
    }

    fn is_internal(&self, step: &PathStep) -> bool {
        let (ty, holder) = (&step.from.ty, self.so_far.library_type.as_deref());
        let is_slice = ty.name.starts_with("[]")
            || ty.fields().first().is_some_and(|it| it.name.as_deref() == Some(ELEMENTS));
        // Only a tuple that the user declared has elements that the user knows of.
        let in_tuple = holder.is_some_and(|it| unqualified_head(it) == "tuple");
        let is_open = in_tuple && tuple_position(ty).is_some() || ty.name.starts_with("std::pair<");
        !is_open && (is_slice || ty.library.is_some() || ty.role != LibraryRole::Plain)
    }

    fn show(&mut self, text: &str) {
        self.so_far.text.push_str(text);
        (self.so_far.library_type, self.so_far.internals) = (None, String::new());
        (self.needs_arrow, self.dependency, self.so_far.placed_by) = (false, None, None);
    }
}

/// `tuple`, of `std::tuple<int, long>`.
fn unqualified_head(type_name: &str) -> &str {
    type_name.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or(type_name)
}
