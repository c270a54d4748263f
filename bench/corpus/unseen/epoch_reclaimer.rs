//! Readers of a sorted table announce the current epoch before each search, and count retired
//! entries in one total that lies beside the epoch. The total stays truly shared in the twin.

#[path = "../corpus.rs"]
mod corpus;

use std::hint;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use corpus::{Apart, LineAligned, run_pair, scramble};

const SEARCHES_PER_RETIREMENT: u64 = 6;

#[derive(Default)]
struct Collector {
    epoch: AtomicU64,
    retired: Apart<AtomicU64>,
}

fn reader<'a>(collector: &'a Collector, table: &'a [u64]) -> impl FnMut(u64) + Send + 'a {
    let announced: Box<LineAligned<AtomicU64>> = Box::default();
    move |request| {
        let epoch = collector.epoch.load(Acquire);
        announced.0.store(epoch, SeqCst);
        hint::black_box(table.binary_search(&(scramble(request + epoch, 3) >> 54)).is_ok());
        if request % SEARCHES_PER_RETIREMENT == 0 {
            collector.retired.0.fetch_add(1, Relaxed);
        }
    }
}

fn main() {
    let collector: Box<LineAligned<Collector>> = Box::default();
    let table: Vec<u64> = (0..1024).step_by(4).collect();
    run_pair(&collector.0, reader(&collector.0, &table), reader(&collector.0, &table));
}
