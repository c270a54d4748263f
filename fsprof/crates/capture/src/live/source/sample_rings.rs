//! The rings of a source whose samples do not go through BPF.

use std::io;
use std::time::Duration;

use fsprof_profile::DropReason;

use super::sampler::TraceEvent;
use crate::live::bpf::ring_bytes;
use crate::perf::sample::{self, Sample};
use crate::perf::{self, CpuRings, Event};

const LARGEST: usize = 4 << 20;
/// Memory that recipes read is trusted only after a few drains.
const LONGEST_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct SampleRings {
    rings: CpuRings,
    bytes_a_second: usize,
}

impl SampleRings {
    /// With room for a second, within half of what may be locked.
    pub(crate) fn open(
        cpus: &[u32],
        events: &[(u32, Event)],
        bytes_a_second: usize,
    ) -> io::Result<Self> {
        let most = (perf::lockable_bytes(cpus.len()) / cpus.len().max(1) / 2).clamp(1, LARGEST);
        let bytes =
            ring_bytes(bytes_a_second.next_power_of_two().min(1 << most.ilog2()), cpus.len());
        let rings = CpuRings::open(cpus, bytes, u32::MAX)?;
        events.iter().try_for_each(|(cpu, event)| rings.connect(*cpu, event))?;
        Ok(Self { rings, bytes_a_second })
    }

    pub(crate) fn read(
        &mut self,
        visit: &mut dyn FnMut(TraceEvent),
        mut convert: impl FnMut(Sample<'_>) -> Option<TraceEvent>,
    ) -> usize {
        self.rings.read(|record| {
            let loss = sample::loss(&record, DropReason::RingFull);
            let loss = loss.map(|(reason, count)| TraceEvent::Lost(reason, count));
            if let Some(event) = loss.or_else(|| convert(Sample::parse(&record)?)) {
                visit(event);
            }
        })
    }

    /// Drains find the rings a quarter full at most.
    pub(crate) fn max_read_interval(&self) -> Duration {
        let micros = self.rings.bytes * 1_000_000 / self.bytes_a_second.max(1) / 4;
        Duration::from_micros(micros as u64).min(LONGEST_INTERVAL)
    }
}
