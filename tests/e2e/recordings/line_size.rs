//! Recordings from machines whose lines are not all 64 bytes long.

use fsprof_tests::perf_data::{Format, Transport};
use fsprof_tests::{Result, Verdict};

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
