//! Perf events: opening and steering them, and reading their rings.

mod clock;
mod cpu_rings;
mod event;
mod ring;
pub mod sample;

pub(crate) use self::clock::{ClockReader, ClockReading, TimeConversion};
pub use self::clock::{now_ns, thread_cpu_time};
pub(crate) use self::cpu_rings::CpuRings;
pub use self::cpu_rings::lockable_bytes;
pub use self::event::{Attributes, Event, EventTarget, attributes, dummy, without_kernel};
pub(crate) use self::event::{cpu_clock, keep_scheduler_time};
pub(crate) use self::ring::{AuxBatch, TraceRings};
pub use self::ring::{Record, Ring};
