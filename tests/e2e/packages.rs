//! fsprof, installed outside the checkout in each way that it ships, does its main job.

use std::path::{Path, PathBuf};
use std::{env, fs};

use fsprof_tests::{Launch, Result, Sandbox, Unavailable, Workload, need, paths};

use crate::connection;

/// What `cargo xtask test` built or installed under a name that ends in this way.
fn shipped(ending: &str) -> Result<PathBuf> {
    let dir = env::var_os("FSPROF_PACKAGES").ok_or_else(|| {
        Unavailable::Required("no packages were built: run `cargo xtask test packages`".into())
    })?;
    let mut paths = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    let found = paths.find(|path| path.to_string_lossy().ends_with(ending));
    Ok(found.ok_or_else(|| Unavailable::Required(format!("no {ending} was built")))?)
}

fn assert_profiles(prefix: &Path) -> Result<()> {
    let program = connection::build(&["-O2"])?;
    let sandbox = Sandbox::with_two_cpus()?;
    let target = sandbox.start(program)?;
    let profiling = sandbox.profile(&target).using(prefix.join("bin/fsprof"));
    connection::assert_found(&profiling.run()?)
}

fn assert_has_manuals(sandbox: &Sandbox, prefix: &Path) -> Result<()> {
    for (page, option) in [("fsprof", "--duration"), ("fsprof-report", "--format")] {
        let mut man = sandbox.command(paths::tool("man")?);
        let text =
            man.env("LC_ALL", "C").env("MANPATH", prefix.join("share/man")).arg(page).read()?;
        assert!(text.contains(option), "{text}");
    }
    let complete = r#"source "$0"; COMP_WORDS=(fsprof --dur); COMP_CWORD=1
                      _fsprof fsprof --dur fsprof; echo "${COMPREPLY[@]}""#;
    let script = prefix.join("share/bash-completion/completions/fsprof");
    assert_eq!(sandbox.command("bash").args(["-c", complete]).arg(script).read()?, "--duration\n");
    Ok(())
}

#[test]
fn cargo_install_from_the_packaged_crate() -> Result<()> {
    need!(assert_profiles(&need!(shipped("from-crate"))));
    Ok(())
}

#[test]
fn the_tarball() -> Result<()> {
    let (tarball, sandbox) = (need!(shipped(".tar.gz")), need!(Sandbox::new()));
    sandbox.command("tar").args(["--strip-components=1", "-xf"]).arg(tarball).read()?;
    need!(assert_has_manuals(&sandbox, &sandbox.path("")));
    assert_profiles(&sandbox.path(""))
}

#[test]
fn the_debian_package() -> Result<()> {
    let (deb, sandbox) = (need!(shipped(".deb")), need!(Sandbox::new()));
    // The machine's own packages must meet its dependencies, but it goes into an empty root.
    sandbox.command("apt-get").args(["install", "--simulate"]).arg(&deb).read()?;
    let root = sandbox.path("root");
    fs::create_dir_all(root.join("var/lib/dpkg"))?;
    let dpkg = || {
        let mut dpkg = sandbox.command("dpkg");
        dpkg.args(["--force-depends", "--log=dpkg.log", "--path-include=*", "--root"]).arg(&root);
        dpkg
    };
    dpkg().arg("--install").arg(deb).read()?;
    need!(assert_has_manuals(&sandbox, &root.join("usr")));
    assert_profiles(&root.join("usr"))?;

    dpkg().args(["--purge", "fsprof"]).read()?;
    assert!(!root.join("usr").exists());
    Ok(())
}

#[test]
fn the_released_binary_runs_on_glibc_2_17() -> Result<()> {
    let (bundle, tarball) = (need!(paths::bundle("glibc-2.17")), need!(shipped(".tar.gz")));
    let (program, sandbox) = (need!(Workload::new("connection.c").build()), need!(Sandbox::new()));
    sandbox.command("tar").args(["--strip-components=1", "-xf"]).arg(tarball).read()?;
    let libraries = bundle.join("x86_64-conda-linux-gnu/sysroot/lib64");
    let mut loader = sandbox.command(libraries.join("ld-linux-x86-64.so.2"));
    loader.arg("--library-path").arg(std::env::join_paths([libraries, bundle.join("lib")])?);
    let output =
        loader.args(["bin/fsprof", "--all", "--duration=0.5", "--"]).arg(program).read()?;
    assert!(output.contains("net_conn"), "{output}");
    Ok(())
}
