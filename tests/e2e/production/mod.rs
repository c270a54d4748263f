//! Real containers, other privileges, CPU hotplug and cgroup v1: what needs a machine of its own.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use fsprof_tests::{Guest, GuestRun, Kernel, Launch, Report, Result, need, paths};
use serde_json::{Value, json};

use crate::keeps_going::{phase, symbols};
use crate::mappings;

fn deployed(file: &str) -> Result<String> {
    Ok(fs::read_to_string(paths::workspace().join("deploy").join(file))?)
}

/// Those that the DaemonSet asks for.
fn capabilities() -> Result<Vec<String>> {
    let manifest = deployed("kubernetes/fsprof.yaml")?;
    let list = manifest.lines().find_map(|line| line.trim().strip_prefix("add: "));
    Ok(list
        .context("no capabilities")?
        .trim_matches(['[', ']'])
        .split(", ")
        .map(Into::into)
        .collect())
}

fn run(guest: Guest, script: &str) -> Result<GuestRun> {
    let (capabilities, common) = (capabilities()?.join(","), include_str!("common.sh"));
    guest.run(&format!("CAPABILITIES={capabilities}\n{common}{script}"))?.success()
}

fn guest_with_phases(kernel: Kernel) -> Result<Guest> {
    Guest::new(kernel)?.program(phase("first").build()?)?.program(phase("second").build()?)
}

/// What JSON says of the accesses to a global.
fn accesses_to<'a>(report: &'a Report, symbol: &'a str) -> impl Iterator<Item = &'a Value> {
    let lines = report.json["lines"].as_array().into_iter().flatten();
    let accesses = lines.flat_map(|line| line["accesses"].as_array().into_iter().flatten());
    accesses.filter(move |access| access["symbol"] == symbol)
}

fn access_to<'a>(report: &'a Report, symbol: &'a str) -> Result<&'a Value> {
    accesses_to(report, symbol).next().with_context(|| format!("no {symbol} in {report}"))
}

/// Puts a phase in `image/app`, and its debug info in `debug_folder`.
fn split(name: &str, root: &Path, debug_folder: &str) -> Result<()> {
    let (program, debug) = (phase(name).build()?, format!("{debug_folder}/{name}.debug"));
    fs::create_dir_all(root.join("image/app"))?;
    fs::create_dir_all(root.join(debug_folder))?;
    let objcopy = |options: &[&str], to: &str| {
        Command::new("objcopy").current_dir(root).args(options).arg(&program).arg(to).read()
    };
    objcopy(&["--only-keep-debug"], &debug)?;
    objcopy(&["--strip-debug", "--add-gnu-debuglink", &debug], &format!("image/app/{name}"))
        .map(drop)
}

#[test]
fn podman_containers_from_outside_and_inside() -> Result<()> {
    let files = tempfile::tempdir()?;
    need!(split("first", files.path(), "image/opt"));
    split("second", files.path(), "secret")?;
    let guest = need!(need!(Guest::new(Kernel::V6_12)).bundle("podman")).module("overlay")?;
    let guest = guest.copy(files.path().join("image"), "/image")?;
    let run = run(guest.copy(files.path().join("secret"), "/secret")?, include_str!("podman.sh"))?;
    let (id, pid) = (run.read("id")?, run.read("pid")?.trim().parse::<u32>()?);

    let report = run.report("by-name.json")?;
    let first = access_to(&report, "first")?;
    assert_eq!(first["container"]["id"], id.trim());
    let seen =
        json!([first["container"]["name"], first["pid"], first["container_pid"], first["field"]]);
    assert_eq!(seen, json!(["web", pid, 1, "hits"]));
    assert_eq!(access_to(&report, "second")?["field"], Value::Null, "a link led out of the root");
    let text = run.read("by-name.txt")?;
    assert!(text.contains(&format!("first[{pid}] in web (pid 1)")), "{text}");

    let report = run.report("restart.json")?;
    let lives: BTreeSet<_> = accesses_to(&report, "first").map(|it| it["pid"].as_u64()).collect();
    assert!(lives.len() == 2 && report.json["notes"].to_string().contains("Gaps"), "{report}");

    let report = run.report("host-pids.json")?;
    let first = access_to(&report, "first")?;
    let container = json!({"id": id.trim(), "name": "server", "pod": "web-0", "namespace": "shop"});
    assert_eq!(
        json!([first["container"], first["container_pid"], first["field"]]),
        json!([container, 1, "hits"])
    );

    let report = run.report("own-pids.json")?;
    assert_eq!(symbols(&report), ["first"].into(), "{report}");
    assert!(report.accesses().all(|access| access.pid < Some(5)), "{report}");
    assert_eq!(accesses_to(&report, "second").count(), 0, "{report}");
    Ok(())
}

#[test]
fn hotplug_pods_and_cgroup_v1() -> Result<()> {
    let guest = need!(guest_with_phases(Kernel::V6_1).and_then(mappings::equip));
    let run = run(guest, concat!(include_str!("../mappings.sh"), include_str!("machine.sh")))?;
    mappings::assert_named_on_an_old_kernel(&run)?;
    for (file, expected) in [
        ("hotplug.json", &["first", "second"][..]),
        ("pod.json", &["first"]),
        ("v1-container.json", &["first"]),
        ("v1-cgroup.json", &["second"]),
    ] {
        let report = run.report(file)?;
        assert_eq!(Vec::from_iter(symbols(&report)), expected, "{file}: {report}");
    }
    let notes = run.report("hotplug.json")?.json["notes"].to_string();
    assert!(notes.contains("Gaps in sampling: 2,"), "{notes}");
    assert_eq!(access_to(&run.report("pod.json")?, "first")?["container"]["pod"], "web-0");
    assert!(run.read("unknown-pod.txt")?.contains("  shop/web-0\n"), "{}", run.outcome);
    Ok(())
}

#[test]
fn the_deployed_capabilities_suffice_and_each_is_needed() -> Result<()> {
    let guest = need!(guest_with_phases(Kernel::V6_1)).program(paths::tool("setpriv")?)?;
    let run = run(guest, include_str!("privileges.sh"))?;
    assert_eq!(symbols(&run.report("least.json")?), ["first"].into());
    assert_eq!(symbols(&run.report("own.json")?), ["second"].into());

    let assert_cure = |file: &str, name: &str, cure: &str| -> Result<()> {
        let diagnosis: Value = serde_json::from_str(&run.read(file)?)?;
        let mut checks = diagnosis["checks"].as_array().into_iter().flatten();
        let is_cured = checks.any(|it| it["name"] == name && it["cure"].to_string().contains(cure));
        assert!(is_cured, "{file}: {diagnosis:#}");
        Ok(())
    };
    assert_cure("paranoid.json", "perf events", "perf_event_paranoid=2")?;
    assert_cure("lockdown.json", "lockdown", "lockdown=integrity")?;
    let (capabilities, checks) = (capabilities()?, ["BPF", "perf events", "process", "debug info"]);
    assert_eq!(capabilities.len(), checks.len());
    for (capability, check) in capabilities.iter().zip(checks) {
        assert_cure(&format!("without-{capability}.json"), check, capability)?;
    }
    let granted = format!("\nAmbientCapabilities=CAP_{}\n", capabilities.join(" CAP_"));
    assert!(deployed("systemd/fsprof.service")?.contains(&granted));
    Ok(())
}
