//! The command line. Each command is a module with an `Args` and its `run`.
//!
//! An error that reaches [`main`] is printed as one message, so it should give cause and cure.

mod annotate;
mod child;
mod diff;
mod doctor;
mod ending;
mod fix;
mod gate;
mod hint;
mod input;
mod logging;
mod manuals;
mod output;
mod profile;
mod report;
mod sampling;
mod serve;
mod sink;
mod sudo_user;
mod target;
mod top;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

const USAGE: &str = "\
fsprof [OPTIONS] [-- COMMAND...]
       fsprof SUBCOMMAND [OPTIONS]";

const EXIT_STATUS: &str = "\
Exit status:
  0  done, with or without findings
  1  could not do the job
  2  wrong usage
  3  --fail-on: fixing false sharing would save at least that share
     --fail-on-cost: contention of any kind costs at least that share
  4  --fail-on, --fail-on-cost: the run was inconclusive

A profiled command that fails still gets its report, and fsprof exits with its status.";

/// Finds the struct fields that threads fight over: false and true sharing, its cost and its fix
#[derive(Parser)]
#[command(name = "fsprof", version, max_term_width = 100, after_long_help = EXIT_STATUS)]
#[command(override_usage = USAGE, subcommand_value_name = "SUBCOMMAND")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    profile: profile::Args,

    /// Log what fsprof does; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = None)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Report on a saved profile or a perf.data
    Report(report::Args),
    /// Show the hot instructions, each with the type and field that it touches
    Annotate(annotate::Args),
    /// Print a patch that cures the false sharing in a profile
    Fix(fix::Args),
    /// Compare two profiles: what is fixed, new, better or worse
    Diff(diff::Args),
    /// Watch the findings live
    Top(top::Args),
    /// Profile for ever, and serve metrics for Prometheus
    Serve(serve::Args),
    /// Try what works on this machine, and say how to get the rest
    Doctor(doctor::Args),
    /// Print a script that lets a shell complete fsprof's options
    #[command(display_order = 1000)]
    Completions(manuals::Completions),
    /// Write the manual pages into a directory
    #[command(display_order = 1001)]
    ManPages(manuals::ManPages),
}

impl Cli {
    fn run(self) -> Result<ExitCode> {
        let Some(command) = self.command else {
            return self.profile.run();
        };
        match command {
            Command::Report(args) => args.run(),
            Command::Annotate(args) => args.run(),
            Command::Fix(args) => args.run(),
            Command::Diff(args) => args.run(),
            Command::Top(args) => args.run(),
            Command::Serve(args) => args.run(),
            Command::Doctor(args) => args.run(),
            Command::Completions(args) => args.run(),
            Command::ManPages(args) => args.run(),
        }
    }
}

/// The definition of the command line, from which man pages and shell completions are made.
#[must_use]
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs fsprof with the arguments of this process.
#[must_use]
pub fn main() -> ExitCode {
    let matches = command().try_get_matches().map_err(hint::add);
    let cli = matches.and_then(|matches| parse(&matches)).unwrap_or_else(|error| error.exit());
    logging::start(cli.verbose);
    cli.run().unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::FAILURE
    })
}

/// Refuses options in front of a subcommand, which clap would accept and nothing would read.
fn parse(matches: &ArgMatches) -> Result<Cli, clap::Error> {
    let definition = command();
    let misplaced = definition
        .get_arguments()
        .filter(|option| !option.is_global_set())
        .filter(|option| {
            matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        })
        .find_map(clap::Arg::get_long);
    if let (Some(option), Some(name)) = (misplaced, matches.subcommand_name()) {
        let message = format!("'--{option}' comes before '{name}': put options after the command");
        return Err(command().error(ErrorKind::ArgumentConflict, message));
    }
    Cli::from_arg_matches(matches)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_consistent() {
        super::command().debug_assert();
    }
}
