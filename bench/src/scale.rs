//! The time per sample on simulated machines of three sizes. A quadratic step would make it grow.

use anyhow::Result;

use crate::Options;
use crate::unit_test::{self, print_table};

pub(crate) fn run(_: &Options) -> Result<()> {
    let outcome = unit_test::run("scale::time_per_sample")?;
    print_table(
        "Time per sample, as a multiple of that with 64 CPUs",
        std::slice::from_ref(&outcome),
    );
    outcome.success().map(drop)
}
