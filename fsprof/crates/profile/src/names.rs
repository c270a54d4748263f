//! What threads, code and data are called. Every name comes from the profiled program.

use serde::{Deserialize, Serialize};

use super::{Address, Container, Library, RuntimeRole};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: Option<String>,
    /// The name of its process.
    pub program: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    /// `pid`, as the process itself sees it in its container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_pid: Option<u32>,
}

/// An executable, a library, the kernel, or a stretch of generated code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    pub build_id: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreadable: bool,
    /// Set if it is a language runtime, or holds the code that one has generated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Library>,
}

/// One instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub module: Option<usize>,
    /// In the module's own terms. Without a readable file, as the process saw it.
    pub address: Address,
    /// The innermost inlined function first.
    pub frames: Vec<Frame>,
    /// In the assembler's syntax.
    #[serde(default)]
    pub instruction: Option<String>,
    /// What its memory operand points into, as far as the code alone tells.
    #[serde(default)]
    pub operand: Option<OperandName>,
    /// For a call into a library whose code has no names: the function that it calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callee: Option<String>,
    /// Whether a language runtime gave its frames. An interpreted line has no module or address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_runtime: bool,
}

/// The parts of `# data-type: struct flex +0x4 (data)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperandName {
    pub type_name: String,
    /// With every index that varies taken as 0.
    pub offset: u64,
    /// Wrappers are folded away, and an index that varies is `[]`.
    pub field: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// A place in the source code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Declaration {
    pub file: String,
    pub line: u32,
}

/// What the first byte of an access is part of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataName {
    pub variable: Option<Variable>,
    /// The indexes that select an element, if the variable is an array: `[3]`, `[1][2]`.
    pub index: Option<String>,
    /// The outermost type; for an array, its element's.
    pub type_name: Option<String>,
    pub type_size: Option<u64>,
    pub type_offset: Option<u64>,
    /// Stands in for `type_offset` if an index in the path is unknown: the offset if it were 0.
    pub first_offset: Option<u64>,
    /// The path into the type: `tally.frames._M_i`, `data[3]`.
    pub field: Option<String>,
    /// `field` without the insides of wrappers such as `std::atomic`: `tally.frames`. `None` if
    /// the type itself is such a wrapper.
    pub folded_field: Option<String>,
    /// The layout of the type.
    pub layout: Option<usize>,
    /// Where the value of that type starts, as the thread's process sees it. Two accesses of one
    /// process are to the same object, or the same element, if this is the same.
    pub object: Option<Address>,
    /// Set if the object is known to be an element of an array. Otherwise it is an allocation of
    /// its own, or nothing in the code shows which it is.
    pub array: Option<Array>,
    /// How the user's code reaches it, unless it is in a variable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expression: Option<Expression>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<RuntimeRole>,
}

/// The way from one of the user's variables to some bytes, without the insides of library types.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expression {
    /// As far as the last pointer, or the variable if there is none: `http.requests`, `bins`.
    pub object: String,
    /// All the way: `http.requests->count`, `bins[…]`.
    pub text: String,
    /// If the bytes lie inside or behind a library's type: that type, as `text` has it.
    pub library_type: Option<String>,
    /// The library's own fields that then lead on: `_M_refcount._M_pi._M_use_count`.
    pub internals: String,
    /// The dependency whose own pointer leads to the bytes, and which so decides where they lie.
    pub placed_by: Option<Library>,
    /// Of the last variable or field in `object`.
    pub declaration: Option<Declaration>,
    pub language: Language,
}

/// Elements that lie one after another. An array of several ranks counts as one long row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Array {
    /// In bytes, from one element to the next.
    pub stride: u64,
    /// The number of elements. Unknown on the heap and for a flexible array member.
    pub length: Option<u64>,
}

/// A type as a declaration has it, if that is more than an element's type and one length.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Written {
    pub type_name: String,
    /// Of each rank, the outermost first.
    pub lengths: Vec<Option<u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub size: u64,
    /// Of the access, from the variable's first byte.
    pub offset: u64,
    pub storage: Storage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<Written>,
    pub declaration: Option<Declaration>,
    pub language: Language,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    /// A global or a static.
    #[default]
    Static,
    ThreadLocal,
    Stack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    C,
    Cpp,
    Rust,
    Go,
    Fortran,
    Java,
    Python,
    #[default]
    #[serde(other)]
    Unknown,
}

/// How a type lies in memory. It is never an array: see [`Array`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub name: String,
    pub kind: LayoutKind,
    pub language: Language,
    pub size: u64,
    /// As declared, or else that of its most aligned member.
    pub alignment: u64,
    pub declaration: Option<Declaration>,
    /// Whether it belongs to a library and stands for one value, as `std::atomic` and
    /// `pthread_mutex_t` do. Its members are not the user's to see or to move.
    pub wrapper: bool,
    /// Set if it is not the user's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<Library>,
    /// In order of offset.
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayoutKind {
    /// A number or a pointer. It has no members.
    #[default]
    Scalar,
    /// A struct, a class or a tuple.
    Struct,
    /// A union, or a Rust enum with a member for each variant. Its members overlap.
    Union,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    /// `None` for a base class, and for an anonymous struct or union.
    pub name: Option<String>,
    /// For an array, its element's.
    pub type_name: String,
    pub offset: u64,
    /// The bytes that it touches; 0 for a flexible array member.
    pub size: u64,
    pub alignment: u64,
    pub bits: Option<Bits>,
    pub base_class: bool,
    /// For a field that a Java class inherits, the class that declares it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_by: Option<String>,
    pub array: Option<Array>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<Written>,
    /// The layout of its type or its element's, unless that is a scalar. The index is always
    /// lower than that of the layout that holds this member.
    pub layout: Option<usize>,
    pub declaration: Option<Declaration>,
}

/// The place of a bit field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bits {
    /// From the lowest bit of the byte at the member's offset: 0 to 7.
    pub first: u8,
    pub count: u16,
}

impl Language {
    /// Whether a runtime lays its objects out, and not a compiler.
    pub fn is_managed(self) -> bool {
        matches!(self, Self::Java | Self::Python)
    }

    /// A profile writes every path as C does. Fortran's `a(3,1)%hits` is `a[1][3].hits` there.
    pub fn spell_path(self, path: &str) -> String {
        if self != Self::Fortran {
            return path.to_owned();
        }
        let part = |part: &str| {
            let Some((name, indexes)) = part.split_once('[') else { return part.to_owned() };
            let indexes = indexes.trim_end_matches(']').rsplit("][");
            let indexes: Vec<_> = indexes.map(|it| if it.is_empty() { "…" } else { it }).collect();
            format!("{name}({})", indexes.join(","))
        };
        path.split('.').map(part).collect::<Vec<_>>().join("%")
    }
}

/// `slots[3].hits` becomes `slots[].hits`.
pub fn without_indexes(field: &str) -> String {
    let pieces = field.split_inclusive('[');
    pieces.map(|piece| piece.find(']').map_or(piece, |end| &piece[end..])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fortran_has_its_own_spelling() {
        assert_eq!(Language::Fortran.spell_path("a[1][3].hits[]"), "a(3,1)%hits(…)");
        assert_eq!(Language::C.spell_path("a[1][3].hits[]"), "a[1][3].hits[]");
    }

    #[test]
    fn indexes_are_dropped() {
        for (field, expected) in [("a.b", "a.b"), ("v[3]", "v[]"), ("m[1][22].x[0]", "m[][].x[]")] {
            assert_eq!(without_indexes(field), expected);
        }
    }
}
