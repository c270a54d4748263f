//! The shape of the JSON report. Scripts rely on every name here, and the comments are the
//! descriptions in `docs/report.schema.json`.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::{Basis, Container, Interval, Profile, Source, Verdict};
use serde::Serialize;

use crate::{Remedy, Shape, Status};

/// A report of fsprof. What is unknown, or what the source cannot measure, is null.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Document<'a> {
    /// The version of this format.
    pub(crate) schema: u64,
    pub source: Source,
    /// Of the whole run, whatever the filters leave out.
    pub status: Status,
    /// Why contention may have been missed. An inconclusive run has at least one.
    pub doubts: Vec<Doubt>,
    /// The share of the run that may hide a further saving, since it could not be judged.
    pub unjudged: f64,
    /// The share of the time that the sampled threads slept on a lock.
    pub asleep_on_locks: Option<f64>,
    /// Why a live run took its samples through perf rings, and so did not see the kernel's data.
    pub without_bpf: Option<String>,
    pub duration_s: Option<f64>,
    /// In bytes.
    pub line_size: u16,
    /// Whether the hardware tells of HITM at all. If not, a count of 0 says nothing.
    pub(crate) reports_hitm: bool,
    /// The same for loads that a peer's cache served.
    pub(crate) reports_peer: bool,
    pub totals: Totals,
    /// The worst first.
    pub findings: Vec<Finding<'a>>,
    /// The lines of the findings, the worst first; then, with `--all`, the others.
    pub lines: Vec<Line<'a>>,
    /// Call stacks, to which accesses refer. Each lists the callers of an access's function, the
    /// innermost first, inlined frames included.
    pub stacks: Vec<Vec<Code<'a>>>,
    /// What a reader should know about this run.
    pub notes: &'a [String],
    /// All that fsprof needs to draw any output again. Its shape is not for scripts.
    #[cfg_attr(test, schemars(with = "serde_json::Map<String, serde_json::Value>"))]
    pub profile: &'a Profile,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Doubt {
    pub reason: &'static str,
    /// Its cause and cure.
    pub message: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Totals {
    pub samples: u64,
    /// Samples that got an address.
    pub resolved: u64,
    /// Samples that could not be counted. Lost records of mappings and threads are not among them.
    pub(crate) dropped: u64,
    /// How many recipes of the timer source could not be installed.
    pub recipe_failures: u64,
    /// Every byte that came from the kernel.
    pub bytes_drained: Option<u64>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Counts {
    pub(crate) loads: u64,
    pub stores: u64,
    pub(crate) lcl_hitm: Option<u64>,
    pub(crate) rmt_hitm: Option<u64>,
    pub(crate) lcl_peer: Option<u64>,
    pub(crate) rmt_peer: Option<u64>,
    /// With a hardware source, every counter of `perf c2c`.
    pub counters: Option<BTreeMap<&'static str, u64>>,
    pub(crate) mean_latency: MeanLatency,
}

/// In cycles.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct MeanLatency {
    pub(crate) lcl_hitm: Option<f64>,
    pub(crate) rmt_hitm: Option<f64>,
    pub(crate) lcl_peer: Option<f64>,
    pub(crate) rmt_peer: Option<f64>,
    /// Of the loads that were none of the above.
    pub load: Option<f64>,
}

/// One problem: an object, an array or a code location.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Finding<'a> {
    pub verdict: Verdict,
    /// The global, without an index.
    pub symbol: Option<&'a str>,
    #[serde(rename = "type")]
    pub type_name: Option<&'a str>,
    /// What the user's code calls it: the global, or an expression such as `http.requests`.
    pub object: Option<String>,
    /// The hottest frame of the user's own code that uses it.
    pub user_code: Option<Code<'a>>,
    pub program: Option<&'a str>,
    /// Indexes into the report's `lines`, the worst first.
    pub lines: Vec<usize>,
    pub samples: u64,
    /// About how many lines it has in all. `lines` stands for them.
    pub(crate) spread: u64,
    /// What its handoffs lose: a fraction of CPU time (timer) or of memory latency (hardware).
    pub cost: Option<f64>,
    /// The same, with the range in which it is likely to lie.
    pub(crate) cost_range: Option<Interval>,
    /// The part of `cost` that the advice recovers, in the same unit.
    pub saving: Option<Interval>,
    /// What shows that its lines change hands.
    pub(crate) basis: &'a BTreeSet<Basis>,
    /// Whether every conflict is between threads of one core.
    pub(crate) siblings_only: bool,
    /// If threads take alternate elements of an array, the bytes between those of one thread.
    pub(crate) stride: Option<u64>,
    pub(crate) advice: Option<Advice<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Advice<'a> {
    /// The change to make.
    pub summary: &'a str,
    pub(crate) remedy: Remedy,
    /// Who does what to whom.
    pub diagnosis: &'a str,
    /// The change in the program's language.
    pub code: Option<String>,
    /// Of the declaration to change.
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    /// To each object or element.
    pub(crate) bytes_added: Option<u64>,
    pub layout: Option<&'a Shape>,
    pub(crate) proposed_layout: Option<&'a Shape>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Line<'a> {
    pub address: String,
    pub verdict: Verdict,
    pub(crate) shared_memory: bool,
    /// The share of the run that was sampled at its accesses, lost or not.
    pub cost: Option<f64>,
    pub samples: u64,
    pub(crate) basis: Option<Basis>,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub(crate) placement: Placement,
    /// In order of offset.
    pub accesses: Vec<Access<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Placement {
    pub cpus: Option<BTreeSet<u32>>,
    /// The NUMA nodes of `cpus`.
    pub(crate) nodes: Option<BTreeSet<u32>>,
}

/// What one thread did at one place in a line, from one instruction and caller.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Access<'a> {
    pub address: String,
    /// Within the line.
    pub offset: u16,
    pub size: Option<u16>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub thread: Option<&'a str>,
    /// Its `id`, `name`, `pod` and `namespace`.
    #[cfg_attr(test, schemars(with = "Option<BTreeMap<String, Option<String>>>"))]
    pub container: Option<&'a Container>,
    /// `pid`, as the process itself sees it in its container.
    pub(crate) container_pid: Option<u32>,
    /// Sightings, of which a sample can give several.
    pub(crate) reads: u64,
    pub writes: u64,
    /// Watchpoint hits by writes.
    pub traps: u64,
    /// Watchpoint hits by reads.
    pub(crate) read_traps: u64,
    /// A lower bound, if a watchpoint found the word written often.
    pub(crate) writes_per_second: Option<f64>,
    /// Samples that were blamed on it.
    pub samples: u64,
    pub cost: Option<f64>,
    /// The global, with an index for an array element.
    pub symbol: Option<String>,
    /// From the first byte of the global.
    pub(crate) symbol_offset: Option<u64>,
    /// The outermost type; for an array, its element's.
    #[serde(rename = "type")]
    pub type_name: Option<&'a str>,
    pub(crate) type_offset: Option<u64>,
    /// The path into the type.
    pub field: Option<&'a str>,
    /// How the user's code reaches it, unless it is in a variable: `http.requests->count`.
    pub expression: Option<String>,
    /// The file or mapping that holds the data.
    pub mapping: Option<&'a str>,
    #[serde(flatten)]
    pub code: Code<'a>,
    pub caller: Option<Code<'a>>,
    /// The innermost frame of the user's own code, on the stack that was seen most.
    pub user_code: Option<Code<'a>>,
    /// The most often seen first. Only a few samples get a stack, so this can be empty.
    pub stacks: Vec<SeenStack>,
    /// With `--allocations`, the heap block that it was seen in most.
    pub allocation: Option<Allocation>,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub(crate) placement: Placement,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct SeenStack {
    /// An index into the report's `stacks`.
    pub stack: usize,
    pub count: u64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Allocation {
    pub address: String,
    /// In bytes, as it was asked for.
    pub size: u64,
    /// The callers of the allocator: an index into the report's `stacks`.
    pub stack: usize,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Code<'a> {
    /// For an access and its caller, the innermost that is not inlined from a standard library.
    pub function: Option<&'a str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    /// The executable or library.
    pub module: Option<&'a str>,
    /// As `objdump` shows it if the module could be read, else as the process saw it.
    pub ip: String,
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use schemars::generate::SchemaSettings;

    #[test]
    fn the_published_schema_is_that_of_the_types() {
        let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        let schema =
            format!("{:#}\n", generator.into_root_schema_for::<super::Document>().to_value());
        // Cargo runs a test in its package's directory.
        let path = "../../../docs/report.schema.json";
        if env::var_os("UPDATE_SCHEMA").is_some() {
            fs::write(path, &schema).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == schema, "run this test with UPDATE_SCHEMA=1");
    }
}
