//! Copies the lines that were chosen into a profile, with the threads and code that they mention.

use std::cmp::Reverse;
use std::sync::Arc;

use fsprof_common::counter::{Class, Counter};
use fsprof_common::sighting::{Entry, Usage};
use fsprof_profile::{
    Access, Address, Allocation, Basis, DEEPEST_STACK, HotSite, Line, Profile, Region, SeenStack,
    Site, Thread, Verdict,
};
use rustc_hash::FxHashMap;

use super::{Accesses, Images, ObservedLine};
use crate::address_space::LoadedModule;
use crate::tally::{
    AccessCount, AccessKey, AddressOwner, Sampled, SiteId, SiteRecord, Stack, Tally, ThreadId,
};

const MOST_ACCESSES_OF_A_LINE: usize = 1024;
const MOST_UNEXPLAINED_SITES: usize = 10;
const MOST_HOT_SITES: usize = 200;

pub(crate) struct ProfileBuilder<'a> {
    tally: &'a Tally,
    profile: Profile,
    images: Images,
    threads: FxHashMap<ThreadId, usize>,
    sites: FxHashMap<SiteId, usize>,
    modules: FxHashMap<u64, usize>,
    stacks: FxHashMap<Stack, usize>,
}

impl<'a> ProfileBuilder<'a> {
    pub(crate) fn new(tally: &'a Tally, profile: Profile) -> Self {
        let (images, threads, sites, modules, stacks) = Default::default();
        Self { tally, profile, images, threads, sites, modules, stacks }
    }

    pub(crate) fn add_line(
        &mut self,
        seen: &ObservedLine<'_>,
        verdict: Verdict,
        basis: Option<Basis>,
    ) {
        let count = seen.count;
        let accesses = self.accesses(seen.accesses, verdict.is_contended());
        let start = |access: &Access| access.address.0.wrapping_sub(access.offset.into());
        let line = Line {
            address: Address(accesses.first().map_or(seen.key.start, start)),
            shared_memory: seen.key.object.is_shared(),
            verdict,
            basis,
            siblings_only: self.are_siblings(&accesses),
            samples: count.classes.samples(),
            weight: count.classes.weight(),
            counters: count.classes.counters(),
            timeline: if verdict.is_contended() {
                count.timeline.steps(self.tally.counts.last_slot)
            } else {
                Vec::new()
            },
            accesses,
        };
        self.profile.lines.push(line);
    }

    pub(crate) fn finish(mut self) -> (Profile, Images) {
        self.profile.unexplained = self.hottest(MOST_UNEXPLAINED_SITES, |site| site.unexplained);
        self.profile.hot = self.hottest(MOST_HOT_SITES, |site| site.blamed);
        (self.profile, self.images)
    }

    fn hottest(&mut self, most: usize, sums: fn(&SiteRecord) -> Sampled) -> Vec<HotSite> {
        let sites = self.tally.counts.sites.iter().map(|(id, site)| (id, sums(site)));
        let mut sites: Vec<_> = sites.filter(|(_, sums)| sums.samples > 0).collect();
        sites.sort_by_key(|(_, sums)| Reverse((sums.weight, sums.samples)));
        let hot =
            |(id, Sampled { samples, weight })| HotSite { site: self.site(id), samples, weight };
        sites.into_iter().take(most).map(hot).collect()
    }

    /// The tally keeps an access apart by CPU and by class; a profile does not.
    fn accesses(&mut self, all: Accesses<'_>, is_contended: bool) -> Vec<Access> {
        let merged =
            |key: &AccessKey| AccessKey { usage: Usage::Read, class: Class::NONE, cpu: 0, ..*key };
        let all: Vec<_> = all.iter().filter(|(_, it)| it.amounts.seen() > 0).copied().collect();
        let mut groups: Vec<_> = all.chunk_by(|(a, _), (b, _)| merged(a) == merged(b)).collect();
        if groups.len() > MOST_ACCESSES_OF_A_LINE {
            groups.sort_by_cached_key(|group| {
                Reverse(group.iter().map(|(_, it)| it.amounts.seen()).sum::<u64>())
            });
            groups.truncate(MOST_ACCESSES_OF_A_LINE);
            groups.sort_by_key(|group| group[0].0);
        }
        let access = |group: Accesses<'_>| {
            let mut access = self.access(group);
            self.add_stacks(group[0].0, &mut access, is_contended);
            access
        };
        groups.into_iter().map(access).collect()
    }

    fn add_stacks(&mut self, key: &AccessKey, access: &mut Access, is_contended: bool) {
        let (known, place) =
            (&self.tally.counts.stacks, (key.line, key.offset, key.thread, key.site));
        for (stack, count) in known.of_accesses.get(&place).iter().filter(|_| is_contended) {
            let is_native = |site: &SiteId| self.tally.counts.sites.get(*site).source.is_none();
            let stack = match key.caller {
                Some(caller) if stack.first() == Some(&caller) => stack.clone(),
                // An interpreter's own calls lead on to the line that it runs.
                Some(line) if !is_native(&line) && stack.iter().all(is_native) => {
                    stack.iter().copied().take(DEEPEST_STACK - 1).chain([line]).collect()
                }
                Some(_) => continue,
                None => stack.clone(),
            };
            access.stacks.push(SeenStack { stack: self.stack(&stack), count: *count });
        }
        access.stacks.sort_by_key(|seen| Reverse(seen.count));
        let block = known.blocks_of_accesses.get(&place).iter().max_by_key(|(_, count)| count);
        access.allocation = block.map(|(block, _)| Allocation {
            address: Address(block.address),
            size: block.size,
            stack: self.stack(&block.stack),
        });
    }

    fn stack(&mut self, stack: &Stack) -> usize {
        if let Some(&index) = self.stacks.get(stack) {
            return index;
        }
        let sites = stack.iter().map(|&site| self.site(site)).collect();
        self.stacks.insert(Arc::clone(stack), self.profile.stacks.len());
        self.profile.stacks.push(sites);
        self.profile.stacks.len() - 1
    }

    fn access(&mut self, parts: Accesses<'_>) -> Access {
        let (key, first) = parts[0];
        let mut access = Access {
            address: Address(first.address),
            offset: key.offset,
            size: (key.size != 0).then_some(key.size),
            skipped: key.skipped,
            thread: self.thread(key.thread),
            site: self.site(key.site),
            caller: key.caller.map(|caller| self.site(caller)),
            region: self.region(first),
            tag: key.object,
            ..Access::default()
        };
        for (key, AccessCount { amounts, activity, .. }) in parts {
            let (reads, writes) = if self.profile.run.source.is_hardware() && amounts.samples > 0 {
                (key.class.has(Counter::Load), key.class.has(Counter::Store))
            } else {
                (key.usage.reads(), key.usage.writes())
            };
            access.reads += u64::from(reads) * u64::from(amounts.sightings);
            access.writes += u64::from(writes) * u64::from(amounts.sightings);
            access.steps |= activity.steps(self.tally.counts.lines.last_slot);
            if key.usage.writes() {
                access.traps += u64::from(amounts.traps);
            } else {
                access.read_traps += u64::from(amounts.traps);
            }
            access.atomic |= key.usage == Usage::Atomic;
            access.samples += u64::from(amounts.samples);
            access.weight = access.weight.saturating_add(amounts.weight);
            if amounts.samples > 0 {
                access.counters.add(key.class, amounts.samples.into(), amounts.latency);
                access.counters.weigh(key.class, amounts.weight);
            }
            access.cpus.extend(Some(key.cpu).filter(|&cpu| cpu != Entry::UNKNOWN_CPU));
        }
        if access.traps > 0 {
            let watched = self.tally.counts.rounds.lines.get(&key.line);
            access.writes_per_second = watched.and_then(|it| it.fast_writes(key.offset));
        }
        access.cpus.sort_unstable();
        access.cpus.dedup();
        access
    }

    fn region(&mut self, access: &AccessCount) -> Region {
        if let Some(code) = access.owner.module() {
            let address = Address(code.own_address(access.address));
            return Region::Module { module: self.module(&code.module), address };
        }
        let AddressOwner::Mapping(area) = &access.owner else {
            return Region::Unknown;
        };
        let name = Some(area.mapping.path.to_string_lossy()).filter(|name| !name.is_empty());
        Region::Mapping {
            name: name.unwrap_or("[anon]".into()).into_owned(),
            offset: Address(area.offset_of(access.address)),
        }
    }

    fn are_siblings(&self, accesses: &[Access]) -> bool {
        let cpus = &self.profile.run.cpus;
        let core = |id: &u32| cpus[cpus.binary_search_by_key(id, |cpu| cpu.id).ok()?].core;
        let mut used = accesses.iter().flat_map(|access| &access.cpus);
        used.next().is_some_and(|first| {
            core(first).is_some()
                && used.clone().any(|id| id != first)
                && used.all(|id| core(id) == core(first))
        })
    }

    fn thread(&mut self, id: ThreadId) -> usize {
        *self.threads.entry(id).or_insert_with(|| {
            let record = self.tally.thread_table.get(id);
            self.profile.threads.push(Thread {
                pid: record.pid,
                tid: record.tid,
                name: record.name.as_deref().map(str::to_owned),
                program: record.program.as_deref().map(str::to_owned),
                ..Thread::default()
            });
            self.profile.threads.len() - 1
        })
    }

    fn site(&mut self, id: SiteId) -> usize {
        let record = self.tally.counts.sites.get(id);
        let module = record.module.as_ref().map(|module| self.module(module));
        *self.sites.entry(id).or_insert_with(|| {
            self.profile.sites.push(Site {
                module,
                address: Address(record.address),
                frames: record.source.iter().flat_map(|it| it.frames.to_vec()).collect(),
                from_runtime: record.source.is_some(),
                ..Site::default()
            });
            self.profile.sites.len() - 1
        })
    }

    fn module(&mut self, module: &Arc<LoadedModule>) -> usize {
        *self.modules.entry(module.serial).or_insert_with(|| {
            let path = module.path.to_string_lossy().into_owned();
            self.profile.modules.push(fsprof_profile::Module {
                path,
                build_id: module.build_id.as_ref().map(hex::encode),
                unreadable: module.image.is_err(),
                runtime: None,
            });
            self.profile.notes.extend(module.image.as_ref().err().cloned());
            if module.image.as_ref().is_ok_and(|image| image.architecture().is_none())
                && !self.profile.run.source.is_hardware()
            {
                self.profile.notes.push(format!(
                    "{} is not x86-64 or arm64 code, so the timer gets no addresses from it: build \
                     it for 64 bits, or use a hardware source.",
                    module.path.display()
                ));
            }
            self.images.push(module.image.as_ref().ok().cloned());
            self.profile.modules.len() - 1
        })
    }
}
