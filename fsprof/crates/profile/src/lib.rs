//! The profile: plain data that holds all that is needed to draw any report, without the binaries.
//!
//! The analysis fills a [`Profile`] in, the names complete it, and the report only reads it. This
//! crate also opens and checks a [`saved`] one, and has the arithmetic that all stages share.
//!
//! Every later release must open what this one saves. A new member therefore has a default. Any
//! other change takes a new schema, and a migration in [`saved`].

#![expect(clippy::missing_errors_doc, reason = "each error says its own cause and cure")]
#![expect(clippy::must_use_candidate, reason = "only fsprof's own crates call this one")]

mod address;
mod container;
mod counters;
mod library;
mod line;
pub mod line_size;
mod lookup;
mod names;
pub mod number;
mod problem;
mod run;
mod runtime;
pub mod saved;
mod schema_1;
mod source_file;
mod validate;
mod when;

use serde::{Deserialize, Serialize};

pub use self::address::Address;
pub use self::container::Container;
pub use self::counters::{Counters, Latency};
pub use self::library::{Library, is_of_the_jdk};
pub use self::line::{
    Access, Allocation, Basis, DEEPEST_STACK, Line, MOST_STACKS_OF_AN_ACCESS, Region, SeenStack,
    Verdict,
};
pub use self::lookup::{CodeLocation, MemoryMode, Rank, is_atomic_helper};
pub use self::names::{
    Array, Bits, DataName, Declaration, Expression, Frame, Language, Layout, LayoutKind, Member,
    Module, OperandName, Site, Storage, Thread, Variable, Written, without_indexes,
};
pub use self::problem::{Fix, Interval, Problem};
pub use self::run::{Caches, Cpu, DropReason, Run, Source, Totals, Unjudged};
pub use self::runtime::{CompiledCode, Frames, ObjectTag, RuntimeNames, RuntimeRole};
pub use self::source_file::SourceFile;
pub use self::when::When;

/// Members that refer to a thread, module, site, layout or line hold an index into its list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub run: Run,
    pub totals: Totals,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub sites: Vec<Site>,
    /// Each lists the sites of calls, the innermost first. A site is the call's last byte.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<Vec<usize>>,
    #[serde(default)]
    pub layouts: Vec<Layout>,
    /// Contended lines, then the others; each kind with the costliest first.
    pub lines: Vec<Line>,
    /// The worst first. Each contended line belongs to one.
    #[serde(default)]
    pub problems: Vec<Problem>,
    /// The instructions that were blamed most, with their sums over all lines, kept or not.
    #[serde(default)]
    pub hot: Vec<HotSite>,
    /// The hottest code whose samples should have had an address and did not.
    pub unexplained: Vec<HotSite>,
    /// Those of the contended data that could be read when the profile was taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceFile>,
    /// What a reader should know about this run, each as a sentence with cause and cure.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotSite {
    pub site: usize,
    pub samples: u64,
    pub weight: u64,
}
