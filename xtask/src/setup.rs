//! Installs and unpacks the packages that the tests need. What is there already costs nothing.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::apt::{self, Apt, Debian};
use crate::packages::{
    ARM64_GUEST_BUNDLES, Bundle, CROSS_COMPILER, Dependencies, GUEST_BUNDLES, HOST_BUNDLES,
    INSTALLED, OLD_GUEST_BUNDLES, RUNTIMES,
};
use crate::steps::{Lacking, need};
use crate::tools_dir;

/// The file in which a bundle records what it was made from.
const STAMP: &str = ".recipe";

/// Gets all that it can, and then fails with [`Lacking`] and the names of the rest.
pub(crate) fn run(sh: &Shell) -> Result<()> {
    let dir = sh.create_dir(tools_dir()?.join("bundles"))?;
    // Checkouts share the tools.
    let lock = File::open(&dir)?;
    lock.lock()?;

    let mut lacking = create_runtimes(sh);
    let stale = [HOST_BUNDLES, GUEST_BUNDLES, OLD_GUEST_BUNDLES, ARM64_GUEST_BUNDLES]
        .map(|all| all.iter().filter(|bundle| !is_current(bundle, &dir)).collect::<Vec<_>>());
    if need(&["apt-get", "dpkg-query"]).is_err() {
        let bundled = stale.iter().flatten().flat_map(|bundle| bundle.packages);
        let all: BTreeSet<_> = INSTALLED.iter().chain(bundled).copied().collect();
        let all = Vec::from_iter(all).join(", ");
        bail!(Lacking(format!("apt, with which Debian would get {all}")));
    }
    let installed = apt::installed(sh)?;
    let mut missing = INSTALLED.to_vec();
    missing.retain(|wanted| apt::resolve(wanted, &installed).is_none());

    let [mut for_host, mut for_guest, for_old_guest, for_arm64_guest] = stale;
    if apt::is_debian_12() {
        for_host.append(&mut for_guest);
    }
    if !missing.is_empty() || !for_host.is_empty() {
        let apt = Apt::host(sh)?;
        lacking.extend(install_all(sh, &apt, &missing));
        lacking.extend(unpack_all(sh, &apt, &for_host, &dir));
    }
    for (release, architecture, bundles) in [
        (Debian::V12, "amd64", for_guest),
        (Debian::V11, "amd64", for_old_guest),
        (Debian::V12, "arm64", for_arm64_guest),
    ] {
        if !bundles.is_empty() {
            lacking.extend(unpack_all(
                sh,
                &Apt::debian(sh, release, architecture)?,
                &bundles,
                &dir,
            ));
        }
    }
    ensure!(lacking.is_empty(), Lacking(format!("these packages: {}", lacking.join(", "))));
    Ok(())
}

/// Gives those that it could not create.
fn create_runtimes(sh: &Shell) -> Vec<String> {
    let failed = RUNTIMES.into_iter().filter(|(name, it)| conda_bundle(sh, name, it).is_err());
    failed.map(|(name, _)| format!("{name} (from conda-forge, with micromamba)")).collect()
}

/// Creates a bundle from conda-forge, unless it is there, and gives its place.
pub(crate) fn conda_bundle(sh: &Shell, name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let (place, recipe) = (tools_dir()?.join("bundles").join(name), format!("{arguments:?}"));
    if !fs::read_to_string(place.join(STAMP)).is_ok_and(|stamp| stamp == recipe) {
        need(&["micromamba"])?;
        sh.remove_path(&place)?;
        cmd!(sh, "micromamba create -y -q -p {place} -c conda-forge {arguments...}").run()?;
        sh.write_file(place.join(STAMP), recipe)?;
    }
    Ok(place)
}

/// Gives those that it could not install.
fn install_all(sh: &Shell, apt: &Apt, wanted: &[&str]) -> Vec<String> {
    let offered: Vec<_> = wanted.iter().filter_map(|wanted| apt.resolve(wanted)).collect();
    let all_went_in = offered.is_empty() || apt::install(sh, &offered).is_ok();
    // One conflict fails them all, so then each gets its own chance.
    let goes_in = |name| {
        all_went_in || apt::install(sh, &[name]).inspect_err(|it| eprintln!("{name}: {it}")).is_ok()
    };
    let lacking = wanted.iter().filter(|wanted| !apt.resolve(wanted).is_some_and(goes_in));
    lacking.map(ToString::to_string).collect()
}

/// Gives the packages of those that it could not unpack.
fn unpack_all(sh: &Shell, apt: &Apt, bundles: &[&Bundle], dir: &Path) -> Vec<String> {
    let mut lacking = Vec::new();
    for bundle in bundles {
        eprintln!("unpacking {}", bundle.name);
        if let Err(error) = unpack(sh, apt, bundle, dir) {
            eprintln!("warning: {error:#}");
            lacking.extend(bundle.packages.iter().map(ToString::to_string));
        }
    }
    lacking
}

fn is_current(bundle: &Bundle, dir: &Path) -> bool {
    let stamp = fs::read_to_string(dir.join(bundle.name).join(STAMP));
    stamp.is_ok_and(|stamp| stamp == format!("{bundle:?}"))
}

/// Works beside the bundle's place, so that an interrupted set-up leaves no half of one.
fn unpack(sh: &Shell, apt: &Apt, bundle: &Bundle, dir: &Path) -> Result<()> {
    let work = dir.join(".partial");
    sh.remove_path(&work)?;
    let (debs, tree) = (sh.create_dir(work.join("debs"))?, work.join("tree"));
    let packages = contents(sh, apt, bundle)?;
    {
        let _dir = sh.push_dir(&debs);
        // Its standard error shows only on failure: as root, apt warns of every download.
        apt.command(sh, "apt-get").args(["-qq", "download"]).args(packages).output()?;
    }
    for deb in sh.read_dir(debs)? {
        cmd!(sh, "dpkg-deb --extract {deb} {tree}").quiet().run()?;
    }
    if bundle.name == CROSS_COMPILER {
        add_launchers(sh, &tree)?;
    }
    sh.write_file(tree.join(STAMP), format!("{bundle:?}"))?;
    let place = dir.join(bundle.name);
    sh.remove_path(&place)?;
    fs::rename(tree, place)?;
    Ok(sh.remove_path(work)?)
}

/// The bundle's packages, with the dependencies that it asks for.
fn contents(sh: &Shell, apt: &Apt, bundle: &Bundle) -> Result<BTreeSet<String>> {
    let resolve =
        |wanted: &&str| apt.resolve(wanted).with_context(|| format!("no {wanted} in apt"));
    let named = bundle.packages.iter().map(resolve).collect::<Result<Vec<_>>>()?;
    let among_all = |is_wanted: &dyn Fn(&str) -> bool| -> Result<Vec<String>> {
        let graph = apt.command(sh, "apt-cache").args(["depends", "--recurse", "--important"]);
        let graph = graph.arg("-oAPT::Cache::ShowOnlyFirstOr=true").args(&named).read()?;
        let names = graph.lines().filter(|line| !line.starts_with(' ') && is_wanted(line));
        Ok(names.map(str::to_owned).collect())
    };
    let dependencies: Vec<String> = match bundle.with {
        Dependencies::Missing => {
            let plan = apt.command(sh, "apt-get").args(["install", "--simulate"]);
            let plan = plan.arg("--no-install-recommends").args(&named).read()?;
            let names = plan.lines().filter_map(|l| l.strip_prefix("Inst ")?.split(' ').next());
            names.map(str::to_owned).collect()
        }
        Dependencies::Prefixed(starts) => {
            among_all(&|name| starts.iter().any(|start| name.starts_with(start)))?
        }
        Dependencies::Suffixed(ends) => {
            among_all(&|name| ends.iter().any(|end| name.ends_with(end)))?
        }
    };
    Ok(named.iter().map(|&name| name.to_owned()).chain(dependencies).collect())
}

/// Makes `bin/gcc` and the like in the compiler's bundle, which work wherever it lies.
fn add_launchers(sh: &Shell, bundle: &Path) -> Result<()> {
    for tool in ["gcc", "g++", "ar", "objdump", "strip"] {
        let path = bundle.join("bin").join(tool);
        sh.write_file(&path, include_str!("cross_launcher.sh"))?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}
