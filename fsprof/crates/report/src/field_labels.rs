//! What to call the data in one line: by its field alone, unless the line holds several objects.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::{Access, Expression, Language, Line, Variable};

use super::familiar::{self, REFERENCE_COUNT, is_reference_count};
use super::spelling::unqualified;

pub(crate) struct FieldLabels<'a> {
    line: &'a Line,
    /// An access to each typed object or variable, by where that starts.
    objects: BTreeMap<u64, &'a Access>,
}

impl<'a> FieldLabels<'a> {
    pub(crate) fn new(line: &'a Line) -> Self {
        let objects =
            line.accesses.iter().filter_map(|access| Some((line.object(access)?, access)));
        Self { line, objects: objects.collect() }
    }

    /// Each object's address, and an access to it.
    pub(crate) fn objects(&self) -> impl ExactSizeIterator<Item = (u64, &'a Access)> {
        self.objects.iter().map(|(&address, &access)| (address, access))
    }

    /// `bytes_rx`, `stats[1].bytes`, `Session#2.frames`, `db.queries->count`, `table+0x10`.
    pub(crate) fn of(&self, access: &Access) -> Option<String> {
        let (name, language) = (&access.name, language(access));
        let label = match &name.expression {
            Some(Expression { object, language, .. }) if language.is_managed() => {
                self.managed(access, object)
            }
            Some(expression) if self.is_told_by(access, expression) => {
                self.reached(access, expression)
            }
            _ if is_reference_count(access) => {
                format!("{} {REFERENCE_COUNT}", self.object(access)?)
            }
            _ => self.typed(access)?,
        };
        Some(familiar::path(&label, language))
    }

    /// For a runtime's object that is known as `object`. The same local variable of two threads
    /// can hold different ones.
    fn managed(&self, access: &Access, object: &str) -> String {
        let is_alike =
            |it: &Access| it.name.expression.as_ref().is_some_and(|it| it.object == object);
        let alike: Vec<_> = self.objects().filter(|(_, it)| is_alike(it)).map(|it| it.0).collect();
        let place = alike.iter().position(|&start| Some(start) == self.line.object(access));
        let number = place.filter(|_| alike.len() > 1).map(|place| format!("#{}", place + 1));
        let object = format!("{object}{}", number.unwrap_or_default());
        match access.name.folded_field.as_deref() {
            Some(index) if index.starts_with('[') => format!("{object}{index}"),
            Some(REFERENCE_COUNT) => format!("{REFERENCE_COUNT} of {object}"),
            Some(field) if access.name.role.is_some() => format!("{field} of {object}"),
            Some(field) => format!("{object}.{field}"),
            None => object,
        }
    }

    /// Whether the expression tells more than the field alone, or than numbered objects.
    fn is_told_by(&self, access: &Access, expression: &Expression) -> bool {
        let object = |it: &'a Access| it.name.expression.as_ref().map(|it| &it.object);
        let namesakes = self.objects().filter(|(_, it)| object(it) == Some(&expression.object));
        // One that ends at a pointer of no known type names the object alone.
        let is_bare = expression.text == expression.object && expression.library_type.is_none();
        let has_own_field =
            leads_into_field(access, expression) || is_bare && access.name.folded_field.is_some();
        let is_adrift = access.name.object.is_none() && access.name.array.is_some();
        !has_own_field || is_adrift || self.objects.len() > 1 && namesakes.count() == 1
    }

    fn reached(&self, access: &Access, expression: &Expression) -> String {
        let Expression { text, .. } = expression;
        let is_alike = |it: &Access| {
            it.name.type_name == access.name.type_name
                && it.name.expression.as_ref().is_some_and(|it| it.text == *text)
        };
        let alike: Vec<_> = self.objects().filter(|(_, it)| is_alike(it)).map(|it| it.0).collect();
        // The numbers in one array need no telling apart.
        let is_number = expression.library_type.is_none() && text.contains('…');
        let place = alike.iter().position(|&start| Some(start) == self.line.object(access));
        let text = match place {
            Some(place) if alike.len() > 1 && !is_number => format!("{text}#{}", place + 1),
            _ => text.clone(),
        };
        match &access.name.folded_field {
            _ if is_reference_count(access) => format!("{text} {REFERENCE_COUNT}"),
            Some(field) if !leads_into_field(access, expression) => format!("{text} ({field})"),
            _ => text,
        }
    }

    fn typed(&self, access: &Access) -> Option<String> {
        let (name, language) = (&access.name, language(access));
        let field = name.folded_field.as_deref().map(|field| language.spell_path(field));
        let (field, dot) = (field.as_deref(), language.spell_path("."));
        let is_element = field.is_some_and(|it| it.starts_with('[')) && name.array.is_none();
        if self.objects.len() == 1 && name.index.is_none() && field.is_some() && !is_element {
            return field.map(Into::into);
        }
        let object = self.object(access)?;
        Some(match (field, &name.variable) {
            (Some(field), _) if field.starts_with('[') => {
                format!("{}{field}", object.trim_end_matches("[]"))
            }
            (Some(field), _) => format!("{object}{dot}{field}"),
            (None, Some(variable)) if name.type_name.is_none() && !is_whole(access, variable) => {
                format!("{object}+{:#x}", variable.offset)
            }
            (None, _) => object,
        })
    }

    /// A variable's name, or else a type's, numbered if the line holds several of that name.
    pub(crate) fn object(&self, access: &Access) -> Option<String> {
        if let Some(symbol) = access.symbol() {
            let alike = || self.objects().filter(|(_, it)| it.symbol().as_ref() == Some(&symbol));
            let starts: BTreeSet<_> = alike().map(|(_, it)| self.line.variable(it)).collect();
            return Some(match starts.iter().position(|&it| it == self.line.variable(access)) {
                Some(place) if starts.len() > 1 => format!("{symbol}#{}", place + 1),
                _ => symbol,
            });
        }
        let type_name = &familiar::type_name(access.name.type_name.as_deref()?);
        let is_bare = access.name.folded_field.is_some()
            && !is_reference_count(access)
            && !type_name.starts_with("chan ");
        let type_name = if type_name.starts_with("node of ") { "node" } else { type_name };
        let is_bare = is_bare && !type_name.ends_with("[]") && type_name != "card table";
        let bare = if is_bare { unqualified(type_name) } else { type_name };
        let alike =
            || self.objects().filter(|(_, other)| other.name.type_name == access.name.type_name);
        let place = alike().position(|(start, _)| Some(start) == self.line.object(access));
        Some(match place {
            Some(place) if alike().count() > 1 => format!("{bare}#{}", place + 1),
            _ => bare.into(),
        })
    }
}

fn language(access: &Access) -> Language {
    let of_variable = access.name.variable.as_ref().map(|it| it.language);
    of_variable.or(access.name.expression.as_ref().map(|it| it.language)).unwrap_or_default()
}

/// Whether the expression leads into the access's field, which is then one of the user's own.
fn leads_into_field(access: &Access, expression: &Expression) -> bool {
    let words = |path: &'_ str| -> Vec<String> {
        path.split(|it: char| !it.is_alphanumeric() && it != '_').map(Into::into).collect()
    };
    let within = expression.text.strip_prefix(&expression.object).map(words).unwrap_or_default();
    let field = access.name.folded_field.as_deref().map(words).unwrap_or_default();
    field.first().is_some_and(|first| within.contains(first))
}

fn is_whole(access: &Access, variable: &Variable) -> bool {
    variable.offset == 0 && variable.size <= access.size.map_or(8, u64::from)
}
