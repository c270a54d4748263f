//! The live `spe` source, in a guest whose AUX buffers get what `replay_spe.c` feeds them.

use std::collections::BTreeMap;

use fsprof_tests::{Guest, GuestRun, Kernel, Report, Result, Verdict, Workload, need};
use serde_json::{Value, json};

/// For each of the workload's four threads. All fit into the smallest buffer, however late it is read.
const ROUNDS: u64 = 60;

/// Without these, an emulated CPU's counter is not trusted, and so not converted to time.
const STEADY_COUNTER: &str = "tsc=reliable tsc_early_khz=2500000";

/// A stranger waits for the first events, and feeds them beside the target.
const SCRIPT: &str = r#"
insmod /replay_spe.ko
replay_spe $ROUNDS timestamp && touch fed &
fsprof -o switches.json -- sh -c "replay_spe $ROUNDS timestamp; until [ -e fed ]; do sleep 0.2; done"

mkdir /sys/fs/cgroup/service
echo $$ >/sys/fs/cgroup/service/cgroup.procs
fsprof -F 100 -o faults.json -- replay_spe $ROUNDS context faults >flood
unshare --pid --fork --mount-proc fsprof -o nested.json -- replay_spe $ROUNDS context timestamp

fsprof serve --window 1 2>/dev/null &
until wget -qO /dev/null 127.0.0.1:9464/healthz; do sleep 0.5; done
replay_spe $ROUNDS timestamp
until wget -qO metrics.txt 127.0.0.1:9464/metrics && grep -qx "fsprof_samples_total $((8 * ROUNDS))" metrics.txt; do
    sleep 0.5
done
kill $!
wait

online=/sys/devices/system/cpu/cpu1/online
fsprof -o hotplug.json -- sh -ec "
    fsprof --source spe -- true 2>busy.txt || true
    kill -STOP \$PPID; echo 0 >$online; echo 1 >$online; kill -CONT \$PPID
    replay_spe 1 timestamp; replay_spe $ROUNDS timestamp"

rmmod replay_spe
fsprof --source spe -- true 2>absent.txt && exit 1
insmod /replay_spe.ko clustered=1
fsprof -o clustered.json -- true
rmmod replay_spe
insmod /replay_spe.ko silent=1
fsprof --source spe -- true 2>silent.txt && exit 1
rmmod replay_spe
"#;

#[test]
fn replayed_spe_on_6_1() -> Result<()> {
    check(&need!(boot(Kernel::V6_1)))
}

#[test]
fn replayed_spe_on_6_12() -> Result<()> {
    check(&need!(boot(Kernel::V6_12)))
}

fn boot(kernel: Kernel) -> Result<GuestRun> {
    Guest::new(kernel)?
        .kernel_arguments(STEADY_COUNTER)
        .program(Workload::new("replay_spe.c").flags(["-O1"]).build()?)?
        .copy(kernel.build_module("replay/replay_spe.c")?, "/replay_spe.ko")?
        .run(&format!("ROUNDS={ROUNDS}{SCRIPT}"))?
        .success()
}

fn check(guest: &GuestRun) -> Result<()> {
    for name in ["switches.json", "nested.json"] {
        let report = guest.report(name)?;
        assert_eq!((report.totals.samples, losses(&report)), (8 * ROUNDS, &json!({})), "{report}");
        assert_finding(&report)?;
    }

    // These records have no time, so only their context packets can have told the thread.
    let report = guest.report("faults.json")?;
    let flood: u64 = guest.read("flood")?.trim().parse()?;
    assert!(flood > 1000, "{flood}");
    assert_eq!(report.totals.samples, 8 * ROUNDS + flood, "{report}");
    let expected = json!({"ring_full": 2, "damaged": 1, "collision": 1, "no_thread": 1});
    assert_eq!((losses(&report), report.totals.dropped), (&expected, 5));
    assert_finding(&report)?;

    let report = guest.report("hotplug.json")?;
    assert_eq!(report.accesses().filter(|it| it.reads == ROUNDS).count(), 4, "{report}");
    let notes =
        |name| Ok::<_, anyhow::Error>(guest.report(name)?.json["profile"]["notes"].to_string());
    for (message, expected) in [
        (notes("hotplug.json")?, "Gaps in sampling"),
        (notes("clustered.json")?, "1 of the CPUs have no SPE"),
        (guest.read("metrics.txt")?, r#"symbol="slots",program="replay_spe""#),
        (guest.read("busy.txt")?, "spe does not open: another profiler is using it"),
        (guest.read("silent.txt")?, "spe opens but gives no samples"),
        (guest.read("absent.txt")?, "no spe PMU in this VM"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}

fn losses(report: &Report) -> &Value {
    &report.json["profile"]["totals"]["losses"]
}

/// Each thread has its own slot and no other, and each kind of core its kind of transfer.
fn assert_finding(report: &Report) -> Result<()> {
    assert_eq!(report.source, "spe");
    let finding = report.only_finding()?;
    assert_eq!(
        (&finding.verdict, finding.symbol.as_deref()),
        (&Verdict::FalseSharing, Some("slots"))
    );
    let line = &report.json["lines"][0];
    for (counter, latency) in [("lcl_peer", 100.0), ("rmt_peer", 300.0)] {
        assert_eq!(line[counter], 2 * ROUNDS, "{report}");
        assert_eq!(line["mean_latency"][counter], latency, "{report}");
    }
    let mut seen = BTreeMap::<_, (u64, u64)>::new();
    for (access, json) in report.lines[0].accesses.iter().zip(line["accesses"].as_array().unwrap())
    {
        let sums = seen.entry((json["thread"].to_string(), access.offset)).or_default();
        *sums = (sums.0 + access.reads, sums.1 + access.writes);
    }
    let expected = (0..4).map(|n| ((format!("\"slot-{n}\""), 8 * n), (ROUNDS, ROUNDS)));
    assert_eq!(seen, expected.collect(), "{report}");
    Ok(())
}
