//! Runs the measurements that need fsprof's insides, and so are ignored unit tests of its own.

use std::collections::HashSet;

use anyhow::Result;
use fsprof_tests::{Launch, Outcome};

use crate::caller::cargo;

pub(crate) const FLAGS: [&str; 3] = ["--ignored", "--nocapture", "--quiet"];

pub(crate) fn run(name: &str) -> Result<Outcome> {
    cargo().args(["test", "--package=fsprof", "--lib", name, "--"]).args(FLAGS).finish()
}

pub(crate) fn print_table(title: &str, outcomes: &[Outcome]) {
    println!("{title}:\n");
    // Each guest prints the heading anew.
    let mut printed = HashSet::new();
    let lines = outcomes.iter().flat_map(|outcome| outcome.stdout.lines());
    for row in lines.filter(|&line| line.starts_with('|') && printed.insert(line)) {
        println!("{row}");
    }
    println!();
}
