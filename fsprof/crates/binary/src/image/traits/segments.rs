//! Which addresses an image takes, and where the bytes of its file are loaded.

use std::ops::Range;

pub trait Segments {
    /// The loaded addresses, `.bss` included.
    fn extent(&self) -> Range<u64> {
        Range::default()
    }

    /// Whether `address` is that of the image's own code or variables, as opposed to a heap's.
    fn holds(&self, address: u64) -> bool {
        self.extent().contains(&address)
    }

    /// Where the byte at `file_offset` is loaded. An image without a file is always in its place.
    fn address_of(&self, _file_offset: u64) -> Option<u64> {
        None
    }

    /// Whether the page that starts at `address` is mapped from the file.
    fn loads_page(&self, _address: u64) -> bool {
        false
    }
}
