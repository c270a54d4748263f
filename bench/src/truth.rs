//! Runs the long form of the test that checks recovered addresses by single-stepping real code, on
//! this machine and in the arm64 guest.

use std::collections::HashSet;
use std::process::Command;

use anyhow::Result;
use fsprof_tests::{Guest, Kernel, Launch, paths};

use crate::Options;

const FLAGS: [&str; 3] = ["--ignored", "--nocapture", "--quiet"];
const IN_A_GUEST: [&str; 4] = ["sort", "gzip", "awk", "SELF"];

pub fn run(options: &Options) -> Result<()> {
    if options.selects("host") {
        let test = ["test", "--lib", "truth::recipes_hold_over_millions_of_steps", "--"];
        print_table("This machine", &cargo().args(test).args(FLAGS).read()?);
    }
    if options.selects("arm64") {
        cargo().args(["xtask", "cross", "--unit-tests"]).read()?;
        for kernel in [Kernel::Arm64V6_1, Kernel::Arm64V6_12] {
            let rows: Result<String> =
                IN_A_GUEST.iter().map(|name| step_in_guest(kernel, name)).collect();
            print_table(&format!("{kernel:?}"), &rows?);
        }
    }
    Ok(())
}

/// Together, the programs would take longer than a guest may.
fn step_in_guest(kernel: Kernel, program: &str) -> Result<String> {
    let test = format!("unit-tests truth::recipes_hold_in_busybox {}", FLAGS.join(" "));
    let guest = Guest::new(kernel)?.program(paths::cross_built("unit-tests")?)?;
    Ok(guest.run(&format!("FSPROF_TRUTH_ONLY={program} {test}"))?.success()?.outcome.stdout)
}

fn cargo() -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(paths::workspace());
    cargo
}

fn print_table(title: &str, output: &str) {
    println!("{title}:\n");
    // Each guest prints the heading anew.
    let mut printed = HashSet::new();
    for row in output.lines().filter(|&line| line.starts_with('|') && printed.insert(line)) {
        println!("{row}");
    }
    println!();
}
