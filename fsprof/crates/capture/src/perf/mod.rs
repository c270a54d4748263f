//! Perf events: opening and steering them, and reading their rings.

mod clock;
mod event;
mod ring;

pub use self::clock::{ClockReader, ClockReading, TimeConversion, now_ns, thread_cpu_time};
pub use self::event::{Attributes, Event, EventTarget, attributes, cpu_clock, keep_scheduler_time};
pub use self::ring::{AuxBatch, Record, Ring, TraceRings};
