//! The counters that `perf c2c` keeps, three that it lacks, and the set that one sample adds to.

use bytemuck::{Pod, Zeroable};

macro_rules! counters {
    ($($variant:ident $name:literal,)*) => {
        /// A kind of sample that is counted.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Counter { $($variant,)* }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The counter's key in JSON.
            #[must_use]
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

counters! {
    Load "loads",
    Store "stores",
    Locked "locks",
    BlockedByData "blk_data",
    BlockedByAddress "blk_addr",
    LoadNoAddress "ld_noadrs",
    LoadUncached "ld_uncache",
    LoadIo "ld_io",
    LoadFillBuffer "ld_fbhit",
    LoadL1 "ld_l1hit",
    LoadL2 "ld_l2hit",
    LoadLastLevel "ld_llchit",
    LoadShared "ld_shared",
    LoadExclusive "ld_excl",
    LoadMiss "ld_miss",
    LocalHitm "lcl_hitm",
    RemoteHitm "rmt_hitm",
    LocalPeer "lcl_peer",
    RemotePeer "rmt_peer",
    RemoteHit "rmt_hit",
    LocalDram "lcl_dram",
    RemoteDram "rmt_dram",
    StoreNoAddress "st_noadrs",
    StoreUncached "st_uncache",
    StoreL1Hit "st_l1hit",
    StoreL1Miss "st_l1miss",
    StoreNoLevel "st_na",
    Unparsed "noparse",
    Unmapped "nomap",
    // A load with HITM that is in none of perf's columns of transfers.
    OtherHitm "ld_other_hitm",
    // A store that took the line from another core.
    StoreHitm "st_hitm",
    // A store that missed L1, is no `st_l1miss`, and does not tell who had the line.
    StoreOtherMiss "st_other_miss",
}

impl Counter {
    /// The stores that missed, and may have taken their line from another core unseen.
    pub const STORE_MISSES: [Self; 2] = [Self::StoreL1Miss, Self::StoreOtherMiss];
}

const _: () = assert!(Counter::ALL.len() <= u32::BITS as usize);

/// The counters that one sample adds to.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Class(u32);

impl Class {
    pub const NONE: Self = Self(0);

    #[must_use]
    pub const fn with(self, counter: Counter) -> Self {
        Self(self.0 | 1 << counter as u32)
    }

    #[must_use]
    pub const fn with_if(self, counter: Counter, applies: bool) -> Self {
        if applies { self.with(counter) } else { self }
    }

    #[must_use]
    pub const fn has(self, counter: Counter) -> bool {
        self.0 >> counter as u32 & 1 != 0
    }

    /// Whether the hardware saw the access take its line from another core.
    #[must_use]
    pub fn is_transfer(self) -> bool {
        use Counter::{LocalHitm, LocalPeer, OtherHitm, RemoteHitm, RemotePeer, StoreHitm};
        self.has_any([LocalHitm, RemoteHitm, LocalPeer, RemotePeer, OtherHitm, StoreHitm])
    }

    fn has_any<const N: usize>(self, counters: [Counter; N]) -> bool {
        self.0 & counters.into_iter().fold(Self::NONE, Self::with).0 != 0
    }

    pub fn counters(self) -> impl Iterator<Item = Counter> {
        Counter::ALL.iter().copied().filter(move |&counter| self.has(counter))
    }
}
