//! What the dynamic linker sets up for an image: its global offset table and its thread-locals.

pub trait Linkage {
    /// What the slot of the global offset table at `address` refers to.
    fn got_entry_at(&self, _address: u64) -> Option<&GotEntry> {
        None
    }

    /// The address of the values that thread-locals start with.
    fn tls_template(&self) -> Option<u64> {
        None
    }

    /// Where the thread-locals start, from the base of a thread. For a library, where they would
    /// start if it were the executable.
    fn tls_offset(&self) -> Option<i64> {
        None
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GotEntry {
    /// Empty if the slot refers to no symbol.
    pub name: String,
    /// Its address, if the image defines it.
    pub target: Option<u64>,
    /// How it leads to one of the image's own thread-locals, and that one's offset in their block.
    pub thread_local: Option<(ThreadLocalEntry, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadLocalEntry {
    /// The slot holds the distance from a thread's base.
    Distance,
    /// A call that is given the slot's address returns that distance.
    Descriptor,
    /// A call that is given the slot's address returns the variable's.
    Index,
}
