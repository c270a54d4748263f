//! The clocks that events keep, and the way to them from the CPU's counter, which stamps a trace.

use std::io;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Buf, TryGetError};
use fsprof_binary::shared_memory::SharedMemory;
use perf_event_open_sys::bindings::{self as abi, perf_event_mmap_page as Page};

use super::event::{self, Event, EventTarget};

/// The time on the clock that events keep.
pub fn now_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}

/// The CPU time of this thread.
pub fn thread_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}

/// Converts the counter to the scheduler's clock, which events keep unless they choose another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeConversion {
    shift: u32,
    multiplier: u64,
    zero_ns: u64,
    /// For a counter that wraps: a recent value, and the mask of the bits that count.
    wrap: Option<(u64, u64)>,
}

impl TimeConversion {
    /// From a recording's `TIME_CONV` record.
    pub(crate) fn parse(mut body: &[u8]) -> Result<Self, TryGetError> {
        let shift = (body.try_get_u64_le()? & 63) as u32;
        let (multiplier, zero_ns) = (body.try_get_u64_le()?, body.try_get_u64_le()?);
        let wraps = body.get(17).is_some_and(|&flag| flag != 0);
        let wrap = wraps.then(|| (body.get_u64_le(), body.get_u64_le()));
        Ok(Self { shift, multiplier, zero_ns, wrap })
    }

    #[expect(clippy::cast_possible_truncation, reason = "the clock itself wraps at 64 bits")]
    pub(crate) fn nanoseconds(self, ticks: u64) -> u64 {
        let (recent, mask) = self.wrap.unwrap_or((0, u64::MAX));
        let ticks = recent.wrapping_add(ticks.wrapping_sub(recent) & mask);
        let scaled = (u128::from(ticks) * u128::from(self.multiplier)) >> self.shift;
        self.zero_ns.wrapping_add(scaled as u64)
    }
}

/// How the counter, the scheduler's clock and [`now_ns`] stand to each other for a while.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockReading {
    pub(crate) scheduler: TimeConversion,
    /// What to add to the scheduler's time. It drifts, as only the other clock is kept true.
    pub(crate) to_monotonic_ns: i64,
}

/// Asks the running kernel, through the first page of an event that never counts.
pub(crate) struct ClockReader {
    event: Event,
    page: SharedMemory,
}

impl ClockReader {
    pub(crate) fn open() -> io::Result<Self> {
        let mut attributes =
            event::attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
        event::keep_scheduler_time(&mut attributes);
        let event = Event::open(&attributes, EventTarget::ThisThread, None)?;
        let page = SharedMemory::map(event.as_fd(), 0, rustix::param::page_size())?;
        Ok(Self { event, page })
    }

    /// `None` if the scheduler's clock does not run on the counter.
    pub(crate) fn clocks(&self) -> Option<ClockReading> {
        // Being preempted between the two clocks can only add to their distance.
        const TRIES: usize = 3;
        (0..TRIES).filter_map(|_| self.read_once()).min_by_key(|clocks| clocks.to_monotonic_ns)
    }

    fn read_once(&self) -> Option<ClockReading> {
        const HAS_ZERO: u64 = 1 << 4;
        const WRAPS: u64 = 1 << 5;
        // This has the kernel write the page anew, which nothing else does.
        self.event.reset().ok()?;
        let monotonic_ns = now_ns();
        let word = |offset| self.page.word(offset).load(Ordering::Acquire);
        let capabilities = word(offset_of!(Page, __bindgen_anon_1));
        let (scale, zero_ns) =
            (word(offset_of!(Page, pmc_width)), word(offset_of!(Page, time_zero)));
        let wrap = (word(offset_of!(Page, time_cycles)), word(offset_of!(Page, time_mask)));
        let scheduler = TimeConversion {
            shift: (scale >> 16 & 63) as u32,
            multiplier: scale >> 32,
            zero_ns,
            wrap: (capabilities & WRAPS != 0).then_some(wrap),
        };
        // `time_offset` is like `time_zero`, but counts from when the page was written.
        let written_ns = zero_ns.wrapping_sub(word(offset_of!(Page, time_offset)));
        let to_monotonic_ns = monotonic_ns.wrapping_sub(written_ns).cast_signed();
        (capabilities & HAS_ZERO != 0).then_some(ClockReading { scheduler, to_monotonic_ns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_become_nanoseconds() {
        let parse = |words: &[u64]| TimeConversion::parse(bytemuck::cast_slice(words)).unwrap();
        assert_eq!(parse(&[1, 80, 1000]).nanoseconds(10), 1400);
        assert_eq!(parse(&[0, 1, 0, 0x1f0, 0xff, 0x101]).nanoseconds(0x05), 0x205);
    }
}
