//! Reads the `data_src` word of a hardware sample, and sorts it into `perf c2c`'s counters.
//!
//! The BPF program, recordings and Arm SPE all classify here, by the rules of perf 6.1 to 6.12.

use core::ops::BitOr;

use crate::counter::{Class, Counter};
use crate::is_kernel;
use crate::sighting::{Role, Sighting, Task, Usage};

/// The kernel's `perf_mem_data_src`: what kind of access was sampled, and who served it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DataSource(pub u64);

impl DataSource {
    pub const NONE: Self = Self(0);

    pub const LOAD: Self = Self(1 << 1);
    pub const STORE: Self = Self(1 << 2);

    pub const NO_LEVEL: Self = Self(1 << 5);
    pub const HIT: Self = Self(1 << 6);
    pub const MISS: Self = Self(1 << 7);
    pub const L1: Self = Self(1 << 8);
    pub const FILL_BUFFER: Self = Self(1 << 9);
    pub const L2: Self = Self(1 << 10);
    pub const L3: Self = Self(1 << 11);
    pub const LOCAL_RAM: Self = Self(1 << 12);
    /// One hop away, or two.
    pub const REMOTE_RAM: Self = Self(0b11 << 13);
    /// One hop away, or two.
    pub const REMOTE_CACHE: Self = Self(0b11 << 15);
    pub const IO: Self = Self(1 << 17);
    pub const UNCACHED: Self = Self(1 << 18);

    /// Another cache held the line, unmodified.
    pub const SNOOP_HIT: Self = Self(1 << 21);
    /// Another cache held the line, modified.
    pub const HITM: Self = Self(1 << 23);
    /// Another core's cache served the line, modified or not.
    pub const PEER: Self = Self(1 << 39);

    pub const LOCKED: Self = Self(1 << 25);
    pub const REMOTE: Self = Self(1 << 37);
    pub const BLOCKED_BY_DATA: Self = Self(1 << 41);
    pub const BLOCKED_BY_ADDRESS: Self = Self(1 << 42);
    pub const HOPS: Self = Self(0b111 << 43);

    /// Whether any of `flags` is set.
    #[must_use]
    pub const fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    /// Whether the sampled operation was a load or a store. IBS samples all others too.
    #[must_use]
    pub fn is_access(self) -> bool {
        self.has(Self::LOAD | Self::STORE)
    }

    /// The sample as the tally counts it. `address` is 0 if the hardware gave none.
    #[must_use]
    #[inline]
    pub fn sighting(self, task: Task, ip: u64, address: u64) -> Sighting {
        let (role, address) = match (self.is_access(), address) {
            (false, _) => (Role::NoOperand, 0),
            (true, 0) => (Role::NoAddress, 0),
            (true, _) => (Role::Blamed, address),
        };
        // perf looks for the data among the mappings of the code's own half.
        let crosses = role == Role::Blamed && is_kernel(ip) != is_kernel(address);
        let (class, usage) =
            (self.classify(address).with_if(Counter::Unmapped, crosses), self.usage());
        Sighting { address, ip, task, class, role, usage, ..Sighting::default() }
    }

    /// The sample of an event that counts only stores. Older kernels label an E-core's as loads.
    #[must_use]
    pub const fn of_store_event(self) -> Self {
        if self.has(Self::LOAD) { Self(self.0 & !Self::LOAD.0 | Self::STORE.0) } else { self }
    }

    /// The part of a sample's weight that is a cost. A store waits only if L1 lacks its line, and
    /// its wait is timed only by the CPUs that also tell where the line came from.
    #[must_use]
    pub fn latency(self, weight: u64) -> u64 {
        let caches = Self::FILL_BUFFER | Self::L2 | Self::L3 | Self::REMOTE_CACHE | Self::HITM;
        let is_from_afar = self.has(caches | Self::LOCAL_RAM | Self::REMOTE_RAM | Self::REMOTE);
        let has_waited = self.has(Self::STORE) && (is_from_afar || self.is_untold_miss());
        if self.has(Self::LOAD) || has_waited { weight } else { 0 }
    }

    /// Whether it waited behind another miss, or for a source that has no name.
    fn is_untold_miss(self) -> bool {
        self.has(Self::FILL_BUFFER | Self::MISS) && !self.has(Self::L1 | Self::HITM)
    }

    fn usage(self) -> Usage {
        match (self.has(Self::LOAD), self.has(Self::STORE)) {
            _ if self.has(Self::LOCKED) => Usage::Atomic,
            (true, true) => Usage::Update,
            (false, true) => Usage::Write,
            (_, false) => Usage::Read,
        }
    }

    /// Every counter but [`Counter::Unmapped`], which takes knowledge of the mappings.
    fn classify(self, address: u64) -> Class {
        let class = Class::NONE
            .with_if(Counter::Locked, self.has(Self::LOCKED))
            .with_if(Counter::BlockedByData, self.has(Self::BLOCKED_BY_DATA))
            .with_if(Counter::BlockedByAddress, self.has(Self::BLOCKED_BY_ADDRESS));
        match (self.has(Self::LOAD), self.has(Self::STORE), address) {
            (true, _, 0) => class.with(Counter::Load).with(Counter::LoadNoAddress),
            (true, _, _) => self.classify_load(class.with(Counter::Load)),
            (_, true, 0) => class.with(Counter::Store).with(Counter::StoreNoAddress),
            (_, true, _) => self.classify_store(class.with(Counter::Store)),
            _ => class.with(Counter::Unparsed),
        }
    }

    fn classify_load(self, mut class: Class) -> Class {
        if self.has(Self::HIT) {
            class = self.classify_hit(class);
        }
        if self.has(Self::REMOTE_CACHE) || self.is_remote() {
            if self.has(Self::SNOOP_HIT) {
                class = class.with(Counter::RemoteHit);
            } else if self.has(Self::HITM) {
                class = class.with(Counter::RemoteHitm);
            } else if self.has(Self::PEER) {
                class = class.with(Counter::RemoteHit).with(Counter::RemotePeer);
            }
        }
        class
            .with_if(Counter::LoadMiss, self.has(Self::MISS))
            .with_if(Counter::OtherHitm, self.has(Self::HITM) && !class.is_transfer())
    }

    fn classify_hit(self, class: Class) -> Class {
        let remote_ram = self.has(Self::REMOTE_RAM) || self.is_remote();
        let ram = remote_ram || self.has(Self::LOCAL_RAM);
        class
            .with_if(Counter::LoadUncached, self.has(Self::UNCACHED))
            .with_if(Counter::LoadIo, self.has(Self::IO))
            .with_if(Counter::LoadFillBuffer, self.has(Self::FILL_BUFFER))
            .with_if(Counter::LoadL1, self.has(Self::L1))
            .with_if(Counter::LoadL2, self.has(Self::L2))
            .with_if(Counter::LoadLastLevel, self.has(Self::L3) && !self.has(Self::HITM))
            .with_if(Counter::LocalHitm, self.has(Self::L3) && self.has(Self::HITM))
            .with_if(Counter::LocalPeer, self.has(Self::L2 | Self::L3) && self.has(Self::PEER))
            .with_if(Counter::LocalDram, self.has(Self::LOCAL_RAM))
            .with_if(Counter::RemoteDram, remote_ram)
            .with_if(Counter::LoadShared, ram && self.has(Self::SNOOP_HIT))
            .with_if(Counter::LoadExclusive, ram && !self.has(Self::SNOOP_HIT))
    }

    fn classify_store(self, class: Class) -> Class {
        class
            .with_if(Counter::StoreUncached, self.has(Self::HIT) && self.has(Self::UNCACHED))
            .with_if(Counter::StoreL1Hit, self.has(Self::HIT) && self.has(Self::L1))
            .with_if(Counter::StoreL1Miss, self.has(Self::MISS) && self.has(Self::L1))
            .with_if(Counter::StoreNoLevel, self.has(Self::NO_LEVEL))
            .with_if(Counter::StoreHitm, self.has(Self::HITM))
            .with_if(Counter::StoreOtherMiss, self.is_untold_miss())
    }

    /// With a hop count, the remote bit can also mean another core of the same node.
    fn is_remote(self) -> bool {
        self.has(Self::REMOTE) && !self.has(Self::HOPS)
    }
}

impl BitOr for DataSource {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Whether IBS tells when a load took a modified line. Zen 3 calls that a plain cache hit.
#[must_use]
pub const fn ibs_reports_hitm(family: u32, model: u32) -> bool {
    !matches!((family, model), (0x19, 0x00..=0x0f | 0x20..=0x5f))
}

#[cfg(test)]
mod tests {
    use super::{DataSource as D, *};

    fn counted(source: DataSource, address: u64) -> String {
        source.classify(address).counters().map(Counter::name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn words_that_real_cpus_report() {
        for (word, expected) in [
            (0x508_0021, "noparse"),
            (0x1e_0508_0021, "noparse"),
            (0x106_6880_0842, "loads lcl_hitm"),
            (0x136_6880_0042, "loads ld_excl rmt_hitm rmt_dram"),
        ] {
            assert_eq!(counted(DataSource(word), 64), expected, "{word:#x}");
        }
    }

    #[test]
    fn rules_that_overlap_or_exclude_each_other() {
        let hit = D::LOAD | D::HIT;
        for (source, expected) in [
            (hit | D::L3 | D::REMOTE_CACHE | D::HITM, "loads lcl_hitm rmt_hitm"),
            (hit | D::L2 | D::PEER, "loads ld_l2hit lcl_peer"),
            (hit | D::L2 | D::HITM, "loads ld_l2hit ld_other_hitm"),
            (hit | D::LOCAL_RAM | D::SNOOP_HIT, "loads ld_shared lcl_dram"),
            (D::LOAD | D::L3 | D::MISS | D::HITM, "loads ld_miss ld_other_hitm"),
            (D::LOAD | D::REMOTE | D::PEER, "loads rmt_peer rmt_hit"),
            (D::LOAD | D::REMOTE | D::SNOOP_HIT | D::HITM, "loads rmt_hit ld_other_hitm"),
            (D::LOAD | D::REMOTE | D::HOPS | D::HITM, "loads ld_other_hitm"),
            (D::STORE | D::HIT | D::L3 | D::HITM, "stores st_hitm"),
            (D::STORE | D::HIT | D::L3 | D::SNOOP_HIT, "stores"),
            (D::STORE | D::HIT | D::FILL_BUFFER, "stores st_other_miss"),
            (D::STORE | D::MISS, "stores st_other_miss"),
            (D::STORE | D::MISS | D::L1 | D::LOCKED, "stores locks st_l1miss"),
        ] {
            assert_eq!(counted(source, 64), expected, "{source:x?}");
        }
    }

    #[test]
    fn a_hitm_is_a_transfer_whatever_else_the_word_says() {
        for operation in [D::LOAD, D::STORE] {
            for rest in (0..1 << 14).flat_map(|levels| [levels << 5, levels << 5 | D::REMOTE.0]) {
                let source = operation | DataSource(rest);
                assert!((source | D::HITM).classify(64).is_transfer(), "{source:x?}");
                assert!(!source.classify(64).is_transfer(), "{source:x?}");
            }
        }
    }

    #[test]
    fn a_store_has_a_latency_only_if_it_waited_for_its_line() {
        for (level, expected) in [
            (D::HIT | D::L1, 0),
            (D::MISS | D::L1, 0),
            (D::NO_LEVEL, 0),
            (D::HIT | D::L2, 9),
            (D::HIT | D::L3 | D::HITM, 9),
            (D::MISS, 9),
        ] {
            assert_eq!((D::STORE | level).latency(9), expected, "{level:x?}");
            assert_eq!((D::LOAD | level).latency(9), 9);
        }
    }

    #[test]
    fn an_access_without_an_address_counts_no_level() {
        assert_eq!(counted(D::LOAD | D::HIT | D::L1 | D::LOCKED, 0), "loads locks ld_noadrs");
        assert_eq!(counted(D::STORE | D::HIT | D::L1, 0), "stores st_noadrs");
    }

    #[test]
    fn only_an_access_with_an_address_is_blamed() {
        let seen = |source: DataSource, address| {
            let sighting = source.sighting(Task::default(), 1, address);
            (sighting.role, sighting.address, sighting.usage)
        };
        assert_eq!(seen(D::LOAD | D::LOCKED, 64), (Role::Blamed, 64, Usage::Atomic));
        assert_eq!(seen(D::STORE, 0), (Role::NoAddress, 0, Usage::Write));
        assert_eq!(seen(D::NONE, 64), (Role::NoOperand, 0, Usage::Read));
    }
}
