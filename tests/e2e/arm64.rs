//! fsprof built for arm64, in a guest on each kernel: a Cortex-A72 without LSE on 6.1, and a
//! Neoverse N1 with 16 KiB pages on 6.12.
//!
//! An emulator has no caches, so these tests check addresses, names and verdicts but no costs. The
//! guest's clock counts instructions, so its seconds hold as many samples on a busy host.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::panic;

use anyhow::Context;
use fsprof_tests::{Access, Guest, GuestRun, Kernel, Report, Result, Verdict, Workload, need};
use serde_json::Value;

use crate::{callers, connection, debug_info, verdicts};

const DOCTOR: &str = "fsprof doctor --format json >doctor.json\n";
const SAMPLING: &str = "--frequency 2000 --no-watch --user-only";
const WATCHING: &str = "-v --frequency 1000 --overhead 50 --user-only";
/// Enough to watch every word of a line, several times.
const ROUNDS: u32 = 8;

/// What makes the machine's lines seem 128 bytes long to the cases after it.
const LONG_LINES: &str = "
    cpu=/sys/devices/system/cpu/cpu0
    mkdir -p /tmp/cpu/cache/index0
    echo 128 >/tmp/cpu/cache/index0/coherency_line_size
    mount --bind /tmp/cpu $cpu";

struct Case {
    /// The workload's source, and then its flags.
    build: &'static str,
    options: &'static str,
    seconds: f32,
    /// The commands to run first.
    before: &'static str,
    /// It also gets what the workload printed.
    check: fn(&Report, &str) -> Result<()>,
}

const fn case(build: &'static str, check: fn(&Report, &str) -> Result<()>) -> Case {
    Case { build, options: SAMPLING, seconds: 0.5, before: "", check }
}

/// It runs until it has had its rounds, since the emulator may give fsprof's CPU few turns.
const fn watched(build: &'static str, check: fn(&Report, &str) -> Result<()>) -> Case {
    Case { options: WATCHING, seconds: 30.0, ..case(build, check) }
}

/// Stacks are asked for only once a drain has shown the contention, so this needs several drains.
const ONE_MUTEX: Case =
    Case { seconds: 2.0, ..case("contended/one_mutex.c -O2", finds_the_one_mutex) };
const HIDDEN_WRITER: Case = watched("arm64/hidden_writer.c -O2", finds_the_hidden_writer);
const EXCLUSIVE_LOOP: Case =
    watched("arm64/hidden_writer.c -O2 -DEXCLUSIVE", lets_the_exclusive_loop_go);

#[test]
fn linux_6_1() -> Result<()> {
    run(
        Kernel::Arm64V6_1,
        &[
            case("arm64/located_connection.c -O0", finds_the_connection),
            case("connection.c -O2 -DFIXED", finds_nothing),
            case("arm64/heap.c -O2", finds_the_session),
            case("arm64/heap.c -O0 -DATOMIC -moutline-atomics", finds_the_session),
            case("arm64/heap.c -O2 -DATOMIC -mno-outline-atomics", finds_the_session),
            case("arm64/heap.c -O2 -DDISTANT", finds_nothing),
            case("arm64/flexible.c -O0", finds_the_table),
            case("contended/sysv_segment.c -O2", finds_the_queue),
            ONE_MUTEX,
            case("uncontended/read_only.c -O2", finds_nothing),
            HIDDEN_WRITER,
            EXCLUSIVE_LOOP,
            Case {
                before: "umount /proc/kallsyms",
                options: "--frequency 2000 --no-watch",
                ..case("debug_info/kernel_lock.c -O2", names_the_kernel_lock)
            },
        ],
    )
}

#[test]
fn linux_6_12() -> Result<()> {
    run(
        Kernel::Arm64V6_12,
        &[
            case("arm64/located_connection.c -O2", finds_the_connection),
            case("arm64/heap.c -O0 -DTAGGED", finds_the_session),
            case("arm64/heap.c -O2 -DATOMIC -moutline-atomics", finds_the_session),
            case("arm64/heap.c -O2 -DATOMIC -DTAGGED -march=armv8.1-a", finds_the_session),
            case("arm64/flexible.c -O2", finds_the_table),
            case("contended/sysv_segment.c -O0", finds_the_queue),
            ONE_MUTEX,
            case("contended/mutex_array.c -O2", finds_the_two_mutexes),
            case("arm64/thread_local.c -O0", follows_the_thread_pointer),
            case("uncontended/forked_copies.c -O2", finds_nothing),
            HIDDEN_WRITER,
            EXCLUSIVE_LOOP,
            Case { before: LONG_LINES, ..case("arm64/heap.c -O2 -DDISTANT", finds_the_long_line) },
        ],
    )
}

/// One boot serves all the cases.
fn run(kernel: Kernel, cases: &[Case]) -> Result<()> {
    let run = need!(boot(kernel, cases));
    let mut failed = Vec::new();
    for (index, Case { build, check, .. }) in cases.iter().enumerate() {
        let report = run.report(&format!("{index}.json"))?;
        let printed = run.read(&format!("{index}.out"))?;
        // A boot is too slow to be spent on one failure.
        if panic::catch_unwind(|| check(&report, printed.trim()).unwrap()).is_err() {
            failed.push(build);
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
    assert_diagnosis(&run.read("doctor.json")?)
}

fn assert_diagnosis(json: &str) -> Result<()> {
    let diagnosis: Value = serde_json::from_str(json)?;
    let outcome = |name: &str| {
        diagnosis["checks"].as_array()?.iter().find(|it| it["name"] == name)?["outcome"].as_str()
    };
    let outcomes = ["pebs", "ibs", "spe", "timer", "watchpoints"].map(outcome);
    assert_eq!(outcomes, [None, None, Some("missing"), Some("works"), Some("works")], "{json}");
    Ok(())
}

fn boot(kernel: Kernel, cases: &[Case]) -> Result<GuestRun> {
    let (mut guest, mut script) = (Guest::new(kernel)?, DOCTOR.to_owned());
    for (index, Case { build, options, seconds, before, .. }) in cases.iter().enumerate() {
        let (source, flags) = build.split_once(' ').context("no flags")?;
        let name = format!("case{index}");
        let workload = Workload::new(source).for_arm64()?.flags(flags.split(' ')).named(&name);
        guest = guest.program(workload.build()?)?;
        let command = format!("sh -c '{name} {seconds} >{index}.out'");
        write!(script, "{before}\nfsprof {options} --all -o {index}.json -- {command}")?;
        if *options == WATCHING {
            let is_done = format!("[ $(grep -c 'a round took' {index}.log) -ge {ROUNDS} ]");
            let wait = format!("until sleep 0.25; {is_done} || ! kill -0 $!; do :; done");
            write!(script, " 2>{index}.log &\n{wait}; killall -USR1 {name}; wait $!")?;
        }
        script.push('\n');
    }
    guest.run(&script)?.success()
}

fn finds_nothing(report: &Report, _: &str) -> Result<()> {
    assert!(report.findings.is_empty(), "{report}");
    // Both threads' data was seen, so fsprof had the chance to be wrong.
    let busy = report.accesses().filter(|it| it.reads + it.writes > 20 && it.field.is_some());
    let threads: BTreeSet<_> = busy.map(|access| access.tid).collect();
    anyhow::ensure!(threads.len() >= 2, "{report}");
    Ok(())
}

fn finds_the_connection(report: &Report, address: &str) -> Result<()> {
    connection::assert_found(report)?;
    for access in report.accesses_of(report.only_finding()?) {
        assert_eq!(start_of_line(access).as_deref(), Some(address), "{report}");
    }
    Ok(())
}

fn finds_the_session(report: &Report, address: &str) -> Result<()> {
    assert_written(report, "struct session", address, &[(8, "frames"), (16, "errors")])
}

fn finds_the_long_line(report: &Report, address: &str) -> Result<()> {
    assert_written(report, "struct session", address, &[(8, "frames"), (72, "errors")])
}

fn finds_the_table(report: &Report, address: &str) -> Result<()> {
    assert_written(report, "struct table", address, &[(16, "hits[1]"), (40, "hits[4]")])
}

fn finds_the_queue(report: &Report, addresses: &str) -> Result<()> {
    let (producer, consumer) = addresses.split_once(' ').context("not two addresses")?;
    let finding = report.only_finding()?;
    let line = report.lines_of(finding).next().context("no line")?;
    assert!(line.shared_memory, "{report}");
    let pids: BTreeSet<_> = line.accesses.iter().map(|access| access.pid).collect();
    assert_eq!(pids.len(), 2, "{report}");
    for access in &line.accesses {
        let expected = if access.offset == 0 { producer } else { consumer };
        assert_eq!(start_of_line(access).as_deref(), Some(expected), "{report}");
    }
    assert!([producer, consumer].contains(&line.address.as_str()), "{addresses}: {report}");
    assert_written(report, "struct queue", &line.address, &[(0, "produced"), (8, "consumed")])
}

fn finds_the_one_mutex(report: &Report, _: &str) -> Result<()> {
    verdicts::assert_finding(report, &Verdict::TrueSharing, &["lock"])?;
    assert!(callers::has_stack(report, &["lock_and_unlock"]), "{}", report.json["stacks"]);
    let depths = report.json["stacks"].as_array().into_iter().flatten().filter_map(Value::as_array);
    assert!(depths.map(Vec::len).max() >= Some(3), "{}", report.json["stacks"]);
    Ok(())
}

fn finds_the_two_mutexes(report: &Report, _: &str) -> Result<()> {
    verdicts::assert_finding(report, &Verdict::FalseSharing, &["locks[0]", "locks[1]"])
}

fn follows_the_thread_pointer(report: &Report, address: &str) -> Result<()> {
    let own = report.accesses().filter(|it| it.function.as_deref() == Some("check_quota"));
    let busy: Vec<_> = own.filter(|it| it.reads > 20).map(|it| &it.address).collect();
    assert_eq!(busy, [address], "{report}");
    anyhow::ensure!(report.totals.resolved * 8 > report.totals.samples, "{report}");
    Ok(())
}

fn names_the_kernel_lock(report: &Report, _: &str) -> Result<()> {
    // This kernel's kallsyms lists no data.
    debug_info::assert_kernel_lock_named(report, None)
}

/// The verdict is not checked: emulated CPUs meet in a round only if their turns happen to change.
fn finds_the_hidden_writer(report: &Report, _: &str) -> Result<()> {
    let store = trapped_store(report)?;
    assert!(store.writes_per_second.is_some(), "{report}");
    Ok(())
}

fn lets_the_exclusive_loop_go(report: &Report, most_failures: &str) -> Result<()> {
    // One store spent the traps of a round, and not of a second one. An interrupt fails it too.
    assert!((8..112).contains(&most_failures.parse::<u32>()?), "{most_failures}: {report}");
    assert!(report.accesses().all(|it| it.writes_per_second.is_none()), "{report}");
    assert!(report.findings.iter().all(|it| it.cost < Some(0.05)), "{report}");
    Ok(())
}

/// The one store that trapped, which must have been decoded: it fills only half a watched word.
fn trapped_store(report: &Report) -> Result<&Access> {
    let trapped: Vec<_> = report.accesses().filter(|it| it.traps > Some(0)).collect();
    let [store] = trapped[..] else { anyhow::bail!("not one trapped store: {report}") };
    let names = [&store.symbol, &store.field, &store.function].map(Option::as_deref);
    assert_eq!(names, ["limiter", "last_refill", "refill"].map(Some), "{report}");
    assert_eq!((store.offset, store.size), (12, Some(4)), "{report}");
    Ok(store)
}

/// One finding: false sharing on the line at `address`, in exactly these fields at these offsets.
fn assert_written(report: &Report, ty: &str, address: &str, fields: &[(u16, &str)]) -> Result<()> {
    let finding = report.only_finding()?;
    assert_eq!(finding.verdict, Verdict::FalseSharing, "{report}");
    assert_eq!(finding.type_name.as_deref(), Some(ty), "{report}");
    let lines: Vec<_> = report.lines_of(finding).map(|line| &line.address).collect();
    assert_eq!(lines, [address], "{report}");
    let named = |it: &&Access| (it.offset, it.field.clone().unwrap_or_default());
    let expected: BTreeSet<_> = fields.iter().map(|&(at, name)| (at, name.to_owned())).collect();
    let all: Vec<_> = report.accesses_of(finding).collect();
    assert_eq!(all.iter().map(named).collect::<BTreeSet<_>>(), expected, "{report}");
    let written = all.iter().filter(|it| connection::written(it));
    assert_eq!(written.map(named).collect::<BTreeSet<_>>(), expected, "{report}");
    Ok(())
}

/// As a workload prints it.
fn start_of_line(access: &Access) -> Option<String> {
    let address = u64::from_str_radix(access.address.strip_prefix("0x")?, 16).ok()?;
    Some(format!("{:#x}", address - u64::from(access.offset)))
}
