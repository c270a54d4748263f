//! Builds as the user who called `sudo`, so that cargo leaves none of root's files in their home.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, io};

use fsprof_tests::paths;

/// Cargo, in the checkout.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(paths::workspace());
    if let Some((user, group)) = id("SUDO_UID").zip(id("SUDO_GID")) {
        cargo.uid(user).gid(group);
    }
    cargo
}

/// Lets that cargo write in a directory that root has made.
pub(crate) fn give(dir: &Path) -> io::Result<()> {
    chown(dir, id("SUDO_UID"), id("SUDO_GID"))
}

fn id(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}
