//! Types, loaded from a source as they are needed.
//!
//! A loaded type owns the types of its parts, so it cannot hold a cycle. Pointers stay unresolved.

mod atomics;
pub(crate) mod field_match;
pub(crate) mod field_path;
pub(crate) mod layout;
pub(crate) mod library;
mod lookup;
pub(crate) mod object;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use fsprof_profile::{Declaration, Language, Library};
use rustc_hash::FxHashMap;

use self::library::LibraryRole;
use super::type_source::{Field, RecordType, TypeDescription, TypeForm, TypeId, TypeSource};

pub(crate) const WORD: u64 = 8;
const DEEPEST_NESTING: usize = 96;
/// No address space holds more, and sums of such sizes cannot overflow.
const LARGEST: u64 = 1 << 56;
/// Stands in for the name of a type that has none.
pub(crate) const ANONYMOUS: &str = "{…}";

#[derive(Clone, Debug)]
pub(crate) struct Type {
    pub id: TypeId,
    pub name: String,
    /// The name with its qualifiers, if it has any.
    qualified: Option<String>,
    /// 0 if it is incomplete.
    pub size: u64,
    pub(crate) alignment: u64,
    pub(crate) language: Language,
    pub(crate) declaration: Option<Declaration>,
    pub(crate) library: Option<Library>,
    pub(crate) shape: TypeShape,
    pub(crate) role: LibraryRole,
    is_floating: bool,
    /// Whether it ends in an array that may run past its size.
    pub(crate) open_ended: bool,
    depth: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum TypeShape {
    Scalar,
    Pointer(Option<TypeId>),
    Array { element: Rc<Type>, length: Option<u64>, first_index: i64 },
    Record(RecordType<Rc<Type>>),
}

impl Type {
    /// Each compilation unit describes a type anew, so ids do not tell.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.size == other.size
            && self.name == other.name
            && self.fields().len() == other.fields().len()
            && (!self.is_anonymous() || self.declaration == other.declaration)
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.name.ends_with(ANONYMOUS)
    }

    /// Tells apart pointers, integers and floating-point numbers.
    fn kind(&self) -> impl PartialEq + use<> {
        (std::mem::discriminant(&self.shape), self.is_floating)
    }

    pub(crate) fn is_record(&self) -> bool {
        matches!(self.shape, TypeShape::Record(_))
    }

    pub(crate) fn fields(&self) -> &[Field<Rc<Self>>] {
        match &self.shape {
            TypeShape::Record(record) => &record.fields,
            _ => &[],
        }
    }

    fn array_of(element: Rc<Self>, length: Option<u64>, first_index: i64) -> Option<Self> {
        let rank = length.map_or_else(|| "[]".to_owned(), |length| format!("[{length}]"));
        // Before flexible array members, C wrote them with a length of 0 or 1.
        let old_style =
            !matches!(element.language, Language::Rust | Language::Go | Language::Fortran);
        Some(Self {
            id: element.id,
            name: format!("{}{rank}", element.name),
            qualified: None,
            size: element.size.checked_mul(length.unwrap_or(0)).filter(|&size| size < LARGEST)?,
            alignment: element.alignment,
            language: element.language,
            declaration: None,
            library: None,
            role: LibraryRole::Plain,
            is_floating: false,
            open_ended: length.is_none_or(|length| old_style && length <= 1),
            depth: element.depth + 1,
            shape: TypeShape::Array { element, length, first_index },
        })
    }
}

impl Field<Rc<Type>> {
    pub(crate) fn alignment(&self) -> u64 {
        self.alignment.unwrap_or(self.ty.alignment)
    }

    /// The number of bytes that it touches.
    pub(crate) fn size(&self) -> u64 {
        self.bits.map_or(self.ty.size, |it| (u64::from(it.first) + u64::from(it.count)).div_ceil(8))
    }
}

pub(crate) struct Types<'s> {
    pub source: Box<dyn TypeSource + 's>,
    loaded: RefCell<FxHashMap<TypeId, Option<Rc<Type>>>>,
    nesting: Cell<usize>,
    endless: Cell<bool>,
}

impl<'s> Types<'s> {
    pub(crate) fn new(source: Box<dyn TypeSource + 's>) -> Self {
        Self { source, loaded: RefCell::default(), nesting: Cell::new(0), endless: false.into() }
    }

    pub(crate) fn get(&self, id: TypeId) -> Option<Rc<Type>> {
        if let Some(known) = self.loaded.borrow().get(&id) {
            return known.clone();
        }
        let nesting = self.nesting.get();
        self.endless.set(self.endless.get() || nesting > DEEPEST_NESTING);
        if self.endless.get() {
            return None;
        }
        self.nesting.set(nesting + 1);
        let ty = self.source.describe(id).and_then(|description| self.load(id, description));
        let ty = ty.filter(|ty| ty.depth <= DEEPEST_NESTING && !self.endless.get());
        self.nesting.set(nesting);
        self.loaded.borrow_mut().insert(id, ty.clone());
        ty
    }

    /// The first damage met so far.
    pub(crate) fn damage(&self) -> Option<String> {
        let endless = self.endless.get().then(|| "a type contains itself".to_owned());
        self.source.damage().or(endless)
    }

    fn load(&self, id: TypeId, description: TypeDescription) -> Option<Rc<Type>> {
        let TypeDescription {
            name,
            qualified,
            size,
            alignment,
            language,
            declaration,
            library,
            form,
        } = description;
        let name = name.as_deref().map(atomics::respell);
        let size = Some(size.unwrap_or(0)).filter(|&size| size < LARGEST)?;
        let alignment = alignment.filter(|alignment| alignment.is_power_of_two());
        let shape = match form {
            TypeForm::Alias(target) => {
                return Some(aliased(self.get(target)?, name, qualified, alignment));
            }
            TypeForm::Array { element, lengths, first_indexes } => {
                let wrap = |element, (rank, &length)| {
                    let first_index = first_indexes.get(rank).copied().unwrap_or(0);
                    Type::array_of(element, length, first_index).map(Rc::new)
                };
                let ranks = lengths.iter().enumerate().take(DEEPEST_NESTING);
                return ranks.rev().try_fold(self.get(element)?, wrap);
            }
            TypeForm::Scalar => TypeShape::Scalar,
            TypeForm::Pointer(target) => TypeShape::Pointer(target),
            TypeForm::Record(record) if name.as_deref().is_some_and(atomics::is_aligner) => {
                return Some(aliased(self.get(record.fields.first()?.ty)?, None, None, alignment));
            }
            TypeForm::Record(record) => {
                TypeShape::Record(self.load_record(record, name.as_deref(), size))
            }
        };
        let name = name.unwrap_or_else(|| match &shape {
            TypeShape::Record(record) if record.overlapping => format!("union {ANONYMOUS}"),
            TypeShape::Record(_) => format!("struct {ANONYMOUS}"),
            _ => format!("enum {ANONYMOUS}"),
        });
        let fields = if let TypeShape::Record(record) = &shape { &record.fields[..] } else { &[] };
        Some(Rc::new(Type {
            alignment: alignment.unwrap_or_else(|| natural_alignment(size, fields)),
            role: LibraryRole::of(&name),
            is_floating: library::is_floating(&name),
            open_ended: fields.last().is_some_and(|last| last.ty.open_ended),
            depth: fields.iter().map(|field| field.ty.depth + 1).max().unwrap_or(0),
            id,
            name,
            qualified,
            size,
            language,
            declaration,
            library,
            shape,
        }))
    }

    fn load_record(
        &self,
        mut of: RecordType<TypeId>,
        name: Option<&str>,
        size: u64,
    ) -> RecordType<Rc<Type>> {
        let load = |Field { name, ty, offset, alignment, bits, base_class, declaration }| {
            let alignment = alignment.filter(|it: &u64| it.is_power_of_two());
            Some(Field {
                name,
                ty: self.get(ty)?,
                offset,
                alignment,
                bits,
                base_class,
                declaration,
            })
        };
        if let Some(content) = of.argument.filter(|_| name.is_some_and(library::is_buffer))
            && let [storage] = &mut of.fields[..]
        {
            storage.ty = content;
        }
        if name.is_some_and(library::is_lazy_value) {
            of.fields.retain(|field| field.name.as_deref() == Some("value"));
        }
        let within = of.fields.into_iter().filter(|field| field.offset <= size);
        let mut fields: Vec<_> = within.filter_map(load).collect();
        fields.sort_by_key(|field| (field.offset, field.bits.map(|bits| bits.first)));
        let mut end = size;
        for field in fields.iter_mut().rev() {
            // A class that is defined elsewhere reaches as far as the next field.
            if field.ty.size == 0 && field.ty.language == Language::Cpp && is_scalar(&field.ty) {
                Rc::make_mut(&mut field.ty).size = end - field.offset;
            }
            end = field.offset;
        }
        if let Some(last) = fields.last_mut()
            && name.is_some_and(library::ends_in_slice)
            && let Some(slice) = Type::array_of(Rc::clone(&last.ty), None, 0)
        {
            last.ty = Rc::new(slice);
        }
        RecordType { overlapping: of.overlapping, fields, argument: of.argument }
    }
}

fn is_scalar(ty: &Type) -> bool {
    matches!(ty.shape, TypeShape::Scalar)
}

/// A record that has a name keeps it, so that it is called the same wherever it is reached from.
fn aliased(
    mut ty: Rc<Type>,
    name: Option<String>,
    qualified: Option<String>,
    alignment: Option<u64>,
) -> Rc<Type> {
    if let Some(name) = name.filter(|_| !ty.is_record() || ty.is_anonymous()) {
        let renamed = Rc::make_mut(&mut ty);
        renamed.role = LibraryRole::of(&name);
        (renamed.name, renamed.qualified) = (name, None);
    }
    if qualified.is_some() {
        Rc::make_mut(&mut ty).qualified = qualified;
    }
    if let Some(alignment) = alignment {
        Rc::make_mut(&mut ty).alignment = alignment;
    }
    ty
}

/// That of the most aligned field, or less if the offsets or the size show packing.
fn natural_alignment(size: u64, fields: &[Field<Rc<Type>>]) -> u64 {
    const MOST_FOR_A_SCALAR: u64 = 16;
    let dividing = |number: u64| 1 << number.trailing_zeros().min(63);
    let wanted = fields.iter().map(Field::alignment).max().unwrap_or(MOST_FOR_A_SCALAR);
    let packed = fields.iter().filter(|it| it.bits.is_none() && it.offset % it.alignment() != 0);
    let allowed = packed.map(|field| dividing(field.offset)).fold(dividing(size), u64::min);
    // Packing does not undo an alignment that a member asks for.
    let asked = fields.iter().filter_map(|it| it.alignment.filter(|&asked| it.offset % asked == 0));
    let allowed = asked.fold(allowed, u64::max).min(dividing(size));
    if size == 0 && fields.is_empty() { 1 } else { wanted.min(allowed) }
}
