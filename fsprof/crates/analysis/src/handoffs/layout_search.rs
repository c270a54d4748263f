//! Replays the lines of a problem against each layout, and picks the cheapest that wins most.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::number::{CONFIDENCE, real, share};
use fsprof_profile::{Caches, Fix, Verdict};

use super::ContendedLine;
use super::layouts::{Atom, Atoms, Candidate};
use super::loss::residence;
use super::replay::{AccessTrace, ReplayCounts};

/// A kind of sharing counts if it has this part of the handoffs.
const REAL_PART: f64 = 0.1;
/// Groups of fields are searched among so many of the busiest.
const MOST_FIELDS: usize = 10;

/// One line on trial.
pub(crate) struct ReplayedLine<'a> {
    pub(crate) contended_line: &'a ContendedLine,
    pub(crate) traces: &'a [AccessTrace],
}

pub(crate) struct LayoutSearch<'a> {
    replayed_lines: &'a [ReplayedLine<'a>],
    atoms: &'a Atoms,
    caches: Caches,
    today: Vec<ReplayCounts>,
}

/// What a layout does to some lines.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LayoutEffect {
    /// The handoffs that were replayed.
    pub(crate) evidence: f64,
    /// The part of them that goes away.
    pub(crate) removed: f64,
    /// The same, less what the larger data costs in misses.
    pub(crate) gain: f64,
}

impl LayoutEffect {
    /// By how much luck can change those parts.
    pub(crate) fn noise(self) -> f64 {
        CONFIDENCE * ((1.0 - self.removed).max(0.0) / self.evidence).sqrt()
    }

    pub(crate) fn verdict(self) -> Verdict {
        match self.removed {
            _ if self.evidence < 1.0 => Verdict::Unclear,
            part if part >= 1.0 - REAL_PART => Verdict::FalseSharing,
            part if part >= REAL_PART.max(self.noise()) => Verdict::Mixed,
            part if part < 2.0 * REAL_PART && part + self.noise() < 0.5 => Verdict::TrueSharing,
            _ => Verdict::Unclear,
        }
    }

    pub(crate) fn is_worthwhile(self) -> bool {
        self.gain >= REAL_PART
    }
}

/// How the users of a field treat it.
#[derive(Clone, Default)]
struct FieldUsage {
    steps: usize,
    writers: BTreeSet<u32>,
    /// Whether one user reads it in several elements of a line.
    is_scanned: bool,
}

impl<'a> LayoutSearch<'a> {
    pub(crate) fn new(
        replayed_lines: &'a [ReplayedLine<'a>],
        atoms: &'a Atoms,
        caches: Caches,
    ) -> Self {
        let today = replayed_lines.iter().map(|it| it.traces.iter().map(|it| it.play(&[])).sum());
        Self { replayed_lines, atoms, caches, today: today.collect() }
    }

    /// Of those that come near the best, the one that is the least trouble.
    pub(crate) fn winner(&self) -> Candidate {
        let field_usages = self.field_usages();
        let whole = vec![0; self.atoms.fields];
        let pad = Candidate { fix: Fix::PartObjects, groups: whole, parts_elements: true };
        let split = self.group_fields(&field_usages, true);
        let mut layouts = vec![pad.clone()];
        // One that leaves a scanned array dense goes before one that only parts its fields.
        layouts.extend(move_out(&split, &field_usages, self.atoms));
        layouts.extend([self.group_fields(&field_usages, false), split]);
        if self.atoms.may_be_array && self.effect(&pad).verdict() == Verdict::FalseSharing {
            layouts.push(Candidate { fix: Fix::Regroup, ..pad.clone() });
        }
        let effects: Vec<_> = layouts.iter().map(|layout| self.effect(layout)).collect();
        let is_futile = !effects.iter().any(|effect| effect.is_worthwhile());
        let merit = |effect: &LayoutEffect| if is_futile { effect.removed } else { effect.gain };
        let best = effects.iter().map(merit).fold(f64::MIN, f64::max);
        let near = effects.iter().position(|effect| merit(effect) >= best - REAL_PART / 2.0);
        near.map_or(pad, |near| layouts.swap_remove(near))
    }

    /// Over all lines, each by its loss.
    pub(crate) fn effect(&self, layout: &Candidate) -> LayoutEffect {
        let (mut sum, mut weight) = (LayoutEffect::default(), 0.0);
        for (effect, replayed) in self.effects(layout).into_iter().zip(self.replayed_lines) {
            // Stores alone have no loss that the hardware could measure.
            let loss =
                f64::from(effect.evidence > 0.0) * replayed.contended_line.loss.estimate.max(1.0);
            sum.evidence += effect.evidence;
            (sum.removed, sum.gain) =
                (sum.removed + effect.removed * loss, sum.gain + effect.gain * loss);
            weight += loss;
        }
        LayoutEffect { removed: share(sum.removed, weight), gain: share(sum.gain, weight), ..sum }
    }

    /// For each line.
    pub(crate) fn effects(&self, layout: &Candidate) -> Vec<LayoutEffect> {
        let replay = |(replayed, bytes): (&ReplayedLine, &Vec<Atom>)| {
            let parts = layout.parts(bytes);
            replayed.traces.iter().map(|trace| trace.play(&parts)).sum()
        };
        let after: Vec<ReplayCounts> =
            self.replayed_lines.iter().zip(&self.atoms.lines).map(replay).collect();
        let sums = [&self.today, &after].map(|all| all.iter().copied().sum::<ReplayCounts>());
        let unseen = self.chance_of_unseen_handoffs(sums);
        let unforced = share(sums[1].unforced(), sums[0].unforced());
        let effect =
            |((today, after), replayed): ((&ReplayCounts, &ReplayCounts), &ReplayedLine)| {
                let handoffs =
                    after.handoff_worth + unseen * (after.first_worth - today.first_worth).max(0.0);
                let removed = 1.0 - share(handoffs, today.handoff_worth) * unforced;
                let grows = layout.fix != Fix::Regroup;
                let charge = if grows {
                    self.charge(today, after, replayed.contended_line.crowding)
                } else {
                    0.0
                };
                let evidence = today.handoffs * f64::from(today.handoff_worth > 0.0);
                LayoutEffect { evidence, removed, gain: removed - charge }
            };
        self.today.iter().zip(&after).zip(self.replayed_lines).map(effect).collect()
    }

    /// What larger data costs in misses, as a part of what the handoffs cost today.
    fn charge(&self, today: &ReplayCounts, after: &ReplayCounts, crowding: f64) -> f64 {
        let misses = |played: &ReplayCounts| {
            let crowding = crowding * share(played.lines_used, today.lines_used);
            (played.return_worth + played.handoff_worth) * (1.0 - residence(crowding))
        };
        // Data that no core's own cache holds has to bring its added lines from further away still.
        let added = misses(today) * (1.0 - share(today.lines, after.lines));
        let Caches { miss_ns, transfer_ns, .. } = self.caches;
        let dearer_ns = transfer_ns.estimate - miss_ns * (1.0 - residence(crowding));
        share(
            (misses(after) - misses(today) + added).max(0.0) * miss_ns,
            today.handoff_worth * dearer_ns,
        )
    }

    /// Samples often show some bytes only once, and so not who had them before. Those are taken to
    /// change hands like the bytes that were seen again, or would have been if they were shared.
    fn chance_of_unseen_handoffs(&self, [today, after]: [ReplayCounts; 2]) -> f64 {
        let traces = self.replayed_lines.iter().flat_map(|replayed| replayed.traces);
        let offsets: BTreeSet<_> = traces.flat_map(|it| &it.steps).map(|it| it.0.offset).collect();
        let due = (after.firsts - today.firsts) / real(offsets.len().max(1) as u64);
        let usual = share(today.handoffs, today.handoffs + today.others);
        (after.handoffs + usual) / ((after.handoffs + after.others).max(due) + 1.0)
    }

    fn field_usages(&self) -> Vec<FieldUsage> {
        let mut field_usages = vec![FieldUsage::default(); self.atoms.fields];
        for (replayed, bytes) in self.replayed_lines.iter().zip(&self.atoms.lines) {
            let mut read = BTreeMap::new();
            for (step, _) in replayed.traces.iter().flat_map(|trace| &trace.steps) {
                let Some(atom) = bytes.get(usize::from(step.offset)) else { continue };
                let field_usage = &mut field_usages[atom.field];
                field_usage.steps += 1;
                if step.usage.writes() {
                    field_usage.writers.insert(step.user.thread);
                } else {
                    let first = *read.entry((step.user.thread, atom.field)).or_insert(atom.element);
                    field_usage.is_scanned |= first != atom.element;
                }
            }
        }
        field_usages
    }

    /// Starts with every field apart. Then joins two groups while that removes handoffs, as with a
    /// lock and its data, or adds none and both have the same writers.
    fn group_fields(&self, field_usages: &[FieldUsage], parts_elements: bool) -> Candidate {
        let mut busiest: Vec<_> = (0..field_usages.len()).collect();
        busiest.sort_by_key(|&field| std::cmp::Reverse(field_usages[field].steps));
        let mut heads = busiest[..busiest.len().min(MOST_FIELDS)].to_vec();
        let head = |field: usize| {
            let alike = heads.iter().find(|&&it| {
                it == field
                    || !heads.contains(&field)
                        && field_usages[it].writers == field_usages[field].writers
            });
            alike.or(heads.last()).copied().unwrap_or(0)
        };
        let groups = (0..field_usages.len()).map(head).collect();
        let mut layout = Candidate { fix: Fix::PartFields, groups, parts_elements };
        let mut removed = self.effect(&layout).removed;
        loop {
            let pairs = heads
                .iter()
                .enumerate()
                .flat_map(|(at, &one)| heads[..at].iter().map(move |&other| (one, other)));
            let joined = pairs.filter_map(|(one, other)| {
                let groups = layout.groups.iter().map(|&it| if it == one { other } else { it });
                let joined = Candidate { groups: groups.collect(), ..layout };
                let now = self.effect(&joined).removed;
                let [ours, theirs] = [one, other].map(|it| &field_usages[it].writers);
                let is_alike = ours == theirs || ours.len().min(theirs.len()) > 1;
                let least = if is_alike { -REAL_PART / 4.0 } else { REAL_PART / 4.0 };
                (now - removed >= least).then_some((now, one, joined))
            });
            let Some((now, gone, joined)) = joined.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                return layout;
            };
            heads.retain(|&head| head != gone);
            (layout, removed) = (joined, now);
        }
    }
}

/// Leaves the group of a scanned field in its array, as group 0, if other fields are in its way.
fn move_out(split: &Candidate, field_usages: &[FieldUsage], atoms: &Atoms) -> Option<Candidate> {
    let scanned = (0..field_usages.len()).filter(|&field| field_usages[field].is_scanned);
    let stays = split.groups[scanned.max_by_key(|&field| field_usages[field].steps)?];
    let groups: Vec<_> =
        split.groups.iter().map(|&it| if it == stays { 0 } else { it + 1 }).collect();
    let is_mixed = |[one, next]: &[Atom; 2]| {
        let beside = |a: &Atom, b: &Atom| field_usages[a.field].is_scanned && groups[b.field] != 0;
        one.element == next.element && (beside(one, next) || beside(next, one))
    };
    let is_in_the_way = atoms.lines.iter().flat_map(|bytes| bytes.array_windows()).any(is_mixed);
    let layout = Candidate { fix: Fix::MoveOut, groups, parts_elements: true };
    (is_in_the_way && atoms.may_be_array).then_some(layout)
}
