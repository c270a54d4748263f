//! A throwaway QEMU guest, for what must not be done to the host: profiling the whole machine,
//! loading modules, running containers, unplugging CPUs.
//!
//! Files go in as an initramfs, and the script's working directory comes back as a tar archive on
//! a disk. The guest is emulated, has no network, and needs no privileges on the host.

mod kernel;
mod root;

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub use self::kernel::Kernel;
use self::root::Root;
use crate::{Launch, Outcome, Report, paths, turn};

/// Sparse on the host, so it costs only what is written.
const RESULTS_DISK_BYTES: u64 = 1 << 30;

/// A guest yet to boot. It holds busybox, and whatever is added.
#[must_use]
pub struct Guest {
    kernel: Kernel,
    root: Root,
    cpus: u32,
    cpu_model: String,
    arguments: &'static str,
}

impl Guest {
    /// A guest with two CPUs and fsprof on its `PATH`.
    pub fn new(kernel: Kernel) -> Result<Self> {
        let cpu_model = match kernel {
            Kernel::V5_10 | Kernel::V6_1 | Kernel::V6_12 => "max",
            // It has no LSE, so every atomic is a loop of exclusive loads and stores.
            Kernel::Arm64V6_1 => "cortex-a72",
            Kernel::Arm64V6_12 => "neoverse-n1",
        };
        let root = Root::new(kernel)?;
        Ok(Self { kernel, root, cpus: 2, cpu_model: cpu_model.into(), arguments: "" })
    }

    /// Puts a program in `/usr/bin`, debug info and all, and its libraries where it expects them.
    pub fn program(self, program: impl AsRef<Path>) -> Result<Self> {
        self.root.add_program(program.as_ref())?;
        Ok(self)
    }

    /// Copies a file, or what a directory holds, to a path in the guest.
    pub fn copy(self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Self> {
        self.root.copy(from.as_ref(), to.as_ref())?;
        Ok(self)
    }

    /// Adds a bundle that `cargo xtask setup` unpacked, and the host's libraries that it needs.
    pub fn bundle(self, name: &str) -> Result<Self> {
        self.root.add_bundle(&paths::bundle(name)?)?;
        Ok(self)
    }

    /// Puts one of the kernel's own modules where `insmod /modules/NAME.ko*` finds it.
    pub fn module(self, name: &str) -> Result<Self> {
        let module = self.kernel.module(name)?;
        let to = Path::new("/modules").join(module.file_name().context("no file name")?);
        self.copy(module, to)
    }

    pub fn cpus(self, cpus: u32) -> Self {
        Self { cpus, ..self }
    }

    /// The family and model that its CPUs claim. Their vendor is AMD.
    pub fn cpu_model(self, family: u32, model: u32) -> Self {
        Self { cpu_model: format!("max,family={family},model={model}"), ..self }
    }

    /// Adds to the kernel's command line.
    pub fn kernel_arguments(self, arguments: &'static str) -> Self {
        Self { arguments, ..self }
    }

    /// Boots, runs `script` as root with `sh -e` in an empty directory, and powers off.
    pub fn run(self, script: &str) -> Result<GuestRun> {
        let dir = TempDir::with_prefix("fsprof-guest-")?;
        let (initramfs, disk) = (dir.path().join("initramfs"), dir.path().join("disk"));
        self.root.pack(script, &initramfs)?;
        File::create(&disk)?.set_len(RESULTS_DISK_BYTES)?;
        let _turn = turn::share()?;
        let console = self.qemu()?.current_dir(&dir).read()?;
        Command::new("tar").args(["-xf", "disk"]).current_dir(&dir).read()?;

        let result = |name| fs::read(dir.path().join(name));
        let text = |name| result(name).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let status = text("status").with_context(|| format!("the guest died:\n{console}"))?;
        let outcome = Outcome {
            command: format!("on {:?}:\n{script}\n--- console\n{console}", self.kernel),
            status: ExitStatus::from_raw(status.trim().parse::<i32>()? << 8),
            stdout: text("stdout")?,
            stderr: text("stderr")?,
        };
        Ok(GuestRun { outcome, dir })
    }

    fn qemu(&self) -> Result<Command> {
        let (mut command, console) =
            if self.kernel.is_arm64() { (arm64_machine()?, "ttyAMA0") } else { (pc()?, "ttyS0") };
        command
            // With a host thread for each CPU, QEMU 7.2 now and then crashes a guest at boot.
            .args(["-accel", "tcg,thread=single", "-cpu", &self.cpu_model, "-m", "2G"])
            .args(["-smp", &self.cpus.to_string()])
            .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"])
            .args(["-chardev", "file,id=console,path=/dev/stdout", "-serial", "chardev:console"])
            .args(["-drive", "file=disk,format=raw,if=none,id=results,cache=unsafe"])
            .arg("-append")
            .arg(format!("console={console} {} {}", kernel::COMMAND_LINE, self.arguments))
            .args(["-initrd", "initramfs", "-kernel"])
            .arg(self.kernel.image()?);
        Ok(command)
    }
}

fn pc() -> Result<Command> {
    let qemu = paths::bundle("qemu")?;
    let mut command = emulator(&qemu, "qemu-system-x86_64")?;
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(qemu.join(firmware));
    }
    command.args(["-device", "nvme,drive=results,serial=results"]);
    Ok(command)
}

fn arm64_machine() -> Result<Command> {
    let mut command = emulator(&paths::bundle("qemu-arm")?, "qemu-system-aarch64")?;
    command.args(["-machine", "virt", "-device", "virtio-blk-device,drive=results"]);
    // Its clock counts instructions, 4 ns each. So an interrupt can land on any instruction, and
    // a busy host changes nothing that the guest can see.
    command.args(["-icount", "shift=2,sleep=off"]);
    Ok(command)
}

fn emulator(bundle: &Path, name: &str) -> Result<Command> {
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|l| bundle.join(l));
    let mut command = Command::new(bundle.join("usr/bin").join(name));
    command
        .env("QEMU_MODULE_DIR", libraries[0].join("qemu"))
        .env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    Ok(command)
}

/// What a script left behind.
pub struct GuestRun {
    pub outcome: Outcome,
    dir: TempDir,
}

impl GuestRun {
    /// Fails unless the script succeeded.
    pub fn success(self) -> Result<Self> {
        Ok(Self { outcome: self.outcome.success()?, ..self })
    }

    /// A file that the script wrote in its working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("work").join(name)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.path(name)).with_context(|| format!("no {name} {}", self.outcome))
    }

    pub fn report(&self, name: &str) -> Result<Report> {
        Report::parse(&self.read(name)?)
    }
}
