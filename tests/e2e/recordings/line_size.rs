//! Recordings from machines whose lines are not all 64 bytes long.

use fsprof_tests::perf_data::{Format, Transport};
use fsprof_tests::{Launch, Report, Result, Verdict, paths};

use super::{HEAP, MAIN, WORKER, fight, notes, record, report};

#[test]
fn lines_are_as_long_as_recorded_up_to_128_bytes() -> Result<()> {
    for transport in [Transport::File, Transport::Pipe] {
        for (recorded, judged, lines) in [(64, 64, 2), (128, 128, 1), (256, 128, 1), (0, 64, 2)] {
            let format = Format { transport, line_size: Some(recorded), ..Format::default() };
            let made = record(format, |recording| {
                fight(recording, MAIN, HEAP)?;
                fight(recording, WORKER, HEAP + 72)
            })?;
            let report = report(&made.path)?;
            assert_eq!(report.json["line_size"], judged, "{format:?}");
            assert_eq!(report.lines.len(), lines, "{format:?}: {report}");
            let is_shared = report.lines[0].verdict == Verdict::FalseSharing;
            assert_eq!(is_shared, lines == 1, "{format:?}: {report}");
            let is_noted = notes(&report).contains(&format!("lines are {recorded} bytes"));
            assert_eq!(is_noted, recorded == 256, "{format:?}: {}", notes(&report));
        }
    }
    Ok(())
}

#[test]
fn double_cl_joins_the_lines_of_an_aligned_pair_and_no_others() -> Result<()> {
    for (first, lines) in [(HEAP, 1), (HEAP + 64, 2)] {
        let made = record(Format::default(), |recording| {
            fight(recording, MAIN, first)?;
            fight(recording, WORKER, first + 72)
        })?;
        let mut fsprof = std::process::Command::new(paths::fsprof()?);
        let json = fsprof.args(["report", "--double-cl", "--all", "--format=json"]).arg(&made.path);
        let report = Report::parse(&json.read()?)?;
        assert_eq!((&report.json["line_size"], report.lines.len()), (&128.into(), lines));
        assert_eq!(report.lines[0].verdict == Verdict::FalseSharing, lines == 1, "{report}");
    }
    Ok(())
}
