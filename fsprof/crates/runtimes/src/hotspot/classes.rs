//! Java's classes, field by field. The JVM calls its record of one a klass.

use std::rc::Rc;

use fsprof_profile::{Language, Member, RuntimeRole, is_of_the_jdk};

use super::HotSpot;
use super::heap::Header;
use super::stream::Stream;
use super::vm::{StructCopy, Vm};
use crate::cache::Cache;
use crate::class::{Class, Stability};

const DEEPEST_HIERARCHY: usize = 64;
const MOST_FIELDS: usize = 4096;
const STATIC: u32 = 0x8;
pub(super) const PRIMITIVES: [(char, &str, u64); 8] = [
    ('Z', "boolean", 1),
    ('B', "byte", 1),
    ('C', "char", 2),
    ('S', "short", 2),
    ('I', "int", 4),
    ('F', "float", 4),
    ('J', "long", 8),
    ('D', "double", 8),
];

pub(super) struct Classes {
    /// Those of `Object` and `Class`.
    object_klass: u64,
    mirror_klass: u64,
    /// Where a `Class` says which klass it stands for.
    klass_in_mirror: u64,
    instances: Cache<Rc<Class>>,
    statics: Cache<Rc<Class>>,
}

struct Field {
    name: u32,
    descriptor: u32,
    offset: u32,
    access: u32,
}

impl Classes {
    pub(super) fn read(vm: &Vm) -> Option<Self> {
        let mirror = "vmClasses::_klasses[static_cast<int>(vmClassID::Class_klass_knum)]";
        let mirror_klass = vm.pointer(0, mirror)?;
        let klass_in_mirror = vm.get::<u32>(0, "java_lang_Class::_klass_offset");
        Some(Self {
            object_klass: vm.pointer(mirror_klass, "Klass::_super")?,
            mirror_klass,
            klass_in_mirror: klass_in_mirror.filter(|&it| it != 0)?.into(),
            instances: Cache::default(),
            statics: Cache::default(),
        })
    }
}

impl HotSpot {
    /// `None` if no klass starts at that address.
    pub(super) fn class(&self, klass: u64) -> Option<Rc<Class>> {
        let stamp = || self.klass(klass)?.pointer("Klass::_name");
        let load = || self.read_class(klass).map(Rc::new);
        self.classes.instances.get(&self.vm.memory, klass, stamp, load)
    }

    /// The static fields that the `Class` at `mirror` holds.
    pub(super) fn statics_in(&self, mirror: u64) -> Option<Rc<Class>> {
        self.statics_of(self.vm.memory.pointer(mirror + self.classes.klass_in_mirror)?)
    }

    pub(super) fn statics_of(&self, klass: u64) -> Option<Rc<Class>> {
        let load = || {
            let of_instances = self.class(klass).filter(|it| it.elements().is_none())?;
            let name = &of_instances.layout.name;
            let mut class = self.with_header(name, 0);
            for member in self.fields(klass, true)? {
                class.roles.push((member.offset, RuntimeRole::StaticField));
                class.insert(member);
            }
            class.layout.size = class.layout.members.last().map(|it| it.offset + it.size)?;
            class.ancestry.push(name.clone());
            Some(Rc::new(class))
        };
        let stamp = || self.klass(klass)?.pointer("Klass::_name");
        self.classes.statics.get(&self.vm.memory, klass, stamp, load)
    }

    /// Every klass lists `Object` as its first supertype.
    pub(super) fn klass(&self, address: u64) -> Option<StructCopy<'_>> {
        let klass = self.vm.copy(address, "Klass")?;
        (klass.pointer("Klass::_primary_supers[0]")? == self.classes.object_klass).then_some(klass)
    }

    /// As the class file has it: `java/lang/Thread`.
    pub(super) fn internal_name(&self, klass: u64) -> Option<String> {
        self.vm.symbol(self.klass(klass)?.pointer("Klass::_name")?)
    }

    pub(super) fn ancestors(&self, klass: u64) -> impl Iterator<Item = u64> {
        let parent = |&klass: &u64| self.vm.pointer(klass, "Klass::_super");
        std::iter::successors(Some(klass), parent).take(DEEPEST_HIERARCHY)
    }

    fn read_class(&self, klass: u64) -> Option<Class> {
        let (name, shape) =
            (self.internal_name(klass)?, self.vm.get(klass, "Klass::_layout_helper")?);
        let [log_stride, _, first, kind] = u32::to_le_bytes(shape);
        if kind & 0x80 != 0 {
            let element = type_name(name.strip_prefix('[')?);
            let mut class = self.with_header(&type_name(&name), first.into()).of_library(true);
            class.add("(array length)", "int", self.heap.header_size(), 4);
            class.add_elements(&element, first.into(), 1 << log_stride.min(3));
            return Some(class);
        }
        let mut class = self.with_header(&class_name(&name), (shape & !7).into());
        for ancestor in self.ancestors(klass) {
            let name = class_name(&self.internal_name(ancestor)?);
            for member in self.fields(ancestor, false)? {
                class.insert(Member {
                    declared_by: (ancestor != klass).then(|| name.clone()),
                    ..member
                });
            }
            class.ancestry.push(name);
        }
        if klass == self.classes.mirror_klass {
            class.stability = Stability::Vague;
        }
        Some(class)
    }

    fn with_header(&self, name: &str, size: u64) -> Class {
        let mut class = Class::new(Language::Java, name, size).of_library(is_of_the_jdk(name));
        class.stability = Stability::Movable;
        class.add("(object header: mark)", "", 0, 8);
        class.roles.push((0, RuntimeRole::ObjectHeader));
        if self.heap.header != Header::Compact {
            class.add("(object header: class)", "", 8, self.heap.header_size() - 8);
        }
        class
    }

    /// Those that the class itself declares.
    fn fields(&self, klass: u64, are_static: bool) -> Option<Vec<Member>> {
        let pool = self.vm.pointer(klass, "InstanceKlass::_constants")?;
        let all =
            if self.vm.version < 21 { self.field_table(klass) } else { self.field_stream(klass) };
        let member = |field: Field| {
            let descriptor = self.vm.pool_text(pool, field.descriptor)?;
            let primitive = PRIMITIVES.iter().find(|it| descriptor.starts_with(it.0));
            let size = primitive.map_or(self.heap.reference_size(), |it| it.2);
            Some(Member {
                name: Some(self.vm.pool_text(pool, field.name)?),
                type_name: type_name(&descriptor),
                offset: field.offset.into(),
                size,
                alignment: size,
                ..Member::default()
            })
        };
        all?.into_iter().filter(|it| (it.access & STATIC != 0) == are_static).map(member).collect()
    }

    fn field_table(&self, klass: u64) -> Option<Vec<Field>> {
        const TAG_BITS: u32 = 2;
        let count: u16 = self.vm.get(klass, "InstanceKlass::_java_fields_count")?;
        let table: Vec<u16> = self.vm.array(self.vm.pointer(klass, "InstanceKlass::_fields")?)?;
        let field = |row: &[u16; 6]| {
            let [access, name, descriptor, _, low, high] = row.map(u32::from);
            Field { name, descriptor, offset: (high << 16 | low) >> TAG_BITS, access }
        };
        Some(table.as_chunks().0.iter().take(MOST_FIELDS.min(count.into())).map(field).collect())
    }

    fn field_stream(&self, klass: u64) -> Option<Vec<Field>> {
        /// Each of these flags adds a number: an initial value, a generic type, a contended group.
        const OPTIONAL: u32 = 0b1_0101;
        let bytes = self.vm.array(self.vm.pointer(klass, "InstanceKlass::_fieldinfo_stream")?)?;
        let mut stream = Stream::new(&bytes, self.vm.version);
        let (count, _injected) = (stream.unsigned()?, stream.unsigned()?);
        let field = |_| {
            let mut next = || stream.unsigned();
            let field =
                Field { name: next()?, descriptor: next()?, offset: next()?, access: next()? };
            (0..(next()? & OPTIONAL).count_ones()).try_for_each(|_| next().map(drop))?;
            Some(field)
        };
        (0..count).take(MOST_FIELDS).map(field).collect()
    }
}

/// A hidden class, such as a lambda's, loses the address and the number that change with each run.
pub(super) fn class_name(internal: &str) -> String {
    let name = internal.split_once("+0x").map_or(internal, |it| it.0);
    let name = name.split_inclusive("$$Lambda").next().unwrap_or(name);
    name.replace('/', ".")
}

/// `[J` becomes `long[]`.
pub(super) fn type_name(descriptor: &str) -> String {
    let element = descriptor.trim_start_matches('[');
    let name = match PRIMITIVES.iter().find(|it| element.starts_with(it.0)) {
        Some(primitive) => primitive.1.into(),
        None => class_name(element.strip_prefix('L').unwrap_or(element).trim_end_matches(';')),
    };
    name + &"[]".repeat(descriptor.len() - element.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_are_spelled_as_in_source() {
        for (descriptor, name) in [
            ("J", "long"),
            ("[[I", "int[][]"),
            ("[Ljava/lang/Object;", "java.lang.Object[]"),
            ("LLedger$Line;", "Ledger$Line"),
            ("La/Main$$Lambda$12+0x0007f10;", "a.Main$$Lambda"),
        ] {
            assert_eq!(type_name(descriptor), name);
        }
    }
}
