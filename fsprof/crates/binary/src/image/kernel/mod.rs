//! The running kernel and its modules, at the addresses where they run. Nothing is read until it
//! is asked for.

mod kallsyms;
mod memory;
mod orc;
mod vmlinux;

use std::fs::{self, File};
use std::io::BufReader;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use fsprof_common::is_kernel;
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;
use rustc_hash::FxHashMap;

use self::kallsyms::Kallsyms;
pub use self::memory::KernelMemory;
use self::orc::Orc;
use self::vmlinux::Vmlinux;
use super::build_id::BuildId;
use super::traits::{
    CallFrames, Code, DebugInfo, Dwarf, FrameRule, Image, Linkage, Segments, Symbol, Symbols,
};
use crate::btf::{Btf, BtfTypeId};

type LazyMemory = Result<Arc<KernelMemory>, String>;

#[derive(Debug)]
pub struct KernelImage {
    build_id: OnceLock<Option<BuildId>>,
    kallsyms: OnceLock<Result<Kallsyms, String>>,
    memory: LazyLock<LazyMemory, Box<dyn FnOnce() -> LazyMemory + Send>>,
    orc: OnceLock<Option<Orc>>,
    per_cpu_offsets: OnceLock<Option<Vec<u64>>>,
    vmlinux: OnceLock<Option<Vmlinux>>,
    btf: OnceLock<Option<Arc<Btf>>>,
    module_btf: Mutex<FxHashMap<String, Option<Arc<Btf>>>>,
}

impl KernelImage {
    /// `open` is called when the kernel's code is first needed.
    pub fn new(open: impl FnOnce() -> anyhow::Result<Arc<KernelMemory>> + Send + 'static) -> Self {
        let explain = |error| format!("the kernel's code cannot be read: {error:#}");
        Self {
            build_id: OnceLock::new(),
            kallsyms: OnceLock::new(),
            memory: LazyLock::new(Box::new(move || open().map_err(explain))),
            orc: OnceLock::new(),
            per_cpu_offsets: OnceLock::new(),
            vmlinux: OnceLock::new(),
            btf: OnceLock::new(),
            module_btf: Mutex::default(),
        }
    }

    fn btf(&self, module: Option<&str>) -> Option<Arc<Btf>> {
        let kernel = self.btf.get_or_init(|| Btf::running().ok().map(Arc::new)).clone()?;
        let Some(module) = module else { return Some(kernel) };
        let mut modules = self.module_btf.lock().unwrap_or_else(PoisonError::into_inner);
        let read = || Btf::of_module(module, kernel).ok().map(Arc::new);
        modules.entry(module.to_owned()).or_insert_with(read).clone()
    }

    fn kallsyms(&self) -> Result<&Kallsyms, &str> {
        let read = || Kallsyms::parse(BufReader::new(File::open("/proc/kallsyms")?));
        let explain = |error| {
            format!(
                "kernel samples have no names or addresses (/proc/kallsyms: {error}): run with \
                 CAP_SYSLOG, and with kernel.kptr_restrict below 2"
            )
        };
        self.kallsyms.get_or_init(|| read().map_err(explain)).as_ref().map_err(String::as_str)
    }

    fn memory(&self) -> Result<&KernelMemory, &str> {
        self.memory.as_deref().map_err(String::as_str)
    }

    fn vmlinux(&self) -> Option<&Vmlinux> {
        let text_start = || self.kallsyms().ok()?.address_of("_stext");
        let find = || Vmlinux::find(&BuildId::new(self.build_id()?)?, text_start).ok();
        self.vmlinux.get_or_init(find).as_ref()
    }

    /// How far from the per-CPU variables lies the copy of them that holds `address`.
    fn per_cpu_offset(&self, address: u64) -> Option<u64> {
        let kallsyms = self.kallsyms().ok()?;
        let variables = kallsyms.between("__per_cpu_start", "__per_cpu_end")?;
        let read = || {
            let memory = self.memory().ok()?;
            let cpus: u32 = memory.value(kallsyms.address_of("nr_cpu_ids")?)?;
            memory.array(kallsyms.address_of("__per_cpu_offset")?, cpus as usize)
        };
        let offsets = self.per_cpu_offsets.get_or_init(read).as_ref()?;
        offsets.iter().copied().find(|&offset| variables.contains(&address.wrapping_sub(offset)))
    }
}

impl Image for KernelImage {
    fn path(&self) -> &Path {
        Path::new("[kernel]")
    }

    fn build_id(&self) -> Option<&[u8]> {
        let read = || {
            let notes = fs::read("/sys/kernel/notes").ok()?;
            BuildId::among(NoteIterator::<FileHeader64<_>>::new(LittleEndian, 4, &notes).ok()?)
        };
        self.build_id.get_or_init(read).as_ref().map(BuildId::bytes)
    }

    fn is_kernel(&self) -> bool {
        true
    }
}

impl Segments for KernelImage {
    /// Of the kernel proper.
    fn extent(&self) -> Range<u64> {
        self.kallsyms().ok().and_then(|it| it.between("_stext", "_end")).unwrap_or_default()
    }

    /// Modules and the copies of per-CPU variables lie outside the extent.
    fn holds(&self, address: u64) -> bool {
        self.extent().contains(&address) || self.symbol_at(address).is_some()
    }
}

impl Code for KernelImage {
    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.kallsyms().ok()?.function_at(address)
    }

    /// Gives code and constants only: the rest of the kernel's memory is none of fsprof's business.
    fn bytes_at(&self, address: u64, up_to: usize) -> Option<Vec<u8>> {
        let constants = || self.kallsyms().ok()?.constants().filter(|it| it.contains(&address));
        let within = self.function_at(address).or_else(constants)?;
        self.memory().ok()?.array(address, up_to.min(usize::try_from(within.end - address).ok()?))
    }

    fn start_of_bytes_at(&self, address: u64) -> Option<u64> {
        Some(self.function_at(address)?.start)
    }

    /// Listing the symbols takes a tenth of a second, so it comes last.
    fn why_unreadable(&self) -> Option<&str> {
        self.memory().err().or_else(|| self.kallsyms().err())
    }
}

impl CallFrames for KernelImage {
    fn frame_rule_at(&self, address: u64) -> Option<FrameRule> {
        let (kallsyms, memory) = (self.kallsyms().ok()?, self.memory().ok()?);
        kallsyms.between("_stext", "_etext").filter(|text| text.contains(&address))?;
        self.orc.get_or_init(|| Orc::find(kallsyms, memory)).as_ref()?.rule_at(address, memory)
    }
}

impl Symbols for KernelImage {
    /// Each CPU's copy of a per-CPU variable has that variable's name.
    fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let offset = self.per_cpu_offset(address).unwrap_or(0);
        let symbol = self.kallsyms().ok()?.symbol_at(address.wrapping_sub(offset))?;
        let Range { start, end } = symbol.addresses;
        Some(Symbol { addresses: start.wrapping_add(offset)..end.wrapping_add(offset), ..symbol })
    }
}

impl Linkage for KernelImage {}

impl DebugInfo for KernelImage {
    fn dwarf(&self) -> Result<&Arc<Dwarf>, &str> {
        let missing = "no debug info for the kernel beyond BTF: install its debug package for source lines and the types of globals";
        self.vmlinux().ok_or(missing)?.image.dwarf()
    }

    fn dwarf_bias(&self) -> u64 {
        self.vmlinux().map_or(0, |vmlinux| vmlinux.slide)
    }

    /// Before Linux 6.15, x86-64 links the per-CPU variables at 0 and does not move them.
    fn linked_address(&self, address: u64) -> u64 {
        let original = address.wrapping_sub(self.per_cpu_offset(address).unwrap_or(0));
        if is_kernel(original) { original.wrapping_sub(self.dwarf_bias()) } else { original }
    }

    /// BTF goes by name, so it cannot tell namesakes apart, and has nothing for a copy that the
    /// compiler gave other parameters.
    fn btf_type_at(&self, address: u64) -> Option<(Arc<Btf>, BtfTypeId)> {
        let kallsyms = self.kallsyms().ok()?;
        let address = address.wrapping_sub(self.per_cpu_offset(address).unwrap_or(0));
        let (module, name) = kallsyms.unique_name_at(address)?;
        let btf = self.btf(module)?;
        let ty = btf.declared(name)?;
        Some((btf, ty))
    }
}
