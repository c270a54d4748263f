//! The Java heap: what headers and references look like, and which object holds an address.

use std::collections::VecDeque;
use std::ops::Range;

use fsprof_common::class_words::HeapShape;

use super::HotSpot;
use super::vm::Vm;
use crate::class::{Object, Stability};
use crate::memory::{is_pointer, within};

/// ZGC publishes no bounds. It places its heap in these, which nothing else uses.
const ZGC_ADDRESSES: Range<u64> = 1 << 42..5 << 44;
/// How far before an address the header of its object is looked for.
const SEARCHED_BYTES: u64 = 1024;
const LONGEST_HEADER: u64 = 24;
const REMEMBERED_DRAINS: usize = 16;
/// A compact header has the class in the bits from this one up.
const COMPACT_CLASS_BIT: u32 = 42;
pub(super) const LOCK_BITS: u64 = 0b11;
pub(super) const HAS_MONITOR: u64 = 0b10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Header {
    Compact,
    Compressed,
    Wide,
}

#[derive(Clone, Copy)]
enum References {
    Plain,
    Compressed {
        base: u64,
        shift: u32,
    },
    /// Generational ZGC keeps state in the low bits, and shifts the address above them.
    Coloured,
}

pub(super) struct Heap {
    pub(super) addresses: Range<u64>,
    pub(super) header: Header,
    klass_base: u64,
    klass_shift: u32,
    references: References,
    collector: u64,
    /// Whether objects move while the program runs.
    is_concurrent: bool,
    /// When the collections were counted, and how many there had been. The latest comes last.
    counts: VecDeque<(u64, u32)>,
}

impl Heap {
    pub(super) fn read(vm: &Vm) -> Option<Self> {
        let collector = vm.pointer(0, "Universe::_collectedHeap")?;
        let is_zgc = vm.has_flag("UseZGC");
        let reserved = || {
            let [start, words]: [u64; 2] = vm.get(collector, "CollectedHeap::_reserved")?;
            Some(start..start.checked_add(words.checked_mul(8)?).filter(|&it| is_pointer(it))?)
        };
        let encoding = |of: &str| {
            let base = vm.get::<u64>(0, &format!("{of}::_base")).filter(|&it| it < 1 << 56)?;
            Some((base, vm.get::<u32>(0, &format!("{of}::_shift")).filter(|&it| it < 16)?))
        };
        let header = match ["UseCompactObjectHeaders", "UseCompressedClassPointers"] {
            [compact, _] if vm.has_flag(compact) => Header::Compact,
            [_, compressed] if vm.has_flag(compressed) => Header::Compressed,
            _ => Header::Wide,
        };
        let (klass_base, klass_shift) =
            if header == Header::Wide { (0, 0) } else { encoding("CompressedKlassPointers")? };
        let references = if vm.has_flag("UseCompressedOops") {
            let (base, shift) = encoding("CompressedOops")?;
            References::Compressed { base, shift }
        } else if is_zgc && (vm.version > 21 || vm.has_flag("ZGenerational")) {
            References::Coloured
        } else {
            References::Plain
        };
        Some(Self {
            addresses: if is_zgc { ZGC_ADDRESSES } else { reserved()? },
            header,
            klass_base,
            klass_shift,
            references,
            collector,
            is_concurrent: is_zgc || vm.has_flag("UseShenandoahGC"),
            counts: VecDeque::new(),
        })
    }

    pub(super) fn shape(&self) -> HeapShape {
        let (base, shift) = match self.references {
            References::Compressed { base, shift } => (base, shift),
            _ => (0, 0),
        };
        let Range { start, end } = self.addresses;
        HeapShape {
            start,
            length: end - start,
            base,
            shift,
            class_offset: self.class_word().0.into(),
        }
    }

    /// Its offset and its size.
    pub(super) fn class_word(&self) -> (u8, u8) {
        match self.header {
            Header::Compact => (4, 4),
            Header::Compressed => (8, 4),
            Header::Wide => (8, 8),
        }
    }

    /// Where fields may start, and an array has its length.
    pub(super) fn header_size(&self) -> u64 {
        let (offset, size) = self.class_word();
        (offset + size).into()
    }

    pub(super) fn klass(&self, word: u64) -> Option<u64> {
        let klass = match self.header {
            Header::Wide => word,
            Header::Compressed => self.klass_base + ((word & 0xffff_ffff) << self.klass_shift),
            Header::Compact => {
                self.klass_base + ((word << 32 >> COMPACT_CLASS_BIT) << self.klass_shift)
            }
        };
        (is_pointer(klass) && klass % 8 == 0 && klass != self.klass_base).then_some(klass)
    }

    pub(super) fn is_compressed(&self) -> bool {
        matches!(self.references, References::Compressed { .. })
    }

    pub(super) fn reference_size(&self) -> u64 {
        if self.is_compressed() { 4 } else { 8 }
    }

    /// Where the field at `offset` in `bytes` leads.
    pub(super) fn reference(&self, bytes: &[u8], offset: u64) -> Option<u64> {
        match self.references {
            References::Compressed { base, shift } => {
                Some(base + (u64::from(within::<u32>(bytes, offset)?) << shift))
            }
            _ => Some(self.uncoloured(within(bytes, offset)?)),
        }
    }

    /// The object that the JVM holds through the handle at `address`.
    pub(super) fn behind_handle(&self, vm: &Vm, address: u64) -> Option<u64> {
        let object = self.uncoloured(vm.memory.get(address)?);
        self.addresses.contains(&object).then_some(object)
    }

    fn uncoloured(&self, reference: u64) -> u64 {
        const FIRST_COLOUR: u32 = 12;
        match self.references {
            References::Coloured if cfg!(target_arch = "aarch64") => reference >> 16,
            // The address starts above whichever of four bits is set.
            References::Coloured => {
                reference
                    >> (FIRST_COLOUR + 1 + (reference >> FIRST_COLOUR).trailing_zeros().min(3))
            }
            _ => reference,
        }
    }

    pub(super) fn count_collections(&mut self, vm: &Vm, now_ns: u64) {
        self.counts.extend(self.collections(vm).map(|count| (now_ns, count)));
        if self.counts.len() > REMEMBERED_DRAINS {
            self.counts.pop_front();
        }
    }

    pub(super) fn is_unmoved_since(&self, vm: &Vm, time_ns: u64) -> bool {
        let before = self.counts.iter().rfind(|it| it.0 <= time_ns).map_or(0, |it| it.1);
        // A concurrent collection is counted when it starts, and nothing tells when it ends.
        (before == 0 || !self.is_concurrent)
            && self.counts.back().is_some_and(|latest| latest.1 == before)
            && self.collections(vm) == Some(before)
    }

    /// `None` during a pause.
    fn collections(&self, vm: &Vm) -> Option<u32> {
        let heap = vm.copy(self.collector, "CollectedHeap")?;
        heap.get::<u8>("CollectedHeap::_is_gc_active").filter(|&active| active == 0)?;
        heap.get("CollectedHeap::_total_collections")
    }

    /// Whether a word that a search comes upon can be the first of an object.
    fn may_be_header(&self, word: u64) -> bool {
        const AGE_AND_LOCK: u64 = 0x7f;
        match (self.header, word & LOCK_BITS) {
            (_, LOCK_BITS) => false,
            // Ordinary numbers would pass for a compact header with a hash.
            (Header::Compact, _) => {
                word & ((1 << COMPACT_CLASS_BIT) - 1) & !AGE_AND_LOCK == 0 && word & LOCK_BITS != 0
            }
            (_, 0b01) => word >> COMPACT_CLASS_BIT == 0,
            _ => word >> 48 == 0,
        }
    }
}

impl HotSpot {
    /// `hint` is where an object was seen to start.
    pub(super) fn object_around(&self, address: u64, hint: Option<u64>) -> Option<Object> {
        let holds =
            |(object, size): (Object, u64)| (address - object.start < size).then_some(object);
        let hint = hint.filter(|start| (self.heap.addresses.start..=address).contains(start));
        if let Some(object) = hint.and_then(|start| self.object_at(start)).and_then(holds) {
            return Some(object);
        }
        let first = (address & !7).saturating_sub(SEARCHED_BYTES).max(self.heap.addresses.start);
        let bytes: Vec<u8> =
            self.vm.memory.up_to(first, address.checked_sub(first)? + LONGEST_HEADER)?;
        let mut offsets = (0..=(address - first) / 8).rev().map(|word| 8 * word);
        let nearest = offsets.find_map(|offset| {
            let header = bytes.get(usize::try_from(offset).ok()?..)?;
            self.heap.may_be_header(within(header, 0)?).then_some(())?;
            self.parse_header(first + offset, header)
        });
        holds(nearest?)
    }

    /// With its size.
    pub(super) fn object_at(&self, start: u64) -> Option<(Object, u64)> {
        self.parse_header(start, &self.vm.memory.up_to(start, LONGEST_HEADER)?)
    }

    fn parse_header(&self, start: u64, header: &[u8]) -> Option<(Object, u64)> {
        let word = match self.heap.class_word() {
            (offset, 4) => within::<u32>(header, offset.into())?.into(),
            (offset, _) => within(header, offset.into())?,
        };
        let mut class = self.class(self.heap.klass(word)?)?;
        if class.stability == Stability::Vague {
            class = self.statics_in(start)?;
        }
        let size = match class.elements() {
            Some(first) => {
                let length = within::<u32>(header, self.heap.header_size())?;
                first.offset + u64::from(length) * first.array?.stride
            }
            None => class.layout.size,
        };
        Some((Object::new(start, class), size))
    }
}
