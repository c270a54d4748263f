//! What can be parted in the lines of a problem, by their names, and the layouts that do so.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::{Access, Fix, Line, Profile, without_indexes};

const RUNTIMES: [&str; 6] = ["libc.", "libc-", "libpthread", "ld-musl", "libstdc++", "libgomp"];

/// A field of any object of one type. Without a name, all that one instruction reaches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum FieldKey<'a> {
    Named {
        type_name: &'a str,
        path: String,
    },
    Code(usize),
    /// All that a runtime's library reaches in an object is its own type, such as a mutex.
    Runtime(usize),
}

/// Bytes that no layout parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Atom {
    /// The outermost object, and the innermost element. Both are numbered within the line.
    pub(crate) object: usize,
    pub element: usize,
    /// Numbered within the problem.
    pub field: usize,
}

/// The atom of each byte of each line.
pub(crate) struct Atoms {
    pub lines: Vec<Vec<Atom>>,
    pub(crate) fields: usize,
    /// Whether nothing says that the elements are separate variables or allocations.
    pub(crate) may_be_array: bool,
}

/// A candidate for the fix.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub(crate) fix: Fix,
    /// The group of each field.
    pub groups: Vec<usize>,
    /// Whether the elements of an array within an object are parted too.
    pub(crate) parts_elements: bool,
}

impl Candidate {
    /// Equal for atoms that stay in one line.
    fn place(&self, atom: Atom) -> (usize, usize) {
        match (self.fix, self.groups[atom.field]) {
            (Fix::MoveOut, 0) => (0, usize::MAX),
            (_, group) if self.parts_elements => (group, atom.element),
            (_, group) => (group, atom.object),
        }
    }

    /// The new line of each of these bytes.
    pub(crate) fn parts(&self, bytes: &[Atom]) -> Vec<u16> {
        let mut places = Vec::new();
        let part = |&atom| number(&mut places, self.place(atom)).try_into().unwrap_or(0);
        bytes.iter().map(part).collect()
    }

    /// What the advice goes by. A field has the same part in every line.
    pub(crate) fn part(&self, atom: Atom) -> u16 {
        let by_field = matches!(self.fix, Fix::PartFields | Fix::MoveOut);
        (if by_field { self.groups[atom.field] } else { atom.element }).try_into().unwrap_or(0)
    }
}

impl Atoms {
    pub(crate) fn new(profile: &Profile, lines: &[&Line]) -> Self {
        let mut fields = BTreeMap::new();
        let atoms = lines.iter().map(|line| atoms(profile, line, &mut fields)).collect();
        let names = || lines.iter().flat_map(|line| &line.accesses).map(|access| &access.name);
        let may_be_array = names().all(|name| name.variable.is_none() && name.field.is_none())
            || names().any(|it| it.array.is_some() || it.field.iter().any(|it| it.contains('[')));
        Self { lines: atoms, fields: fields.len().max(1), may_be_array }
    }
}

fn atoms<'a>(
    profile: &Profile,
    line: &'a Line,
    fields: &mut BTreeMap<FieldKey<'a>, usize>,
) -> Vec<Atom> {
    let mut bytes = vec![None; profile.run.line_size.into()];
    let (mut objects, mut elements) = (Vec::new(), Vec::new());
    let mut accesses: Vec<_> = line.accesses.iter().collect();
    // A wide access, such as a copy, spans the fields that narrower ones tell apart.
    accesses
        .sort_by_key(|it| (place_in_type(it).is_none(), it.bytes().len() > 8, it.offset, it.size));
    let (mut repeats, mut sites) = (0, BTreeSet::new());
    for access in accesses {
        let Some(own) = bytes.get_mut(access.bytes()) else { continue };
        if own.iter().all(Option::is_some) {
            sites.insert(access.site);
            continue;
        }
        let variable = line.variable(access);
        let (object, element, field) = if let Some((type_name, offset)) = place_in_type(access) {
            let path = partable_path(profile, access);
            let start = line.position(access).wrapping_sub(offset);
            let indexes = path.rfind(']').map_or("", |last| &path[..=last]);
            let field = FieldKey::Named { type_name, path: without_indexes(path) };
            (line.object(access), (Some(start), indexes, 0), field)
        } else {
            // An instruction that comes again further on has reached the next object.
            if !sites.insert(access.site) {
                (repeats, sites) = (repeats + 1, BTreeSet::from([access.site]));
            }
            (variable, (variable, "", repeats + 1), unnamed(profile, access))
        };
        let next = fields.len();
        let atom = Atom {
            object: number(&mut objects, object),
            element: number(&mut elements, element),
            field: *fields.entry(field).or_insert(next),
        };
        for byte in own {
            *byte = byte.or(Some(atom));
        }
    }
    // Nothing was seen to use the others, so they may as well go with a neighbour.
    let mut last = bytes.iter().flatten().next().copied().unwrap_or_default();
    let fill = |byte: Option<Atom>| {
        last = byte.unwrap_or(last);
        last
    };
    bytes.into_iter().map(fill).collect()
}

/// A runtime's own objects and headers have names for their parts, but nothing can move those.
fn partable_path<'a>(profile: &Profile, access: &'a Access) -> &'a str {
    let path = access.name.folded_field.as_deref().unwrap_or_default();
    let is_sealed = access.name.layout.is_some_and(|it| profile.layouts[it].wrapper);
    let is_managed = profile.managed_language(access).is_some();
    if is_managed && (is_sealed || path.starts_with('(')) { "" } else { path }
}

fn place_in_type(access: &Access) -> Option<(&str, u64)> {
    let name = &access.name;
    name.type_name.as_deref().zip(name.type_offset.or(name.first_offset))
}

fn unnamed<'a>(profile: &Profile, access: &Access) -> FieldKey<'a> {
    let has_locks = |&module: &usize| {
        let name = profile.modules[module].path.rsplit('/').next().unwrap_or_default();
        RUNTIMES.iter().any(|runtime| name.starts_with(runtime))
    };
    let runtime = profile.sites[access.site].module.filter(has_locks);
    runtime.map_or(FieldKey::Code(access.site), FieldKey::Runtime)
}

fn number<T: PartialEq>(known: &mut Vec<T>, item: T) -> usize {
    known.iter().position(|it| *it == item).unwrap_or_else(|| {
        known.push(item);
        known.len() - 1
    })
}
