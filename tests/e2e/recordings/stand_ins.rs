//! Made-up recordings in the forms of the real ones in `public.rs`, for machines without those.

use fsprof_tests::perf_data::{Fields, Format, Sample, Transport};
use fsprof_tests::{Launch, Result, Verdict};

use super::{CODE, HEAP, MAIN, WORKER, fight, fsprof_report, record, report};

#[test]
fn ibs_samples_count_among_operations_that_touch_no_memory() -> Result<()> {
    let no_access = Sample { ip: CODE, address: 0, data_src: 0x508_0021, weight: 0 };
    let made = record(Format { is_ibs: true, ..Format::default() }, |recording| {
        for thread in [MAIN, WORKER].repeat(10) {
            fight(recording, thread, HEAP)?;
            (0..50).try_for_each(|_| recording.sample(thread, no_access))?;
        }
        Ok(())
    })?;
    let report = report(&made.path)?;
    assert_eq!(report.source, "ibs");
    let totals = &report.totals;
    assert_eq!(
        [totals.loads, totals.stores, totals.transfers.lcl_hitm],
        [Some(400); 3],
        "{report}"
    );
    assert_eq!(report.only_finding()?.verdict, Verdict::TrueSharing, "{report}");
    Ok(())
}

#[test]
fn a_perf_mem_recording_without_cpus_is_from_pebs() -> Result<()> {
    let format = Format { fields: Fields::Old, ..Format::default() };
    let report = report(&record(format, |recording| fight(recording, MAIN, HEAP))?.path)?;
    assert_eq!((report.source.as_str(), report.totals.loads), ("pebs", Some(20)), "{report}");
    Ok(())
}

#[test]
fn recordings_of_other_things_get_the_command_for_memory() -> Result<()> {
    let plain = Format { fields: Fields::NoMemory, ..Format::default() };
    for (format, has_trace) in [
        (Format { architecture: Some("armv7l"), ..plain }, false),
        (plain, true),
        (Format { is_e_core: true, ..plain }, false),
        (Format { transport: Transport::Pipe, ..plain }, false),
    ] {
        let made = record(format, |recording| {
            if has_trace {
                recording.branch_trace(&[0x82; 64])?;
            }
            fight(recording, MAIN, HEAP)
        })?;
        let outcome = fsprof_report(&made.path)?.finish()?;
        assert_eq!(outcome.status.code(), Some(1), "{format:?}: {outcome}");
        for words in ["no memory samples", "perf c2c record"] {
            assert!(outcome.stderr.contains(words), "{format:?}: {outcome}");
        }
    }
    Ok(())
}
