//! Simulated programs with known answers, fed to the real tally, planner and analysis.

mod machine;
mod many_cores;
mod samples;

use fsprof_profile::{Profile, Run};

use crate::tally::Tally;

fn judged(tally: &mut Tally, run: Run) -> Profile {
    let run = Run { line_size: tally.line_size, ..run };
    let (mut profile, _, contended_lines) = super::measure(tally, run);
    super::judge(&mut profile, &contended_lines);
    profile
}
