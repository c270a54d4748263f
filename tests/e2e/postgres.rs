//! Real code: PostgreSQL under pgbench.

use std::collections::BTreeSet;
use std::time::Duration;

use fsprof_tests::{Launch, Postgres, Report, Result, Sandbox, need};
use rustix::process::Signal;

#[test]
fn postgresql_under_pgbench_gets_a_report_with_nothing_dropped() -> Result<()> {
    let sandbox = need!(Sandbox::with_two_cpus());
    let postgres = need!(Postgres::start(&sandbox));

    // The backends that serve the clients are children that the server already has.
    let clients = Postgres::load(&sandbox)?;
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(1))?;
    let target = ["--all", "--format=json", "--pid", &postgres.server.pid().to_string()];
    let mut fsprof = sandbox.fsprof()?.args(target).start()?;
    fsprof.wait_for_events()?;
    sandbox.cgroup().wait_for_cpu_time(Duration::from_secs(6))?;
    fsprof.signal(Signal::INT)?;

    let report = Report::parse(&fsprof.finish()?.success()?.stdout)?;
    assert_eq!(report.totals.dropped, 0, "{report}");
    assert!(report.totals.resolved > report.totals.samples / 5, "{report}");
    let shared = report.lines.iter().filter(|line| line.shared_memory);
    let backends: BTreeSet<_> = shared.flat_map(|line| &line.accesses).map(|a| a.pid).collect();
    assert!(backends.len() >= 2, "{report}");
    assert!(!report.accesses().any(|access| access.pid == Some(clients.pid())), "{report}");
    postgres.stop()
}
