//! What can be asked of a language runtime. Every answer may be unknown.

use std::ops::Range;
use std::rc::Rc;

use fsprof_binary::image::StackFrame;
use fsprof_binary::instructions::recipe::Probe;
use fsprof_common::recipe::TargetMemory;
use fsprof_common::sighting::Usage;
use fsprof_common::snapshot::Snapshot;
use fsprof_profile::{CompiledCode, Frames};

use crate::class::{Class, Object};
use crate::memory::ProcessMemory;

/// Why a runtime is not read.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    /// It may be ready later.
    Starting,
    /// With its version, if even that is known.
    Unknown(Option<String>),
    Unreadable,
}

/// An access to an object.
#[derive(Clone, Copy)]
pub(crate) struct Accessed<'a> {
    pub(crate) object: &'a Object,
    pub(crate) offset: u64,
    pub(crate) usage: Usage,
}

/// Asks what an address holds now.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Look {
    pub(crate) address: u64,
    /// Where an object was seen to start.
    pub(crate) start: Option<u64>,
    /// Whether to search for what the program calls it.
    pub(crate) wants_name: bool,
}

pub(crate) trait Runtime {
    fn version(&self) -> String;

    fn memory(&self) -> &ProcessMemory;

    /// Begins a drain.
    fn advance(&mut self, now_ns: u64);

    fn probe(&mut self, sample: &Snapshot) -> Option<Probe>;

    /// The class of the object at `start`, from the word that a probe read there.
    fn sampled_class(&self, word: u64, start: u64, offset: u64) -> Option<Rc<Class>>;

    /// The runtime's own data at `address`, if telling takes no read.
    fn fixed_object(&self, _address: u64) -> Option<Object> {
        None
    }

    fn look(&self, look: Look) -> Option<Object>;

    /// Whether no object can have left its place since then.
    fn is_unmoved_since(&self, _time_ns: u64) -> bool {
        false
    }

    /// Whether the probe for this code gives a word for [`Self::interpreted_frame`] as the caller.
    fn probes_caller_at(&self, ip: u64) -> bool;

    fn interpreted_frame(&self, word: u64) -> Option<Frames>;

    fn compiled_code(&self, _ip: u64, _accessed: Option<Accessed<'_>>) -> Option<CompiledCode> {
        None
    }

    fn generated_code(&self) -> Range<u64> {
        Range::default()
    }

    fn callers(&self, _: StackFrame, _was_interrupted: bool, _: &dyn TargetMemory) -> Vec<Frames> {
        Vec::new()
    }
}
