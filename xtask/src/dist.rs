//! Builds the Debian package and the tarball, which hold the same files.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::crates::{build_release, old_glibc};
use crate::steps::need;
use crate::target_dir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each shell, and where under a prefix it looks for completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/fsprof"),
    ("fish", "share/fish/vendor_completions.d/fsprof.fish"),
    ("zsh", "share/zsh/site-functions/_fsprof"),
];

const DESCRIPTION: &str = "\
profiler for false and true sharing of cache lines
 fsprof tells which struct fields the threads of a running program fight over,
 what that costs and how to fix it. It needs Linux 5.10 or later, but no hardware
 performance counters.";

pub(crate) fn run(sh: &Shell) -> Result<()> {
    for package in package(sh, &build_release(sh, &old_glibc(sh)?)?, &target_dir(sh).join("dist"))?
    {
        println!("{}", package.display());
    }
    Ok(())
}

/// Writes both packages of the binary `built` into `out`.
pub(crate) fn package(sh: &Shell, built: &Path, out: &Path) -> Result<[PathBuf; 2]> {
    sh.create_dir(out)?;
    let work = sh.create_temp_dir()?;
    let prefix = work.path().join(format!("fsprof-{VERSION}-{ARCH}-linux"));
    stage(sh, built, &prefix)?;
    Ok([tarball(sh, &prefix, out)?, deb(sh, &prefix, out)?])
}

/// Lays the files out as they go under `/usr` or `/usr/local`.
fn stage(sh: &Shell, built: &Path, prefix: &Path) -> Result<()> {
    let fsprof = prefix.join("bin/fsprof");
    cmd!(sh, "install -D --strip {built} {fsprof}").quiet().run()?;
    for (shell, path) in COMPLETIONS {
        sh.write_file(
            prefix.join(path),
            cmd!(sh, "{fsprof} completions {shell}").output()?.stdout,
        )?;
    }
    let man = prefix.join("share/man/man1");
    cmd!(sh, "{fsprof} man-pages {man}").quiet().run()?;
    cmd!(sh, "gzip -9 --no-name --recursive {man}").quiet().run()?;

    let units = sh.create_dir(prefix.join("lib/systemd/system"))?;
    sh.copy_file("deploy/systemd/fsprof.service", units)?;
    sh.copy_file("deploy/systemd/fsprof.conf", sh.create_dir(prefix.join("lib/sysusers.d"))?)?;
    let doc = sh.create_dir(prefix.join("share/doc/fsprof"))?;
    cmd!(sh, "cp -R README.md CHANGELOG.md docs LICENSE-APACHE LICENSE-MIT {doc}").quiet().run()?;
    cmd!(sh, "cp --parents bench/corpus/README.md {doc}").quiet().run()?;
    Ok(())
}

fn tarball(sh: &Shell, prefix: &Path, out: &Path) -> Result<PathBuf> {
    let (parent, name) = prefix.parent().zip(prefix.file_name()).context("no directory name")?;
    let tarball = out.join(name).with_added_extension("tar.gz");
    cmd!(sh, "tar --create --gzip --file {tarball} --directory {parent}")
        .args(["--sort=name", "--owner=root", "--group=root", "--mode=a+rX,go-w"])
        .arg(name)
        .quiet()
        .run()?;
    Ok(tarball)
}

/// Moves `prefix` into a package's tree, and builds that.
fn deb(sh: &Shell, prefix: &Path, out: &Path) -> Result<PathBuf> {
    need(&["dpkg-deb", "dpkg-shlibdeps"])?;
    let root = sh.create_dir(prefix.with_file_name("deb"))?;
    let _dir = sh.push_dir(&root);
    cmd!(sh, "mv {prefix} usr").quiet().run()?;
    // Debian's zsh looks elsewhere than others do.
    cmd!(sh, "mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions").quiet().run()?;
    sh.copy_file("usr/share/doc/fsprof/LICENSE-MIT", "usr/share/doc/fsprof/copyright")?;

    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let depends = libraries_needed(sh, &root.join("usr/bin/fsprof"))?;
    let usage = cmd!(sh, "du --summarize --apparent-size -k usr").read()?;
    let kibibytes = usage.split('\t').next().unwrap_or_default();
    let control = format!(
        "Package: fsprof\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: The fsprof project\nInstalled-Size: {kibibytes}\nDepends: {depends}\n\
         Section: devel\nPriority: optional\nDescription: {DESCRIPTION}\n"
    );
    sh.write_file("DEBIAN/control", control)?;

    let deb = out.join(format!("fsprof_{VERSION}_{architecture}.deb"));
    cmd!(sh, "chmod -R a+rX,go-w .").quiet().run()?;
    cmd!(sh, "dpkg-deb --root-owner-group --build . {deb}").output()?;
    Ok(deb)
}

/// The packages that a binary's shared libraries come from, as a `Depends` field.
fn libraries_needed(sh: &Shell, binary: &Path) -> Result<String> {
    // dpkg-shlibdeps runs only in what looks like a source package.
    let source = sh.create_temp_dir()?;
    let _dir = sh.push_dir(source.path());
    sh.write_file("debian/control", "")?;
    let field = cmd!(sh, "dpkg-shlibdeps -O {binary}").read()?;
    Ok(field.trim_start_matches("shlibs:Depends=").to_owned())
}
