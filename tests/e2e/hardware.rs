//! The `pebs` and `ibs` sources, in a guest whose PMU replays what `replay.c` feeds it.

use std::collections::BTreeSet;

use fsprof_tests::{Guest, GuestRun, Kernel, Report, Result, Verdict, Workload, need, paths};
use serde_json::Value;

/// For each of the workload's two threads.
const ROUNDS: u64 = 150;

/// Where the events see every task, a stranger outside the target's cgroup feeds samples too.
const SCRIPT: &str = r#"
umount /proc/kallsyms
overflow=0x$(awk '$3 == "perf_event_overflow" { print $1; exit }' /proc/kallsyms)
mount --bind /dev/null /proc/kallsyms
pose() { insmod /replay_pmu.ko overflow="$overflow" personality="$1"; }
profile() { name=$1; shift; fsprof -F 500 -o "$name.json" "$@"; }
# Feeds samples once CPU 1 has gone and come back, and fsprof has noticed.
replug() {
    online=/sys/devices/system/cpu/cpu1/online
    profile "$1" -v -- sh -ec "
        kill -STOP \$PPID; echo 0 >$online; echo 1 >$online; kill -CONT \$PPID
        until grep -q 'reopened the events' $1.log; do sleep 0.2; done
        replay $ROUNDS $2" 2>"$1.log"
}

pose intel
profile intel -- replay $ROUNDS
sysctl -q -w kernel.perf_event_paranoid=2
/usr/bin/setpriv --bounding-set=-all fsprof -F 500 -o per-task.json -- replay $ROUNDS
fsprof --source ibs -- true 2>absent.txt && exit 1
echo 1 >/sys/module/replay_pmu/parameters/locked
fsprof --source pebs -- true 2>refused.txt && exit 1
profile fallback --no-watch -- true
echo 0 >/sys/module/replay_pmu/parameters/locked
profile idle -- true
echo 1 >/sys/module/replay_pmu/parameters/silent
fsprof --source pebs -- true 2>silent.txt && exit 1
profile silent --no-watch -- true
rmmod replay_pmu

pose p-cores
profile stores -- replay $ROUNDS stores
limit=/proc/sys/kernel/perf_event_max_sample_rate
echo 100 >$limit
profile limited-pebs -- true
echo 500 >$limit
fsprof -F 4000 -o limited-timer.json --source timer --no-watch -- replay $ROUNDS
echo 100000 >$limit
rmmod replay_pmu

pose hybrid
profile hybrid --source pebs -- replay $ROUNDS
cp /sys/module/replay_pmu/parameters/atom_precision .
replug hybrid-replugged
rmmod replay_pmu

pose amd
mkdir -p /sys/fs/cgroup/service/worker
echo $$ >/sys/fs/cgroup/service/worker/cgroup.procs
replug amd-replugged $ZEN
replay 1000000 &
echo $! >/sys/fs/cgroup/cgroup.procs
profile amd -- replay $ROUNDS $ZEN
replay 1000000 &
echo $! >insider
profile cgroup --all --cgroup /service --duration 2
"#;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Zen {
    Three,
    Four,
}

#[test]
fn replayed_samples_on_6_1() -> Result<()> {
    check(&need!(boot(Kernel::V6_1, Zen::Four)), Zen::Four)
}

#[test]
fn replayed_samples_on_6_12() -> Result<()> {
    check(&need!(boot(Kernel::V6_12, Zen::Three)), Zen::Three)
}

fn boot(kernel: Kernel, zen: Zen) -> Result<GuestRun> {
    let (model, argument) = if zen == Zen::Three { (0x01, "zen3") } else { (0x11, "") };
    Guest::new(kernel)?
        .cpu_model(0x19, model)
        .program(Workload::new("replay.c").flags(["-O1"]).build()?)?
        .program(paths::tool("setpriv")?)?
        .copy(kernel.build_module("replay/replay_pmu.c")?, "/replay_pmu.ko")?
        .run(&format!("ROUNDS={ROUNDS} ZEN={argument}{SCRIPT}"))?
        .success()
}

fn check(guest: &GuestRun, zen: Zen) -> Result<()> {
    for name in ["intel.json", "hybrid.json", "hybrid-replugged.json"] {
        let report = guest.report(name)?;
        assert_eq!(report.source, "pebs");
        // The load that hit L1 is too quick for PEBS.
        let rest = [("loads", 4), ("ld_noadrs", 2)];
        assert_totals(&report, &[&rest, &STORES, &TRANSFERS]);
        assert_finding(&report, "transfers")?;
        assert_means(&report);
        assert_cost(&report, 1000 * (100 + 300));
    }
    let report = guest.report("per-task.json")?;
    assert_eq!(
        (report.source.as_str(), &report.json["without_bpf"]),
        ("pebs", &"not permitted".into())
    );
    assert_finding(&report, "transfers")?;
    assert_means(&report);
    // At 3 the stores would take turns with the loads on one counter.
    assert_eq!(guest.read("atom_precision")?.trim(), "3,2");

    let report = guest.report("stores.json")?;
    assert_totals(&report, &[&[("loads", 2), ("ld_noadrs", 2), ("stores", 2), ("st_hitm", 2)]]);
    assert_eq!(report.only_finding()?.verdict, Verdict::FalseSharing, "{report}");
    assert_cost(&report, 1000 * (200 + 200));

    for name in ["amd.json", "amd-replugged.json"] {
        let report = guest.report(name)?;
        assert_eq!(report.source, "ibs");
        let rest = [("loads", 6), ("ld_l1hit", 2), ("ld_noadrs", 2)];
        if zen == Zen::Three {
            assert_totals(&report, &[&rest, &STORES, &[("ld_llchit", 2)]]);
            assert_finding(&report, "concurrent-samples")?;
        } else {
            assert_totals(&report, &[&rest, &STORES, &TRANSFERS]);
            assert_finding(&report, "transfers")?;
            assert_means(&report);
            assert_cost(&report, 1000 * (100 + 300));
        }
    }

    let pids: BTreeSet<_> = guest.report("cgroup.json")?.accesses().map(|it| it.pid).collect();
    assert_eq!(pids, [Some(guest.read("insider")?.trim().parse()?)].into());
    check_limits(guest)?;
    check_choice(guest)
}

/// Counts for each round.
type Counts = [(&'static str, u64)];

const STORES: [(&str, u64); 2] = [("stores", 2), ("st_l1hit", 2)];
const TRANSFERS: [(&str, u64); 2] = [("lcl_hitm", 1), ("rmt_hitm", 1)];

/// Every counter that is not given must be 0.
fn assert_totals(report: &Report, expected: &[&Counts]) {
    let expected = expected.concat();
    for (name, count) in report.json["totals"]["counters"].as_object().unwrap() {
        let per_round = expected.iter().find(|(known, _)| known == name).map_or(0, |it| it.1);
        assert_eq!(count.as_u64(), Some(per_round * ROUNDS), "{name} in {report}");
    }
    assert_eq!(report.totals.dropped, 0);
}

fn assert_finding(report: &Report, basis: &str) -> Result<()> {
    let finding = report.only_finding()?;
    assert_eq!(
        (&finding.verdict, finding.symbol.as_deref()),
        (&Verdict::FalseSharing, Some("queue"))
    );
    assert_eq!(report.json["lines"][0]["basis"], basis);
    let seen = report.accesses_of(finding).map(|it| (it.offset, it.size, it.reads, it.writes));
    let expected = [(0, Some(8)), (8, Some(4))]
        .map(|(offset, size)| [(offset, size, ROUNDS, 0), (offset, size, 0, ROUNDS)]);
    assert_eq!(seen.collect::<BTreeSet<_>>(), expected.into_iter().flatten().collect(), "{report}");
    assert_eq!(report.json["lines"][0]["cpus"], Value::from([0, 1]));
    Ok(())
}

fn assert_means(report: &Report) {
    let means = &report.json["lines"][0]["mean_latency"];
    assert_eq!((&means["lcl_hitm"], &means["rmt_hitm"]), (&100.0.into(), &300.0.into()));
}

/// `transferred` is the periods times the latencies of a round's transfers.
fn assert_cost(report: &Report, transferred: u32) {
    let (transferred, noise) = (f64::from(transferred), f64::from(2 * 100 * 40));
    let cost = report.findings[0].cost.unwrap_or_default();
    assert!((cost - transferred / (transferred + noise)).abs() < 1e-4, "{report}");
}

/// A low `perf_event_max_sample_rate` lowers the rate, and loses nothing.
fn check_limits(guest: &GuestRun) -> Result<()> {
    for (source, limit) in [("pebs", 100), ("timer", 500)] {
        let report = guest.report(&format!("limited-{source}.json"))?;
        assert_eq!((report.source.as_str(), report.totals.dropped), (source, 0), "{report}");
        let rate = report.json["profile"]["run"]["frequency_hz"].as_u64();
        assert!(rate.is_some_and(|rate| rate <= limit), "{rate:?}");
        let notes = report.json["notes"].to_string();
        assert!(notes.contains(&format!("perf_event_max_sample_rate is {limit}")), "{notes}");
    }
    Ok(())
}

/// `auto` says why it fell back, and a source that was named never does.
fn check_choice(guest: &GuestRun) -> Result<()> {
    let reason = |name| {
        let report = guest.report(name)?;
        assert_eq!(report.source, "timer");
        anyhow::Ok(report.json["profile"]["run"]["fallback_reason"].to_string())
    };
    let idle = guest.report("idle.json")?;
    assert_eq!((idle.source.as_str(), idle.totals.samples), ("pebs", 0));
    for (message, expected) in [
        (reason("fallback.json")?, "pebs does not open: mem-loads: Operation not supported"),
        (reason("silent.json")?, "pebs opens but gives no samples"),
        (guest.read("silent.txt")?, "cannot use --source pebs: pebs opens but gives no samples"),
        (guest.read("refused.txt")?, "Operation not supported"),
        (guest.read("absent.txt")?, "no ibs PMU in this VM"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}
