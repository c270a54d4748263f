//! Sets of bytes within one line.

/// What one thread did to a line in one slot of time. In a 128-byte line, a bit stands for two bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    touched: u64,
    written: u64,
}

impl Footprint {
    pub(crate) fn new(offset: u16, size: u16, line_size: u16, writes: bool) -> Self {
        let shift = u16::from(line_size > 64);
        let (first, last) = (offset >> shift, (offset + size.max(1) - 1) >> shift);
        Self::of(u64::MAX << first & u64::MAX >> (63 - last), writes)
    }

    /// For what is not a line, and has no bytes to tell apart.
    pub(crate) fn whole(writes: bool) -> Self {
        Self::of(u64::MAX, writes)
    }

    fn of(touched: u64, writes: bool) -> Self {
        Self { touched, written: if writes { touched } else { 0 } }
    }

    pub(crate) fn writes(self) -> bool {
        self.written != 0
    }

    pub(crate) fn clashes_with(self, other: Self) -> bool {
        self.written & other.touched | other.written & self.touched != 0
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.touched |= other.touched;
        self.written |= other.written;
    }
}
