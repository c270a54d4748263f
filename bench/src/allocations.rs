//! What `--allocations` adds to each allocation of a program that does nothing else.

use anyhow::Result;
use fsprof_tests::{Launch, Sandbox};

use crate::figures::{Table, median_of};
use crate::{Options, target};

pub(crate) fn run(options: &Options) -> Result<()> {
    let program = target("allocate.c").flags(["-O2"]).build()?;
    let sandbox = Sandbox::with_two_cpus()?;
    let mut table = Table::new(&["Run", "A `malloc` and its `free`"]);
    for (name, settings) in [
        ("Alone", None),
        ("Under `fsprof`", Some(&["-o", "profile.json", "--"][..])),
        ("Under `fsprof --allocations`", Some(&["--allocations", "-o", "profile.json", "--"])),
    ] {
        let time_ns = median_of(options.rounds_or(3), || {
            let printed = match settings {
                Some(settings) => sandbox.fsprof()?.args(settings).arg(&program).read()?,
                None => sandbox.command(&program).read()?,
            };
            Ok(printed.trim().parse()?)
        })?;
        table.row([name.to_owned(), format!("{time_ns:.0} ns")]);
    }
    println!("{table}");
    Ok(())
}
