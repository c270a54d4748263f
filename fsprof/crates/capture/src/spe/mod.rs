//! Arm's Statistical Profiling Extension: from the bytes of an AUX buffer to sampled accesses.
//!
//! The CPU writes each sampled operation as a run of packets. [`SpeDecoder`] gathers those into an
//! [`SpeAccess`], and [`CoreFamily`] says what its data source means.

mod access;
mod core_family;
mod decoder;
mod packet;
mod pauses;
mod switches;

pub(crate) use self::access::SpeAccess;
pub(crate) use self::core_family::CoreFamily;
pub(crate) use self::decoder::SpeDecoder;
pub(crate) use self::pauses::TracePauses;
pub(crate) use self::switches::{ContextSwitches, UNKNOWN};
