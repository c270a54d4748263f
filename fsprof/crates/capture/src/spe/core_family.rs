//! What an SPE data source means, which each family of cores defines for itself.

use fsprof_common::data_src::DataSource as D;

use super::access::SpeAccess;
use fsprof_common::sighting::{Sighting, Task, Usage};

/// N1, V1, N2, V2 and V3.
const NEOVERSE: [u64; 5] = [0xd0c, 0xd40, 0xd49, 0xd4f, 0xd84];
const CORTEX: [u64; 10] = [0xd44, 0xd4b, 0xd4c, 0xd4d, 0xd4e, 0xd81, 0xd82, 0xd85, 0xd87, 0xd89];

const L1_ACCESS: u64 = 1 << 2;
const L1_REFILL: u64 = 1 << 3;
const LAST_LEVEL_ACCESS: u64 = 1 << 8;
const LAST_LEVEL_MISS: u64 = 1 << 9;
const REMOTE_ACCESS: u64 = 1 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CoreFamily {
    /// Neoverse and Cortex.
    Arm,
    AmpereOne,
    HiSiliconHip12,
    /// Only the events that the architecture defines can be read, and they show no transfers.
    #[default]
    Unknown,
}

impl SpeAccess {
    /// The access as the tally counts it, and its latency.
    pub(crate) fn sighting(&self, core: CoreFamily, task: Task) -> (Sighting, u64) {
        let source = core.data_source(self);
        let mut sighting = source.sighting(task, self.ip, self.address);
        if self.is_atomic() {
            sighting.usage = Usage::Atomic;
        }
        // A store counts as complete before it has its line.
        (sighting, if self.is_store() { 0 } else { self.latency })
    }
}

impl CoreFamily {
    pub(crate) fn of_midr(midr: u64) -> Self {
        let (implementer, part) = (midr >> 24 & 0xff, midr >> 4 & 0xfff);
        match (implementer, part) {
            (0x41, _) if NEOVERSE.contains(&part) || CORTEX.contains(&part) => Self::Arm,
            (0xc0, 0xac4) => Self::AmpereOne,
            (0x48, 0xd06) => Self::HiSiliconHip12,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn reports_peer(self) -> bool {
        self != Self::Unknown
    }

    pub(crate) fn reports_hitm(self) -> bool {
        self == Self::HiSiliconHip12
    }

    /// What a reader must know of a run on CPUs with these `cores`.
    pub(crate) fn note(cores: impl IntoIterator<Item = Self>) -> Option<String> {
        let unknown = cores.into_iter().filter(|&core| core == Self::Unknown).count();
        (unknown > 0).then(|| {
            format!(
                "{unknown} of the CPUs are of a kind whose SPE data sources are unknown, and show \
                 no transfers."
            )
        })
    }

    pub(super) fn data_source(self, access: &SpeAccess) -> D {
        let operation = if access.is_store() { D::STORE } else { D::LOAD };
        let level = match (self, access.source) {
            (Self::Unknown, _) => from_events(access.events),
            _ if access.is_store() => D::NO_LEVEL,
            (_, None) => from_events(access.events),
            (Self::Arm, Some(source)) => arm(source),
            (Self::AmpereOne, Some(source)) => ampere_one(source),
            (Self::HiSiliconHip12, Some(source)) => hisilicon(source),
        };
        operation | level
    }
}

fn arm(source: u64) -> D {
    match source {
        0x0 => D::HIT | D::L1,
        0x8 => D::HIT | D::L2,
        0x9 => D::HIT | D::L2 | D::PEER,
        0xa | 0xc => D::HIT | D::L3 | D::PEER,
        0xb => D::HIT | D::L3 | D::SNOOP_HIT,
        0xd => D::REMOTE | D::PEER,
        0xe => D::HIT | D::LOCAL_RAM,
        _ => D::NONE,
    }
}

fn ampere_one(source: u64) -> D {
    match source {
        0x0 => D::HIT | D::L2 | D::PEER,
        0x3 => D::HIT | D::L3 | D::SNOOP_HIT,
        0x5 => D::REMOTE | D::PEER,
        0x7 => D::HIT | D::LOCAL_RAM,
        0x8 => D::HIT | D::L1,
        0x9 => D::HIT | D::L2,
        _ => D::NONE,
    }
}

fn hisilicon(source: u64) -> D {
    match source {
        0 => D::HIT | D::L2 | D::PEER,
        2 => D::HIT | D::L3 | D::SNOOP_HIT,
        3 => D::HIT | D::L3 | D::HITM,
        4 => D::HIT | D::REMOTE_CACHE | D::PEER,
        6 => D::REMOTE | D::REMOTE_CACHE | D::PEER,
        8 => D::HIT | D::LOCAL_RAM,
        9 => D::HIT | D::REMOTE | D::REMOTE_RAM,
        13 => D::HIT | D::IO,
        16 => D::HIT | D::L2,
        18 => D::HIT | D::L1,
        1 | 5 | 7 | 17 => hisilicon(source - 1) | D::HITM,
        _ => D::NONE,
    }
}

fn from_events(events: u64) -> D {
    let level = if events & LAST_LEVEL_MISS != 0 {
        D::L3 | D::MISS
    } else if events & LAST_LEVEL_ACCESS != 0 {
        D::L3 | D::HIT
    } else if events & L1_REFILL != 0 {
        D::L1 | D::MISS
    } else if events & L1_ACCESS != 0 {
        D::L1 | D::HIT
    } else {
        D::NONE
    };
    if events & REMOTE_ACCESS == 0 { level } else { level | D::REMOTE }
}

#[cfg(test)]
mod tests {
    use fsprof_common::counter::Counter;
    use fsprof_common::sighting::{Task, Usage};

    use super::*;
    use crate::spe::decoder::SpeDecoder;

    const NEOVERSE_V2: u64 = 0x410f_d4f0;
    const AMPERE_ONE: u64 = 0xc00f_ac40;
    const HIP12: u64 = 0x480f_d060;

    fn counted(midr: u64, packets: &[u8]) -> (String, Usage) {
        let stream = [&[0xb2, 64, 0, 0, 0, 0, 0, 0, 0], packets, &[0x01]].concat();
        let mut found = None;
        SpeDecoder::default().feed(&stream, |access| found = Some(access));
        let (sighting, _) = found.unwrap().sighting(CoreFamily::of_midr(midr), Task::default());
        let names: Vec<_> = sighting.class.counters().map(Counter::name).collect();
        (names.join(" "), sighting.usage)
    }

    #[test]
    fn one_code_means_something_else_on_each_core() {
        for (midr, source, expected) in [
            (NEOVERSE_V2, 0, "loads ld_l1hit"),
            (AMPERE_ONE, 0, "loads ld_l2hit lcl_peer"),
            (NEOVERSE_V2, 9, "loads ld_l2hit lcl_peer"),
            (AMPERE_ONE, 9, "loads ld_l2hit"),
            (HIP12, 9, "loads ld_excl rmt_dram"),
            (HIP12, 5, "loads rmt_hitm"),
            (0x610f_0000, 9, "loads"),
        ] {
            assert_eq!(counted(midr, &[0x49, 0, 0x43, source]).0, expected, "{midr:#x} {source}");
        }
    }

    #[test]
    fn a_missing_source_is_not_source_zero() {
        assert_eq!(counted(AMPERE_ONE, &[0x49, 0, 0x42, 0x0c]).0, "loads ld_miss");
    }

    #[test]
    fn an_atomic_load_writes() {
        assert_eq!(counted(NEOVERSE_V2, &[0x49, 0x16]), ("loads".into(), Usage::Atomic));
        assert_eq!(counted(NEOVERSE_V2, &[0x49, 0x12]), ("loads".into(), Usage::Read));
    }
}
