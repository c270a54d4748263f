//! What counts as a transfer, where `perf c2c` has no column for it, and what a lack of any shows.

use fsprof_tests::perf_data::{Format, Sample};
use fsprof_tests::{Report, Result, Status, Verdict};

use super::{CODE, HEAP, MAIN, WORKER, record, report};

const LOAD: u64 = 1 << 1;
const STORE: u64 = 1 << 2;
const HIT: u64 = 1 << 6;
const MISS: u64 = 1 << 7;
const L1: u64 = 1 << 8;
const L2: u64 = 1 << 10;
const L3: u64 = 1 << 11;
const HITM: u64 = 1 << 23;

/// Each thread uses its own word of one line, with each of these sources and latencies.
fn side_by_side(uses: &[(u64, u32)]) -> Result<Report> {
    let made = record(Format::default(), |recording| {
        for (thread, offset) in [(MAIN, 0), (WORKER, 8)].repeat(200) {
            for (&(data_src, weight), ip) in uses.iter().zip(CODE + offset..) {
                recording
                    .sample(thread, Sample { ip, address: HEAP + offset, data_src, weight })?;
            }
            recording.now_ns += 200_000;
        }
        Ok(())
    })?;
    report(&made.path)
}

fn assert_false_sharing(report: &Report, counter: &str, cost: Option<f64>) -> Result<()> {
    let finding = report.only_finding()?;
    assert_eq!((&finding.verdict, finding.cost), (&Verdict::FalseSharing, cost), "{report}");
    assert_eq!(report.json["lines"][0]["basis"], "transfers");
    assert_eq!(report.json["totals"]["counters"][counter], 400);
    assert_eq!(report.totals.transfers.lcl_hitm, Some(0));
    Ok(())
}

#[test]
fn stores_that_take_the_line_are_transfers() -> Result<()> {
    let (store, load) = (STORE | HIT | L3 | HITM, LOAD | HIT | L2);
    assert_false_sharing(&side_by_side(&[(store, 150), (load, 50)])?, "st_hitm", Some(0.75))?;
    // That the loads were quick does not make such stores free.
    assert_false_sharing(&side_by_side(&[(store, 0), (load, 50)])?, "st_hitm", None)
}

#[test]
fn a_hitm_is_a_transfer_at_any_level() -> Result<()> {
    for level in [HIT | L2, MISS | L3] {
        let report = side_by_side(&[(LOAD | level | HITM, 150), (STORE | HIT | L1, 5)])?;
        assert_false_sharing(&report, "ld_other_hitm", Some(1.0))?;
    }
    Ok(())
}

#[test]
fn only_a_store_that_names_its_source_clears_a_line() -> Result<()> {
    assert_eq!(side_by_side(&[(STORE | HIT | L2, 20)])?.status, Status::Clean);
    assert_eq!(side_by_side(&[(STORE | MISS, 200)])?.status, Status::Contended);
    Ok(())
}

#[test]
fn an_e_cores_stores_are_stores_whatever_the_kernel_calls_them() -> Result<()> {
    let made = record(Format { is_e_core: true, ..Format::default() }, |recording| {
        [(MAIN, 0), (WORKER, 8)].repeat(200).into_iter().try_for_each(|(thread, offset)| {
            let data_src = LOAD | HIT | L3 | HITM;
            recording
                .store(thread, Sample { ip: CODE, address: HEAP + offset, data_src, weight: 90 })
        })
    })?;
    let report = report(&made.path)?;
    assert_eq!((report.totals.loads, report.totals.stores), (Some(0), Some(400)));
    assert_false_sharing(&report, "st_hitm", Some(1.0))
}

/// Two threads write alternate words of an array, which with the timer looks like false sharing.
#[test]
fn a_stride_does_not_overrule_hardware_that_saw_no_transfer() -> Result<()> {
    for lines in [16, 1024, 16_384] {
        let mut random = fastrand::Rng::with_seed(5);
        let made = record(Format::default(), |recording| {
            for (thread, offset) in [(MAIN, 0), (WORKER, 8)].repeat(2000) {
                let address = HEAP + 16 * random.u64(..4 * lines) + offset;
                let load = Sample { ip: CODE, address, data_src: LOAD | HIT | L3, weight: 60 };
                recording.sample(thread, load)?;
                let data_src = STORE | HIT | L1;
                recording.sample(thread, Sample { ip: CODE + 4, data_src, weight: 0, ..load })?;
                recording.now_ns += 100_000;
            }
            Ok(())
        })?;
        let report = report(&made.path)?;
        assert_eq!(report.status, Status::Clean, "{lines} lines: {report}");
    }
    Ok(())
}
