//! Questions that every output asks of a profile's lines, accesses and sites.

use std::collections::BTreeSet;
use std::ops::Range;

use fsprof_common::counter::Counter;

use crate::library::is_standard_source;
use crate::number::{ratio, real};
use crate::{
    Access, Address, Counters, Frame, Language, Library, Line, Module, Profile, Region, Verdict,
};

/// Whose memory a line is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryMode {
    User,
    Kernel,
}

/// An instruction, as its programmer would look for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeLocation<'a> {
    pub function: Option<&'a str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub module: Option<&'a str>,
    pub address: Address,
    /// Whether the address is the one in the module's file, and not the one in memory.
    pub is_in_file: bool,
}

impl Profile {
    /// `weight` as a fraction of the whole run's.
    pub fn share(&self, weight: u64) -> f64 {
        ratio(weight, self.totals.weight).min(1.0)
    }

    /// `None` if the source cannot measure it: hardware gives stores no latency.
    pub fn cost(&self, weight: u64) -> Option<f64> {
        (weight > 0 || !self.run.source.is_hardware()).then(|| self.share(weight))
    }

    /// The length of the run. `None` if it is unknown, as for a recording without times.
    pub fn seconds(&self) -> Option<f64> {
        Some(self.run.duration_s).filter(|&seconds| seconds > 0.0)
    }

    /// The CPU time that was sampled. `None` if the source measures load latency instead.
    pub fn cpu_seconds(&self) -> Option<f64> {
        (!self.run.source.is_hardware()).then(|| real(self.totals.weight) / 1e9)
    }

    /// What a cost is a share of.
    pub fn cost_unit(&self) -> &'static str {
        match (self.run.source.is_hardware(), self.totals.times_stores) {
            (false, _) => "CPU time",
            (true, false) => "load latency",
            (true, true) => "load and store latency",
        }
    }

    /// `None` if the source cannot measure `counter`.
    pub fn count(&self, counters: &Counters, counter: Counter) -> Option<u64> {
        let hardware = self.run.source.is_hardware();
        let promised = match counter {
            Counter::Load | Counter::Store => true,
            Counter::LocalHitm | Counter::RemoteHitm => self.run.reports_hitm,
            Counter::LocalPeer | Counter::RemotePeer => self.run.reports_peer,
            _ => hardware,
        };
        let seen = hardware && self.totals.counters.get(counter) > 0;
        (promised || seen).then(|| counters.get(counter))
    }

    /// The innermost frame of a site that is not inlined from a standard library.
    pub fn code(&self, site: usize) -> CodeLocation<'_> {
        let frames = &self.sites[site].frames;
        let frame = frames.iter().find(|it| !it.file.as_deref().is_some_and(is_standard_source));
        self.locate(site, frame.or(frames.last()))
    }

    /// Every frame of a site, the innermost first. There is at least one.
    pub fn frames(&self, site: usize) -> impl Iterator<Item = CodeLocation<'_>> {
        let frames = &self.sites[site].frames;
        (0..frames.len().max(1)).map(move |nth| self.locate(site, frames.get(nth)))
    }

    /// The sites of each way to an access, its own first, with how often that way was seen. If none
    /// was, the one way is as far as its caller, and has a count of 0.
    pub fn ways_to(&self, access: &Access) -> Vec<(Vec<usize>, u64)> {
        let way = |calls: &[usize]| [&[access.site], calls].concat();
        if access.stacks.is_empty() {
            return vec![(way(access.caller.as_slice()), 0)];
        }
        access.stacks.iter().map(|seen| (way(&self.stacks[seen.stack]), seen.count)).collect()
    }

    pub(crate) fn locate<'a>(&'a self, site: usize, frame: Option<&'a Frame>) -> CodeLocation<'a> {
        let site = &self.sites[site];
        let module = site.module.map(|module| &self.modules[module]);
        CodeLocation {
            function: frame.and_then(|frame| frame.function.as_deref()),
            file: frame.and_then(|frame| frame.file.as_deref()),
            line: frame.and_then(|frame| frame.line),
            module: module.map(|module| module.path.as_str()),
            address: site.address,
            is_in_file: module.is_some_and(Module::has_file),
        }
    }

    /// The language of the runtime that lays the accessed object out, if one does.
    pub fn managed_language(&self, access: &Access) -> Option<Language> {
        Some(self.layouts[access.name.layout?].language).filter(|it| it.is_managed())
    }

    /// The runtime whose code, or whose generated code, makes the access.
    pub fn runtime(&self, access: &Access) -> Option<&Library> {
        self.modules[self.sites[access.site].module?].runtime.as_ref()
    }

    /// The path of the module, or the name of the mapping, that holds the accessed data.
    pub fn mapping<'a>(&'a self, access: &'a Access) -> Option<&'a str> {
        match &access.region {
            Region::Module { module, .. } => Some(&self.modules[*module].path),
            Region::Mapping { name, .. } => Some(name),
            Region::Unknown => None,
        }
    }

    /// The NUMA nodes of `cpus`, if there are any and all are known.
    pub fn nodes(&self, cpus: &BTreeSet<u32>) -> Option<BTreeSet<u32>> {
        let known = self.run.cpus.iter().filter(|cpu| cpus.contains(&cpu.id));
        let nodes: Vec<_> = known.filter_map(|cpu| cpu.node).collect();
        (!cpus.is_empty() && nodes.len() == cpus.len()).then(|| nodes.into_iter().collect())
    }
}

/// Whether it is one of the functions that compilers for arm64 call in place of an atomic.
pub fn is_atomic_helper(function: &str) -> bool {
    function.starts_with("__aarch64_")
}

/// Orders lines: by their time, then, for lines that are only stored to, by misses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub weight: u64,
    pub store_misses: u64,
    pub samples: u64,
}

impl Line {
    /// The weight that `lines` have together in each step of the run.
    pub fn timeline_of<'a>(lines: impl Iterator<Item = &'a Self>) -> Vec<u64> {
        lines.fold(Vec::new(), |mut sums, line| {
            sums.resize(sums.len().max(line.timeline.len()), 0);
            sums.iter_mut().zip(&line.timeline).for_each(|(sum, weight)| *sum += weight);
            sums
        })
    }

    pub fn rank(&self) -> Rank {
        Rank {
            weight: self.weight,
            store_misses: self.counters.store_misses(),
            samples: self.samples,
        }
    }

    pub fn mode(&self) -> MemoryMode {
        if fsprof_common::is_kernel(self.address.0) { MemoryMode::Kernel } else { MemoryMode::User }
    }

    pub fn cpus(&self) -> BTreeSet<u32> {
        self.accesses.iter().flat_map(|access| &access.cpus).copied().collect()
    }

    /// Where `access` lies in the terms of this line's address. Its own process may see it elsewhere.
    pub fn position(&self, access: &Access) -> u64 {
        self.address.0.wrapping_add(access.offset.into())
    }

    /// In the same terms, where its variable starts.
    pub fn variable(&self, access: &Access) -> Option<u64> {
        Some(self.position(access).wrapping_sub(access.name.variable.as_ref()?.offset))
    }

    /// In the same terms, where its typed value starts, or else its variable.
    pub fn object(&self, access: &Access) -> Option<u64> {
        let typed =
            access.name.type_offset.map(|offset| self.position(access).wrapping_sub(offset));
        typed.or_else(|| self.variable(access))
    }
}

impl Access {
    /// The global, with an index for an array element.
    pub fn symbol(&self) -> Option<String> {
        let variable = self.name.variable.as_ref()?;
        let index = self.name.index.as_deref().unwrap_or_default();
        Some(format!("{}{}", variable.name, variable.language.spell_path(index)))
    }

    /// Orders accesses by their cost, then by how often they were seen.
    pub fn heat(&self) -> (u64, u64) {
        (self.weight, self.reads + self.writes + self.all_traps())
    }

    pub fn all_traps(&self) -> u64 {
        self.traps + self.read_traps
    }

    /// Hardware can sample an atomic as a load alone, and it writes all the same.
    pub fn is_write(&self) -> bool {
        self.writes > 0 || self.traps > 0 || self.atomic && self.reads > 0
    }

    /// The bytes of its line that it is known to touch: only the first, if its size is unknown.
    pub fn bytes(&self) -> Range<usize> {
        let start = usize::from(self.offset);
        start..start + usize::from(self.size.unwrap_or(1).max(1))
    }
}

impl Verdict {
    /// In words: `false sharing`.
    pub fn label(self) -> &'static str {
        match self {
            Self::FalseSharing => "false sharing",
            Self::TrueSharing => "true sharing",
            Self::Mixed => "mixed sharing",
            Self::Unclear => "unclear",
            Self::Private => "one thread",
            Self::ReadOnly => "read-only",
            Self::SameCpu => "same CPU",
            Self::TakesTurns => "takes turns",
            Self::RarelyWritten => "rarely written",
            Self::Negligible => "negligible",
            Self::NoTransfers => "no transfers",
            Self::TooFewSamples => "too few samples",
        }
    }
}

impl Module {
    /// Whether it stands for the code that a process has generated.
    pub(crate) fn is_generated(&self) -> bool {
        self.file_name().strip_prefix("perf-").and_then(|it| it.strip_suffix(".map")).is_some()
    }

    /// The kernel's code and generated code go by their addresses in memory.
    fn has_file(&self) -> bool {
        !self.unreadable && !self.is_generated() && !self.file_name().starts_with("[kernel")
    }

    fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or(&self.path)
    }
}
