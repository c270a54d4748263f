//! Python's types, with the slots and attributes that lie in their instances.

use std::rc::Rc;

use fsprof_profile::{Language, RuntimeRole};

use super::CPython;
use super::offsets::{LENGTH, OBJECT_SIZE, TYPE_OF_OBJECT};
use crate::class::Class;
use crate::memory::{is_pointer, within};

const TYPE_SIZE: u64 = 408;
const NAME: u64 = 40;
const BASIC_SIZE: u64 = 48;
const FLAGS: u64 = 184;
const MEMBERS: u64 = 256;
const BASE: u64 = 272;
pub(super) const DICT_OF_TYPE: u64 = 280;
/// Of a class: the names of the attributes that its instances have had.
const SHARED_KEYS: u64 = 896;

const HAS_INLINE_VALUES: u64 = 1 << 2;
const IS_IMMUTABLE: u64 = 1 << 8;
const IS_HEAP_TYPE: u64 = 1 << 9;
const IS_READY: u64 = 1 << 12;

const DEEPEST_HIERARCHY: usize = 32;
const MOST_MEMBERS: u64 = 256;
const LARGEST_INSTANCE: u64 = 1 << 20;
/// The kinds of member that hold an object.
const OBJECT_MEMBERS: [u32; 2] = [6, 16];

type Fields = &'static [(&'static str, u64, u64)];

const HEADER: Fields = &[
    ("ob_tid", 0, 8),
    ("ob_flags", 8, 2),
    ("ob_mutex", 10, 1),
    ("ob_gc_bits", 11, 1),
    ("ob_ref_local", 12, 4),
    ("ob_ref_shared", 16, 8),
    ("ob_type", 24, 8),
];
/// What the built-in types do not list as members, by `CPython`'s own names.
const BUILT_IN: [(&str, Fields); 10] = [
    ("int", &[("lv_tag", 32, 8), ("ob_digit", 40, 8)]),
    ("float", &[("ob_fval", 32, 8)]),
    ("str", &[("length", 32, 8), ("hash", 40, 8), ("state", 48, 8), ("data", 56, 1 << 30)]),
    ("bytes", &[("ob_size", 32, 8), ("ob_shash", 40, 8), ("ob_sval", 48, 1 << 30)]),
    ("list", &[("ob_size", 32, 8), ("ob_item", 40, 8), ("allocated", 48, 8)]),
    ("dict", &[("ma_used", 32, 8), ("ma_tag", 40, 8), ("ma_keys", 48, 8), ("ma_values", 56, 8)]),
    ("set", &[("fill", 32, 8), ("used", 40, 8), ("mask", 48, 8), ("table", 56, 8)]),
    ("cell", &[("cell_contents", 32, 8)]),
    ("function", &[("__code__", 64, 8), ("__defaults__", 72, 8)]),
    ("builtin_function_or_method", &[("m_ml", 32, 8), ("m_self", 40, 8), ("vectorcall", 64, 8)]),
];
/// The words of a type from its name on, each after `tp_`.
const SLOTS_OF_A_TYPE: &str = "name basicsize itemsize dealloc vectorcall_offset getattr setattr \
    as_async repr as_number as_sequence as_mapping hash call str getattro setattro as_buffer flags \
    doc traverse clear richcompare weaklistoffset iter iternext methods members getset base dict \
    descr_get descr_set dictoffset init alloc new free is_gc bases mro cache subclasses weaklist \
    del version_tag";

pub(super) struct Type {
    pub(super) class: Rc<Class>,
    /// Where an instance holds other objects, under these names.
    pub(super) attributes: Vec<(String, u64)>,
}

impl Type {
    pub(super) fn extends(&self, name: &str) -> bool {
        self.class.ancestry.iter().any(|it| it == name)
    }
}

struct TypeCopy(Vec<u8>);

impl TypeCopy {
    fn word(&self, offset: u64) -> u64 {
        within(&self.0, offset).unwrap_or(0)
    }

    fn pointer(&self, offset: u64) -> Option<u64> {
        Some(self.word(offset)).filter(|&it| is_pointer(it))
    }
}

impl CPython {
    pub(super) fn type_of(&self, object: u64) -> Option<Rc<Type>> {
        self.type_at(self.memory.pointer(object + u64::from(TYPE_OF_OBJECT))?)
    }

    /// `None` if no type starts at that address.
    pub(super) fn type_at(&self, address: u64) -> Option<Rc<Type>> {
        let stamp = || {
            let copy = TypeCopy(self.memory.array(address, TYPE_SIZE)?);
            let attributes = self.shared_keys(address, &copy).and_then(|it| self.key_count(it));
            Some((copy.word(NAME), copy.word(BASIC_SIZE), copy.word(BASE), attributes))
        };
        self.types.get(&self.memory, address, stamp, || self.read_type(address).map(Rc::new))
    }

    /// Of an instance, without any items.
    pub(super) fn size(&self, of_type: u64) -> Option<u64> {
        Some(self.type_at(of_type)?.class.layout.size)
    }

    pub(super) fn type_name(&self, address: u64) -> Option<String> {
        self.memory.c_string(self.memory.pointer(address + NAME)?)
    }

    fn read_type(&self, address: u64) -> Option<Type> {
        // The type of a type's type is soon `type` itself.
        let meta = |&it: &u64| self.memory.pointer(it + u64::from(TYPE_OF_OBJECT));
        let mut metatypes = std::iter::successors(Some(address), meta).take(4);
        metatypes.any(|it| it == self.type_of_types).then_some(())?;
        let copy = |address| self.memory.array(address, TYPE_SIZE).map(TypeCopy);
        let own = copy(address).filter(|it| it.word(FLAGS) & IS_READY != 0)?;
        let size =
            Some(own.word(BASIC_SIZE)).filter(|it| (OBJECT_SIZE..LARGEST_INSTANCE).contains(it))?;
        let is_class = own.word(FLAGS) & (IS_HEAP_TYPE | IS_IMMUTABLE) == IS_HEAP_TYPE;
        let name = self.type_name(address)?;
        let mut class = Class::new(Language::Python, name, size).sealed().of_library(!is_class);
        class.roles = vec![
            (10, RuntimeRole::ObjectLock),
            (12, RuntimeRole::ReferenceCount),
            (16, RuntimeRole::ReferenceCount),
        ];
        let add_all = |class: &mut Class, fields: Fields| {
            for &(name, offset, size) in fields {
                class.add(name, "", offset, size);
            }
        };
        add_all(&mut class, HEADER);

        let mut attributes = self.inline_attributes(address, &own, size).unwrap_or_default();
        if !attributes.is_empty() {
            class.add("(inline values)", "", size, 8);
        }
        let bases = std::iter::successors(Some(own), |it| copy(it.pointer(BASE)?));
        for base in bases.take(DEEPEST_HIERARCHY) {
            let name = self.memory.c_string(base.pointer(NAME)?)?;
            add_all(&mut class, BUILT_IN.iter().find(|it| it.0 == name).map_or(&[], |it| it.1));
            attributes.extend(base.pointer(MEMBERS).map(|it| self.members(it)).unwrap_or_default());
            class.ancestry.push(name);
        }
        for (name, offset) in &attributes {
            class.add(name, "object", *offset, 8);
        }
        self.add_tail(&mut class);
        Some(Type { class: class.into(), attributes })
    }

    /// What follows the fixed fields of a few built-in types.
    fn add_tail(&self, class: &mut Class) {
        match class.ancestry.iter().rev().nth(1).map(String::as_str) {
            Some("tuple") => {
                class.layout.members.retain(|member| member.offset < self.offsets.tuple_items);
                class.add("ob_size", "", LENGTH, 8);
                class.add_elements("object", self.offsets.tuple_items, 8);
            }
            Some("code") => class.add("co_code", "", self.offsets.code_bytes, 1 << 30),
            Some("type") => {
                for (slot, offset) in SLOTS_OF_A_TYPE.split(' ').zip((NAME..).step_by(8)) {
                    class.add(&format!("tp_{slot}"), "", offset, 8);
                }
            }
            _ => {}
        }
    }

    /// `__slots__`, and the members of a built-in type.
    fn members(&self, table: u64) -> Vec<(String, u64)> {
        let rows: Vec<[u64; 5]> = self.memory.up_to(table, MOST_MEMBERS).unwrap_or_default();
        let member = |&[name, kind, offset, ..]: &[u64; 5]| {
            OBJECT_MEMBERS.iter().any(|&it| u64::from(it) == kind & 0xffff_ffff).then_some(())?;
            (OBJECT_SIZE..LARGEST_INSTANCE).contains(&offset).then_some(())?;
            Some((self.memory.c_string(name)?, offset))
        };
        rows.iter().take_while(|row| row[0] != 0).filter_map(member).collect()
    }

    /// The values follow the instance, after a word of their own, in the order of the shared keys.
    fn inline_attributes(
        &self,
        address: u64,
        own: &TypeCopy,
        size: u64,
    ) -> Option<Vec<(String, u64)>> {
        let keys = self.entries(self.shared_keys(address, own)?)?;
        let named = keys.into_iter().zip((size + 8..).step_by(8));
        Some(
            named
                .filter_map(|(entry, offset)| Some((self.identifier(entry.key)?, offset)))
                .collect(),
        )
    }

    fn shared_keys(&self, address: u64, own: &TypeCopy) -> Option<u64> {
        (own.word(FLAGS) & HAS_INLINE_VALUES != 0)
            .then(|| self.memory.pointer(address + SHARED_KEYS))?
    }
}
