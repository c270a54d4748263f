//! BTF as a source of names. It has types, prototypes and a few variables, but no locals, so the
//! flow of types starts from a function's parameters and from what its calls return.

use std::cell::RefCell;
use std::sync::Arc;

use fsprof_binary::btf;
use fsprof_binary::btf::{Btf, BtfMember, BtfType};
use fsprof_binary::image::Image;
use fsprof_profile::{Bits, Language};

use super::type_source::{
    DeclaredVariable, Field, Formula, Local, Quantity, RecordType, TypeDescription, TypeForm,
    TypeId, TypeSource, VariableId, VariableLocation,
};
use super::types::WORD;

/// Of pointers, typedefs and qualifiers.
const LONGEST_CHAIN: usize = 16;

pub(crate) struct BtfSource<'i> {
    image: &'i dyn Image,
    /// The kernel's and its modules', as they are met. An id holds an index here in its upper half.
    tables: RefCell<Vec<Arc<Btf>>>,
    /// By id.
    variables: RefCell<Vec<DeclaredVariable>>,
}

/// One of the source's tables.
struct BtfTable {
    btf: Arc<Btf>,
    index: u64,
}

impl<'i> BtfSource<'i> {
    pub(crate) fn new(image: &'i dyn Image) -> Self {
        Self { image, tables: RefCell::default(), variables: RefCell::default() }
    }

    fn declare(&self, name: Option<String>, ty: TypeId) -> VariableId {
        let mut variables = self.variables.borrow_mut();
        variables.push(DeclaredVariable { name, ty, language: Language::C, declaration: None });
        VariableId(variables.len() as u64 - 1)
    }

    fn btf_type_at(&self, address: u64) -> Option<(BtfTable, btf::BtfTypeId)> {
        let (btf, ty) = self.image.btf_type_at(address)?;
        let mut tables = self.tables.borrow_mut();
        let index = tables.iter().position(|it| Arc::ptr_eq(it, &btf)).unwrap_or_else(|| {
            tables.push(Arc::clone(&btf));
            tables.len() - 1
        });
        Some((BtfTable { btf, index: index as u64 }, ty))
    }

    fn parameters(&self, address: u64) -> Option<Vec<Local>> {
        let code = self.image.function_at(address)?;
        let (table, prototype) = self.btf_type_at(address)?;
        let BtfType::Prototype { returns, parameters } = table.btf.get(prototype)? else {
            return None;
        };
        // Anything that takes more or fewer registers than one shifts all that follows it.
        (returns == btf::BtfTypeId::VOID || table.fills_one_register(returns)).then_some(())?;
        let in_place = parameters.into_iter().take_while(|&ty| table.fills_one_register(ty));
        let local = |(ty, &register)| Local {
            function: 0,
            variable: self.declare(None, table.id(ty)),
            code: code.clone(),
            bytes: 0..u64::MAX,
            location: VariableLocation::Value(Formula::from(Quantity::AtEntry(register))),
        };
        Some(in_place.zip(self.image.architecture()?.convention().arguments).map(local).collect())
    }
}

impl TypeSource for BtfSource<'_> {
    fn describe(&self, id: TypeId) -> Option<TypeDescription> {
        let index = id.0 >> u32::BITS;
        let btf = Arc::clone(self.tables.borrow().get(usize::try_from(index).ok()?)?);
        BtfTable { btf, index }
            .describe(btf::BtfTypeId((id.0 & u64::from(u32::MAX)).try_into().ok()?))
    }

    fn variable(&self, id: VariableId) -> Option<DeclaredVariable> {
        self.variables.borrow().get(usize::try_from(id.0).ok()?).cloned()
    }

    fn global(&self, address: u64) -> Option<VariableId> {
        let (table, ty) = self.btf_type_at(address)?;
        Some(self.declare(self.image.symbol_at(address).map(|symbol| symbol.name), table.id(ty)))
    }

    fn locals(&self, address: u64) -> Vec<Local> {
        self.parameters(address).unwrap_or_default()
    }

    fn result(&self, _return_address: u64, target: Option<u64>) -> Option<TypeId> {
        let (table, prototype) = self.btf_type_at(target?)?;
        match table.btf.get(prototype)? {
            BtfType::Prototype { returns, .. } => table.unless_void(returns),
            _ => None,
        }
    }
}

impl BtfTable {
    fn id(&self, ty: btf::BtfTypeId) -> TypeId {
        TypeId(self.index << u32::BITS | u64::from(ty.0))
    }

    fn unless_void(&self, ty: btf::BtfTypeId) -> Option<TypeId> {
        self.underlying(ty).map(|_| self.id(ty))
    }

    /// What is left without typedefs and qualifiers; `None` for `void`.
    fn underlying(&self, ty: btf::BtfTypeId) -> Option<BtfType<'_>> {
        let chain = std::iter::successors(self.btf.get(ty), |ty| match ty {
            BtfType::Alias { target, .. } => self.btf.get(*target),
            _ => None,
        });
        chain.take(LONGEST_CHAIN).find(|ty| !matches!(ty, BtfType::Alias { .. }))
    }

    fn fills_one_register(&self, ty: btf::BtfTypeId) -> bool {
        let size = self.underlying(ty).and_then(|ty| size_of(&ty));
        size.is_some_and(|size| (1..=WORD).contains(&size))
    }

    fn describe(&self, id: btf::BtfTypeId) -> Option<TypeDescription> {
        let ty = self.btf.get(id)?;
        let own_name = || self.name(id, 0);
        let (name, form) = match &ty {
            &BtfType::Pointer(target) => (own_name(), TypeForm::Pointer(self.unless_void(target))),
            &BtfType::Alias { name, target } => {
                (name.map(str::to_owned), TypeForm::Alias(self.id(target)))
            }
            &BtfType::Array { element, count } => {
                let lengths = vec![(count > 0).then_some(count.into())];
                (
                    None,
                    TypeForm::Array {
                        element: self.id(element),
                        lengths,
                        first_indexes: Vec::new(),
                    },
                )
            }
            BtfType::Composite { union, members, .. } => {
                let fields = members.iter().map(|member| self.field(member)).collect();
                (
                    own_name(),
                    TypeForm::Record(RecordType { overlapping: *union, fields, argument: None }),
                )
            }
            _ => (own_name(), TypeForm::Scalar),
        };
        Some(TypeDescription {
            qualified: None,
            name,
            size: size_of(&ty),
            language: Language::C,
            form,
            ..TypeDescription::default()
        })
    }

    fn field(&self, member: &BtfMember<'_>) -> Field<TypeId> {
        let first = (member.bit_offset % 8) as u8;
        Field {
            name: member.name.map(str::to_owned),
            ty: self.id(member.ty),
            offset: (member.bit_offset / 8).into(),
            alignment: None,
            bits: member.bits.map(|count| Bits { first, count: count.into() }),
            base_class: false,
            declaration: None,
        }
    }

    fn name(&self, id: btf::BtfTypeId, depth: usize) -> Option<String> {
        if id == btf::BtfTypeId::VOID {
            return Some("void".to_owned());
        }
        let of = |target| self.name(target, Some(depth + 1).filter(|&it| it < LONGEST_CHAIN)?);
        match self.btf.get(id)? {
            BtfType::Number { name, .. } | BtfType::Alias { name: name @ Some(_), .. } => {
                name.map(str::to_owned)
            }
            BtfType::Alias { target, .. } => of(target),
            BtfType::Enum { name, .. } => Some(format!("enum {}", name?)),
            BtfType::Composite { name, union, .. } | BtfType::Forward { name, union } => {
                Some(format!("{} {}", if union { "union" } else { "struct" }, name?))
            }
            BtfType::Pointer(target) => {
                let target = of(target)?;
                Some(format!("{target}{}*", if target.ends_with('*') { "" } else { " " }))
            }
            BtfType::Array { element, .. } => Some(format!("{}[]", of(element)?)),
            BtfType::Prototype { returns, .. } => Some(format!("{} ()", of(returns)?)),
            BtfType::Declaration(_) | BtfType::Other => None,
        }
    }
}

fn size_of(ty: &BtfType<'_>) -> Option<u64> {
    match *ty {
        BtfType::Number { size, .. }
        | BtfType::Enum { size, .. }
        | BtfType::Composite { size, .. } => Some(size.into()),
        BtfType::Pointer(_) => Some(WORD),
        _ => None,
    }
}
