//! A ring for each CPU, into which any number of that CPU's events write.

use std::os::fd::{AsFd, BorrowedFd};
use std::{fs, io};

use rustix::process::{Resource, getrlimit};

use super::{Event, EventTarget, Record, Ring, dummy, without_kernel};

/// The least that a ring can be, where pages are largest.
const SMALLEST: usize = 64 << 10;

pub(crate) struct CpuRings {
    /// Each belongs to an event of fsprof's own, since the target's threads can end.
    rings: Vec<(u32, Event, Ring)>,
    pub(crate) bytes: usize,
}

/// How much memory the kernel lets a user without `CAP_IPC_LOCK` have in rings.
pub fn lockable_bytes(cpus: usize) -> usize {
    const USUAL_KIB: usize = 516;
    let setting = fs::read_to_string("/proc/sys/kernel/perf_event_mlock_kb").unwrap_or_default();
    let of_a_cpu = setting.trim().parse().unwrap_or(USUAL_KIB) << 10;
    let limit = getrlimit(Resource::Memlock).current.and_then(|it| usize::try_from(it).ok());
    limit.unwrap_or(usize::MAX).saturating_add(of_a_cpu * cpus)
}

impl CpuRings {
    /// They are smaller than `bytes` if the user may not lock so much, as beside another profiler.
    pub(crate) fn open(cpus: &[u32], bytes: usize, wake_after_bytes: u32) -> io::Result<Self> {
        let mut attributes = without_kernel(dummy());
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = wake_after_bytes;
        let own =
            |&cpu| Event::open(&attributes, EventTarget::Thread { tid: 0, cpu: Some(cpu) }, None);
        let owners = cpus.iter().map(own).collect::<io::Result<Vec<_>>>()?;
        let bytes = bytes.max(SMALLEST);
        match owners.iter().map(|it| Ring::map(it, bytes)).collect::<io::Result<Vec<_>>>() {
            Ok(rings) => {
                let all = cpus.iter().zip(owners).zip(rings);
                Ok(Self {
                    rings: all.map(|((&cpu, owner), ring)| (cpu, owner, ring)).collect(),
                    bytes,
                })
            }
            Err(error) if error.raw_os_error() != Some(libc::EPERM) => Err(error),
            Err(_) if bytes > SMALLEST => {
                drop(owners);
                Self::open(cpus, bytes / 2, wake_after_bytes)
            }
            Err(_) => Err(io::ErrorKind::QuotaExceeded.into()),
        }
    }

    pub(crate) fn connect(&self, cpu: u32, event: &Event) -> io::Result<()> {
        let ring = self.rings.binary_search_by_key(&cpu, |&(cpu, ..)| cpu);
        ring.map_or(Ok(()), |index| event.redirect(&self.rings[index].1))
    }

    /// Visits the records that have arrived, and gives their size in bytes.
    pub(crate) fn read(&mut self, mut visit: impl FnMut(Record<'_>)) -> usize {
        self.rings.iter_mut().map(|(.., ring)| ring.read(&mut visit)).sum()
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|(_, owner, _)| owner.as_fd())
    }

    pub(crate) fn most_unread_bytes(&self) -> u64 {
        self.rings.iter().map(|(.., ring)| ring.unread_bytes()).max().unwrap_or(0)
    }

    pub(crate) fn close(&mut self) {
        self.rings.clear();
    }
}
