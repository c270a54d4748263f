//! The bytecodes that use memory or make calls, and the fields and methods that they refer to.

use rustc_hash::FxHashMap;

use super::HotSpot;
use crate::memory::within;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    /// With an index into the cache of the constant pool.
    Field {
        index: u16,
        writes: bool,
    },
    Call {
        index: u16,
    },
    /// `kinds` has the descriptor of each type of element that it can be, with `L` for an object.
    Element {
        kinds: &'static str,
        writes: bool,
    },
    Monitor,
}

const ELEMENT_KINDS: [&str; 8] = ["I", "J", "F", "D", "L", "BZ", "C", "S"];

/// With the position of each. Those from 203 on are what the JVM rewrites the standard ones to.
pub(super) fn operations(code: &[u8]) -> Vec<(u32, Operation)> {
    let (mut found, mut at) = (Vec::new(), 0_u32);
    while let Some(opcode) = within::<u8>(code, at.into()) {
        let index = within(code, u64::from(at) + 1).unwrap_or(0);
        let element = |first: u8, writes| Operation::Element {
            kinds: ELEMENT_KINDS[usize::from(opcode - first)],
            writes,
        };
        let operation = match opcode {
            46..=53 => Some(element(46, false)),
            79..=86 => Some(element(79, true)),
            178 | 180 | 203..=210 | 234 => Some(Operation::Field { index, writes: false }),
            179 | 181 | 211..=219 | 235 => Some(Operation::Field { index, writes: true }),
            182..=185 | 227 | 233 => Some(Operation::Call { index }),
            194 | 195 => Some(Operation::Monitor),
            _ => None,
        };
        found.extend(operation.map(|it| (at, it)));
        let Some(next) = length(code, at, opcode).and_then(|it| at.checked_add(it)) else { break };
        at = next;
    }
    found
}

fn length(code: &[u8], at: u32, opcode: u8) -> Option<u32> {
    const WIDE: u8 = 196;
    const INCREMENT: u8 = 132;
    // The operands of a switch are aligned, and start with its default.
    let padded = (at + 1).next_multiple_of(4) - at;
    let operand = |nth: u32| within(code, (at + padded + 4 * nth).into()).map(i32::from_be_bytes);
    Some(match opcode {
        16 | 18 | 21..=25 | 54..=58 | 169 | 188 | 224..=226 | 230 | 237 => 2,
        17
        | 19
        | 20
        | INCREMENT
        | 153..=168
        | 178..=184
        | 187
        | 189
        | 192
        | 193
        | 198
        | 199
        | 203..=219
        | 227
        | 231
        | 233..=235 => 3,
        185 | 186 | 200 | 201 => 5,
        WIDE if within(code, u64::from(at) + 1) == Some(INCREMENT) => 6,
        197 | WIDE => 4,
        170 => {
            padded + 16 + 4 * u32::from(u16::try_from(operand(2)?.checked_sub(operand(1)?)?).ok()?)
        }
        171 | 228 | 229 => padded + 8 + 8 * u32::from(u16::try_from(operand(1)?).ok()?),
        // A debugger's breakpoint hides what was there.
        202 | 238.. => return None,
        _ => 1,
    })
}

/// A field or a method, as a constant pool names it. The names are addresses of symbols.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    /// `None` if no code has used that class from here yet.
    pub(super) klass: Option<u64>,
    pub(super) name: u64,
    pub(super) descriptor: u64,
}

pub(super) struct ConstantPool {
    entries: Vec<u64>,
    klasses: Vec<u64>,
    /// The entry for each index that a bytecode can have.
    of_fields: Vec<u16>,
    of_methods: Vec<u16>,
}

/// The pools that one search has read.
pub(super) struct Pools<'a> {
    jvm: &'a HotSpot,
    pools: FxHashMap<u64, Option<ConstantPool>>,
}

impl<'a> Pools<'a> {
    pub(super) fn new(jvm: &'a HotSpot) -> Self {
        Self { jvm, pools: FxHashMap::default() }
    }

    pub(super) fn reference(&mut self, pool: u64, operation: Operation) -> Option<Reference> {
        let pool = self.get(pool)?;
        let entry = match operation {
            Operation::Field { index, .. } => pool.of_fields.get(usize::from(index))?,
            Operation::Call { index } => pool.of_methods.get(usize::from(index))?,
            _ => return None,
        };
        let [class, name_and_type] = pool.pair(*entry)?;
        let [name, descriptor] = pool.pair(name_and_type)?;
        let klass = pool.klasses.get(usize::from(pool.pair(class)?[0])).filter(|&&it| it != 0);
        Some(Reference {
            klass: klass.copied(),
            name: pool.symbol(name)?,
            descriptor: pool.symbol(descriptor)?,
        })
    }

    /// The method that a call runs, unless a subclass overrides it.
    pub(super) fn target(&mut self, reference: Reference) -> Option<u64> {
        let jvm = self.jvm;
        jvm.ancestors(reference.klass?).find_map(|klass| {
            let methods: Vec<u64> =
                jvm.vm.array(jvm.vm.pointer(klass, "InstanceKlass::_methods")?)?;
            let pool = self.get(jvm.vm.pointer(klass, "InstanceKlass::_constants")?)?;
            let symbols = |&method: &u64| {
                let constant = jvm.constant_part(method)?.1;
                let symbol = |field| pool.symbol(constant.get(field)?);
                symbol("ConstMethod::_name_index").zip(symbol("ConstMethod::_signature_index"))
            };
            // They are in the order of the addresses of their names.
            let first =
                methods.partition_point(|it| symbols(it).is_some_and(|it| it.0 < reference.name));
            let namesakes = methods[first..].iter().map_while(|method| {
                Some((*method, symbols(method).filter(|it| it.0 == reference.name)?.1))
            });
            namesakes.into_iter().find(|it| it.1 == reference.descriptor).map(|it| it.0)
        })
    }

    fn get(&mut self, pool: u64) -> Option<&ConstantPool> {
        self.pools.entry(pool).or_insert_with(|| ConstantPool::read(self.jvm, pool)).as_ref()
    }
}

impl ConstantPool {
    fn read(HotSpot { vm, .. }: &HotSpot, address: u64) -> Option<Self> {
        let pool = vm.copy(address, "ConstantPool")?;
        let cache = pool.pointer("ConstantPool::_cache")?;
        let column = |first: u64, count: u32, row: &str, field: &str| {
            let (size, offset) = (vm.number(row)?, vm.number(&format!("{row}::{field}"))?);
            let bytes: Vec<u8> = vm.memory.array(first, u64::from(count) * size)?;
            (0..count.into()).map(|nth: u64| within(&bytes, nth * size + offset)).collect()
        };
        let resolved = |list: &str, row: &str| {
            let array = vm.pointer(cache, list)?;
            column(array + 8, vm.memory.get(array)?, row, "_cpool_index")
        };
        let [of_fields, of_methods] = match vm.get(cache, "ConstantPoolCache::_length") {
            // Up to JDK 21, one table has both.
            Some(count) => {
                let first = cache + vm.number("ConstantPoolCache")?;
                let both: Option<Vec<u16>> =
                    column(first, count, "ConstantPoolCacheEntry", "_indices");
                [both.clone(), both]
            }
            None => [
                resolved("ConstantPoolCache::_resolved_field_entries", "ResolvedFieldEntry"),
                resolved("ConstantPoolCache::_resolved_method_entries", "ResolvedMethodEntry"),
            ],
        };
        let first = address + pool.bytes.len() as u64;
        Some(Self {
            entries: vm.memory.array(first, pool.int("ConstantPool::_length")?)?,
            klasses: vm.array(pool.pointer("ConstantPool::_resolved_klasses")?)?,
            of_fields: of_fields.unwrap_or_default(),
            of_methods: of_methods.unwrap_or_default(),
        })
    }

    /// An entry that holds two indexes.
    fn pair(&self, index: u16) -> Option<[u16; 2]> {
        let [low, high, ..]: [u16; 4] = bytemuck::cast(*self.entries.get(usize::from(index))?);
        Some([low, high])
    }

    fn symbol(&self, index: u16) -> Option<u64> {
        Some(self.entries.get(usize::from(index))? & !1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_are_not_taken_for_bytecodes() {
        // aload_0, sipush 0xb4b4, a tableswitch with one case, fast_lputfield 7, laload.
        let mut code = vec![42, 17, 180, 180, 170, 0, 0, 0];
        code.extend([180, 5, 5, 180].into_iter().flat_map(i32::to_be_bytes));
        code.extend([218, 7, 0, 47]);
        let field = Operation::Field { index: 7, writes: true };
        let element = Operation::Element { kinds: "J", writes: false };
        assert_eq!(operations(&code), [(24, field), (27, element)]);
    }
}
