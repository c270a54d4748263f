//! Arm's Statistical Profiling Extension: from the bytes of an AUX buffer to sampled accesses.
//!
//! The CPU writes each sampled operation as a run of packets. [`Decoder`] gathers those into an
//! [`SpeAccess`], and [`Core`] says what its data source means.

mod access;
mod core;
mod decoder;
mod packet;
mod pauses;
mod schedule;

pub use self::access::SpeAccess;
pub use self::core::Core;
pub use self::decoder::Decoder;
pub use self::pauses::Pauses;
pub use self::schedule::{Schedule, UNKNOWN};
