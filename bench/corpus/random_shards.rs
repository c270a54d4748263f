//! Both threads read random keys of a sharded map, so every shard's lock is truly shared. The locks
//! also share lines with their neighbours' tables, which are only read.

mod corpus;

use std::collections::HashMap;
use std::hint;
use std::sync::RwLock;

use corpus::{Apart, LineAligned, run_pair, scramble};

const SHARDS: usize = 8;
const KEYS: usize = 1024;

type Shard = Apart<RwLock<HashMap<usize, usize>>>;

fn look_up(shards: &[Shard; SHARDS], request: u64) {
    let key = usize::from((scramble(request, 2) >> 48) as u16) % KEYS;
    let shard = shards[key % SHARDS].0.read().expect("a worker panicked");
    hint::black_box(shard.get(&key));
}

fn main() {
    let mut shards: Box<LineAligned<[Shard; SHARDS]>> = Box::default();
    for key in 0..KEYS {
        shards.0[key % SHARDS].0.get_mut().expect("no worker has started").insert(key, key);
    }
    let shards = &shards.0;
    run_pair(shards, |request| look_up(shards, request), |request| look_up(shards, !request));
}
