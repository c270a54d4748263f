//! An image's DWARF and BTF, and how their addresses relate to the image's.

use std::sync::Arc;

use crate::btf::{Btf, BtfTypeId};
use crate::image::bytes::SectionReader;

pub type Dwarf = gimli::Dwarf<SectionReader>;

/// It may have to find the debug file first, and so to wait for a server.
pub trait DebugInfo {
    /// The image's DWARF, or a sentence with the cause of its absence and the cure.
    fn dwarf(&self) -> Result<&Arc<Dwarf>, &str>;

    /// The DWARF that holds the rest of a skeleton unit.
    fn split_dwarf(&self, _skeleton: &gimli::Unit<SectionReader>) -> Option<Arc<Dwarf>> {
        None
    }

    /// What to subtract from a code address to get the one that DWARF has for it.
    fn dwarf_bias(&self) -> u64 {
        0
    }

    /// The address that DWARF has for the variable at `address`, which may be one CPU's copy.
    fn linked_address(&self, address: u64) -> u64 {
        address
    }

    /// The type of the function or variable at `address`, and the BTF that describes it.
    fn btf_type_at(&self, _address: u64) -> Option<(Arc<Btf>, BtfTypeId)> {
        None
    }
}
