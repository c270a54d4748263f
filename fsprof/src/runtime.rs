//! The async runtime: one thread that drives sampling, signals and the child, or the HTTP server.

use std::io;

use tokio::runtime::{Builder, Runtime};

pub(crate) fn new() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Does not wait for naming that is still going on. It has no reader left, and may be downloading.
pub(crate) fn run<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = new()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
