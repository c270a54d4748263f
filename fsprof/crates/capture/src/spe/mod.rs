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

pub use self::access::SpeAccess;
pub use self::core_family::CoreFamily;
pub use self::decoder::SpeDecoder;
pub use self::pauses::TracePauses;
pub use self::switches::{ContextSwitches, UNKNOWN};
