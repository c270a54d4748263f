//! One record of the trace.

/// A sampled load or store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SpeAccess {
    pub ip: u64,
    /// 0 if the record has none.
    pub address: u64,
    /// In cycles.
    pub latency: u64,
    /// In ticks of the CPU's counter.
    pub(crate) timestamp: Option<u64>,
    /// Only a kernel with `CONFIG_PID_IN_CONTEXTIDR` gives it, and only to a privileged user.
    pub tid: Option<u32>,
    pub(super) events: u64,
    pub(super) source: Option<u64>,
    pub(super) operation: Option<u64>,
}

impl SpeAccess {
    pub(super) fn is_store(&self) -> bool {
        self.operation.is_some_and(|operation| operation & 1 != 0)
    }

    pub(super) fn is_atomic(&self) -> bool {
        self.operation.is_some_and(|operation| operation & 0xe6 == 0x06)
    }
}
