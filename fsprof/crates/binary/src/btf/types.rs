//! The records of BTF's type section, and what they mean.

use super::Btf;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
pub(crate) const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
pub(crate) const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
pub(crate) const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BtfTypeId(pub u32);

impl BtfTypeId {
    /// It has no record.
    pub const VOID: Self = Self(0);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BtfType<'a> {
    Number {
        name: Option<&'a str>,
        size: u32,
    },
    Enum {
        name: Option<&'a str>,
        size: u32,
    },
    Pointer(BtfTypeId),
    Array {
        element: BtfTypeId,
        count: u32,
    },
    Composite {
        name: Option<&'a str>,
        size: u32,
        union: bool,
        members: Vec<BtfMember<'a>>,
    },
    /// A struct or union that is only declared.
    Forward {
        name: Option<&'a str>,
        union: bool,
    },
    /// A typedef or, without a name, a qualifier.
    Alias {
        name: Option<&'a str>,
        target: BtfTypeId,
    },
    Prototype {
        returns: BtfTypeId,
        parameters: Vec<BtfTypeId>,
    },
    /// A function or a variable.
    Declaration(BtfTypeId),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BtfMember<'a> {
    pub name: Option<&'a str>,
    pub ty: BtfTypeId,
    pub bit_offset: u32,
    /// The width of a bit field.
    pub bits: Option<u8>,
}

/// Three words that every type has, then a tail that depends on its kind.
#[derive(Clone, Copy)]
pub(crate) struct BtfRecord<'a> {
    pub name: u32,
    info: u32,
    size_or_type: u32,
    tail: &'a [u32],
}

impl<'a> BtfRecord<'a> {
    pub(crate) fn read(words: &'a [u32]) -> Option<Self> {
        let (&[name, info, size_or_type], rest) = words.split_first_chunk()?;
        let head = Self { name, info, size_or_type, tail: &[] };
        let count = (info & 0xff_ffff) as usize;
        let tail = match head.kind() {
            POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
            INT | VARIABLE | DECLARATION_TAG => 1,
            ARRAY => 3,
            ENUM | PROTOTYPE => 2 * count,
            STRUCT | UNION | SECTION | ENUM64 => 3 * count,
            _ => return None,
        };
        Some(Self { tail: rest.get(..tail)?, ..head })
    }

    pub(crate) fn words(self) -> usize {
        3 + self.tail.len()
    }

    pub(crate) fn kind(self) -> u32 {
        self.info >> 24 & 0x7f
    }

    fn flag(self) -> bool {
        self.info >> 31 != 0
    }

    pub(crate) fn decode(self, btf: &'a Btf) -> BtfType<'a> {
        let name = btf.string(self.name);
        let (size, target) = (self.size_or_type, BtfTypeId(self.size_or_type));
        match self.kind() {
            INT | FLOAT => BtfType::Number { name, size },
            ENUM | ENUM64 => BtfType::Enum { name, size },
            POINTER => BtfType::Pointer(target),
            ARRAY => BtfType::Array { element: BtfTypeId(self.tail[0]), count: self.tail[2] },
            kind @ (STRUCT | UNION) => {
                BtfType::Composite { name, size, union: kind == UNION, members: self.members(btf) }
            }
            FORWARD => BtfType::Forward { name, union: self.flag() },
            TYPEDEF => BtfType::Alias { name, target },
            VOLATILE | CONST | RESTRICT | TYPE_TAG => BtfType::Alias { name: None, target },
            PROTOTYPE => BtfType::Prototype {
                returns: target,
                parameters: self.tail.as_chunks().0.iter().map(|&[_, ty]| BtfTypeId(ty)).collect(),
            },
            FUNCTION | VARIABLE => BtfType::Declaration(target),
            _ => BtfType::Other,
        }
    }

    fn members(self, btf: &'a Btf) -> Vec<BtfMember<'a>> {
        let member = |&[name, ty, place]: &[u32; 3]| {
            let (bits, bit_offset) =
                if self.flag() { ((place >> 24) as u8, place & 0xff_ffff) } else { (0, place) };
            let bits = (bits != 0).then_some(bits);
            BtfMember { name: btf.string(name), ty: BtfTypeId(ty), bit_offset, bits }
        };
        self.tail.as_chunks().0.iter().map(member).collect()
    }
}
