//! Draws the lines to watch: at random, by time, from the code of which least is known.

use fsprof_common::sighting::{Entry, Role, Usage};
use fsprof_profile::number::{real, share};
use rustc_hash::FxHashMap;

use super::hints::{Hint, is_watchable};
use crate::tally::{CallSite, LineKey, Tally};

/// Watching stops once no code could change the result by this share of the run.
const RESOLUTION: f64 = 0.001;
/// Programs have phases, so what was learned fades.
const HALF_LIFE_NS: f64 = 4e9;
const MOST_SUPPLIES: usize = 4096;
const MOST_CPUS_OF_A_SUPPLY: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum DrawOrigin {
    Code(CallSite),
    Hint(LineKey),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Draw {
    pub(crate) origin: DrawOrigin,
    pub line: LineKey,
    pub pid: u32,
    pub address: u64,
}

/// The lines that one piece of code reaches.
#[derive(Default)]
pub(crate) struct LineReservoir {
    /// The latest on which it ran.
    pub cpus: Vec<u32>,
    /// Where other users were found, in words from the drawn one. Bit 16 is that word itself.
    pub partners: u32,
    weight: f64,
    /// The weight of the samples in which it was seen to make a plain store.
    stores: f64,
    /// The part of that on lines where another thread had been seen.
    shared_stores: f64,
    /// For a hint: how likely its line is to cause stalls that land elsewhere, from 0 to 1.
    suspicion: f64,
    /// How many of its lines were watched.
    known: f64,
    /// Whether the last of them did.
    changed_hands: Option<bool>,
    next: Option<Draw>,
    /// The weight from which `next` was drawn.
    passed: f64,
}

pub struct Reservoirs {
    all: FxHashMap<DrawOrigin, LineReservoir>,
    weight: f64,
    /// The weight on writes and at unknown addresses, where the stalls of other lines can land.
    stalls: f64,
    faded_ns: Option<u64>,
    random: fastrand::Rng,
}

impl Reservoirs {
    pub(crate) fn new(random: fastrand::Rng) -> Self {
        Self { all: FxHashMap::default(), weight: 0.0, stalls: 0.0, faded_ns: None, random }
    }

    pub(crate) fn observe(
        &mut self,
        entry: &Entry,
        code: CallSite,
        is_shared: bool,
        tally: &Tally,
    ) {
        let (sighting, weight) = (&entry.sighting, real(entry.weight));
        let (pid, address) = (sighting.task.pid, sighting.address);
        if sighting.role.is_sample() {
            self.weight += weight;
        }
        if sighting.role == Role::NoAddress
            || sighting.role == Role::Blamed && sighting.usage.writes()
        {
            self.stalls += weight;
        }
        let is_plain_store = matches!(sighting.usage, Usage::Write | Usage::Update);
        let can_cost = sighting.role != Role::Bystander || is_plain_store;
        if !sighting.role.has_address() || !can_cost || !is_watchable(pid, address, tally) {
            return;
        }
        let origin = DrawOrigin::Code(code);
        let reservoir = self.all.entry(origin).or_default();
        if sighting.role != Role::Bystander {
            reservoir.weight += weight;
        }
        reservoir.stores += weight * f64::from(is_plain_store);
        reservoir.shared_stores += weight * f64::from(is_plain_store && is_shared);
        reservoir.passed += weight;
        if self.random.f64() * reservoir.passed <= weight {
            reservoir.next = Some(Draw { origin, line: tally.line_of(pid, address), pid, address });
        }
        if !reservoir.cpus.contains(&entry.cpu) {
            reservoir.cpus.truncate(MOST_CPUS_OF_A_SUPPLY - 1);
            reservoir.cpus.insert(0, entry.cpu);
        }
    }

    pub fn suspect(&mut self, Hint { line, pid, address, strength, .. }: &Hint) {
        let origin = DrawOrigin::Hint(*line);
        let reservoir = self.all.entry(origin).or_default();
        reservoir.suspicion = *strength;
        reservoir.next = Some(Draw { origin, line: *line, pid: *pid, address: *address });
    }

    /// The share of the time that stores to other lines may have caused.
    pub fn stall_share(&self) -> f64 {
        share(self.stalls, self.weight)
    }

    pub(crate) fn get_mut(&mut self, origin: DrawOrigin) -> &mut LineReservoir {
        self.all.entry(origin).or_default()
    }

    /// `None` if the answer is clear.
    pub(crate) fn draw(&mut self, now_ns: u64) -> Option<Draw> {
        self.fade(now_ns);
        // A program can start with hundreds of stores that never run again.
        let most_stores = self.all.values().map(|it| it.stores).fold(0.0, f64::max);
        let suspicion = |it: &LineReservoir| it.suspicion + share(it.stores, most_stores);
        let all: f64 = self.all.values().map(suspicion).sum();
        // Only a store to a shared line can displace a stall, so any that are known may explain all.
        let shared: f64 = self.all.values().map(|it| it.shared_stores).sum();
        // The first line tells most, since code whose lines change hands does so with nearly all.
        let doubt = |reservoir: &LineReservoir| {
            let displaced = self.stalls
                * share(suspicion(reservoir), all).max(share(reservoir.shared_stores, shared));
            (reservoir.weight + displaced / (1.0 + reservoir.known))
                / (1.0 + reservoir.known).powi(2)
        };
        let ready = self.all.iter().filter(|(_, reservoir)| reservoir.next.is_some());
        let (doubt, &origin) = (ready.map(|(origin, reservoir)| (doubt(reservoir), origin)))
            .max_by(|one, other| one.0.total_cmp(&other.0).then(one.1.cmp(other.1)))?;
        (doubt >= RESOLUTION * self.weight).then_some(())?;
        let reservoir = self.get_mut(origin);
        reservoir.passed = 0.0;
        reservoir.next.take()
    }

    /// Notes that a line was watched, on which this code was seen.
    pub(crate) fn learn(&mut self, draw: Draw, changes_hands: bool, trapped: &[CallSite]) {
        for (origin, reservoir) in &mut self.all {
            let was_there = matches!(origin, DrawOrigin::Code(code) if trapped.contains(code))
                || reservoir.next.is_some_and(|next| next.line == draw.line);
            if *origin == draw.origin || was_there && matches!(draw.origin, DrawOrigin::Code(_)) {
                // Lines that disagree call for more.
                let agrees = reservoir.changed_hands.replace(changes_hands) != Some(!changes_hands);
                reservoir.known += f64::from(agrees);
            }
        }
        // No sample will bring a hidden line up again.
        if changes_hands && matches!(draw.origin, DrawOrigin::Hint(_)) {
            self.get_mut(draw.origin).next = Some(draw);
        }
    }

    fn fade(&mut self, now_ns: u64) {
        let elapsed = now_ns.saturating_sub(self.faded_ns.replace(now_ns).unwrap_or(now_ns));
        let kept = (-real(elapsed) / HALF_LIFE_NS).exp2();
        (self.weight, self.stalls) = (self.weight * kept, self.stalls * kept);
        for reservoir in self.all.values_mut() {
            (reservoir.weight, reservoir.known) = (reservoir.weight * kept, reservoir.known * kept);
            (reservoir.suspicion, reservoir.stores) =
                (reservoir.suspicion * kept, reservoir.stores * kept);
            reservoir.shared_stores *= kept;
            // A fresh sample is likelier to be of an object that is still there.
            reservoir.passed /= 2.0;
        }
        if self.all.len() > MOST_SUPPLIES {
            let least = 2.0 * self.weight / real(MOST_SUPPLIES as u64);
            self.all.retain(|_, reservoir| reservoir.weight > least);
        }
    }
}
