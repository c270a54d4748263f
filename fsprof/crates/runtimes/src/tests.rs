//! Reads real runtimes, with some bytes of each read damaged, as a hostile or busy one could.

use std::fs::File;
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use fsprof_binary::image::{ElfImage, Segments};
use fsprof_common::sighting::Usage;
use fsprof_tests::{Launch, Process, Result, Workload, need, paths};
use procfs::process::MMapPath;

use crate::cpython::CPython;
use crate::hotspot::HotSpot;
use crate::memory::ProcessMemory;
use crate::runtime::{Accessed, Look, Refusal, Runtime};
use crate::{LoadedImage, is_runtime};

const SEEDS: u64 = 12;

pub(crate) fn damage(random: Option<&mut fastrand::Rng>, bytes: &mut [u8]) {
    if let Some(random) = random.filter(|_| !bytes.is_empty())
        && random.u8(..16) == 0
    {
        let (start, value) = (random.usize(..bytes.len().min(512)), random.choice([0, 0x7f, 0xff]));
        bytes[start..].iter_mut().take(random.usize(1..=8)).for_each(|it| *it = value.unwrap());
    }
}

fn runtime_of(process: &Process) -> Result<(Rc<ProcessMemory>, LoadedImage)> {
    let maps = procfs::process::Process::new(process.pid().cast_signed())?.maps()?;
    let loaded = maps.iter().find_map(|map| match &map.pathname {
        MMapPath::Path(path) if is_runtime(path) => Some((path, map.address.0)),
        _ => None,
    });
    let (path, start) = loaded.unwrap();
    let image = ElfImage::open(File::open(path)?, path)?;
    let bias = start - image.extent().start;
    Ok((Rc::new(ProcessMemory::open(process.pid())?), LoadedImage { image: Arc::new(image), bias }))
}

/// Asks all that can be asked, and counts the answers.
fn ask(runtime: &mut dyn Runtime, data: &[u64]) -> usize {
    runtime.memory().advance();
    runtime.advance(1);
    let look = |&address: &u64| runtime.look(Look { address, start: None, wants_name: true });
    let objects: Vec<_> = data.iter().filter_map(look).collect();
    let accessed =
        objects.first().map(|object| Accessed { object, offset: 12, usage: Usage::Write });
    let code = runtime.generated_code().step_by(2048).take(1500);
    objects.len() + code.filter_map(|ip| runtime.compiled_code(ip, accessed)).count()
}

fn survives_damage<R: Runtime>(
    process: &Process,
    attach: fn(Rc<ProcessMemory>, &LoadedImage) -> Result<R, Refusal>,
    data: &[u64],
) -> Result<()> {
    let (memory, image) = runtime_of(process)?;
    assert!(ask(&mut attach(memory, &image).unwrap(), data) >= 3);
    for seed in 0..SEEDS {
        let memory = Rc::new(ProcessMemory::open(process.pid())?);
        // Damage from the start mostly ends in a refusal, which tests little else.
        let damage = || memory.damage.replace(Some(fastrand::Rng::with_seed(seed)));
        (seed % 4 == 0).then(damage);
        if let Ok(mut runtime) = attach(memory.clone(), &image) {
            damage();
            ask(&mut runtime, data);
        }
    }
    Ok(())
}

#[test]
fn a_damaged_jvm_causes_no_panic_or_hang() -> Result<()> {
    const HEAP: u64 = (1 << 32) - (32 << 20);
    let export = "--add-exports=java.base/jdk.internal.misc=ALL-UNNAMED";
    let classes = need!(Workload::new("runtimes/Contend.java").flags([export]).build());
    for version in [17, 25] {
        let mut java = Command::new(need!(paths::java(version)));
        java.args([export, "-XX:+UseSerialGC", "-Xmx32m", "-XX:ReservedCodeCacheSize=8m", "-cp"]);
        let mut process = java.arg(&classes).args(["Contend", "owners"]).start()?;
        process.wait_for("ready")?;
        process.stop()?;
        survives_damage(
            &process,
            HotSpot::attach,
            &(HEAP..).step_by(808).take(100).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}

#[test]
fn a_damaged_python_causes_no_panic_or_hang() -> Result<()> {
    let mut python = Command::new(need!(paths::python(14)));
    python.arg(paths::workspace().join("tests/workloads/runtimes/contend.py")).arg("elements");
    let mut process = python.start()?;
    let line = process.wait_for("addresses")?;
    process.wait_for("ready")?;
    process.stop()?;
    let data: Vec<_> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
    survives_damage(&process, CPython::attach, &data)
}

#[test]
fn another_version_is_unknown() -> Result<()> {
    let mut python = Command::new(need!(paths::tool("/usr/bin/python3")));
    let mut process =
        python.args(["-uc", "print('ready'); import time; time.sleep(600)"]).start()?;
    process.wait_for("ready")?;
    let (memory, image) = runtime_of(&process)?;
    assert!(matches!(CPython::attach(memory, &image), Err(Refusal::Unknown(_))));
    Ok(())
}
