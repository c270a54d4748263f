//! The guest's kernels, and modules for them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Launch, paths};

/// A starved emulator fails the kernel's check of the timer, and trips its watchdogs.
pub(super) const COMMAND_LINE: &str =
    "quiet panic=-1 oops=panic no_timer_check nowatchdog cryptomgr.notests";

/// One of Debian's kernels, for x86-64 unless it says otherwise.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    V5_10,
    V6_1,
    V6_12,
    Arm64V6_1,
    /// Its pages are 16 KiB.
    Arm64V6_12,
}

impl Kernel {
    pub(super) fn is_arm64(self) -> bool {
        matches!(self, Self::Arm64V6_1 | Self::Arm64V6_12)
    }

    /// The modules that its disk needs, in the order of loading. Some kernels have some built in.
    pub(super) fn drivers(self) -> Vec<PathBuf> {
        const VIRTIO: [&str; 4] = ["virtio_ring", "virtio", "virtio_mmio", "virtio_blk"];
        let names = VIRTIO.iter().filter(|_| self.is_arm64());
        names.filter_map(|name| self.module(name).ok()).collect()
    }

    /// Builds a module from one C file, which is absolute or within `tests/`.
    pub fn build_module(self, source: impl AsRef<Path>) -> Result<PathBuf> {
        let source = paths::workspace().join("tests").join(source);
        let name = source.file_stem().context("no file name")?.display();
        let dir = paths::cache(format!("modules/{}/{name}", self.bundle()))?;
        let lock = File::open(&dir)?;
        lock.lock()?;
        // Keeping the source's time lets make skip the work.
        Command::new("cp").arg("-p").arg(&source).arg(&dir).read()?;
        let headers = [source.with_file_name(""), paths::workspace().join("tests/workloads")];
        let flags = headers.map(|folder| format!(" -I{}", folder.display())).concat();
        fs::write(dir.join("Kbuild"), format!("obj-m := {name}.o\nccflags-y := -Werror{flags}\n"))?;
        // The headers' own makefile includes the common one by its installed path.
        let makefile = self.find("usr/src", "linux-headers-*-common")?.join("Makefile");
        Command::new(paths::tool("make")?)
            .current_dir(self.find("usr/src", "linux-headers-*-cloud-*")?)
            .arg("-f")
            .arg(makefile)
            .arg(format!("M={}", dir.display()))
            // The headers ask for the compiler of their own release.
            .args(["CC=gcc", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
            .read()?;
        Ok(dir.join(format!("{name}.ko")))
    }

    pub(super) fn image(self) -> Result<PathBuf> {
        self.find("boot", "vmlinuz-*")
    }

    pub(super) fn module(self, name: &str) -> Result<PathBuf> {
        self.find("", &format!("{name}.ko*"))
    }

    fn bundle(self) -> &'static str {
        match self {
            Self::V5_10 => "linux-5.10",
            Self::V6_1 => "linux-6.1",
            Self::V6_12 => "linux-6.12",
            Self::Arm64V6_1 => "linux-6.1-arm64",
            Self::Arm64V6_12 => "linux-6.12-arm64-16k",
        }
    }

    /// Paths in the bundle hold a version that changes with every update.
    fn find(self, under: &str, pattern: &str) -> Result<PathBuf> {
        let dir = paths::bundle(self.bundle())?.join(under);
        let found =
            Command::new("find").arg(&dir).args(["-name", pattern, "-print", "-quit"]).read()?;
        let path = found.lines().next().map(PathBuf::from);
        path.with_context(|| format!("there is no {pattern} in {}", dir.display()))
    }
}
