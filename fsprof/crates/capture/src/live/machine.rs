//! What the kernel and the processor say of this machine's CPUs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use fsprof_profile::Cpu;

const CPUS: &str = "/sys/devices/system/cpu";

/// How many CPUs there can ever be, online or not.
pub(crate) fn possible_cpus() -> Result<u32> {
    let count =
        aya::util::nr_cpus().map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))?;
    count.try_into().context("too many CPUs")
}

/// The size by which lines are judged, and a note if the machine's differ.
pub fn line_size(in_pairs: bool) -> (u16, Option<String>) {
    let listed = first_number(&Path::new(CPUS).join("cpu0/cache/index0/coherency_line_size"));
    fsprof_profile::line_size::choose([listed, line_size_of_processor()], in_pairs)
}

/// On arm64, sysfs has only what the firmware says, which in a VM is often nothing.
fn line_size_of_processor() -> Option<u32> {
    let cache_type: Option<u64> = cfg_select! {
        target_arch = "aarch64" => {{
            let value;
            // SAFETY: Linux lets every program read this register.
            unsafe { std::arch::asm!("mrs {}, ctr_el0", out(reg) value, options(nomem, nostack)) };
            Some(value)
        }}
        _ => None,
    };
    // `DminLine` is the logarithm of the words in the shortest line of any data cache.
    cache_type.map(|value| 4 << (value >> 16 & 0xf))
}

/// Whether QEMU says that it translates this code. On arm64 it does not say.
pub fn is_emulated() -> bool {
    cfg_select! {
        target_arch = "x86_64" => {{
            let name = std::arch::x86_64::__cpuid(0x4000_0000);
            [name.ebx, name.ecx, name.edx].map(u32::to_le_bytes).as_flattened() == b"TCGTCGTCGTCG"
        }}
        _ => false,
    }
}

/// The size of the largest cache that a core has to itself: the second level, on nearly all.
pub(crate) fn private_cache() -> Option<u64> {
    let caches = fs::read_dir(directory(0).join("cache")).ok()?.flatten().map(|it| it.path());
    let private =
        caches.filter(|cache| matches!(first_number(&cache.join("level")), Some(1_u8 | 2)));
    private.filter_map(|cache| Some(first_number::<u64>(&cache.join("size"))? << 10)).max()
}

pub fn directory(cpu: u32) -> PathBuf {
    Path::new(CPUS).join(format!("cpu{cpu}"))
}

/// What `/proc/cpuinfo` says of the first CPU.
pub(crate) fn cpu_info(key: &str) -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).find_map(|line| {
        let (name, value) = line.split_once(':')?;
        (name.trim() == key).then(|| value.trim().to_owned())
    })
}

pub fn describe(id: u32) -> Cpu {
    let directory = directory(id);
    let mut entries = fs::read_dir(&directory).into_iter().flatten().flatten();
    let node =
        entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
    Cpu { id, core: first_number(&directory.join("topology/thread_siblings_list")), node }
}

fn first_number<T: std::str::FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}
