//! One perf event: its attributes, and the system calls that open and steer it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub use perf_event_open_sys::bindings::perf_event_attr as Attributes;
use perf_event_open_sys::{bindings, ioctls, perf_event_open};

/// Whose activity an event sees.
#[derive(Clone, Copy)]
pub enum EventTarget<'a> {
    ThisThread,
    /// On one CPU, or on any. The id 0 is the calling thread's.
    Thread {
        tid: u32,
        cpu: Option<u32>,
    },
    /// Whatever runs on the CPU, or only the tasks in and below a cgroup.
    Cpu {
        id: u32,
        cgroup: Option<&'a File>,
    },
}

/// The attributes of a disabled event that keeps time as the BPF programs do.
pub fn attributes(kind: u32, config: u64) -> Attributes {
    let mut attributes = Attributes { type_: kind, config, ..Attributes::default() };
    attributes.size = size_of::<Attributes>().try_into().unwrap_or(0);
    attributes.set_disabled(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes
}

/// The attributes of a timer that interrupts at this period.
pub(crate) fn cpu_clock(period_ns: u64) -> Attributes {
    let mut clock =
        attributes(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_CPU_CLOCK.into());
    clock.__bindgen_anon_1.sample_period = period_ns;
    clock
}

/// The attributes of an event that counts nothing.
pub fn dummy() -> Attributes {
    attributes(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_DUMMY.into())
}

/// Anyone may open such an event on their own threads.
pub fn without_kernel(mut attributes: Attributes) -> Attributes {
    attributes.set_exclude_kernel(1);
    attributes
}

/// Has an event keep the scheduler's time instead, the only one that a trace's ticks lead to.
pub(crate) fn keep_scheduler_time(attributes: &mut Attributes) {
    attributes.set_use_clockid(0);
    attributes.clockid = 0;
}

/// The kernel removes the event, and lets go of its program, when the descriptor closes.
#[derive(Debug)]
pub struct Event(OwnedFd);

impl Event {
    pub fn open(
        attributes: &Attributes,
        subject: EventTarget<'_>,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let (pid, cpu, flags) = match subject {
            EventTarget::ThisThread => (0, -1, 0),
            EventTarget::Thread { tid, cpu } => {
                (tid.cast_signed(), cpu.map_or(-1, u32::cast_signed), 0)
            }
            EventTarget::Cpu { id, cgroup: None } => (-1, id.cast_signed(), 0),
            EventTarget::Cpu { id, cgroup: Some(cgroup) } => {
                (cgroup.as_raw_fd(), id.cast_signed(), bindings::PERF_FLAG_PID_CGROUP)
            }
        };
        let flags = (flags | bindings::PERF_FLAG_FD_CLOEXEC).into();
        let leader = leader.map_or(-1, Self::raw);
        let mut attributes = *attributes;
        // SAFETY: the attributes are initialized, and as large as they say.
        let fd = checked(unsafe { perf_event_open(&raw mut attributes, pid, cpu, leader, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn attach(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        self.control(ioctls::SET_BPF, program.as_raw_fd().cast_unsigned())
    }

    pub(crate) fn enable(&self) -> io::Result<()> {
        self.control(ioctls::ENABLE, 0)
    }

    pub(crate) fn disable(&self) -> io::Result<()> {
        self.control(ioctls::DISABLE, 0)
    }

    /// Sets its count to 0.
    pub fn reset(&self) -> io::Result<()> {
        self.control(ioctls::RESET, 0)
    }

    /// Enables the event for so many more samples.
    pub fn enable_for(&self, samples: u16) -> io::Result<()> {
        self.control(ioctls::REFRESH, samples.into())
    }

    /// Starts a new period, and discards what had passed of the old one.
    pub(crate) fn set_period(&self, period: u64) -> io::Result<()> {
        self.control(ioctls::PERIOD, (&raw const period).expose_provenance() as u64)
    }

    /// How often it has fired.
    pub fn count(&self) -> io::Result<u64> {
        let mut count = [0; 8];
        rustix::io::read(self, &mut count)?;
        Ok(u64::from_ne_bytes(count))
    }

    /// Sends its records to the ring of another event of the same CPU, or else the same thread.
    pub fn redirect(&self, to: &Self) -> io::Result<()> {
        self.control(ioctls::SET_OUTPUT, to.raw())
    }

    fn control<T>(&self, request: unsafe fn(i32, T) -> i32, argument: T) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and no request above writes to our memory.
        checked(unsafe { request(self.raw(), argument) }).map(drop)
    }

    fn raw(&self) -> i32 {
        self.0.as_raw_fd()
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
