//! One process that has loaded a runtime: attaching to it, and naming its sightings.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use fsprof_binary::image::Image;
use fsprof_common::sighting::Entry;
use fsprof_profile::{Library, Profile, RuntimeNames};
use rustc_hash::FxHashSet;

use crate::catalog::Catalog;
use crate::memory::ProcessMemory;
use crate::runtime::{Accessed, Refusal, Runtime};
use crate::witness::Witness;
use crate::{cpython, hotspot};

/// The pause before another attempt to attach grows from the first of these to the second.
const RETRY_NS: [u64; 2] = [1_000_000, 4_000_000_000];

/// What the pipeline knows of address spaces.
pub trait Mappings {
    fn knows(&self, pid: u32) -> bool;

    /// The executables and libraries that pass [`is_runtime`].
    fn runtime_images(&self, pid: u32) -> Vec<LoadedImage>;

    /// Whether the code at `ip` was written at run time.
    fn is_generated(&self, pid: u32, ip: u64) -> bool;
}

#[derive(Clone)]
pub struct LoadedImage {
    pub image: Arc<dyn Image>,
    /// What to add to the image's addresses to get the process's.
    pub bias: u64,
}

impl LoadedImage {
    pub(crate) fn export(&self, name: &str) -> Option<u64> {
        let address = self.image.export(name)?.wrapping_add(self.bias);
        Some(address).filter(|&it| crate::memory::is_pointer(it))
    }
}

/// Whether a file of this name may hold a runtime.
pub fn is_runtime(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    [&b"libjvm.so"[..], b"python", b"libpython"].iter().any(|it| name.starts_with(it))
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    HotSpot,
    CPython,
}

pub(crate) struct Process {
    pid: u32,
    kind: Kind,
    image: LoadedImage,
    state: Result<Box<dyn Runtime>, Refusal>,
    witness: Witness,
    now_ns: u64,
    /// When attaching may be tried again, and the pause after that.
    retry_ns: (u64, u64),
}

impl Process {
    pub(crate) fn find(pid: u32, mappings: &impl Mappings, now_ns: u64) -> Option<Self> {
        let kinds = [(Kind::HotSpot, hotspot::MARK), (Kind::CPython, cpython::MARK)];
        let images = mappings.runtime_images(pid);
        let (kind, image) = kinds.into_iter().find_map(|(kind, mark)| {
            Some((kind, images.iter().find(|it| it.export(mark).is_some())?.clone()))
        })?;
        let (state, retry_ns) = (Err(Refusal::Starting), (0, RETRY_NS[0]));
        Some(Self { pid, kind, image, state, witness: Witness::default(), now_ns, retry_ns })
    }

    pub(crate) fn advance(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        self.witness.advance(now_ns);
        if let Ok(runtime) = &mut self.state {
            runtime.memory().advance();
            runtime.advance(now_ns);
        }
    }

    pub(crate) fn is_alive(&self) -> bool {
        Path::new(&format!("/proc/{}", self.pid)).exists()
    }

    pub(crate) fn attached(&self) -> Option<&dyn Runtime> {
        self.state.as_deref().ok()
    }

    /// Attaches, once a sample at `ip` shows that the runtime may be ready.
    pub(crate) fn runtime(
        &mut self,
        ip: u64,
        mappings: &impl Mappings,
    ) -> Option<&mut (dyn Runtime + 'static)> {
        let (due_ns, pause_ns) = self.retry_ns;
        if matches!(self.state, Err(Refusal::Starting))
            && self.now_ns >= due_ns
            && (self.kind == Kind::CPython || mappings.is_generated(self.pid, ip))
        {
            self.retry_ns = (self.now_ns + pause_ns, (2 * pause_ns).min(RETRY_NS[1]));
            self.state = self.attach();
            log::debug!("the runtime of process {}: {:?}", self.pid, self.state.as_ref().err());
        }
        self.state.as_deref_mut().ok()
    }

    fn attach(&self) -> Result<Box<dyn Runtime>, Refusal> {
        let memory =
            Rc::new(ProcessMemory::open(self.pid).map_err(|error| match error.kind() {
                std::io::ErrorKind::PermissionDenied => Refusal::Unreadable,
                _ => Refusal::Starting,
            })?);
        let mut runtime: Box<dyn Runtime> = match self.kind {
            Kind::HotSpot => Box::new(hotspot::HotSpot::attach(memory, &self.image)?),
            Kind::CPython => Box::new(cpython::CPython::attach(memory, &self.image)?),
        };
        runtime.advance(self.now_ns);
        Ok(runtime)
    }

    pub(crate) fn name(
        &mut self,
        entry: &mut Entry,
        is_suspected: bool,
        mappings: &impl Mappings,
        catalog: &mut Catalog,
    ) -> Option<RuntimeNames> {
        let sighting = entry.sighting;
        self.runtime(sighting.ip, mappings)?;
        let runtime = self.state.as_deref().ok()?;
        runtime.memory().earn(if sighting.role.is_sample() { entry.count } else { 0 });
        let mut names = RuntimeNames::default();
        if runtime.probes_caller_at(sighting.ip) {
            let word = Some(std::mem::take(&mut entry.sighting.caller)).filter(|&it| it != 0);
            names.caller = word.and_then(|word| runtime.interpreted_frame(word));
        }
        let has_address = sighting.role.has_address();
        let object =
            has_address.then(|| self.witness.object(runtime, entry, is_suspected)).flatten();
        let accessed = object.as_ref().map(|object| Accessed {
            object,
            offset: sighting.address - object.start,
            usage: sighting.usage,
        });
        names.object = accessed.and_then(|it| catalog.tag(&it)).unwrap_or_default();
        names.code = runtime.compiled_code(sighting.ip, accessed.filter(|_| is_suspected));
        Some(names)
    }

    /// Marks the runtime's own code, and says why names are missing if that affects a finding.
    pub(crate) fn describe(&self, profile: &mut Profile) {
        let name = match self.kind {
            Kind::HotSpot => "HotSpot",
            Kind::CPython => "CPython",
        };
        let version = match &self.state {
            Ok(runtime) => Some(runtime.version()),
            Err(Refusal::Unknown(version)) => version.clone(),
            Err(_) => None,
        };
        let library = Library { name: Some(name.into()), version };
        let path = self.image.image.path();
        let named = profile.sites.iter().filter(|it| it.from_runtime && self.kind == Kind::HotSpot);
        let generated: FxHashSet<_> = named.filter_map(|site| site.module).collect();
        for (index, module) in profile.modules.iter_mut().enumerate() {
            if Path::new(&module.path) == path || generated.contains(&index) {
                module.runtime = Some(library.clone());
            }
        }
        let known = match self.kind {
            Kind::HotSpot => hotspot::KNOWN,
            Kind::CPython => cpython::KNOWN,
        };
        let note = match self.state {
            Err(Refusal::Unknown(_)) => format!(
                "{library} is unknown to fsprof, so its objects and code go by their addresses: \
                 use {known}."
            ),
            Err(Refusal::Unreadable) => format!(
                "The memory of {library} could not be read, so its objects and code go by their \
                 addresses: run fsprof as root, or with CAP_SYS_PTRACE."
            ),
            _ => return,
        };
        let contended = profile.lines.iter().filter(|line| line.verdict.is_contended());
        let mut threads = contended.flat_map(|line| &line.accesses).map(|it| it.thread);
        if threads.any(|it| profile.threads[it].pid == self.pid) && !profile.notes.contains(&note) {
            profile.notes.push(note);
        }
    }
}
