//! Addresses at which one library's code has made way for another's.
//!
//! Until fsprof hears of that, the kernel keeps following the old recipes wherever the few bytes of
//! their fingerprints still match. So what it counted meanwhile is checked against the new code.
//! And where code has changed once it may again, so the kernel gets no recipes there for a while.

use std::hash::BuildHasher;
use std::ops::{Range, RangeInclusive};

use fsprof_common::recipe::{Fingerprint, Recipe};
use fsprof_common::sighting::Entry;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Several times the longest interval between drains.
const PAUSE_NS: u64 = 2_000_000_000;

/// What is kept of a recipe that the kernel has.
#[derive(Clone, Debug)]
pub(crate) struct Installed {
    pub(crate) generation: u32,
    pub(crate) since_ns: u64,
    fingerprint: Fingerprint,
    digest: u64,
    /// From the sampled instruction to those of its sightings.
    distances: RangeInclusive<i32>,
}

impl Installed {
    pub(crate) fn new(recipe: &Recipe, generation: u32, since_ns: u64) -> Self {
        let distances = recipe.operands().iter().map(|operand| operand.distance);
        let distances = distances.clone().min().unwrap_or(0)..=distances.max().unwrap_or(0);
        Self {
            generation,
            since_ns,
            fingerprint: recipe.fingerprint,
            digest: digest(recipe),
            distances,
        }
    }

    /// Whether the kernel would take it for the code that `right` was made from, and be wrong.
    pub(crate) fn passes_for(&self, right: &Recipe) -> bool {
        let matches = self.fingerprint.checked == 0 || self.fingerprint == right.fingerprint;
        matches && self.digest != digest(right)
    }
}

fn digest(recipe: &Recipe) -> u64 {
    FxBuildHasher.hash_one(bytemuck::bytes_of(recipe))
}

struct Vacated {
    addresses: Range<u64>,
    at_ns: u64,
    /// By sampled instruction: those that were withdrawn at that time.
    recipes: Vec<(u64, Installed)>,
}

#[derive(Default)]
pub(crate) struct ReplacedCode {
    by_pid: FxHashMap<u32, Vec<Vacated>>,
}

impl ReplacedCode {
    /// Notes that the code at these addresses has gone, and that its recipes have been withdrawn.
    pub(crate) fn vacate(
        &mut self,
        pid: u32,
        addresses: Range<u64>,
        recipes: Vec<(u64, Installed)>,
        now_ns: u64,
    ) {
        let overlaps = |it: &&mut Vacated| {
            it.addresses.start < addresses.end && addresses.start < it.addresses.end
        };
        if let Some(known) = self.by_pid.get_mut(&pid).into_iter().flatten().find(overlaps) {
            let Range { start, end } = known.addresses;
            (known.addresses, known.at_ns) =
                (start.min(addresses.start)..end.max(addresses.end), now_ns);
            known.recipes.extend(recipes);
        } else if !recipes.is_empty() {
            self.by_pid.entry(pid).or_default().push(Vacated { addresses, at_ns: now_ns, recipes });
        }
    }

    pub(crate) fn is_recent_at(&self, pid: u32, ip: u64) -> bool {
        self.at(pid, ip).next().is_some()
    }

    /// The withdrawn recipes from which the kernel may have made `entry`.
    pub(crate) fn possible_sources(
        &self,
        entry: &Entry,
    ) -> impl Iterator<Item = &(u64, Installed)> {
        let (task, ip) = (entry.sighting.task, entry.sighting.ip);
        self.at(task.pid, ip).flat_map(|it| &it.recipes).filter(move |(sampled, recipe)| {
            let distance = i32::try_from(ip.wrapping_sub(*sampled).cast_signed());
            recipe.generation == task.generation
                && distance.is_ok_and(|it| recipe.distances.contains(&it))
        })
    }

    /// All that was sampled before this time has been counted.
    pub(crate) fn forget_before(&mut self, time_ns: u64) {
        self.by_pid.retain(|_, all| {
            all.retain(|it| time_ns < it.at_ns + PAUSE_NS);
            all.iter_mut().filter(|it| it.at_ns < time_ns).for_each(|it| it.recipes = Vec::new());
            !all.is_empty()
        });
    }

    fn at(&self, pid: u32, ip: u64) -> impl Iterator<Item = &Vacated> {
        self.by_pid.get(&pid).into_iter().flatten().filter(move |it| it.addresses.contains(&ip))
    }
}
