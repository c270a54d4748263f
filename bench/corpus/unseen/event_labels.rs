//! Every event holds a reference to one interned label, so both threads count its references. The
//! twin interns a label for each thread.

#[path = "../corpus.rs"]
mod corpus;

use std::fmt::Write;
use std::hint;
use std::sync::Arc;

use corpus::{Apart, LineAligned, run_pair, scramble};

type Label = LineAligned<Apart<&'static str>>;

fn intern() -> Arc<Label> {
    Arc::new(LineAligned(Apart("checkout.latency")))
}

fn emitter(label: &Arc<Label>) -> impl FnMut(u64) + Send {
    let mut line = String::with_capacity(4096);
    move |event| {
        let held = hint::black_box(Arc::clone(label));
        line.clear();
        write!(line, "{}:{}|ms", held.0.0, scramble(event, 4) >> 54).expect("a string grows");
    }
}

fn main() {
    let first = intern();
    let second = if cfg!(feature = "fixed") { intern() } else { Arc::clone(&first) };
    // The counts of an `Arc` take the line before its content.
    let counts = Arc::as_ptr(&first).addr() - size_of::<Label>();
    println!("culprit {counts} {}", size_of::<Label>());
    run_pair(&*first, emitter(&first), emitter(&second));
}
