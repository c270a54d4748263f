//! A sample's cost is its latency times the accesses that it stands for.

use std::process::Command;

use fsprof_tests::perf_data::{Format, Recording, Sample};
use fsprof_tests::{Launch, Report, Result, paths};

use super::{CODE, HEAP, LOCAL_HITM, MAIN, STORE_MISS, WORKER, notes, record, report};

const STORE_HITM: u64 = LOCAL_HITM & !0b10 | 0b100;

/// Both threads take the `nth` line from each other 100 times, at 200 cycles.
fn transfer(recording: &mut Recording, nth: u64, data_src: u64) -> Result<()> {
    for (thread, offset) in [(MAIN, 0), (WORKER, 8)].repeat(50) {
        let (ip, address) = (CODE + 64 * nth, HEAP + 4096 * nth + offset);
        recording.sample(thread, Sample { ip, address, data_src, weight: 200 })?;
        recording
            .sample(thread, Sample { ip: ip + 4, address, data_src: STORE_MISS, weight: 0 })?;
    }
    Ok(())
}

fn costs(report: &Report) -> Vec<(String, Option<f64>)> {
    let line = |finding: &fsprof_tests::Finding| report.lines[finding.lines[0]].address.clone();
    report.findings.iter().map(|finding| (line(finding), finding.cost)).collect()
}

fn second_costs_three_quarters() -> [(String, Option<f64>); 2] {
    [(HEAP + 4096, 0.75), (HEAP, 0.25)].map(|(line, cost)| (format!("{line:#x}"), Some(cost)))
}

#[test]
fn each_sample_weighs_by_its_own_period_and_the_means_do_not() -> Result<()> {
    let made = record(Format::default(), |recording| {
        [1000, 3000].into_iter().zip(0..).try_for_each(|(period, nth)| {
            recording.period = period;
            transfer(recording, nth, LOCAL_HITM)
        })
    })?;
    let report = report(&made.path)?;
    assert_eq!(costs(&report), second_costs_three_quarters(), "{report}");
    assert_eq!(report.json["lines"][0]["mean_latency"]["lcl_hitm"], 200.0);
    let mut fsprof = Command::new(paths::fsprof()?);
    let text = fsprof.arg("report").arg(&made.path).env_remove("DEBUGINFOD_URLS").read()?;
    assert!(text.contains("75% of load latency") && !text.contains("600000"), "{text}");
    Ok(())
}

#[test]
fn loads_and_stores_weigh_by_the_fixed_periods_of_their_events() -> Result<()> {
    let format = Format { fixed_periods: Some([1000, 3000]), ..Format::default() };
    let made = record(format, |recording| {
        transfer(recording, 0, LOCAL_HITM)?;
        transfer(recording, 1, STORE_HITM)
    })?;
    let report = report(&made.path)?;
    assert_eq!(costs(&report), second_costs_three_quarters(), "{report}");
    Ok(())
}

#[test]
fn an_impossible_period_hides_no_other_cost() -> Result<()> {
    let made = record(Format::default(), |recording| {
        transfer(recording, 0, LOCAL_HITM)?;
        recording.period = u64::MAX;
        transfer(recording, 1, LOCAL_HITM)
    })?;
    let report = report(&made.path)?;
    assert_eq!(report.findings[0].cost, Some(1.0), "{report}");
    assert!(notes(&report).contains("100 samples claim an impossible"), "{}", notes(&report));
    Ok(())
}
