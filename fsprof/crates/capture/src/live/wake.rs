//! Lets the runtime wait for a descriptor.

use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn when_readable(fd: OwnedFd) -> Option<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
    unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.ok()
}
