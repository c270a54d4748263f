//! The tables in which the JVM describes its own structures, and its flags.

use std::rc::Rc;

use bytemuck::Pod;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::LoadedImage;
use crate::memory::{LONGEST_NAME, ProcessMemory, is_pointer, within};

const MOST_ROWS: u64 = 4096;
const LARGEST_STRUCT: u64 = 1 << 16;
/// Names that differ between releases, and what each is called here.
const RENAMED: [(&str, &str); 5] = [
    ("_narrow_klass.", ""),
    ("_narrow_oop.", ""),
    ("CompiledMethod::", "nmethod::"),
    ("_flags._flags", "_flags"),
    ("_is_stw_gc_active", "_is_gc_active"),
];

pub(super) struct Vm {
    pub(super) memory: Rc<ProcessMemory>,
    pub(super) version: u32,
    /// By `Type::field`: its offset, or its address if it is static. By `Type`: its size.
    numbers: FxHashMap<String, u64>,
    /// Those whose first byte is not 0, which for a boolean means that it is set.
    flags: FxHashSet<String>,
}

impl Vm {
    pub(super) fn read(memory: Rc<ProcessMemory>, jvm: &LoadedImage) -> Option<Self> {
        let mut numbers = FxHashMap::default();
        let mut type_names = FxHashMap::default();
        let columns = ["TypeName", "FieldName", "Offset", "Address"];
        for [type_name, field, offset, address] in table(&memory, jvm, "Struct", columns)? {
            let type_name =
                type_names.entry(type_name).or_insert_with(|| memory.c_string(type_name));
            let name = format!("{}::{}", type_name.as_ref()?, memory.c_string(field)?);
            let name = RENAMED.iter().fold(name, |name, (old, new)| name.replace(old, new));
            numbers
                .insert(name, if is_pointer(address) { address } else { offset % LARGEST_STRUCT });
        }
        for [name, size] in table(&memory, jvm, "Type", ["TypeName", "Size"])? {
            numbers.insert(memory.c_string(name)?, size % LARGEST_STRUCT);
        }
        let mut vm = Self { memory, version: 0, numbers, flags: FxHashSet::default() };
        vm.version = vm.get(0, "Abstract_VM_Version::_vm_major_version").filter(|&it| it != 0)?;
        vm.flags = vm.read_flags().unwrap_or_default();
        Some(vm)
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.numbers.get(name).copied()
    }

    /// A field of the struct at `base`, which is 0 for a static one.
    pub(super) fn get<T: Pod>(&self, base: u64, field: &str) -> Option<T> {
        self.memory.get(base.checked_add(self.number(field)?)?)
    }

    pub(super) fn pointer(&self, base: u64, field: &str) -> Option<u64> {
        self.get(base, field).filter(|&it| is_pointer(it))
    }

    /// A whole struct, in one read.
    pub(super) fn copy(&self, address: u64, type_name: &str) -> Option<StructCopy<'_>> {
        Some(StructCopy { vm: self, bytes: self.memory.up_to(address, self.number(type_name)?)? })
    }

    pub(super) fn has_flag(&self, name: &str) -> bool {
        self.flags.contains(name)
    }

    /// The elements of an `Array<T>`, whose length comes first.
    pub(super) fn array<T: Pod>(&self, address: u64) -> Option<Vec<T>> {
        let length: u32 = self.memory.get(address)?;
        self.memory.array(address + align_of::<T>().max(4) as u64, length.into())
    }

    pub(super) fn symbol(&self, address: u64) -> Option<String> {
        let body = self.number("Symbol::_body")?;
        let bytes = self.memory.up_to(address, body + LONGEST_NAME)?;
        let length: u16 = within(&bytes, self.number("Symbol::_length")?)?;
        let text = bytes.get(usize::try_from(body).ok()?..)?;
        Some(String::from_utf8_lossy(&text[..text.len().min(length.into())]).into_owned())
    }

    /// An entry of a constant pool that holds text.
    pub(super) fn pool_text(&self, pool: u64, index: u32) -> Option<String> {
        let entry = pool + self.number("ConstantPool")? + 8 * u64::from(index);
        self.symbol(self.memory.pointer(entry).filter(|_| index != 0)? & !1)
    }

    fn read_flags(&self) -> Option<FxHashSet<String>> {
        let (first, size) = (self.pointer(0, "JVMFlag::flags")?, self.number("JVMFlag")?);
        let count = self.get::<u64>(0, "JVMFlag::numFlags")?.min(MOST_ROWS);
        let all: Vec<u8> = self.memory.array(first, count * size)?;
        let if_set = |nth| {
            let field = |name| within::<u64>(&all, nth * size + self.number(name)?);
            self.memory.get::<u8>(field("JVMFlag::_addr")?).filter(|&it| it == 1)?;
            self.memory.c_string(field("JVMFlag::_name")?)
        };
        Some((0..count).filter_map(if_set).collect())
    }
}

pub(super) struct StructCopy<'a> {
    vm: &'a Vm,
    pub(super) bytes: Vec<u8>,
}

impl StructCopy<'_> {
    pub(super) fn get<T: Pod>(&self, field: &str) -> Option<T> {
        within(&self.bytes, self.vm.number(field)?)
    }

    pub(super) fn pointer(&self, field: &str) -> Option<u64> {
        self.get(field).filter(|&it| is_pointer(it))
    }

    pub(super) fn int(&self, field: &str) -> Option<u64> {
        self.get::<u32>(field).map(Into::into)
    }
}

/// Some columns of one of the tables. It ends at a row without a name.
fn table<const N: usize>(
    memory: &ProcessMemory,
    jvm: &LoadedImage,
    kind: &str,
    columns: [&str; N],
) -> Option<Vec<[u64; N]>> {
    let exported = |name: String| memory.get::<u64>(jvm.export(&format!("gHotSpotVM{name}"))?);
    let stride = exported(format!("{kind}EntryArrayStride")).filter(|it| (1..=128).contains(it))?;
    let mut offsets = [0; N];
    for (offset, column) in offsets.iter_mut().zip(columns) {
        *offset = exported(format!("{kind}Entry{column}Offset")).filter(|&it| it < stride)?;
    }
    let bytes: Vec<u8> = memory.up_to(exported(format!("{kind}s"))?, MOST_ROWS * stride)?;
    let row = |nth| offsets.map(|offset| within(&bytes, nth * stride + offset).unwrap_or(0));
    Some((0..MOST_ROWS).map(row).take_while(|row| row[0] != 0).collect())
}
