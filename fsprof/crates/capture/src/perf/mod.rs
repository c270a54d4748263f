//! Perf events: opening and steering them, and reading their rings.

mod clock;
mod event;
mod ring;

pub(crate) use self::clock::{ClockReader, ClockReading, TimeConversion};
pub use self::clock::{now_ns, thread_cpu_time};
pub use self::event::{Attributes, Event, EventTarget, attributes};
pub(crate) use self::event::{cpu_clock, keep_scheduler_time};
pub(crate) use self::ring::{AuxBatch, Record, Ring, TraceRings};
