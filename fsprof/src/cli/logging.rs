//! Errors, warnings, news of the run and `-v` diagnostics, on standard error.

use std::io::Write;

use fsprof_report::render::terminal::safe;
use log::{Level, LevelFilter};

pub(crate) fn start(verbosity: u8) {
    let level = match verbosity {
        0 => LevelFilter::Info,
        1 => LevelFilter::Debug,
        _ => LevelFilter::Trace,
    };
    // Libraries warn of things that a user cannot act on.
    let libraries = if verbosity > 1 { LevelFilter::Debug } else { LevelFilter::Error };
    env_logger::Builder::new()
        .filter_level(libraries)
        .filter_module("fsprof", level)
        .format(|out, record| {
            let label = match record.level() {
                Level::Error | Level::Info => "",
                Level::Warn => "warning: ",
                Level::Debug | Level::Trace => "debug: ",
            };
            // Messages quote file and thread names. Later lines are indented, so that a name with
            // a newline in it cannot pose as another message.
            let message = record.args().to_string();
            let lines: Vec<_> = message.lines().map(safe).collect();
            writeln!(out, "fsprof: {label}{}", lines.join("\n  "))
        })
        .init();
}
