//! Images: the code, symbols and debug info of a binary, of the kernel, or of generated code.
//!
//! Addresses here are the image's own, as its symbols give them. Opening an image is cheap and
//! keeps no descriptor; each index is built when it is first needed.

mod binary;
mod build_id;
mod bytes;
mod cure;
mod debuginfod;
mod decompress;
mod dwarf;
mod elf;
mod frames;
mod go_table;
mod kernel;
mod links;
mod mapped;
mod perf_map;
mod root;
mod search;
mod split;
mod symbol_table;
mod vdso;

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use self::binary::Binary;
pub use self::build_id::BuildId;
pub use self::bytes::SectionReader;
pub use self::debuginfod::{Debuginfod, abandon_downloads};
pub use self::dwarf::Dwarf;
use self::elf::{Elf, ThreadLocals};
pub use self::frames::{FrameRule, ReturnAddress};
use self::kernel::Kernel;
pub use self::kernel::KernelMemory;
pub use self::links::{GotEntry, ThreadLocalEntry};
pub use self::mapped::release;
use self::perf_map::PerfMap;
pub use self::root::{Root, WeakRoot};
use self::search::{FoundElf, SearchPaths};
use self::split::Skeleton;
pub use self::symbol_table::{Symbol, SymbolKind};
use crate::btf::{Btf, BtfTypeId};
use crate::instructions::Architecture;
use crate::instructions::instruction::MemoryOperand;

#[derive(Debug)]
pub struct Image(Contents);

#[derive(Debug)]
enum Contents {
    Binary(Box<Binary>),
    Kernel(Box<Kernel>),
    Generated(PerfMap),
}

impl Image {
    /// `path` is the file's name as its process sees it. The file need not have it any more.
    #[expect(clippy::needless_pass_by_value, reason = "closing the file is part of the job")]
    pub fn open(file: File, path: &Path) -> Result<Self> {
        let elf = Elf::map(&file).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self::of_elf(elf, path))
    }

    /// The binary with this build id from a debuginfod server, if one is set and has it.
    pub fn download(build_id: &[u8], path: &Path) -> Option<Self> {
        let elf = Debuginfod::from_environment()?.executable(&BuildId::new(build_id)?);
        let elf = elf.inspect_err(|error| log::debug!("{}: {error:#}", path.display())).ok()?;
        Some(Self::of_elf(elf, path))
    }

    /// The vdso of the running kernel's 64-bit processes.
    pub fn vdso() -> Result<Self> {
        Ok(Self::of_elf(Elf::parse(&vdso::read()?.into())?, Path::new("[vdso]")))
    }

    /// The running kernel and its modules. `memory` is called when their code is first needed.
    pub fn kernel(memory: impl FnOnce() -> Result<Arc<KernelMemory>> + Send + 'static) -> Self {
        Self(Contents::Kernel(Box::new(Kernel::new(memory))))
    }

    /// The code that the running process `pid` generates. It has names, and nothing else.
    pub fn perf_map(pid: u32, root: &Root) -> Self {
        Self(Contents::Generated(PerfMap::of_running(pid, root)))
    }

    /// The same for a process that only a recording knows.
    pub fn recorded_perf_map(pid: u32, root: &Root) -> Self {
        Self(Contents::Generated(PerfMap::of_recorded(pid, root)))
    }

    fn of_elf(elf: Elf, path: &Path) -> Self {
        let path = path.to_owned();
        let places =
            SearchPaths { root: Root::default(), debuginfod: Debuginfod::from_environment() };
        Self(Contents::Binary(Box::new(Binary::new(FoundElf { elf, path }, places))))
    }

    /// Looks for the image's debug files inside `root`.
    #[must_use]
    pub fn within(mut self, root: Root) -> Self {
        if let Contents::Binary(binary) = &mut self.0 {
            binary.places.root = root;
        }
        self
    }

    /// Asks these servers for its debug files, in place of those that the environment names.
    #[must_use]
    pub fn served_by(mut self, servers: &'static Debuginfod) -> Self {
        if let Contents::Binary(binary) = &mut self.0 {
            binary.places.debuginfod = Some(servers);
        }
        self
    }

    pub fn path(&self) -> &Path {
        match &self.0 {
            Contents::Binary(binary) => &binary.file.path,
            Contents::Kernel(_) => Path::new("[kernel]"),
            Contents::Generated(map) => map.path(),
        }
    }

    /// `None` if fsprof cannot decode the image's instructions.
    pub fn architecture(&self) -> Option<Architecture> {
        self.elf().map_or(Some(Architecture::HOST), |elf| elf.architecture)
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        let id = match &self.0 {
            Contents::Binary(binary) => binary.file.elf.build_id.as_ref(),
            Contents::Kernel(kernel) => kernel.build_id(),
            Contents::Generated(_) => None,
        };
        id.map(BuildId::bytes)
    }

    /// Where the byte at `file_offset` is loaded. An image without a file is always in its place.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.elf()?.address_of(file_offset)
    }

    /// Whether the page that starts at `address` is mapped from the file.
    pub fn loads_page(&self, address: u64) -> bool {
        self.elf().is_some_and(|elf| elf.loads_page(address))
    }

    /// The loaded addresses, `.bss` included.
    pub fn extent(&self) -> Range<u64> {
        match &self.0 {
            Contents::Binary(binary) => binary.file.elf.extent(),
            Contents::Kernel(kernel) => kernel.extent(),
            Contents::Generated(_) => Range::default(),
        }
    }

    /// Whether `address` is that of the image's own code or variables, as opposed to a heap's.
    pub fn holds(&self, address: u64) -> bool {
        let is_named = |kernel: &Kernel| kernel.symbol_at(address).is_some();
        self.extent().contains(&address) || self.as_kernel().is_some_and(is_named)
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        match &self.0 {
            Contents::Binary(binary) => binary.function_at(address),
            Contents::Kernel(kernel) => kernel.function_at(address),
            Contents::Generated(_) => None,
        }
    }

    pub fn is_duff_device(&self, address: u64) -> bool {
        matches!(&self.0, Contents::Binary(binary) if binary.is_duff_device(address))
    }

    /// Up to `up_to` bytes of code or constants. What a program can write is not given.
    pub fn bytes_at(&self, address: u64, up_to: usize) -> Option<Vec<u8>> {
        match &self.0 {
            Contents::Binary(binary) => binary.file.elf.constant_bytes(address, up_to),
            Contents::Kernel(kernel) => kernel.bytes_at(address, up_to),
            Contents::Generated(_) => None,
        }
    }

    /// The memory operands of the instruction at `address`.
    pub fn operands_at(&self, address: u64) -> Option<Vec<MemoryOperand>> {
        const LONGEST_INSTRUCTION: usize = 15;
        let bytes = self.bytes_at(address, LONGEST_INSTRUCTION)?;
        Some(self.architecture()?.decode(&bytes, address).first()?.operands.to_vec())
    }

    /// The lowest address from which `bytes_at` reaches the code at `address`.
    pub fn start_of_bytes_at(&self, address: u64) -> Option<u64> {
        match &self.0 {
            Contents::Binary(binary) => binary.file.elf.segment_start(address),
            Contents::Kernel(kernel) => Some(kernel.function_at(address)?.start),
            Contents::Generated(_) => None,
        }
    }

    /// Why `bytes_at` gives nothing at all, with the cure.
    pub fn code_trouble(&self) -> Option<&str> {
        self.as_kernel()?.code_trouble()
    }

    pub fn frame_at(&self, address: u64) -> Option<FrameRule> {
        match &self.0 {
            Contents::Binary(binary) => binary.frame_at(address),
            Contents::Kernel(kernel) => kernel.frame_at(address),
            Contents::Generated(_) => None,
        }
    }

    /// May have to find the debug file first, and so to wait for a server.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        match &self.0 {
            Contents::Binary(binary) => binary.symbol_at(address),
            Contents::Kernel(kernel) => kernel.symbol_at(address),
            Contents::Generated(map) => map.symbol_at(address),
        }
    }

    /// What the slot of the global offset table at `address` refers to.
    pub fn link_at(&self, address: u64) -> Option<&GotEntry> {
        self.as_binary()?.link_at(address)
    }

    /// The address of the values that thread-locals start with.
    pub fn thread_image(&self) -> Option<u64> {
        Some(self.elf()?.thread_locals?.initial_values)
    }

    /// Where the thread-locals start, from the base of a thread. For a library, where they would
    /// start if it were the executable.
    pub fn thread_block(&self) -> Option<i64> {
        let ThreadLocals { size, alignment, .. } = self.elf()?.thread_locals?;
        (self.architecture()?.convention().thread_block)(size, alignment.max(1))
    }

    /// The thread-local at `offset` in the image's block, unless another has the same name.
    pub fn thread_local_at(&self, offset: u64) -> Option<Symbol> {
        self.as_binary()?.thread_local_at(offset)
    }

    /// The image's DWARF, or a sentence with the cause of its absence and the cure.
    pub fn dwarf(&self) -> Result<&Arc<Dwarf>, &str> {
        match &self.0 {
            Contents::Binary(binary) => binary.dwarf(),
            Contents::Kernel(kernel) => kernel.dwarf(),
            Contents::Generated(_) => Err("generated code has no types or source lines"),
        }
    }

    /// What to subtract from a code address to get the one that DWARF has for it.
    pub fn dwarf_bias(&self) -> u64 {
        self.as_kernel().map_or(0, Kernel::slide)
    }

    /// The address that DWARF has for the variable at `address`, which may be one CPU's copy.
    pub fn linked_address(&self, address: u64) -> u64 {
        self.as_kernel().map_or(address, |kernel| kernel.linked_address(address))
    }

    /// The DWARF that holds the rest of a skeleton unit.
    pub fn split_dwarf(&self, skeleton: &gimli::Unit<SectionReader>) -> Result<Arc<Dwarf>, &str> {
        let Contents::Binary(binary) = &self.0 else {
            return Err("split debug info of the kernel is not read: build it without that");
        };
        binary.split_unit(&Skeleton::new(binary.dwarf()?, skeleton).ok_or("it is no skeleton")?)
    }

    pub fn is_kernel(&self) -> bool {
        self.as_kernel().is_some()
    }

    /// The type of the kernel's function or variable at `address`, and the BTF that describes it.
    pub fn declared_at(&self, address: u64) -> Option<(Arc<Btf>, BtfTypeId)> {
        self.as_kernel()?.declared_at(address)
    }

    /// What has cost names so far, other than what `dwarf` tells, each with cause and cure.
    pub fn warnings(&self) -> Vec<String> {
        let warning = match &self.0 {
            Contents::Binary(binary) => binary.warning(),
            Contents::Kernel(_) => None,
            Contents::Generated(map) => map.warning(),
        };
        warning.into_iter().collect()
    }

    fn elf(&self) -> Option<&Elf> {
        Some(&self.as_binary()?.file.elf)
    }

    fn as_binary(&self) -> Option<&Binary> {
        match &self.0 {
            Contents::Binary(binary) => Some(binary),
            _ => None,
        }
    }

    fn as_kernel(&self) -> Option<&Kernel> {
        match &self.0 {
            Contents::Kernel(kernel) => Some(kernel),
            _ => None,
        }
    }
}
