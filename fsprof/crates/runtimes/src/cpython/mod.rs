//! Free-threaded `CPython`. Its objects never move, but their memory is soon reused.
//!
//! | Module | What it reads |
//! |---|---|
//! | `offsets` | The layout of the interpreter's structures |
//! | `heap` | The allocator's pages, which tell where each object starts |
//! | `types` | Types, with their slots and attributes |
//! | `containers` | Strings that are names, and what dicts, lists and arrays hold |
//! | `code` | Threads, and the function and line that each runs |
//! | `census` | What the program calls its objects |

mod census;
mod code;
mod containers;
mod heap;
mod offsets;
mod types;

use std::cell::RefCell;
use std::rc::Rc;

use fsprof_binary::instructions::recipe::Probe;
use fsprof_common::class_words::HeapShape;
use fsprof_common::is_kernel;
use fsprof_common::recipe::slot;
use fsprof_common::snapshot::Snapshot;
use fsprof_profile::Frames;

use self::census::Census;
use self::code::Code;
use self::heap::Page;
use self::offsets::{Offsets, TYPE_OF_OBJECT};
use self::types::Type;
use crate::LoadedImage;
use crate::cache::Cache;
use crate::class::{Class, Object};
use crate::memory::ProcessMemory;
use crate::runtime::{Look, Refusal, Runtime};

/// A symbol that only this runtime exports.
pub(crate) const MARK: &str = "_PyRuntime";
pub(crate) const KNOWN: &str = "a free-threaded build of 3.13 or 3.14";

/// Its objects can be at any address that is too large to be an ordinary number.
const HEAP: HeapShape = HeapShape {
    start: 1 << 32,
    length: 1 << 47,
    base: 0,
    shift: 0,
    class_offset: TYPE_OF_OBJECT as u32,
};

pub(crate) struct CPython {
    memory: Rc<ProcessMemory>,
    offsets: Offsets,
    runtime: u64,
    type_of_types: u64,
    /// `Err` has the drain in which it was last looked for.
    probe: Result<Probe, u64>,
    pages: Cache<Page>,
    immortals: Cache<u64>,
    types: Cache<Rc<Type>>,
    codes: Cache<Rc<Code>>,
    census: RefCell<Census>,
    now_ns: u64,
}

impl CPython {
    pub(crate) fn attach(memory: Rc<ProcessMemory>, image: &LoadedImage) -> Result<Self, Refusal> {
        let runtime = image.export(MARK).ok_or(Refusal::Unknown(None))?;
        let version = image.export("Py_Version").and_then(|it| memory.get(it));
        let offsets = Offsets::read(&memory, runtime, version)?;
        let type_of_types = image.export("PyType_Type").ok_or(Refusal::Unknown(None))?;
        let (pages, immortals, types, codes, census) = Default::default();
        let (probe, now_ns) = (Err(0), 0);
        Ok(Self {
            memory,
            offsets,
            runtime,
            type_of_types,
            probe,
            pages,
            immortals,
            types,
            codes,
            census,
            now_ns,
        })
    }
}

impl Runtime for CPython {
    fn version(&self) -> String {
        format!("3.{}", self.offsets.minor)
    }

    fn memory(&self) -> &ProcessMemory {
        &self.memory
    }

    fn advance(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
    }

    fn probe(&mut self, sample: &Snapshot) -> Option<Probe> {
        let epoch = self.memory.epoch();
        if self.probe.as_ref().is_err_and(|&tried| tried != epoch) {
            let caller = self.running_code_steps(sample.registers[usize::from(slot::THREAD)]);
            let probe = |caller| Probe { heap: HEAP, class_size: 8, caller, ..Probe::default() };
            self.probe = caller.map(probe).ok_or(epoch);
        }
        self.probe.clone().ok()
    }

    fn sampled_class(&self, word: u64, start: u64, offset: u64) -> Option<Rc<Class>> {
        let limit = match self.block(start) {
            Some(block) => Some(block.end - start).filter(|_| block.start == start)?,
            None => {
                self.immortal_type(start).filter(|&it| it == word).and_then(|it| self.size(it))?
            }
        };
        (offset < limit).then(|| Some(self.type_at(word)?.class.clone()))?
    }

    fn look(&self, Look { address, start, wants_name }: Look) -> Option<Object> {
        let immortal = |start: &u64| {
            let size = self.immortal_type(*start).and_then(|it| self.size(it));
            size.is_some_and(|size| address.wrapping_sub(*start) < size)
        };
        let start = self.block(address).map(|block| block.start).or_else(|| start.filter(immortal));
        let Some(start) = start else { return self.element(address, wants_name) };
        let kind = self.type_of(start)?;
        let name = wants_name.then(|| self.name_of(start, &kind)).flatten();
        Some(Object { start, class: kind.class.clone(), name })
    }

    fn probes_caller_at(&self, ip: u64) -> bool {
        self.probe.is_ok() && !is_kernel(ip)
    }

    fn interpreted_frame(&self, word: u64) -> Option<Frames> {
        self.running_frame(word)
    }
}
