//! What apt offers: from the machine's own sources, or from those of a Debian release.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, TempDir, cmd};

use crate::root::as_root;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Debian {
    V11,
    V12,
}

impl Debian {
    fn sources(self) -> String {
        let suites: &[_] = match self {
            Self::V11 => &["debian bullseye"],
            Self::V12 => &["debian bookworm", "debian-security bookworm-security"],
        };
        let keys = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]";
        let line = |suite| format!("deb {keys} http://deb.debian.org/{suite} main\n");
        suites.iter().map(line).collect()
    }
}

/// One set of package lists.
pub(crate) struct Apt {
    options: Vec<String>,
    names: BTreeSet<String>,
    _state: TempDir,
}

impl Apt {
    /// The machine's own, brought up to date.
    pub(crate) fn host(sh: &Shell) -> Result<Self> {
        if as_root(sh)?.args(["apt-get", "-qq", "update"]).run().is_err() {
            // One unreachable source fails the update, yet leaves the others usable.
            eprintln!("warning: going on with the package lists that there are");
        }
        Self::list(sh, Vec::new(), sh.create_temp_dir()?)
    }

    /// Those of an empty Debian machine. Unlike `dpkg --add-architecture` or a new source, this
    /// leaves the real one as it is.
    pub(crate) fn debian(sh: &Shell, release: Debian, architecture: &str) -> Result<Self> {
        let state = sh.create_temp_dir()?;
        let _dir = sh.push_dir(state.path());
        sh.create_dir("lists/partial")?;
        sh.write_file("status", "")?;
        let dir = state.path().display();
        let mut options = vec![
            format!("-oAPT::Architecture={architecture}"),
            format!("-oAPT::Architectures={architecture}"),
            "-oAcquire::Languages=none".to_owned(),
            "-oAcquire::IndexTargets::deb::DEP-11::DefaultEnabled=false".to_owned(),
            format!("-oDir::State::Lists={dir}/lists"),
            format!("-oDir::State::status={dir}/status"),
            format!("-oDir::Cache={dir}"),
        ];
        // Debian 12 itself may have a nearer mirror.
        if release != Debian::V12 || !is_debian_12() {
            sh.write_file("sources.list", release.sources())?;
            options.push(format!("-oDir::Etc::SourceList={dir}/sources.list"));
            options.push("-oDir::Etc::SourceParts=-".to_owned());
        }
        // As above, a source may fail. If it was one that matters, its packages are named later.
        cmd!(sh, "apt-get -qq update").args(&options).ignore_status().output()?;
        Self::list(sh, options, state)
    }

    fn list(sh: &Shell, mut options: Vec<String>, state: TempDir) -> Result<Self> {
        // Container images have no such cache, and without one each query parses the lists anew.
        options.push(format!("-oDir::Cache::pkgcache={}/pkgcache.bin", state.path().display()));
        let names = cmd!(sh, "apt-cache pkgnames").args(&options).read()?;
        Ok(Self { options, names: names.lines().map(String::from).collect(), _state: state })
    }

    /// The package that stands for `wanted` in these lists.
    pub(crate) fn resolve(&self, wanted: &str) -> Option<&str> {
        resolve(wanted, &self.names)
    }

    /// `apt-get` or `apt-cache`, on these lists.
    pub(crate) fn command<'a>(&self, sh: &'a Shell, program: &str) -> Cmd<'a> {
        sh.cmd(program).args(&self.options)
    }
}

pub(crate) fn is_debian_12() -> bool {
    let release = fs::read_to_string("/etc/os-release");
    release.is_ok_and(|text| text.lines().any(|line| line == "VERSION_CODENAME=bookworm"))
}

pub(crate) fn installed(sh: &Shell) -> Result<BTreeSet<String>> {
    let format = "${db:Status-Status} ${Package}\n";
    let listing = cmd!(sh, "dpkg-query --show --showformat={format}").read()?;
    Ok(listing.lines().filter_map(|it| it.strip_prefix("installed ")).map(String::from).collect())
}

pub(crate) fn install(sh: &Shell, packages: &[&str]) -> Result<()> {
    let apt = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-oDPkg::Lock::Timeout=300"];
    let install =
        as_root(sh)?.args(apt).args(["install", "--no-install-recommends", "--no-remove"]);
    let output = install.args(packages).ignore_status().output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// `wanted` lists names in order of preference, with ` | ` between them. In a name, `#` stands for
/// the highest number that there is.
pub(crate) fn resolve<'a>(wanted: &str, names: &'a BTreeSet<String>) -> Option<&'a str> {
    let find = |pattern: &str| {
        let Some((before, after)) = pattern.split_once('#') else { return names.get(pattern) };
        let number = |name: &str| name.strip_prefix(before)?.strip_suffix(after)?.parse().ok();
        let numbered = names.iter().filter_map(|name| Some((number(name)?, name)));
        numbered.max().map(|(_, name): (u32, _)| name)
    };
    wanted.split(" | ").find_map(find).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_first_choice_or_the_highest_version() {
        let names = ["libelf1", "postgresql-9", "postgresql-17", "postgresql-18-cron", "tmux"];
        let names = names.map(String::from).into();
        for (wanted, expected) in [
            ("libelf1t64 | libelf1 | tmux", Some("libelf1")),
            ("postgresql-#", Some("postgresql-17")),
            ("chromium | g++-#-aarch64-linux-gnu", None),
        ] {
            assert_eq!(resolve(wanted, &names), expected);
        }
    }
}
