//! Both threads read random keys of a sharded table, so every shard's lock is truly shared. The
//! shards are smaller than a line, and so also take it from their neighbours.

mod corpus;

use std::hint;
use std::sync::RwLock;

use corpus::{Apart, LineAligned, run_pair, scramble};

const SHARDS: usize = 8;
const KEYS: usize = 1024;

type Shard = Apart<RwLock<Vec<usize>>>;

fn look_up(shards: &[Shard; SHARDS], request: u64) {
    let key = usize::from((scramble(request, 2) >> 48) as u16) % KEYS;
    let shard = shards[key % SHARDS].0.read().expect("a worker panicked");
    hint::black_box(shard[key / SHARDS]);
}

fn main() {
    let mut shards: Box<LineAligned<[Shard; SHARDS]>> = Box::default();
    for key in 0..KEYS {
        shards.0[key % SHARDS].0.get_mut().expect("no worker has started").push(key);
    }
    let shards = &shards.0;
    run_pair(shards, |request| look_up(shards, request), |request| look_up(shards, !request));
}
