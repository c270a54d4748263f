//! Copies types into the profile, each once.

use std::rc::Rc;

use fsprof_profile::{Array, Layout, LayoutKind, Member, Written};
use rustc_hash::FxHashMap;

use super::library::LibraryRole;
use super::{Type, TypeShape};
use crate::type_source::Field;

#[derive(Default)]
pub(crate) struct Layouts {
    indexes: FxHashMap<Layout, usize>,
    /// Holding each type keeps its address from being reused.
    by_address: FxHashMap<*const Type, (Rc<Type>, usize)>,
}

impl Layouts {
    /// The `given` ones, no two of which are equal, keep their indexes.
    pub(crate) fn after(given: Vec<Layout>) -> Self {
        Self { indexes: given.into_iter().zip(0..).collect(), ..Self::default() }
    }

    /// The index of the layout of `ty`, which follows those of its parts.
    pub(crate) fn add(&mut self, ty: &Rc<Type>) -> usize {
        if let Some(&(_, index)) = self.by_address.get(&Rc::as_ptr(ty)) {
            return index;
        }
        let wrapper = ty.role == LibraryRole::Opaque;
        let layout = Layout {
            name: ty.name.clone(),
            kind: match &ty.shape {
                TypeShape::Record(record) if record.overlapping => LayoutKind::Union,
                TypeShape::Record(_) => LayoutKind::Struct,
                _ => LayoutKind::Scalar,
            },
            language: ty.language,
            size: ty.size,
            alignment: ty.alignment,
            declaration: ty.declaration.clone(),
            wrapper,
            library: ty.library.clone(),
            members: ty.fields().iter().filter(|_| !wrapper).map(|it| self.member(it)).collect(),
        };
        let next = self.indexes.len();
        let index = *self.indexes.entry(layout).or_insert(next);
        self.by_address.insert(Rc::as_ptr(ty), (Rc::clone(ty), index));
        index
    }

    pub(crate) fn into_list(self) -> Vec<Layout> {
        let mut layouts: Vec<_> = self.indexes.into_iter().collect();
        layouts.sort_unstable_by_key(|&(_, index)| index);
        layouts.into_iter().map(|(layout, _)| layout).collect()
    }

    fn member(&mut self, field: &Field<Rc<Type>>) -> Member {
        let (element, array) = unpack(&field.ty);
        Member {
            name: field.name.clone(),
            type_name: if array.is_some() { &element.name } else { &field.ty.name }.clone(),
            offset: field.offset,
            size: field.size(),
            alignment: field.alignment(),
            bits: field.bits,
            base_class: field.base_class,
            declared_by: None,
            array,
            written: written(&field.ty),
            layout: element.is_record().then(|| self.add(element)),
            declaration: field.declaration.clone(),
        }
    }
}

/// `None` if its element and its length say it all.
pub(crate) fn written(ty: &Type) -> Option<Written> {
    let (mut inner, mut lengths) = (ty, Vec::new());
    while let TypeShape::Array { element, length, .. } = &inner.shape {
        lengths.push(*length);
        inner = element;
    }
    let is_unpacked = matches!(inner.role, LibraryRole::Transparent | LibraryRole::Counted);
    (lengths.len() > 1 || is_unpacked || inner.qualified.is_some()).then(|| Written {
        type_name: inner.qualified.as_ref().unwrap_or(&inner.name).clone(),
        lengths,
    })
}

/// What lies inside arrays and transparent wrappers, and how many of it.
fn unpack(ty: &Rc<Type>) -> (&Rc<Type>, Option<Array>) {
    match &ty.shape {
        TypeShape::Array { element, length, .. } => {
            let (innermost, row) = unpack(element);
            let each = row.map_or(Some(1), |row| row.length);
            let length = length.zip(each).and_then(|(rows, each)| rows.checked_mul(each));
            (innermost, Some(Array { stride: innermost.size, length }))
        }
        TypeShape::Record(record) if ty.role == LibraryRole::Transparent => {
            let content = record.fields.iter().find(|field| field.ty.size == ty.size);
            content.map_or((ty, None), |field| unpack(&field.ty))
        }
        _ => (ty, None),
    }
}
