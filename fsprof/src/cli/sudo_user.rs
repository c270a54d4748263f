//! The user who called `sudo`, to whom the command and the output belong.

use std::env;
use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Under sudo, run the command and write files as root, not as the user who called sudo
    #[arg(long)]
    as_root: bool,
}

impl Options {
    /// `None` if fsprof acts for itself.
    pub(crate) fn sudo_user(self) -> Option<SudoUser> {
        let id = |name| env::var(name).ok()?.parse().ok();
        let (uid, gid) = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
        (!self.as_root && Uid::effective().is_root() && !uid.is_root())
            .then_some(SudoUser { uid, gid })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SudoUser {
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
}

impl SudoUser {
    /// Gives `command` the ids, groups, name and home of this user.
    pub(crate) fn own(self, command: &mut Command) -> Result<()> {
        let Self { uid, gid } = self;
        let unknown = || format!("cannot look up user {uid}, who called sudo; add --as-root");
        for of_root in ["HOME", "USER", "LOGNAME", "MAIL"] {
            command.env_remove(of_root);
        }
        for of_sudo in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_HOME", "SUDO_COMMAND"] {
            command.env_remove(of_sudo);
        }
        let mut groups = vec![gid];
        if let Some(User { name, dir, shell, .. }) = User::from_uid(uid).with_context(unknown)? {
            command.env("HOME", dir).env("SHELL", shell).env("USER", &name).env("LOGNAME", &name);
            groups = getgrouplist(&CString::new(name)?, gid).with_context(unknown)?;
        }
        let become_user = move || Ok(setgroups(&groups).and(setgid(gid)).and(setuid(uid))?);
        // SAFETY: it makes three system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(become_user) };
        Ok(())
    }
}
