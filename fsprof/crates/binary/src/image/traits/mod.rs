//! What can be asked of an image, one trait for each job.
//!
//! A method answers "unknown" by default, so a format writes only what it has.

mod call_frames;
mod code;
mod debug_info;
mod linkage;
mod segments;
mod symbols;

use std::fmt::Debug;
use std::path::Path;

pub use self::call_frames::{CallFrames, FrameRule, ReturnAddress, StackFrame};
pub use self::code::Code;
pub use self::debug_info::{DebugInfo, Dwarf};
pub use self::linkage::Linkage;
pub use self::linkage::{GotEntry, ThreadLocalEntry};
pub use self::segments::Segments;
pub use self::symbols::{Symbol, SymbolKind, Symbols};

/// Something that is loaded into an address space, whatever its format.
pub trait Image:
    Segments + Code + CallFrames + Symbols + Linkage + DebugInfo + Debug + Send + Sync
{
    fn path(&self) -> &Path;

    fn build_id(&self) -> Option<&[u8]> {
        None
    }

    fn is_kernel(&self) -> bool {
        false
    }

    /// What has cost names so far, other than what [`DebugInfo::dwarf`] tells, with cause and cure.
    fn warning(&self) -> Option<String> {
        None
    }
}
