//! What the corpus's Rust programs have in common. See README.md for what they print.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, hint, ptr, thread};

/// Has cache lines to itself, in the fixed twin only.
#[derive(Default)]
#[cfg_attr(feature = "fixed", repr(align(64)))]
pub struct Apart<T>(pub T);

#[derive(Default)]
#[repr(align(64))]
pub struct LineAligned<T>(pub T);

static EXPIRED: LineAligned<AtomicBool> = LineAligned(AtomicBool::new(false));

/// Stands for computation that shares nothing.
pub fn scramble(value: u64, rounds: u32) -> u64 {
    (0..hint::black_box(rounds))
        .fold(value, |value, _| (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9))
}

/// Repeats two steps, on a thread each, for as many seconds as the first argument says.
pub fn run_pair<T>(culprit: &T, first: impl FnMut(u64) + Send, second: impl FnMut(u64) + Send) {
    println!("culprit {} {}", ptr::from_ref(culprit).addr(), size_of::<T>());
    let seconds = env::args().nth(1).map_or(2.0, |text| text.parse().expect("seconds"));
    thread::scope(|scope| {
        let workers = [scope.spawn(|| repeat(first)), scope.spawn(|| repeat(second))];
        thread::sleep(Duration::from_secs_f64(seconds));
        EXPIRED.0.store(true, Ordering::Release);
        for worker in workers {
            println!("work {}", worker.join().expect("a worker panicked"));
        }
    });
}

fn repeat(mut step: impl FnMut(u64)) -> u64 {
    let mut done = 0;
    while !EXPIRED.0.load(Ordering::Acquire) {
        step(done);
        done += 1;
    }
    done
}
