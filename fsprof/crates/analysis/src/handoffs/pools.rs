//! Pools the lines by the code that reaches them. Samples give a pool's time however thinly it is
//! spread, and their repeats tell over how many lines.

use fsprof_profile::number::{real, share};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ObservedLine;
use crate::tally::{CallSite, Tally};

#[derive(Default)]
pub(crate) struct Pool {
    /// In the order of the lines.
    pub(crate) uses: Vec<LineUse>,
    /// The weight of its samples whose line is unknown.
    pub(crate) loose: f64,
    /// The part of that which got no address at all.
    pub(crate) unexplained: f64,
    pub cpus: usize,
    /// About how many lines it reaches, sampled or not. 0 if none was.
    pub(crate) spread: f64,
    sightings: f64,
    seen_once: f64,
    weight: f64,
}

/// What one piece of code does on one line. If it only trapped there, all is 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct LineUse {
    pub line: usize,
    pub(crate) sightings: f64,
    pub weight: f64,
}

pub(crate) struct Pools {
    pub all: Vec<Pool>,
    /// For each line: its pools, the one that spends most time there first.
    pub(crate) of_line: Vec<Vec<(usize, LineUse)>>,
}

impl Pools {
    pub(crate) fn new(tally: &Tally, lines: &[ObservedLine<'_>]) -> Self {
        let (mut ids, mut all) = (FxHashMap::<CallSite, usize>::default(), Vec::<Pool>::new());
        let mut cpus = FxHashSet::default();
        let mean_weight = tally.counts.classes.mean_weight();
        for (line, seen) in lines.iter().enumerate() {
            let trapped = seen.watched.iter().flat_map(|it| &it.code);
            // Samples without an address have no caller either.
            let trapped = trapped.flat_map(|&code| [(code, None), ((code.0, None), None)]);
            let sampled = seen.accesses.iter().map(|it| ((it.0.site, it.0.caller), Some(it)));
            for (code, access) in sampled.chain(trapped) {
                let id = *ids.entry(code).or_insert(all.len());
                all.resize_with(all.len().max(id + 1), Pool::default);
                let pool = &mut all[id];
                if pool.uses.last().is_none_or(|last| last.line != line) {
                    pool.uses.push(LineUse { line, ..LineUse::default() });
                }
                if let (Some((key, count)), Some(used)) = (access, pool.uses.last_mut()) {
                    used.sightings += f64::from(count.amounts.sightings);
                    used.weight += real(count.amounts.weight);
                    // At least two accesses share the suspicion for each such sample.
                    pool.loose += f64::from(count.amounts.suspicions) * mean_weight / 2.0;
                    pool.cpus += usize::from(cpus.insert((id, key.cpu)));
                }
            }
        }
        for (site, record) in tally.counts.sites.iter() {
            if let Some(pool) = ids.get(&(site, None)).map(|&id| &mut all[id]) {
                pool.unexplained = real(record.unexplained.weight);
                pool.loose += pool.unexplained;
            }
        }
        let mut kept = FxHashMap::<_, f64>::default();
        for (code, &id) in &ids {
            *kept.entry(code.0).or_default() += all[id].on_lines();
        }
        let mut of_line = vec![Vec::new(); lines.len()];
        for (code, &id) in &ids {
            // The lines that the tally had no room for.
            let blamed = real(tally.counts.sites.get(code.0).blamed.weight);
            let pool = &mut all[id];
            pool.loose += (blamed - kept[&code.0]).max(0.0) * share(pool.on_lines(), kept[&code.0]);
            pool.sum_up(lines, tally.line_size);
            pool.uses.iter().for_each(|&used| of_line[used.line].push((id, used)));
        }
        for pools in &mut of_line {
            let rank = |it: &(usize, LineUse)| (it.1.weight, it.1.sightings, it.0);
            pools
                .sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
        }
        Self { all, of_line }
    }

    /// The best known of a line's pools, among those that were sampled on it or on its like.
    pub(crate) fn typical(&self, line: usize) -> Option<&Pool> {
        Some(self.typical_use(line)?.0)
    }

    fn typical_use(&self, line: usize) -> Option<(&Pool, LineUse)> {
        let pools = self.of_line[line].iter().map(|&(id, used)| (&self.all[id], used));
        pools.max_by(|a, b| a.0.sightings.total_cmp(&b.0.sightings))
    }

    /// How many lines its code reaches between two visits to a line. A hot line among cold ones has
    /// its turn sooner than they do.
    pub(crate) fn reuse_distance(&self, line: usize) -> f64 {
        let typical = self.typical_use(line);
        typical.map_or(1.0, |(pool, used)| pool.spread.min(pool.chance(used.sightings).recip()))
    }

    /// The weight that a line has in truth. One that was sampled once may be one of a million.
    pub(crate) fn expected_weight(&self, line: usize) -> f64 {
        let spread = self.typical(line).map_or(1.0, |pool| pool.spread.max(1.0));
        let part = |&(id, used): &(usize, LineUse)| {
            let pool = &self.all[id];
            pool.weight * pool.chance(used.sightings) + pool.loose / spread
        };
        self.of_line[line].iter().map(part).sum()
    }
}

impl Pool {
    fn on_lines(&self) -> f64 {
        self.uses.iter().map(|used| used.weight).sum()
    }

    /// The unseen lines follow from those seen once and twice, by Chao's estimator.
    fn sum_up(&mut self, lines: &[ObservedLine<'_>], line_size: u16) {
        let sampled = || self.uses.iter().filter(|used| used.sightings > 0.0);
        let seen =
            |times: f64| real(sampled().filter(|it| it.sightings.round() <= times).count() as u64);
        let (once, twice, all) = (seen(1.0), seen(2.0) - seen(1.0), seen(f64::INFINITY));
        let ends = sampled().next().zip(sampled().next_back());
        let span = ends.map(|(first, last)| (lines[first.line].key, lines[last.line].key));
        let span = (span.filter(|(first, last)| first.object == last.object))
            .map(|(first, last)| real((last.start - first.start) / u64::from(line_size) + 1));
        let by_repeats = all + once * (once - 1.0) / (2.0 * (twice + 1.0));
        self.spread = match span {
            // Without a repeat, nothing limits them but the range of their addresses.
            Some(span) if once >= all => span,
            _ => by_repeats.min(span.unwrap_or(f64::INFINITY)),
        };
        self.sightings = sampled().map(|used| used.sightings).sum();
        (self.seen_once, self.weight) = (once, self.on_lines());
    }

    /// That a sample falls on a line which was seen so often. Only what luck cannot explain counts.
    fn chance(&self, sightings: f64) -> f64 {
        let by_luck = if sightings > 0.0 { sightings } else { self.seen_once };
        let even = share(1.0, self.spread).min(share(by_luck, self.sightings));
        even.max(share(sightings - 1.0 - sightings.sqrt(), self.sightings))
    }
}
