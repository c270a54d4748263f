//! Runs the long form of the test that checks recovered addresses by single-stepping real code, on
//! this machine and in the arm64 guest.

use anyhow::Result;
use fsprof_tests::{Guest, Kernel, Launch, Outcome, paths};

use crate::Options;
use crate::caller::cargo;
use crate::unit_test::{self, FLAGS, print_table};

const IN_A_GUEST: [&str; 4] = ["sort", "gzip", "awk", "SELF"];

/// Prints every table before it fails for a wrong address.
pub(crate) fn run(options: &Options) -> Result<()> {
    let mut outcomes = Vec::new();
    if options.selects("host") {
        outcomes.push(unit_test::run("single_step::recipes_hold_over_millions_of_steps")?);
        print_table("This machine", &outcomes);
    }
    if options.selects("late") {
        let first = outcomes.len();
        outcomes.push(unit_test::run("single_step::late::late_reads_give_what_the_sample_saw")?);
        print_table("Without BPF", &outcomes[first..]);
    }
    let kernels = [("arm64-a72", Kernel::Arm64V6_1), ("arm64-n1", Kernel::Arm64V6_12)];
    for (name, kernel) in kernels.into_iter().filter(|(name, _)| options.selects(name)) {
        cargo().args(["xtask", "cross", "--unit-tests"]).read()?;
        let first = outcomes.len();
        for program in IN_A_GUEST {
            outcomes.push(step_in_guest(kernel, program)?);
        }
        print_table(name, &outcomes[first..]);
    }
    outcomes.into_iter().try_for_each(|outcome| outcome.success().map(drop))
}

/// Together, the programs would take longer than a guest may.
fn step_in_guest(kernel: Kernel, program: &str) -> Result<Outcome> {
    let test = format!("unit-tests single_step::recipes_hold_in_busybox {}", FLAGS.join(" "));
    let guest = Guest::new(kernel)?.program(paths::cross_built("unit-tests")?)?;
    Ok(guest.run(&format!("FSPROF_TRUTH_ONLY={program} {test}"))?.outcome)
}
