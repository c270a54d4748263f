//! The `HotSpot` JVM. It exports the layout of its own structures, also when it is stripped.
//!
//! | Module | What it reads |
//! |---|---|
//! | `vm`, `stream` | Those tables, the flags, and the JVM's packed numbers |
//! | `heap`, `classes`, `owners` | Objects, their fields, and the fields that refer to them |
//! | `internals` | The card table, monitors, and the cache of type checks |
//! | `code`, `stack` | Compiled methods, the interpreter, and their frames |
//! | `methods`, `bytecode`, `inlining` | Source lines, and which of them makes an access |

mod bytecode;
mod classes;
mod code;
mod heap;
mod inlining;
mod internals;
mod methods;
mod owners;
mod stack;
mod stream;
mod vm;

use std::ops::Range;
use std::rc::Rc;

use fsprof_binary::image::StackFrame;
use fsprof_binary::instructions::Architecture;
use fsprof_binary::instructions::instruction::Reg;
use fsprof_binary::instructions::recipe::Probe;
use fsprof_common::recipe::{RecipeStep, TargetMemory, slot};
use fsprof_common::snapshot::Snapshot;
use fsprof_profile::{CompiledCode, Frames};

use self::classes::Classes;
use self::code::CodeCache;
use self::heap::Heap;
use self::internals::Internals;
use self::methods::Method;
use self::owners::Statics;
use self::vm::Vm;
use crate::LoadedImage;
use crate::cache::Cache;
use crate::class::{Class, Object, Stability};
use crate::memory::ProcessMemory;
use crate::runtime::{Accessed, Look, Refusal, Runtime};

/// A symbol that only this runtime exports.
pub(crate) const MARK: &str = "gHotSpotVMStructs";
pub(crate) const KNOWN: &str = "JDK 17, 21 or 25";
const KNOWN_VERSIONS: [u32; 3] = [17, 21, 25];

/// Compressed pointers are relative to `r12`, or to `x27`.
const HEAP_BASE: Reg = Reg(if cfg!(target_arch = "aarch64") { 27 } else { 12 });

pub(crate) struct HotSpot {
    vm: Vm,
    heap: Heap,
    classes: Classes,
    internals: Internals,
    statics: Statics,
    code: CodeCache,
    methods: Cache<Rc<Method>>,
}

impl HotSpot {
    pub(crate) fn attach(memory: Rc<ProcessMemory>, jvm: &LoadedImage) -> Result<Self, Refusal> {
        let vm = Vm::read(memory, jvm).ok_or(Refusal::Starting)?;
        if !KNOWN_VERSIONS.contains(&vm.version) {
            return Err(Refusal::Unknown(Some(vm.version.to_string())));
        }
        let parts = || {
            Some((
                Heap::read(&vm)?,
                Classes::read(&vm)?,
                Internals::read(&vm)?,
                CodeCache::read(&vm)?,
            ))
        };
        let (heap, classes, internals, code) = parts().ok_or(Refusal::Starting)?;
        let (statics, methods) = Default::default();
        Ok(Self { vm, heap, classes, internals, statics, code, methods })
    }
}

impl Runtime for HotSpot {
    fn version(&self) -> String {
        self.vm.version.to_string()
    }

    fn memory(&self) -> &ProcessMemory {
        &self.vm.memory
    }

    fn advance(&mut self, now_ns: u64) {
        self.heap.count_collections(&self.vm, now_ns);
    }

    fn probe(&mut self, sample: &Snapshot) -> Option<Probe> {
        self.code.addresses.contains(&sample.ip()).then_some(())?;
        let method = RecipeStep {
            left: Architecture::HOST.frame_pointer().0,
            right: slot::ZERO,
            immediate: stack::METHOD_IN_FRAME,
            load: 8,
            ..RecipeStep::default()
        };
        Some(Probe {
            heap: self.heap.shape(),
            class_size: self.heap.class_word().1,
            heap_base: self.heap.is_compressed().then_some(HEAP_BASE),
            patches_constants: true,
            caller: self.probes_caller_at(sample.ip()).then_some(method).into_iter().collect(),
        })
    }

    fn sampled_class(&self, word: u64, start: u64, offset: u64) -> Option<Rc<Class>> {
        self.heap.addresses.contains(&start).then_some(())?;
        let class = self.class(self.heap.klass(word)?)?;
        let is_open = class.elements().is_some() || class.stability == Stability::Vague;
        (is_open || offset < class.layout.size).then_some(class)
    }

    fn fixed_object(&self, address: u64) -> Option<Object> {
        self.internals.card(address)
    }

    fn look(&self, Look { address, start, wants_name }: Look) -> Option<Object> {
        if !self.heap.addresses.contains(&address) {
            return wants_name.then(|| self.internal_object(address))?;
        }
        let mut object = self.object_around(address, start)?;
        if wants_name && object.class.layout.library.is_some() {
            object.name = self.owner(object.start).map(Into::into);
        }
        Some(object)
    }

    fn is_unmoved_since(&self, time_ns: u64) -> bool {
        self.heap.is_unmoved_since(&self.vm, time_ns)
    }

    fn probes_caller_at(&self, ip: u64) -> bool {
        self.code.bytecodes.contains(&ip)
    }

    fn interpreted_frame(&self, word: u64) -> Option<Frames> {
        Some(self.method(word)?.alone.clone())
    }

    fn compiled_code(&self, ip: u64, accessed: Option<Accessed<'_>>) -> Option<CompiledCode> {
        let blob = self.blob(ip)?;
        Some(CompiledCode {
            compilation: blob.compilation,
            frames: self.frames(&blob, ip, accessed),
        })
    }

    fn generated_code(&self) -> Range<u64> {
        self.code.addresses.clone()
    }

    fn callers(
        &self,
        frame: StackFrame,
        was_interrupted: bool,
        stack: &dyn TargetMemory,
    ) -> Vec<Frames> {
        self.walk(frame, was_interrupted, stack)
    }
}
