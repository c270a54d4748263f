//! Support for the end-to-end tests: builds workloads, runs them with fsprof in a cgroup of their
//! own or in a virtual machine, and reads the report. `docs/testing.md` is the guide.
//!
//! ```no_run
//! use fsprof_tests::{Result, Sandbox, Verdict, Workload, need};
//!
//! fn finds_false_sharing() -> Result<()> {
//!     let program = need!(Workload::new("connection.c").flags(["-O2"]).build());
//!     let sandbox = need!(Sandbox::with_two_cpus());
//!     let target = sandbox.start(&program)?;
//!     let report = sandbox.profile(&target).run()?;
//!     assert_eq!(report.only_finding()?.verdict, Verdict::FalseSharing, "{report}");
//!     Ok(())
//! }
//! ```

#![expect(clippy::missing_errors_doc, reason = "any error ends the test, and explains itself")]
#![expect(clippy::must_use_candidate, reason = "noise in a crate that only tests call")]

mod agent;
mod cgroup;
mod guest;
pub mod paths;
pub mod perf_data;
mod postgres;
mod process;
mod profiling;
mod report;
mod sandbox;
mod skip;
mod turn;
mod workload;

pub use anyhow::Result;

pub use self::agent::{Agent, Answer, Metrics, http_get};
pub use self::cgroup::Cgroup;
pub use self::guest::{Guest, GuestRun, Kernel};
pub use self::postgres::Postgres;
pub use self::process::{Launch, Outcome, Process, wait_until};
pub use self::profiling::Profiling;
pub use self::report::{
    Access, Advice, Finding, Line, Report, Saving, Status, Totals, Transfers, Verdict,
};
pub use self::sandbox::Sandbox;
pub use self::skip::{Unavailable, skip};
pub use self::workload::Workload;
