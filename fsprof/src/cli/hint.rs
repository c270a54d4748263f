//! Says what was meant by a word that is no subcommand.

use std::path::Path;

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

use crate::render::terminal::safe;

/// Adds a tip if the word names a program or another file.
pub fn add(mut error: Error) -> Error {
    let word = match error.kind() {
        ErrorKind::InvalidSubcommand => error.get(ContextKind::InvalidSubcommand),
        _ => None,
    };
    let Some(tip) = word.and_then(|word| tip(&word.to_string())) else { return error };
    error.remove(ContextKind::SuggestedSubcommand);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}

fn tip(word: &str) -> Option<String> {
    let (is_program, shown) = (which::which(word).is_ok(), safe(word));
    if !is_program && Path::new(word).is_file() && which::which(format!("./{word}")).is_err() {
        Some(format!("to show a saved profile or a recording, use 'fsprof report {shown}'"))
    } else if is_program || word.contains('/') || Path::new(word).is_file() {
        Some(format!("to profile a command, put '--' before it: 'fsprof -- {shown}'"))
    } else {
        None
    }
}
