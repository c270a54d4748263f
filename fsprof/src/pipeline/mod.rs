//! The one pipeline: events go into a tally, which is measured, named and judged.
//!
//! A [`Session`] feeds the tally from live sources, and [`read`] from a recording. Both end in a
//! [`MeasuredProfile`], which takes the remaining steps. A live run also carries three things back to
//! the kernel: `recipes` for the code that the timer lands on, the lines to `watch`, and requests
//! for `stacks`.

mod file;
mod late_memory;
mod mappings;
mod measured;
mod recipes;
#[cfg(test)]
mod scale;
mod session;
#[cfg(test)]
mod single_step;
pub(crate) mod sources;
mod stack_depth;
mod stacks;
pub(crate) mod watch;

pub(crate) use self::file::read;
pub(crate) use self::measured::{MeasuredProfile, Shown};
pub(crate) use self::session::{Options, Session};
