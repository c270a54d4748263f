//! Tells the user's own code and types from those of libraries.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{CodeLocation, Frame, Module, Profile, is_atomic_helper};

/// Parts of the paths of standard libraries, whose inlined code says little about a program.
const STANDARD_SOURCES: &[&str] = &[
    "/usr/include/",
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/lib/python3",
    "/lib64/python3",
    "<frozen ",
    "/rustc/",
    "/rustlib/src/",
    "/src/sync/atomic/",
    "/internal/atomic/",
    "/runtime/atomic/",
    "/include/asm/",
    "include/linux/atomic/",
    "include/asm-generic/",
];
const STANDARD_NAMESPACES: [&str; 4] = ["std::", "core::", "alloc::", "__gnu_cxx::"];
/// The first part of their import paths. Go's linker describes channels and maps under bare names.
const GO_STANDARD_PACKAGES: &str = "bufio bytes compress container context crypto database \
    encoding errors expvar fmt hash internal io log maps math net os reflect regexp runtime slices \
    sort strconv strings sync syscall time unique vendor weak";
const GO_BUILT_IN_TYPES: [&str; 5] = ["hchan<", "waitq<", "sudog<", "hash<", "bucket<"];
/// Folders below which each has one library, whose name may end in its version.
const PACKAGE_FOLDERS: [&str; 9] = [
    "/site-packages/",
    "/dist-packages/",
    "/include/oneapi/",
    "/git/checkouts/",
    "/rust/deps/",
    "/_deps/",
    "/.conan2/p/",
    "/usr/local/include/",
    "/usr/include/",
];
const JDK_PACKAGES: [&str; 4] = ["java", "javax", "jdk", "sun"];
const SYSTEM_FOLDERS: [&str; 4] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];

/// Code that the user depends on, and does not edit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Library {
    /// `None` for the language's or the system's own.
    pub name: Option<String>,
    pub version: Option<String>,
}

impl Library {
    /// By where package managers and compilers keep sources.
    pub fn of_file(path: &str) -> Option<Self> {
        let named = |name: &str, version: Option<&str>| {
            Some(Self { name: Some(name.into()), version: version.map(Into::into) })
        };
        let below = |folder| Some(path.split_once(folder)?.1);
        if let Some((module, rest)) = below("/pkg/mod/").unwrap_or(path).split_once("@v") {
            return named(module, rest.split('/').next());
        }
        let from_registry = below("/registry/src/").and_then(|rest| Some(rest.split_once('/')?.1));
        let package = from_registry.or_else(|| PACKAGE_FOLDERS.into_iter().find_map(below));
        match package.and_then(|rest| rest.split_once('/')) {
            Some(("c++" | "bits" | "sys" | "linux", _)) => Some(Self::default()),
            Some((folder, _)) if !folder.contains("-linux-") => {
                let is_version = |rest: &str| {
                    rest.split_once('.').is_some_and(|(major, _)| major.parse::<u64>().is_ok())
                };
                let mut dashes = folder.match_indices('-').map(|(at, _)| at);
                match dashes.find(|&at| is_version(&folder[at + 1..])) {
                    Some(at) => named(&folder[..at], Some(&folder[at + 1..])),
                    None => named(folder, None),
                }
            }
            _ => is_standard_source(path).then(Self::default),
        }
    }

    /// By the namespace or package of a function or type.
    pub fn of_name(name: &str) -> Option<Self> {
        let in_go_package = name.split_once(['.', '/']).is_some_and(|(first, rest)| {
            // A C compiler names its copies of a function so.
            let is_clone =
                ["cold", "part.", "isra.", "constprop."].iter().any(|it| rest.starts_with(it));
            !is_clone && GO_STANDARD_PACKAGES.split_whitespace().any(|it| it == first)
        });
        let mut prefixes = STANDARD_NAMESPACES.iter().chain(&GO_BUILT_IN_TYPES);
        // The stubs of a JVM go by a name in brackets.
        (in_go_package || name.starts_with('[') || prefixes.any(|it| name.starts_with(it)))
            .then(Self::default)
    }

    /// Whether it is a shared library that came with the system.
    pub fn is_system_module(path: &str) -> bool {
        let is_shared = path.rsplit('/').next().is_some_and(|name| name.contains(".so"));
        path == "[vdso]" || is_shared && SYSTEM_FOLDERS.iter().any(|it| path.starts_with(it))
    }
}

impl fmt::Display for Library {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name.as_deref().unwrap_or("the standard library"))?;
        self.version.iter().try_for_each(|version| write!(formatter, " {version}"))
    }
}

impl Frame {
    /// A user's file can hold a function of a library's namespace, such as a `std::hash`.
    pub fn library(&self) -> Option<Library> {
        let by_name = || Library::of_name(self.function.as_deref()?);
        match self.file.as_deref() {
            _ if self.function.as_deref().is_some_and(is_atomic_helper) => Some(Library::default()),
            Some("<autogenerated>") => Some(Library::default()),
            Some(file) if matches!(file.rsplit('.').next(), Some("go" | "s")) => {
                by_name().or_else(|| Library::of_file(file))
            }
            Some(file) if file.starts_with("library/") => by_name(),
            Some(file) => Library::of_file(file),
            None => by_name(),
        }
    }
}

impl Profile {
    /// The frames of the user's own code at these sites, inlined ones included, in their order.
    /// If any has a source file, those that have none are taken for a static library's.
    pub fn user_frames(&self, sites: impl IntoIterator<Item = usize>) -> Vec<CodeLocation<'_>> {
        let mut sites: Vec<_> = sites.into_iter().collect();
        // The native code around what only a perf map names is that of its runtime.
        let is_mapped = |&site: &usize| self.is_generated(site) && self.is_users_module(site);
        if sites.iter().any(is_mapped) {
            sites.retain(is_mapped);
        }
        let mut found = Vec::new();
        for &site in &sites {
            if self.sites[site].from_runtime || self.is_users_module(site) {
                let frames = &self.sites[site].frames;
                // A program's own inlined wrappers of atomics say no more than a library's.
                let is_wrapper =
                    |it: &&Frame| it.function.as_ref().is_some_and(|it| it.contains("atomic_"));
                let wrappers =
                    frames[..frames.len().saturating_sub(1)].iter().take_while(is_wrapper).count();
                let own = frames[wrappers..].iter().filter(|frame| frame.library().is_none());
                found.extend(own.map(|frame| self.locate(site, Some(frame))));
                found.extend(frames.is_empty().then(|| self.locate(site, None)));
            }
        }
        if found.iter().any(|code| code.file.is_some()) {
            found.retain(|code| code.file.is_some());
        }
        // A library's line in the user's language says more than its interpreter's C does.
        let interpreted = sites.iter().find(|&&site| self.sites[site].module.is_none());
        let interpreted =
            interpreted.filter(|&&site| found.is_empty() && self.sites[site].from_runtime);
        found.extend(interpreted.map(|&site| self.code(site)));
        found
    }

    pub fn is_generated(&self, site: usize) -> bool {
        self.sites[site].module.is_some_and(|module| self.modules[module].is_generated())
    }

    fn is_users_module(&self, site: usize) -> bool {
        self.sites[site].module.is_some_and(|module| {
            let Module { path, runtime, .. } = &self.modules[module];
            runtime.is_none()
                && !Library::is_system_module(path)
                && Library::of_file(path).is_none()
        })
    }
}

pub(crate) fn is_standard_source(path: &str) -> bool {
    let is_java = path.rsplit('.').next() == Some("java");
    STANDARD_SOURCES.iter().any(|part| path.contains(part)) || is_java && is_of_the_jdk(path)
}

/// By the name of a class, or the path of its source.
pub fn is_of_the_jdk(name: &str) -> bool {
    name.split_once(['.', '/']).is_some_and(|(first, _)| JDK_PACKAGES.contains(&first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_tells_its_library_and_version() {
        for (path, library) in [
            ("/home/a/.cargo/registry/src/index-6f17/dashmap-5.5.3/src/lock.rs", "dashmap 5.5.3"),
            ("/c/registry/src/i/md-5-0.10.6-rc.1/src/lib.rs", "md-5 0.10.6-rc.1"),
            ("/home/a/go/pkg/mod/example.com/x/sync@v0.7.0/pool.go", "example.com/x/sync 0.7.0"),
            ("example.com/x/sync@v0.7.0/pool.go", "example.com/x/sync 0.7.0"),
            ("/usr/include/oneapi/tbb/spin_mutex.h", "tbb"),
            ("/usr/include/c++/12/bits/atomic_base.h", "the standard library"),
            ("/usr/include/x86_64-linux-gnu/bits/struct_mutex.h", "the standard library"),
            ("/usr/include/pthread.h", "the standard library"),
            ("/rustc/0123/library/core/src/ptr/mod.rs", "the standard library"),
            ("/home/a/server/src/internal/pool.go", ""),
            ("src/main.rs", ""),
            ("java/util/HashMap.java", "the standard library"),
            ("javalin/App.java", ""),
            ("/opt/lib/python3.14t/threading.py", "the standard library"),
            ("/opt/lib/python3.14t/site-packages/numpy/_core/numeric.py", "numpy"),
        ] {
            assert_eq!(
                Library::of_file(path).map(|it| it.to_string()).unwrap_or_default(),
                library
            );
        }
    }

    #[test]
    fn a_name_tells_only_of_the_standard_library() {
        for name in ["runtime.chansend", "sync/atomic.Int64", "hchan<int>", "std::vector<int>"] {
            assert!(Library::of_name(name).is_some(), "{name}");
        }
        for name in ["main.work", "app/internal/sync.Pool", "hash.isra.0", "sort", "my::std::f"] {
            assert!(Library::of_name(name).is_none(), "{name}");
        }
    }
}
