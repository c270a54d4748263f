//! Each thread sorts runs of keys, and then adds to its own totals under a lock beside the other's.
//! That is once in tens of microseconds, so the padded twin gains nothing.

#[path = "../corpus.rs"]
mod corpus;

use std::sync::Mutex;

use corpus::{Apart, LineAligned, run_pair, scramble};

const RUN_LENGTH: u64 = 2048;

#[derive(Default)]
struct Totals {
    runs: u64,
    largest: u64,
}

fn sorter(totals: &Mutex<Totals>) -> impl FnMut(u64) + Send {
    let mut keys = Vec::new();
    move |run| {
        keys.clear();
        keys.extend((0..RUN_LENGTH).map(|row| scramble(run * RUN_LENGTH + row, 2)));
        keys.sort_unstable();
        let mut totals = totals.lock().expect("a worker panicked");
        totals.runs += 1;
        totals.largest = totals.largest.max(keys[keys.len() - 1]);
    }
}

fn main() {
    let totals: Box<LineAligned<[Apart<Mutex<Totals>>; 2]>> = Box::default();
    let [first, second] = &totals.0;
    run_pair(&*totals, sorter(&first.0), sorter(&second.0));
}
