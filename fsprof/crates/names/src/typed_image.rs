//! One image and its types: what lies at its addresses, and behind its pointers.

use std::cell::RefCell;

use fsprof_binary::image::{Image, SymbolKind};
use fsprof_profile::Storage;
use rustc_hash::FxHashMap;

use super::btf::BtfSource;
use super::dwarf::DwarfSource;
use super::pointee::{Pointee, PointerTarget, TypedPlace};
use super::strided_offset::StridedOffset;
use super::type_source::TypeSource;
use super::types::field_match::FieldMatch;
use super::types::object::TypedObject;
use super::types::{Types, WORD};

pub(crate) struct TypedImage<'i> {
    pub image: &'i dyn Image,
    /// `None` without debug info.
    pub types: Option<Types<'i>>,
    globals: RefCell<FxHashMap<u64, Option<TypedObject>>>,
}

impl<'i> TypedImage<'i> {
    pub(crate) fn new(image: &'i dyn Image) -> Self {
        let source: Option<Box<dyn TypeSource>> = match image.dwarf() {
            Ok(dwarf) => Some(Box::new(DwarfSource::new(image, dwarf))),
            Err(_) if image.is_kernel() => Some(Box::new(BtfSource::new(image))),
            Err(_) => None,
        };
        Self { image, types: source.map(Types::new), globals: RefCell::default() }
    }

    /// The global that holds `address`, and the offset in it.
    pub(crate) fn global_at(&self, address: u64) -> Option<(TypedObject, u64)> {
        let types = self.types.as_ref()?;
        let symbol = self.image.symbol_at(address).filter(|it| it.kind == SymbolKind::Data)?;
        let start = symbol.addresses.start;
        let load = || {
            let global = types.variable(types.source.global(start)?, Storage::Static)?;
            global.filling(symbol.addresses.end - start)
        };
        Some((
            self.globals.borrow_mut().entry(start).or_insert_with(load).clone()?,
            address - start,
        ))
    }

    /// The thread-local that lies `distance` from the thread's base, and the offset in it.
    fn thread_local_at(&self, distance: i64) -> Option<(TypedObject, u64)> {
        let types = self.types.as_ref()?;
        let offset = u64::try_from(distance.checked_sub(self.image.tls_offset()?)?).ok()?;
        let (variable, start) = types.source.thread_local(offset)?;
        Some((types.variable(variable, Storage::ThreadLocal)?, offset - start))
    }

    /// The object that `pointee` lies in, and where in that.
    pub(crate) fn resolve(&self, pointee: &Pointee) -> Option<TypedPlace> {
        let at = pointee.at;
        let (object, offset) = match &pointee.target {
            PointerTarget::Object(object) => return Some((object.clone(), at)),
            PointerTarget::Image => self.global_at(at.offset.cast_unsigned())?,
            PointerTarget::Thread => self.thread_local_at(at.offset)?,
            PointerTarget::Argument(_) => return None,
        };
        Some((object, StridedOffset { offset: offset.cast_signed(), ..at }))
    }

    /// Every description of the `size` bytes at an address that has these pointees.
    pub(crate) fn match_fields(&self, pointees: &[Pointee], size: u64) -> Vec<FieldMatch> {
        let matched = |pointee: &Pointee| {
            let (object, at) = self.resolve(pointee)?;
            self.types.as_ref()?.match_field(&object, at, size, pointee.evidence)
        };
        pointees.iter().filter_map(matched).collect()
    }

    /// The best description, if even conjectures count.
    pub(crate) fn guess_field(&self, pointees: &[Pointee], size: u64) -> Option<FieldMatch> {
        let guess = |pointee: &Pointee| {
            let (object, at) = self.resolve(pointee)?;
            self.types.as_ref()?.guess_field(&object, at, size, pointee.evidence)
        };
        FieldMatch::best(pointees.iter().filter_map(guess).collect())
    }

    /// What the word at an address that has these pointees points to. Readings of the address
    /// that the best one contradicts are left out.
    pub(crate) fn targets(&self, holders: &[Pointee]) -> Vec<TypedObject> {
        let Some(types) = &self.types else { return Vec::new() };
        let read = |holder: &Pointee| {
            let (object, at) = self.resolve(holder)?;
            Some((
                types.match_field(&object, at, WORD, holder.evidence)?,
                types.follow(&object, at),
            ))
        };
        let (matches, targets): (Vec<_>, Vec<_>) = holders.iter().filter_map(read).unzip();
        let Some(best) = FieldMatch::best(matches.clone()) else { return Vec::new() };
        let agreeing = matches
            .iter()
            .zip(targets)
            .filter(|(matched, _)| best.encloses(&matched.level) || !matched.level.ty.is_record());
        agreeing.filter_map(|(_, target)| target).collect()
    }
}
