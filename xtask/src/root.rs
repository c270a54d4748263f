//! Running single commands as root, so that the build itself never has to be.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

/// Runs its arguments. However they end, root's files in the directory `$0` go to the caller.
const HAND_BACK: &str = r#"trap 'chown -Rhf --from=0 "$SUDO_UID:$SUDO_GID" "$0" || :' EXIT
trap 'exit 130' HUP INT TERM
"$@""#;

fn is_root(sh: &Shell) -> Result<bool> {
    Ok(cmd!(sh, "id -u").read()? == "0")
}

/// Under `sudo`, cargo itself would leave root's files in the user's `target/`.
pub(crate) fn refuse_sudo(sh: &Shell) -> Result<()> {
    let is_sudo = is_root(sh)? && sh.var("SUDO_UID").is_ok_and(|uid| uid != "0");
    ensure!(!is_sudo, "run this without sudo: it calls sudo for the parts that need root");
    Ok(())
}

/// `env` as root: its arguments are settings of variables, and then a command.
pub(crate) fn as_root(sh: &Shell) -> Result<Cmd<'_>> {
    let env = if is_root(sh)? { cmd!(sh, "env") } else { cmd!(sh, "sudo env") };
    Ok(env)
}

/// The same, with the user's environment and tools. What it writes in `output` becomes the user's.
pub(crate) fn as_user_with_root<'a>(sh: &'a Shell, output: &Path) -> Result<Cmd<'a>> {
    if is_root(sh)? {
        return Ok(cmd!(sh, "env"));
    }
    let (path, home) = (sh.var("PATH")?, sh.var("HOME")?);
    let sudo = cmd!(sh, "sudo --preserve-env sh -c {HAND_BACK} {output}");
    Ok(sudo.args(["env", &format!("PATH={path}:/usr/sbin:/sbin"), &format!("HOME={home}")]))
}
