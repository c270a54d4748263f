//! The instructions that were sampled, each once however many processes run it.

use std::sync::Arc;

use fsprof_common::sighting::Usage;
use fsprof_profile::{CompiledCode, Frames};
use rustc_hash::FxHashMap;

use crate::address_space;
use crate::address_space::LoadedModule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(u32);

/// An instruction and, if it is known, the call that led to its function.
pub type CallSite = (SiteId, Option<SiteId>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sampled {
    pub samples: u64,
    pub weight: u64,
}

impl Sampled {
    pub(crate) fn add(&mut self, samples: u64, weight: u64) {
        self.samples += samples;
        self.weight = self.weight.saturating_add(weight);
    }
}

#[derive(Debug, Default)]
pub(crate) struct SiteRecord {
    pub module: Option<Arc<LoadedModule>>,
    /// In the module's own terms.
    pub address: u64,
    pub is_kernel: bool,
    /// Samples that were blamed on it.
    pub(crate) blamed: Sampled,
    /// Samples here that may have waited for memory at an unknown address.
    pub(crate) unexplained: Sampled,
    /// As a language runtime has given it. It has no frames if two methods have had the address.
    pub(crate) source: Option<CompiledCode>,
    /// Its size and usage as a load and as a store, decoded when a source does not tell them.
    operands: Option<[Option<(u16, Usage)>; 2]>,
}

impl SiteRecord {
    /// A later description of the same code knows more.
    pub(crate) fn describe(&mut self, code: &CompiledCode) {
        let source = self.source.get_or_insert_with(|| code.clone());
        let is_same = source.compilation == code.compilation && !source.frames.is_empty();
        source.frames = if is_same { code.frames.clone() } else { Frames::default() };
    }

    /// The size and usage of the operand that a sampled load or store stands for.
    pub(crate) fn operand(&mut self, is_store: bool) -> Option<(u16, Usage)> {
        if self.operands.is_none() {
            let image = self.module.as_ref().and_then(|module| module.image.as_ref().ok());
            let operands = image.and_then(|it| it.operands_at(self.address)).unwrap_or_default();
            let find = |matches: fn(Usage) -> bool| {
                operands.iter().find(|it| matches(it.usage)).map(|it| (it.size, it.usage))
            };
            self.operands = Some([find(Usage::reads), find(Usage::writes)]);
        }
        self.operands?[usize::from(is_store)]
    }
}

#[derive(Default)]
pub struct Sites {
    records: Vec<SiteRecord>,
    ids: FxHashMap<(u64, u64), SiteId>,
    by_frames: FxHashMap<Frames, SiteId>,
}

impl Sites {
    /// For code that has no instruction of its own.
    pub(crate) fn intern_frames(&mut self, frames: &Frames) -> SiteId {
        *self.by_frames.entry(frames.clone()).or_insert_with(|| {
            let source = Some(CompiledCode { compilation: 0, frames: frames.clone() });
            self.records.push(SiteRecord { source, ..SiteRecord::default() });
            SiteId((self.records.len() - 1).try_into().unwrap_or(u32::MAX))
        })
    }

    pub(crate) fn intern(&mut self, code: Option<&address_space::MappedCode>, ip: u64) -> SiteId {
        let address = code.map_or(ip, |code| code.own_address(ip));
        let module = code.map(|code| &code.module);
        *self.ids.entry((module.map_or(0, |module| module.serial), address)).or_insert_with(|| {
            self.records.push(SiteRecord {
                module: module.cloned(),
                address,
                is_kernel: fsprof_common::is_kernel(ip),
                ..SiteRecord::default()
            });
            SiteId((self.records.len() - 1).try_into().unwrap_or(u32::MAX))
        })
    }

    pub(crate) fn without_samples(mut self) -> Self {
        for record in &mut self.records {
            (record.blamed, record.unexplained) = Default::default();
        }
        self
    }

    pub(crate) fn get(&self, id: SiteId) -> &SiteRecord {
        &self.records[id.0 as usize]
    }

    pub(crate) fn get_mut(&mut self, id: SiteId) -> &mut SiteRecord {
        &mut self.records[id.0 as usize]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (SiteId, &SiteRecord)> {
        (0..).map(SiteId).zip(&self.records)
    }
}
