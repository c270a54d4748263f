//! Says what was meant by a word that is no subcommand.

use std::path::Path;

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};
use fsprof_report::render::terminal::safe;
use rustix::fs::{Access, access};

pub(crate) fn add(mut error: Error) -> Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let word = context(ContextKind::InvalidArg);
    let is_stray = error.kind() == ErrorKind::UnknownArgument
        && !word.starts_with('-')
        && context(ContextKind::Usage).contains("COMMAND");
    if is_stray {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip(&word).into()]));
    }
    error
}

fn tip(word: &str) -> String {
    let shown = safe(word);
    if Path::new(word).is_file() && access(word, Access::EXEC_OK).is_err() {
        format!("to show a saved profile or a recording, use 'fsprof report {shown}'")
    } else {
        format!("to profile a command, put '--' before it: 'fsprof -- {shown}'")
    }
}
