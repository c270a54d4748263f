//! DWARF as a source of names. Only the units that an answer needs are parsed.

mod describe;
mod directory;
mod entry;
mod fortran;
mod index;
mod lines;
mod location;
mod prefixes;
mod ranges;
mod subprogram;
mod units;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use fsprof_binary::image::{Dwarf, Image};
use fsprof_profile::{Frame, Language};
use gimli::UnitOffset;
use rustc_hash::{FxHashMap, FxHashSet};

use self::directory::UnitDirectory;
use self::entry::DebugEntry;
use self::location::StaticLocation;
use self::prefixes::RecordPrefixes;
use self::subprogram::Subprogram;
use self::units::{EntryId, Unit, Units};
use super::demangle::demangle;
use super::type_source::{
    DeclaredVariable, Local, Signature, TypeDescription, TypeForm, TypeId, TypeSource,
    UnlocatedVariable, VariableId,
};

pub(crate) struct DwarfSource<'i> {
    image: &'i dyn Image,
    units: Units<'i>,
    directory: UnitDirectory,
    known: RefCell<KnownDefinitions>,
    subprograms: RefCell<FxHashMap<EntryId, Rc<Subprogram>>>,
    function_names: RefCell<FxHashMap<EntryId, Option<String>>>,
    prefixes: RefCell<FxHashMap<EntryId, RecordPrefixes>>,
}

/// What the units that were needed so far define. Most questions are about the same few.
#[derive(Default)]
struct KnownDefinitions {
    units: FxHashSet<EntryId>,
    variables: BTreeMap<StaticLocation, EntryId>,
    unlocated: FxHashMap<u64, Vec<EntryId>>,
    records: FxHashMap<u64, Vec<EntryId>>,
}

impl<'i> DwarfSource<'i> {
    pub(crate) fn new(image: &'i dyn Image, dwarf: &Arc<Dwarf>) -> Self {
        let units = Units::new(image, dwarf);
        let (directory, known, subprograms, function_names, prefixes) = Default::default();
        Self { image, units, directory, known, subprograms, function_names, prefixes }
    }

    fn entry(&self, id: u64) -> Option<DebugEntry<'_>> {
        DebugEntry::read(&self.units, EntryId(id))
    }

    fn root(&self, unit: &Unit) -> Option<DebugEntry<'_>> {
        self.entry(unit.id(unit.raw.header.root_offset()).0)
    }

    fn unbiased(&self, address: u64) -> u64 {
        address.wrapping_sub(self.image.dwarf_bias())
    }

    fn bias(&self, code: &mut Range<u64>) {
        let bias = self.image.dwarf_bias();
        *code = code.start.wrapping_add(bias)..code.end.wrapping_add(bias);
    }

    /// In split DWARF, gcc gives a thread-local's address in the file where its offset belongs.
    fn thread_local_bias(&self, unit: &Unit) -> u64 {
        let producer = self.root(unit).and_then(|root| root.text(gimli::DW_AT_producer));
        let is_gcc = unit.raw.dwo_id.is_some() && producer.is_some_and(|it| it.starts_with("GNU"));
        self.image.tls_template().filter(|_| is_gcc).unwrap_or(0)
    }

    fn add_definitions(&self, unit: &Unit) {
        let known = &mut *self.known.borrow_mut();
        if known.units.insert(unit.id(UnitOffset(0))) {
            let index = unit.index(&self.units);
            for &(mut at, entry) in &index.variables {
                if let StaticLocation::ThreadLocal(offset) = &mut at {
                    *offset = offset.checked_sub(self.thread_local_bias(unit)).unwrap_or(*offset);
                }
                known.variables.insert(at, unit.id(entry));
            }
            for &(hash, entry) in &index.unlocated {
                known.unlocated.entry(hash).or_default().push(unit.id(entry));
            }
            // Rust and Go never leave a type incomplete.
            let wanted = !matches!(unit.language, Language::Rust | Language::Go);
            for &(hash, entry) in index.records.iter().filter(|_| wanted) {
                if let Some(hash) = hash {
                    known.records.entry(hash).or_default().push(unit.id(entry));
                }
            }
        }
    }

    fn unit_with_code(&self, address: u64) -> Option<Rc<Unit>> {
        let unit = self.units.at(&self.units.main, self.directory.code(&self.units, address)?)?;
        self.add_definitions(&unit);
        Some(unit)
    }

    fn function_at(&self, address: u64) -> Option<DebugEntry<'_>> {
        let address = self.unbiased(address);
        let unit = self.unit_with_code(address)?;
        self.entry(unit.id(unit.index(&self.units).function_at(address)?).0)
    }

    fn subprogram(&self, function: &DebugEntry<'_>) -> Rc<Subprogram> {
        let mut known = self.subprograms.borrow_mut();
        Rc::clone(known.entry(function.id()).or_insert_with(|| Subprogram::read(function).into()))
    }

    /// The declaration that the compiler has noted for a call.
    fn callee(&self, return_address: u64) -> Option<DebugEntry<'_>> {
        let caller = self.function_at(return_address.wrapping_sub(1))?;
        let site =
            self.entry(self.subprogram(&caller).call_site(self.unbiased(return_address))?.0)?;
        site.follow(gimli::DW_AT_call_origin).or_else(|| site.follow(gimli::DW_AT_abstract_origin))
    }

    fn function_name(&self, function: &DebugEntry<'_>) -> Option<String> {
        let name = || {
            let linked = function.inherited(|entry| entry.text(gimli::DW_AT_linkage_name));
            let demangled = linked.and_then(|it| Some(demangle(&it)).filter(|name| *name != it));
            demangled.or_else(|| function.qualified_name())
        };
        let origin = function.reference(gimli::DW_AT_abstract_origin).unwrap_or(function.id());
        self.function_names.borrow_mut().entry(origin).or_insert_with(name).clone()
    }

    /// C code cannot look into a struct that its unit does not define, so the units seen so far
    /// are enough. C++ compilers leave out classes that they expect another unit to describe.
    fn definition(&self, declaration: &DebugEntry<'_>) -> Option<EntryId> {
        const MOST_CANDIDATES: usize = 64;
        let hash = index::hash(declaration.text(gimli::DW_AT_name)?.as_bytes());
        let name = declaration.qualified_name();
        let among_known = || {
            let candidates = self.known.borrow().records.get(&hash)?.clone();
            let is_it =
                |id: &EntryId| self.entry(id.0).is_some_and(|it| it.qualified_name() == name);
            candidates.into_iter().rev().take(MOST_CANDIDATES).find(is_it)
        };
        among_known().or_else(|| {
            (declaration.unit.language == Language::Cpp).then_some(())?;
            self.directory.class(&self.units, hash).into_iter().find_map(|start| {
                self.add_definitions(&*self.units.at(&self.units.main, start)?);
                among_known()
            })
        })
    }
}

impl TypeSource for DwarfSource<'_> {
    fn describe(&self, id: TypeId) -> Option<TypeDescription> {
        if let Some(array) = fortran::array_of_pointer(id) {
            return fortran::describe_pointer(&self.entry(array.0)?);
        }
        let entry = self.entry(id.0)?;
        let description = describe::describe(&entry)?;
        if index::is_record(entry.tag())
            && matches!(description.form, TypeForm::Scalar)
            && let Some(definition) = self.definition(&entry)
        {
            return Some(TypeDescription {
                form: TypeForm::Alias(TypeId(definition.0)),
                ..TypeDescription::default()
            });
        }
        Some(description)
    }

    fn variable(&self, id: VariableId) -> Option<DeclaredVariable> {
        let entry = self.entry(id.0)?;
        Some(DeclaredVariable {
            name: entry.qualified_name(),
            ty: TypeId(entry.type_id()?.0),
            language: entry
                .inherited(|it| it.raw.has_attr(gimli::DW_AT_type).then_some(it.unit.language))?,
            declaration: entry.declaration(),
        })
    }

    fn global(&self, address: u64) -> Option<VariableId> {
        let address = self.image.linked_address(address);
        let among_known =
            || self.known.borrow().variables.get(&StaticLocation::Address(address)).copied();
        let search = || {
            let extent = self.image.extent();
            let extent = self.unbiased(extent.start)..self.unbiased(extent.end);
            self.directory.global(&self.units, address, &extent).into_iter().find_map(|offset| {
                self.add_definitions(&*self.units.holding(&self.units.main, offset)?);
                among_known()
            })
        };
        among_known().or_else(search).map(|id| VariableId(id.0))
    }

    fn thread_local(&self, offset: u64) -> Option<(VariableId, u64)> {
        let known = self.known.borrow();
        // Compilers for arm64 give thread-locals no location, so they go by their symbols' names.
        if let Some(symbol) = self.image.thread_local_at(offset)
            && let Some([only]) =
                known.unlocated.get(&index::hash(symbol.name.as_bytes())).map(Vec::as_slice)
            && !known.variables.contains_key(&StaticLocation::ThreadLocal(symbol.addresses.start))
        {
            return Some((VariableId(only.0), symbol.addresses.start));
        }
        match known.variables.range(..=StaticLocation::ThreadLocal(offset)).next_back()? {
            (&StaticLocation::ThreadLocal(start), id) => Some((VariableId(id.0), start)),
            (StaticLocation::Address(_), _) => None,
        }
    }

    fn locals(&self, address: u64) -> Vec<Local> {
        let closure = self.image.architecture().map(|it| it.convention().go_closure);
        let locals = self.function_at(address).map(|it| subprogram::locals(&it, closure));
        let mut locals = locals.unwrap_or_default();
        for Local { code, .. } in &mut locals {
            self.bias(code);
        }
        locals
    }

    fn signature(&self, address: u64) -> Option<Signature> {
        let function = self.function_at(address)?;
        (!matches!(function.unit.language, Language::Rust | Language::Go)).then_some(())?;
        let mut parameters = function.children();
        parameters.retain(|child| child.tag() == gimli::DW_TAG_formal_parameter);
        Some(Signature {
            result: function.type_id().map(|id| TypeId(id.0)),
            parameters: parameters.iter().map(|it| VariableId(it.id().0)).collect(),
        })
    }

    fn unlocated(&self, address: u64) -> Vec<UnlocatedVariable> {
        let mut unlocated =
            self.function_at(address).map(|it| subprogram::unlocated(&it)).unwrap_or_default();
        unlocated.iter_mut().flat_map(|it| &mut it.scope).for_each(|code| self.bias(code));
        unlocated
    }

    fn result(&self, return_address: u64, target: Option<u64>) -> Option<TypeId> {
        let callee = self.callee(return_address).or_else(|| self.function_at(target?))?;
        callee.type_id().map(|id| TypeId(id.0))
    }

    fn diverges(&self, return_address: u64) -> bool {
        let says_so = |entry: &DebugEntry<'_>| entry.flag(gimli::DW_AT_noreturn).then_some(());
        self.callee(return_address).and_then(|callee| callee.inherited(says_so)).is_some()
    }

    fn may_be_header(&self, id: TypeId) -> bool {
        let Some(record) = self.entry(id.0) else { return true };
        if matches!(record.unit.language, Language::Rust | Language::Go) {
            return false;
        }
        // A type unit, or one that dwz has factored out, does not show what is built on it.
        if self.root(&record.unit).is_none_or(|root| root.tag() != gimli::DW_TAG_compile_unit) {
            return true;
        }
        let mut known = self.prefixes.borrow_mut();
        let prefixes = known.entry(record.unit.id(UnitOffset(0)));
        prefixes.or_insert_with(|| RecordPrefixes::of(&self.units, &record.unit)).include(&record)
    }

    fn frames(&self, address: u64) -> Vec<Frame> {
        let unbiased = self.unbiased(address);
        let Some(unit) = self.unit_with_code(unbiased) else { return Vec::new() };
        let row = self.units.check(unit.lines.row_at(unbiased)).flatten();
        let mut file = row.and_then(|row| unit.lines.path(row.file.into()));
        let mut line = row.map(|row| row.line);
        let Some(function) = self.function_at(address) else {
            return vec![Frame { function: None, file, line: line.filter(|&line| line > 0) }];
        };
        let inlined: Vec<_> = self.subprogram(&function).inlined_at(unbiased).collect();
        let outwards = inlined.iter().rev().filter_map(|id| self.entry(id.0)).chain([function]);
        let frame = |entry: DebugEntry<'_>| {
            let call_line = entry.number(gimli::DW_AT_call_line).and_then(|it| it.try_into().ok());
            Frame {
                function: self.function_name(&entry),
                file: std::mem::replace(&mut file, entry.file(gimli::DW_AT_call_file)),
                line: std::mem::replace(&mut line, call_line).filter(|&line| line > 0),
            }
        };
        outwards.map(frame).collect()
    }

    fn function_of(&self, local: &Local) -> Frame {
        let Some(function) = self.entry(local.function) else { return Frame::default() };
        let file = function.inherited(|entry| entry.file(gimli::DW_AT_decl_file));
        // gcc gives neither the body of a lambda nor that of an OpenMP region a file.
        let file = file.or_else(|| self.entry(local.variable.0)?.declaration().map(|it| it.file));
        let line = self.entry(local.variable.0).and_then(|variable| {
            variable.inherited(|entry| entry.number(gimli::DW_AT_decl_line))?.try_into().ok()
        });
        Frame { function: self.function_name(&function), file, line }
    }

    fn damage(&self) -> Option<String> {
        self.units.damage().cloned()
    }
}
