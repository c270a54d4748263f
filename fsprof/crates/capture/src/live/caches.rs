//! Times this machine's caches: a hit, an atomic, a miss, and a transfer from another core.
//!
//! A host can move the CPUs of a VM nearer or further apart, so transfers are timed again and again.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use fsprof_profile::number::real;
use fsprof_profile::{Caches, Interval};
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::machine;

const LINKS: usize = 128;
/// In words. Prefetchers fetch neighbouring lines, so the links keep their distance.
const SPACING: usize = 64;
const MOST_TIMINGS: usize = 64;
/// A few turns of the scheduler.
const PATIENCE: Duration = Duration::from_millis(20);

/// A ring of links in random order, so that each load waits for the one before.
struct PointerChain(Vec<AtomicUsize>);

impl PointerChain {
    fn new() -> Self {
        let mut order: Vec<_> = (0..LINKS).map(|link| link * SPACING).collect();
        fastrand::shuffle(&mut order);
        let words: Vec<_> = (0..LINKS * SPACING).map(|_| AtomicUsize::new(0)).collect();
        for (&from, &to) in order.iter().zip(order.iter().cycle().skip(1)) {
            words[from].store(to, Ordering::Relaxed);
        }
        Self(words)
    }

    /// The time that each step takes, once around.
    fn walk(&self, step: fn(&AtomicUsize) -> usize) -> f64 {
        // Other lines of the same pages, so that no step waits for the page tables.
        for word in self.0.iter().skip(SPACING / 2).step_by(4 * SPACING) {
            black_box(word.load(Ordering::Relaxed));
        }
        let start = Instant::now();
        black_box((0..LINKS).fold(0, |link, _| step(&self.0[link])));
        start.elapsed().as_secs_f64() * 1e9 / real(LINKS as u64)
    }

    fn read(&self) -> f64 {
        self.walk(|link| link.load(Ordering::Relaxed))
    }

    fn write(&self) -> f64 {
        self.walk(|link| link.fetch_add(black_box(0), Ordering::SeqCst))
    }
}

pub struct CacheTimer {
    chain: Arc<PointerChain>,
    samples: FxHashMap<u32, u64>,
    own: Caches,
    transfers_ns: Vec<f64>,
}

impl CacheTimer {
    /// Times all that takes only one core.
    pub fn of_this_machine() -> Self {
        let private_bytes = machine::private_cache().unwrap_or(Caches::TYPICAL.private_bytes);
        let chain = PointerChain::new();
        // Interruptions only ever add time.
        let least = |time: &mut dyn FnMut() -> f64| time().min(time()).min(time());
        let mut crowd = vec![0_u8; usize::try_from(2 * private_bytes.min(4 << 20)).unwrap_or(0)];
        let miss_ns = least(&mut || {
            crowd.iter_mut().step_by(64).for_each(|byte| *byte += 1);
            black_box(&crowd);
            chain.read()
        });
        let one_link = PointerChain((0..1).map(AtomicUsize::new).collect());
        let (hit_ns, atomic_ns) = (least(&mut || one_link.read()), least(&mut || one_link.write()));
        let own = Caches { hit_ns, atomic_ns, miss_ns, private_bytes, ..Caches::TYPICAL };
        Self { chain: chain.into(), samples: FxHashMap::default(), own, transfers_ns: Vec::new() }
    }

    /// Writes the chain on one of the CPUs that were sampled since the last call, and walks it on
    /// another. One thread does both, so that nothing spins while it waits for a busy CPU.
    pub fn time_transfer(&mut self, samples_by_cpu: impl Iterator<Item = (u32, u64)>) {
        let is_busy = |&(cpu, now): &(u32, u64)| self.samples.insert(cpu, now).unwrap_or(0) < now;
        let [(from, _), (to, _)] = fastrand::choose_multiple(samples_by_cpu.filter(is_busy), 2)[..]
        else {
            return;
        };
        // The last thread may still be waiting behind one of real-time priority.
        if Arc::strong_count(&self.chain) > 1 {
            return;
        }
        let (chain, (sender, receiver)) = (Arc::clone(&self.chain), mpsc::channel());
        _ = thread::Builder::new().spawn(move || {
            move_to(from)?;
            chain.write();
            move_to(to)?;
            sender.send(chain.read()).ok()
        });
        let timed = receiver.recv_timeout(PATIENCE).ok();
        log::debug!("a transfer from CPU {from} to CPU {to} takes {timed:.0?} ns");
        if self.transfers_ns.len() >= MOST_TIMINGS {
            self.transfers_ns.swap_remove(fastrand::usize(..MOST_TIMINGS));
        }
        self.transfers_ns.extend(timed);
    }

    /// `None` if fsprof may not run on two of the CPUs.
    pub fn caches(&self) -> Option<Caches> {
        // A line that is crowded out on the way comes from the shared cache, which is no slower.
        let mut times: Vec<_> =
            self.transfers_ns.iter().map(|time| time.max(self.own.miss_ns)).collect();
        times.sort_by(f64::total_cmp);
        let last = times.len().checked_sub(1)?;
        let [low, estimate, high] = [last / 4, last / 2, last - last / 4].map(|rank| times[rank]);
        Some(Caches { transfer_ns: Interval { estimate, low, high }, ..self.own })
    }
}

fn move_to(cpu: u32) -> Option<()> {
    let mut set = CpuSet::new();
    set.set(Some(cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU)?);
    sched_setaffinity(None, &set).ok()
}
