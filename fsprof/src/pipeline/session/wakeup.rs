//! Lets the runtime wait for the sideband's rings.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::task::Poll;

use fsprof_capture::live::sideband::Sideband;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// It keeps the sideband's events open, so it must be replaced when they are reopened.
#[derive(Default)]
pub(crate) struct SidebandWakeup {
    /// Made on first use, as they need a runtime.
    registered: Vec<AsyncFd<OwnedFd>>,
    /// Their descriptors, during a flood.
    muted: Vec<OwnedFd>,
}

impl SidebandWakeup {
    /// Waits until a ring has filled a little.
    pub(crate) async fn wait(&mut self, sideband: &Sideband) {
        if self.registered.is_empty() && self.muted.is_empty() {
            self.muted.extend(sideband.descriptors().filter_map(|fd| fd.try_clone_to_owned().ok()));
        }
        if sideband.is_flooded() {
            return self.muted.extend(self.registered.drain(..).map(AsyncFd::into_inner));
        }
        self.registered.extend(self.muted.drain(..).filter_map(register));
        // A new registration misses what came before it.
        if sideband.is_past_watermark() {
            return;
        }
        poll_fn(|context| {
            let mut arrived = Poll::Pending;
            for ring in &self.registered {
                if let Poll::Ready(Ok(mut ready)) = ring.poll_read_ready(context) {
                    ready.clear_ready();
                    arrived = Poll::Ready(());
                }
            }
            arrived
        })
        .await;
    }
}

fn register(fd: OwnedFd) -> Option<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
    unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.ok()
}
