//! What to call the data in one line: by its field alone, unless the line holds several objects.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::{Access, Line, Variable};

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

    /// `bytes_rx`, `stats[1].bytes`, `Session#2.frames`, `table+0x10`.
    pub(crate) fn of(&self, access: &Access) -> Option<String> {
        let name = &access.name;
        let field = name.folded_field.as_deref();
        if self.objects.len() == 1 && name.index.is_none() && field.is_some() {
            return field.map(Into::into);
        }
        let object = self.object(access)?;
        Some(match (field, &name.variable) {
            (Some(field), _) if field.starts_with('[') => format!("{object}{field}"),
            (Some(field), _) => format!("{object}.{field}"),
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
        let type_name = access.name.type_name.as_deref()?;
        let bare =
            if access.name.folded_field.is_some() { unqualified(type_name) } else { type_name };
        let alike =
            || self.objects().filter(|(_, other)| other.name.type_name == access.name.type_name);
        let place = alike().position(|(start, _)| Some(start) == self.line.object(access));
        Some(match place {
            Some(place) if alike().count() > 1 => format!("{bare}#{}", place + 1),
            _ => bare.into(),
        })
    }
}

fn is_whole(access: &Access, variable: &Variable) -> bool {
    variable.offset == 0 && variable.size <= access.size.map_or(8, u64::from)
}
