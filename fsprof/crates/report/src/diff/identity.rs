//! What some lines are about, in terms that survive a rebuild and a new address-space layout.

use std::collections::BTreeSet;

use fsprof_profile::{Address, Line, MemoryMode, Profile};

use crate::AccessTotals;

/// Owns the kernel's data, whichever process happened to be running.
pub(crate) const KERNEL: &str = "[kernel]";

#[derive(Debug, Default)]
pub(crate) struct FindingIdentity<'a> {
    pub programs: BTreeSet<&'a str>,
    variables: BTreeSet<&'a str>,
    /// Each a type and a path into it, up to the first index.
    fields: BTreeSet<(&'a str, &'a str)>,
    functions: BTreeSet<&'a str>,
    /// Each the build id or path of a module, and an address in it.
    instructions: BTreeSet<(&'a str, Address)>,
}

/// A ground for taking two findings to be the same problem.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Likeness {
    /// The same global, even if its type has changed.
    Variable,
    /// The same field of the same type.
    Field,
    /// The same code, where the data has no name to say otherwise.
    Code,
}

/// Something that two identities must have in common to be alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Trait<'a> {
    Variable(&'a str),
    Field((&'a str, &'a str)),
    FieldName(&'a str),
    /// A function or an instruction, and whether the data that it uses has fields.
    Code((&'a str, Option<Address>), bool),
}

impl Likeness {
    /// The strongest first.
    pub(crate) const ALL: [Self; 3] = [Self::Variable, Self::Field, Self::Code];
}

impl<'a> FindingIdentity<'a> {
    pub(crate) fn of(profile: &'a Profile, lines: &[&'a Line]) -> Self {
        let mut identity = Self::default();
        for line in lines {
            identity.add_data(profile, line);
            let rows = AccessTotals::of(profile, line).into_iter();
            identity.functions.extend(rows.filter_map(|it| it.code.function));
        }
        identity
    }

    fn add_data(&mut self, profile: &'a Profile, line: &'a Line) {
        for access in &line.accesses {
            let (name, site) = (&access.name, &profile.sites[access.site]);
            self.programs.insert(match line.mode() {
                MemoryMode::Kernel => KERNEL,
                MemoryMode::User => {
                    profile.threads[access.thread].program.as_deref().unwrap_or_default()
                }
            });
            self.variables.extend(name.variable.as_ref().map(|variable| variable.name.as_str()));
            let field = name.folded_field.as_deref().and_then(|field| field.split('[').next());
            self.fields.extend(name.type_name.as_deref().zip(field));
            let module = site.module.map(|module| &profile.modules[module]);
            let build = module.map(|module| module.build_id.as_ref().unwrap_or(&module.path));
            self.instructions.extend(build.map(|build| (build.as_str(), site.address)));
        }
    }

    pub(crate) fn rename_program(&mut self, from: &str, to: &'a str) {
        if self.programs.remove(from) {
            self.programs.insert(to);
        }
    }

    pub(crate) fn field_names(&self) -> BTreeSet<&'a str> {
        self.fields.iter().map(|&(_, field)| field).filter(|field| !field.is_empty()).collect()
    }

    /// Whether nothing but addresses identifies it, so that another build would disguise it.
    pub(crate) fn is_nameless(&self) -> bool {
        self.variables.is_empty() && self.fields.is_empty() && self.functions.is_empty()
    }

    fn shares_program(&self, other: &Self) -> bool {
        meet(&self.programs, &other.programs)
    }

    pub(crate) fn is_like(&self, other: &Self, likeness: Likeness) -> bool {
        let same_field = || meet(&self.fields, &other.fields);
        self.shares_program(other)
            && match likeness {
                Likeness::Variable => {
                    meet(&self.variables, &other.variables)
                        && (same_field() || !meet(&self.types(), &other.types()))
                }
                Likeness::Field => same_field(),
                Likeness::Code => self.shares_code(other) && !self.has_other_data(other),
            }
    }

    pub(crate) fn traits(&self) -> impl Iterator<Item = Trait<'a>> {
        (self.variables.iter().copied().map(Trait::Variable))
            .chain(self.fields.iter().copied().map(Trait::Field))
            .chain(self.field_names().into_iter().map(Trait::FieldName))
            .chain(self.code(!self.fields.is_empty()))
    }

    /// Whatever is like it has one of these.
    pub(crate) fn traits_of_the_like(&self, likeness: Likeness) -> Vec<Trait<'a>> {
        match likeness {
            Likeness::Variable => self.variables.iter().copied().map(Trait::Variable).collect(),
            Likeness::Field => self.fields.iter().copied().map(Trait::Field).collect(),
            Likeness::Code if self.fields.is_empty() => {
                self.code(false).chain(self.code(true)).collect()
            }
            Likeness::Code => self
                .field_names()
                .into_iter()
                .map(Trait::FieldName)
                .chain(self.code(false))
                .collect(),
        }
    }

    fn code(&self, has_fields: bool) -> impl Iterator<Item = Trait<'a>> {
        let instructions = self.instructions.iter().map(|&(build, address)| (build, Some(address)));
        let all = self.functions.iter().map(|&name| (name, None)).chain(instructions);
        all.map(move |code| Trait::Code(code, has_fields))
    }

    fn types(&self) -> BTreeSet<&'a str> {
        self.fields.iter().map(|&(type_name, _)| type_name).collect()
    }

    fn shares_code(&self, other: &Self) -> bool {
        meet(&self.functions, &other.functions) || meet(&self.instructions, &other.instructions)
    }

    /// Types are left out of it: two compilers spell one type in two ways.
    fn has_other_data(&self, other: &Self) -> bool {
        if self.fields.is_empty() || other.fields.is_empty() {
            !self.variables.is_empty()
                && !other.variables.is_empty()
                && !meet(&self.variables, &other.variables)
        } else {
            !meet(&self.field_names(), &other.field_names())
        }
    }
}

fn meet<T: Ord>(one: &BTreeSet<T>, other: &BTreeSet<T>) -> bool {
    !one.is_disjoint(other)
}
