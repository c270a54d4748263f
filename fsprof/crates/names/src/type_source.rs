//! What naming asks of debug info, whatever its format. Addresses are the image's own.

use std::ops::Range;

use fsprof_binary::instructions::instruction::Reg;
use fsprof_profile::{Bits, Declaration, Frame, Language, Library};

/// Means something only to the source that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TypeId(pub u64);

/// Means something only to the source that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VariableId(pub u64);

/// Every answer is `None` or empty if the source does not know.
pub(crate) trait TypeSource {
    fn describe(&self, id: TypeId) -> Option<TypeDescription>;

    fn variable(&self, id: VariableId) -> Option<DeclaredVariable>;

    /// The global or static that starts at `address`.
    fn global(&self, address: u64) -> Option<VariableId>;

    /// The parameters and variables of the function that holds `address`, inlined ones included.
    fn locals(&self, address: u64) -> Vec<Local>;

    /// Of the function that holds `address`, if its language has untyped pointers.
    fn signature(&self, _address: u64) -> Option<Signature> {
        None
    }

    /// The variables of that function that the compiler gave no location and no value.
    fn unlocated(&self, _address: u64) -> Vec<UnlocatedVariable> {
        Vec::new()
    }

    /// What the call that ends at `return_address`, and goes to `target` if direct, gives back.
    fn result(&self, return_address: u64, target: Option<u64>) -> Option<TypeId>;

    /// Whether the call that ends at `return_address` is known never to come back.
    fn diverges(&self, _return_address: u64) -> bool {
        false
    }

    /// The last thread-local that starts at or before `offset` in the image's block, and its start.
    fn thread_local(&self, _offset: u64) -> Option<(VariableId, u64)> {
        None
    }

    /// Whether a pointer to this record may be one to a larger record that begins the same way.
    fn may_be_header(&self, _id: TypeId) -> bool {
        true
    }

    /// The innermost inlined function first.
    fn frames(&self, _address: u64) -> Vec<Frame> {
        Vec::new()
    }

    /// The name and the file of the function that declares a local, and the local's line.
    fn function_of(&self, _local: &Local) -> Frame {
        Frame::default()
    }

    /// The first damage met so far.
    fn damage(&self) -> Option<String> {
        None
    }
}

/// One type, with the types that it is made of left to be asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct TypeDescription {
    /// As the language writes it: `struct conn`, `char *`. `None` if it has none of its own.
    pub name: Option<String>,
    /// The name with its qualifiers, if it has any: `const char *volatile`.
    pub(crate) qualified: Option<String>,
    pub size: Option<u64>,
    /// Only if declared.
    pub(crate) alignment: Option<u64>,
    pub(crate) language: Language,
    pub(crate) declaration: Option<Declaration>,
    pub(crate) library: Option<Library>,
    pub(crate) form: TypeForm,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum TypeForm {
    /// A number, or anything else that has no parts. Without a size, an incomplete type.
    #[default]
    Scalar,
    /// A pointer or a reference; to `void` if `None`.
    Pointer(Option<TypeId>),
    /// A typedef, or a qualifier such as `const`.
    Alias(TypeId),
    /// With a length for each rank, the outermost first.
    Array {
        element: TypeId,
        lengths: Vec<Option<u64>>,
        /// The index of each rank's first element. Those that are left out are 0.
        first_indexes: Vec<i64>,
    },
    Record(RecordType<TypeId>),
}

#[derive(Clone, Debug)]
pub(crate) struct RecordType<Type> {
    /// A union or a Rust enum.
    pub(crate) overlapping: bool,
    pub(crate) fields: Vec<Field<Type>>,
    /// Its first generic argument.
    pub(crate) argument: Option<TypeId>,
}

#[derive(Clone, Debug)]
pub(crate) struct Field<Type> {
    /// `None` for a base class, and for an anonymous struct or union.
    pub name: Option<String>,
    pub(crate) ty: Type,
    pub offset: u64,
    /// Only if declared.
    pub(crate) alignment: Option<u64>,
    pub(crate) bits: Option<Bits>,
    pub(crate) base_class: bool,
    pub(crate) declaration: Option<Declaration>,
}

/// The field of a slice, or of a Fortran array's descriptor, that leads to the elements.
pub(crate) const ELEMENTS: &str = "data_ptr";

/// The name of the field that tells a Rust enum's variant.
pub(crate) const DISCRIMINANT: &str = "(discriminant)";

/// A variable, as its declaration has it.
#[derive(Clone, Debug)]
pub(crate) struct DeclaredVariable {
    pub name: Option<String>,
    pub(crate) ty: TypeId,
    pub(crate) language: Language,
    pub(crate) declaration: Option<Declaration>,
}

pub(crate) struct Signature {
    pub result: Option<TypeId>,
    pub(crate) parameters: Vec<VariableId>,
}

pub(crate) struct UnlocatedVariable {
    pub variable: VariableId,
    pub scope: Vec<Range<u64>>,
}

/// Where some bytes of a local variable are while some code runs.
#[derive(Clone, Debug)]
pub(crate) struct Local {
    /// The function that declares it, which may be inlined. Only its source knows what it means.
    pub function: u64,
    pub variable: VariableId,
    pub code: Range<u64>,
    pub bytes: Range<u64>,
    pub(crate) location: VariableLocation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum VariableLocation {
    /// The formula gives the bytes themselves.
    Value(Formula),
    /// The formula gives their address.
    Memory(Formula),
}

/// A constant plus multiples of what the machine holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Formula {
    pub(crate) multiples: Vec<(Quantity, i64)>,
    pub(crate) constant: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Quantity {
    Register(Reg),
    /// What the register held when the function was entered.
    AtEntry(Reg),
    /// The canonical frame address.
    Frame,
    /// What memory holds at an address.
    Word(Formula),
}

impl From<Quantity> for Formula {
    fn from(quantity: Quantity) -> Self {
        Self { multiples: vec![(quantity, 1)], constant: 0 }
    }
}
