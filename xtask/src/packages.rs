//! The Debian packages that the tests and linters need. `cargo xtask setup` fetches them.
//!
//! Releases differ in their names. So `a | b` means the first of the two that apt has, and `#` the
//! highest version that it has.

/// Installed on the machine.
pub(crate) const INSTALLED: &[&str] = &[
    // Building and reshaping workloads.
    "binutils",
    "clang",
    "g++",
    "gcc",
    "gfortran",
    "golang-go",
    "libc6-dev",
    "lld",
    "make",
    // Debug info as distributions ship it.
    "dwz",
    "libc6-dbg",
    "llvm",
    "python3-dbg",
    "xz-utils",
    // Packing the guest's files, and building modules for it.
    "cpio",
    "libelf1t64 | libelf1",
    // The keys for the guests' packages, which are Debian 12's on every release.
    "debian-archive-keyring",
    // A file system whose inode numbers are not unique.
    "btrfs-progs",
    // `script`, which gives a command a terminal.
    "bsdutils",
    // Asking `fsprof serve` as other users.
    "curl",
    // Seeing what is loaded in the kernel.
    "bpftool | linux-tools-generic",
    // `perf c2c`, the judge of what fsprof reads from a recording.
    "linux-perf | linux-tools-generic",
    // Reading the HTML report, and watching `fsprof top`.
    "chromium",
    "tmux",
    // Linters.
    "cppcheck",
    "eslint",
    "flake8",
    "mypy",
    "node-typescript",
    "shellcheck",
    // Packaging and installing fsprof.
    "dpkg-dev",
    "git",
    "man-db",
];

/// Unpacked among the tools instead, because installing them would change the machine: add a
/// kernel, start a service, or remove another package. Tests find them with `paths::bundle`.
pub(crate) const HOST_BUNDLES: &[Bundle] = &[
    Bundle { name: "debuginfod", packages: &["debuginfod"], with: Dependencies::Missing },
    // Without its networking tools, which are large and of no use to the guest.
    Bundle {
        name: "podman",
        packages: &["podman", "crun", "conmon", "golang-github-containers-common"],
        with: Dependencies::Prefixed(&[
            "libassuan",
            "libdevmapper",
            "libglib",
            "libgpg",
            "libseccomp",
            "libsubid",
            "libyajl",
        ]),
    },
    Bundle {
        name: "postgresql",
        packages: &["postgresql-#", "postgresql-client-#"],
        with: Dependencies::Missing,
    },
    Bundle {
        name: "prometheus",
        packages: &["prometheus"],
        with: Dependencies::Prefixed(&["promtool"]),
    },
    Bundle {
        name: "qemu",
        packages: &["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"],
        with: Dependencies::Missing,
    },
    Bundle {
        name: "qemu-arm",
        packages: &["qemu-system-arm", "qemu-system-common"],
        with: Dependencies::Missing,
    },
    Bundle {
        name: CROSS_COMPILER,
        packages: &["g++-#-aarch64-linux-gnu"],
        with: Dependencies::Suffixed(&["-aarch64-linux-gnu", "-cross"]),
    },
];

/// Bundles of Debian 12's packages, whatever the machine's own release.
pub(crate) const GUEST_BUNDLES: &[Bundle] = &[
    Bundle { name: "busybox", packages: &["busybox-static"], with: Dependencies::Missing },
    Bundle {
        name: "linux-6.1",
        packages: &["linux-image-cloud-amd64", "linux-headers-cloud-amd64"],
        with: KERNEL_PARTS,
    },
    Bundle {
        name: "linux-6.12",
        packages: &["linux-image-6.12-cloud-amd64", "linux-headers-6.12-cloud-amd64"],
        with: KERNEL_PARTS,
    },
];

/// The same from Debian 11.
pub(crate) const OLD_GUEST_BUNDLES: &[Bundle] =
    &[Bundle { name: "linux-5.10", packages: &["linux-image-cloud-amd64"], with: KERNEL_PARTS }];

/// Debian 12's for arm64.
pub(crate) const ARM64_GUEST_BUNDLES: &[Bundle] = &[
    Bundle { name: "busybox-arm64", packages: &["busybox-static"], with: Dependencies::Missing },
    Bundle { name: "linux-6.1-arm64", packages: &["linux-image-cloud-arm64"], with: KERNEL_PARTS },
    Bundle {
        name: "linux-6.12-arm64-16k",
        packages: &["linux-image-6.12-arm64-16k"],
        with: KERNEL_PARTS,
    },
];

/// Bundles from conda-forge, which has the language runtimes that Debian lacks. Each has its
/// arguments for micromamba. A JDK's dependencies are all for graphics.
pub(crate) const RUNTIMES: [(&str, &[&str]); 5] = [
    ("jdk-17", &["--no-deps", "openjdk=17"]),
    ("jdk-21", &["--no-deps", "openjdk=21"]),
    ("jdk-25", &["--no-deps", "openjdk=25"]),
    ("python-3.13", &["python-freethreading=3.13"]),
    ("python-3.14", &["python-freethreading=3.14", "numpy"]),
];

/// The bundle with the C and C++ compilers for arm64, and their libraries.
pub(crate) const CROSS_COMPILER: &str = "gcc-arm64";

const KERNEL_PARTS: Dependencies =
    Dependencies::Prefixed(&["linux-image-", "linux-headers-", "linux-kbuild-"]);

#[derive(Debug)]
pub(crate) struct Bundle {
    pub(crate) name: &'static str,
    pub(crate) packages: &'static [&'static str],
    pub(crate) with: Dependencies,
}

/// Which of their dependencies are unpacked with a bundle's packages.
#[derive(Debug)]
pub(crate) enum Dependencies {
    /// Those that the machine lacks.
    Missing,
    /// Those whose names start in one of these ways.
    Prefixed(&'static [&'static str]),
    /// Those whose names end in one of these ways, even if the machine has them.
    Suffixed(&'static [&'static str]),
}
