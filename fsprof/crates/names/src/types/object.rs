//! Objects: memory of a known type, and how much is known of its bounds.

use std::mem::discriminant;
use std::ops::Range;
use std::rc::Rc;

use fsprof_profile::{Storage, Written};

use super::Type;
use crate::type_source::{DeclaredVariable, VariableId};

/// Memory of a known type.
#[derive(Clone, Debug)]
pub(crate) struct TypedObject {
    pub(crate) ty: Rc<Type>,
    pub(crate) extent: Extent,
}

#[derive(Clone, Debug)]
pub(crate) enum Extent {
    /// These bytes of a variable.
    Variable(Rc<NamedVariable>, Range<u64>),
    /// What a pointer leads to: one value, or perhaps one of a row.
    Pointee,
    /// One of a row.
    Elements,
    /// One of a row that grows downwards. The bytes from the pointer on are something else.
    Buckets,
    /// A part of something larger, so that what lies beside it may be anything.
    Part,
}

#[derive(Debug)]
pub(crate) struct NamedVariable {
    pub id: VariableId,
    pub(crate) declared: DeclaredVariable,
    pub(crate) storage: Storage,
    pub size: u64,
    pub written: Option<Written>,
}

impl TypedObject {
    /// The same variable, given that its symbol takes `size` bytes. An initializer can give it a
    /// flexible array, and an optimizer can shrink it to something that is no longer its type.
    pub(crate) fn filling(self, size: u64) -> Option<Self> {
        let Extent::Variable(variable, _) = self.extent else { return None };
        (size >= self.ty.size)
            .then_some(Self { extent: Extent::Variable(variable, 0..size), ..self })
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        match (&self.extent, &other.extent) {
            (Extent::Variable(a, ours), Extent::Variable(b, theirs)) => {
                a.id == b.id && ours == theirs
            }
            (a, b) => discriminant(a) == discriminant(b) && self.ty.is(&other.ty),
        }
    }
}
