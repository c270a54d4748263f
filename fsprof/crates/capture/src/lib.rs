//! Captures samples, from the running kernel or from a `perf.data`, as one kind of [`event`].
//!
//! | Module | Job |
//! |---|---|
//! | [`live`] | The timer, PEBS, IBS and SPE; the BPF programs; the processes to profile. |
//! | [`recording`] | Streams a `perf.data`. |
//! | `spe` | Decodes Arm SPE's packets for both. |
//! | [`perf`] | Opens perf events and reads their rings. |
//! | [`cgroup`], [`container`] | Find a target, and name the container of a thread. |
//!
//! It counts nothing and judges nothing: the analysis takes its events.

#![expect(clippy::missing_errors_doc, reason = "each error says its own cause and cure")]
#![expect(clippy::must_use_candidate, reason = "only fsprof's own crates call this one")]

pub mod cgroup;
pub mod container;
pub mod event;
pub mod live;
pub mod perf;
pub mod recording;
mod spe;
