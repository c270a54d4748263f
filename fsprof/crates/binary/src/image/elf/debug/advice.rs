//! What a user can do about a file that has no debug info.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::search::{FoundElf, SearchPaths};
use crate::image::root::Root;

const DPKG_LISTS: &str = "/var/lib/dpkg/info";
const RPM_DATABASES: [&str; 2] = ["/var/lib/rpm", "/usr/lib/sysimage/rpm"];
/// Several times what the file lists of a large installation take.
const MOST_LIST_BYTES: u64 = 256 << 20;

pub(crate) fn for_missing_dwarf(binary: &FoundElf, search_paths: &SearchPaths) -> String {
    let cure = package_cure(binary, &search_paths.root);
    match (cure, &binary.elf.build_id, search_paths.debuginfod) {
        (Some(cure), Some(_), None) => format!("{cure}, or set DEBUGINFOD_URLS"),
        (Some(cure), ..) => cure,
        (None, ..) => "build it with debug info (-g), and do not strip it".to_owned(),
    }
}

fn package_cure(binary: &FoundElf, root: &Root) -> Option<String> {
    let path = &binary.path;
    let packaged =
        ["/usr", "/bin", "/sbin", "/lib", "/lib64"].iter().any(|it| path.starts_with(it));
    if !packaged || path.starts_with("/usr/local") {
        return None;
    }
    if RPM_DATABASES.iter().any(|database| root.has(&Path::new(database).join("rpmdb.sqlite"))) {
        let debug_file = binary.elf.build_id.as_ref()?.debug_path();
        return Some(format!("run `dnf --enablerepo='*debug*' install {}`", debug_file.display()));
    }
    Some(format!("install {}", debian_debug_package(&debian_package(root, path)?)))
}

/// Debian makes a `-dbgsym` for every package but the few that kept an older `-dbg`.
fn debian_debug_package(package: &str) -> String {
    let python = package.trim_start_matches("lib").split('-').next();
    match python.filter(|name| name.starts_with("python3.")) {
        Some(python) => format!("{python}-dbg"),
        None if package == "libc6" => "libc6-dbg".to_owned(),
        None => format!("{package}-dbgsym"),
    }
}

fn debian_package(root: &Root, path: &Path) -> Option<String> {
    let wanted = without_usr(path.as_os_str().as_bytes());
    let mut budget = MOST_LIST_BYTES;
    root.list(Path::new(DPKG_LISTS)).ok()?.into_iter().find_map(|name| {
        let package = name.to_str()?.strip_suffix(".list")?.split(':').next()?;
        let list = root.open(&Path::new(DPKG_LISTS).join(&name)).ok()?;
        let mut files = Vec::new();
        budget -= list.take(budget).read_to_end(&mut files).ok()? as u64;
        let mut files = files.split(|&byte| byte == b'\n');
        files.any(|file| without_usr(file) == wanted).then(|| package.to_owned())
    })
}

/// `/lib` and `/usr/lib` are one directory, and a package may list either.
fn without_usr(path: &[u8]) -> &[u8] {
    path.strip_prefix(b"/usr").unwrap_or(path)
}
