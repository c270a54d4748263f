//! The code cache: which compiled method holds an address, and the source of its instructions.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use fsprof_profile::{Frame, Frames};
use rustc_hash::FxHashMap;

use super::HotSpot;
use super::inlining::CallGraph;
use super::methods::Method;
use super::stream::Stream;
use super::vm::{StructCopy, Vm};
use crate::cache::Cache;
use crate::runtime::Accessed;

const MOST_HEAPS: u32 = 8;
const MOST_CODELETS: usize = 1024;
const DEEPEST_INLINING: usize = 64;
/// A map of segments says how far back the block starts, in hops of less than this.
const FREE_SEGMENT: u8 = 0xff;
const SEGMENTS_AT_ONCE: u64 = 4096;

pub(super) struct CodeCache {
    pub(super) addresses: Range<u64>,
    pub(super) interpreter: Range<u64>,
    /// The part of the interpreter that runs bytecodes, and so has a whole frame.
    pub(super) bytecodes: Range<u64>,
    heaps: Vec<CodeHeap>,
    /// By the address of a segment, the start of its blob. Blobs come and go, so for one drain.
    starts: RefCell<(u64, FxHashMap<u64, u64>)>,
    blobs: Cache<Rc<Blob>>,
}

struct CodeHeap {
    addresses: Range<u64>,
    segment_map: u64,
    segment_shift: u32,
}

/// A compiled method, or a stub of the JVM's own.
pub(super) struct Blob {
    /// Differs between any two compiled methods.
    pub(super) compilation: u64,
    code: u64,
    /// From here on, its frame has `frame_size`.
    pub(super) frame_complete: u64,
    pub(super) frame_size: u64,
    pub(super) method: Option<Rc<Method>>,
    alone: Frames,
    places: Option<ScopePlaces>,
    scopes: OnceCell<Scopes>,
    graph: OnceCell<CallGraph>,
    /// By instruction, and whether the owner of the accessed object was known.
    accesses: RefCell<FxHashMap<u64, (bool, Frames)>>,
}

/// Where a compiled method keeps its debug info.
struct ScopePlaces {
    points: Range<u64>,
    data: Range<u64>,
    methods: u64,
}

/// The methods that are inlined at each call and safepoint.
struct Scopes {
    /// Each starts with an offset in the code, and one in `data`.
    points: Vec<[u32; 4]>,
    data: Vec<u8>,
    methods: Vec<u64>,
}

impl CodeCache {
    pub(super) fn read(vm: &Vm) -> Option<Self> {
        let list = vm.pointer(0, "CodeCache::_heaps")?;
        let count = vm.get::<u32>(list, "GrowableArrayBase::_len")?.min(MOST_HEAPS);
        let heap = |heap: u64| {
            let end = |space, end| vm.pointer(heap.checked_add(vm.number(space)?)?, end);
            let [low, high] = ["VirtualSpace::_low_boundary", "VirtualSpace::_high_boundary"];
            Some(CodeHeap {
                addresses: end("CodeHeap::_memory", low)?..end("CodeHeap::_memory", high)?,
                segment_map: end("CodeHeap::_segmap", low)?,
                segment_shift: vm
                    .get(heap, "CodeHeap::_log2_segment_size")
                    .filter(|&it| it < 16)?,
            })
        };
        let heaps =
            vm.memory.array(vm.pointer(list, "GrowableArray<int>::_data")?, count.into())?;
        let (interpreter, bytecodes) = interpreter(vm)?;
        Some(Self {
            addresses: vm.pointer(0, "CodeCache::_low_bound")?
                ..vm.pointer(0, "CodeCache::_high_bound")?,
            interpreter,
            bytecodes,
            heaps: heaps.into_iter().map(heap).collect::<Option<_>>()?,
            starts: RefCell::default(),
            blobs: Cache::default(),
        })
    }

    fn blob_start(&self, vm: &Vm, ip: u64) -> Option<u64> {
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&ip))?;
        let segment = ip >> heap.segment_shift << heap.segment_shift;
        let (epoch, starts) = &mut *self.starts.borrow_mut();
        if let Some(&start) = starts.get(&segment).filter(|_| *epoch == vm.memory.epoch()) {
            return Some(start);
        }
        let Some(block) = heap.block_start(vm, ip) else {
            // The process has ended, or the code was freed just now.
            return starts.get(&segment).copied();
        };
        if std::mem::replace(epoch, vm.memory.epoch()) != *epoch {
            starts.clear();
        }
        Some(*starts.entry(segment).or_insert(block + vm.number("HeapBlock")?))
    }
}

impl CodeHeap {
    fn block_start(&self, vm: &Vm, ip: u64) -> Option<u64> {
        let last = (ip - self.addresses.start) >> self.segment_shift;
        let first = last.saturating_sub(SEGMENTS_AT_ONCE - 1);
        let hops: Vec<u8> = vm.memory.array(self.segment_map + first, last - first + 1)?;
        let mut at = hops.len() - 1;
        while hops[at] != 0 {
            at = at.checked_sub(hops[at].into()).filter(|_| hops[at] != FREE_SEGMENT)?;
        }
        Some(self.addresses.start + ((first + at as u64) << self.segment_shift))
    }
}

/// All its code, and that of its bytecodes, which lie in a row.
fn interpreter(vm: &Vm) -> Option<(Range<u64>, Range<u64>)> {
    let queue = vm.copy(vm.pointer(0, "AbstractInterpreter::_code")?, "StubQueue")?;
    let start = queue.pointer("StubQueue::_stub_buffer")?;
    let end = start + queue.int("StubQueue::_queue_end")?;
    let (mut at, mut bytecodes) = (start, None::<Range<u64>>);
    for _ in (0..queue.int("StubQueue::_number_of_stubs")?).take(MOST_CODELETS) {
        let codelet = vm.copy(at, "InterpreterCodelet")?;
        let next = at + codelet.int("InterpreterCodelet::_size")?;
        if codelet.get::<i32>("InterpreterCodelet::_bytecode")? >= 0 {
            bytecodes.get_or_insert(at..at).end = next;
        }
        at = next;
    }
    Some((start..end, bytecodes?))
}

impl HotSpot {
    pub(super) fn blob(&self, ip: u64) -> Option<Rc<Blob>> {
        // The interpreter is too long for a search in the map of segments.
        let ip = if self.code.interpreter.contains(&ip) { self.code.interpreter.start } else { ip };
        let start = self.code.blob_start(&self.vm, ip)?;
        let stamp = || {
            let blob = self.vm.copy(start, "nmethod")?;
            let is_method = blob.pointer("nmethod::_method").is_some();
            Some((
                blob.pointer("CodeBlob::_name")?,
                blob.int("nmethod::_compile_id").filter(|_| is_method),
            ))
        };
        self.code.blobs.get(&self.vm.memory, start, stamp, || self.read_blob(start).map(Rc::new))
    }

    fn read_blob(&self, start: u64) -> Option<Blob> {
        let blob = self.vm.copy(start, "nmethod")?;
        let name = self.vm.memory.c_string(blob.pointer("CodeBlob::_name")?)?;
        let code = blob.pointer("CodeBlob::_code_begin");
        let code = code.or_else(|| Some(start + blob.int("CodeBlob::_code_offset")?))?;
        // It is negative if there never is a whole frame, and no offset takes more than 16 bits.
        let complete = blob.get::<i16>("CodeBlob::_frame_complete_offset")?;
        let (compilation, method, alone) = if name.ends_with("nmethod") {
            let method = self.method(blob.pointer("nmethod::_method")?)?;
            (blob.int("nmethod::_compile_id")?, Some(method.clone()), method.alone.clone())
        } else {
            (0, None, [Frame { function: Some(format!("[{name}]")), ..Frame::default() }].into())
        };
        Some(Blob {
            compilation,
            code,
            frame_complete: u64::try_from(complete).map_or(u64::MAX, |offset| code + offset),
            frame_size: 8 * blob.int("CodeBlob::_frame_size")?,
            places: method.as_ref().and_then(|_| scope_places(start, &blob)),
            method,
            alone,
            scopes: OnceCell::new(),
            graph: OnceCell::new(),
            accesses: RefCell::default(),
        })
    }

    /// Of the instruction at `ip`: as many frames and lines as are certain.
    pub(super) fn frames(&self, blob: &Blob, ip: u64, accessed: Option<Accessed<'_>>) -> Frames {
        let has_owner = accessed.is_some_and(|it| it.object.name.is_some());
        let known = blob.accesses.borrow().get(&ip).cloned();
        if let Some((_, frames)) = known.as_ref().filter(|known| known.0 || !has_owner) {
            return frames.clone();
        }
        let frames = if self.vm.has_flag("DebugNonSafepoints") {
            // Each point then describes the instructions that lead up to it.
            let after = |scopes: &Scopes| {
                let offset = i32::try_from(ip.checked_sub(blob.code)?).ok()?;
                scopes.points.iter().find(|point| point[0].cast_signed() > offset).copied()
            };
            self.scopes(blob).and_then(|scopes| self.frames_of_scope(scopes, after(scopes)?[1]))
        } else {
            accessed.and_then(|accessed| Some(self.graph(blob)?.frames_of(accessed)))
        };
        let Some(frames) = frames else { return known.map_or(blob.alone.clone(), |it| it.1) };
        blob.accesses.borrow_mut().insert(ip, (has_owner, frames.clone()));
        frames
    }

    /// `None` unless a call returns to that address.
    pub(super) fn frames_of_call(&self, blob: &Blob, return_address: u64) -> Option<Frames> {
        let (scopes, offset) = (self.scopes(blob)?, return_address.checked_sub(blob.code)?);
        let point = scopes.points.iter().find(|point| u64::from(point[0]) == offset)?;
        self.frames_of_scope(scopes, point[1])
    }

    fn frames_of_scope(&self, scopes: &Scopes, offset: u32) -> Option<Frames> {
        let frame = |(method, position): (u64, u32)| {
            let method = self.method(method)?;
            Some(method.frame(method.line(position)))
        };
        let frames: Option<Frames> = scopes.chain(offset, self.vm.version).map(frame).collect();
        frames.filter(|it| !it.is_empty())
    }

    fn scopes<'a>(&self, blob: &'a Blob) -> Option<&'a Scopes> {
        const MOST_METHODS: u64 = 1024;
        if blob.scopes.get().is_none() {
            let (ScopePlaces { points, data, methods }, memory) =
                (blob.places.as_ref()?, &self.vm.memory);
            _ = blob.scopes.set(Scopes {
                points: memory.array(points.start, points.end.checked_sub(points.start)? / 16)?,
                data: memory.array(data.start, data.end.checked_sub(data.start)?)?,
                methods: memory.up_to(*methods, MOST_METHODS)?,
            });
        }
        blob.scopes.get()
    }

    fn graph<'a>(&self, blob: &'a Blob) -> Option<&'a CallGraph> {
        if blob.graph.get().is_none() {
            let scopes = self.scopes(blob)?;
            let chains =
                scopes.points.iter().map(|it| scopes.chain(it[1], self.vm.version).collect());
            _ = blob.graph.set(CallGraph::read(self, blob.method.clone()?, chains)?);
        }
        blob.graph.get()
    }
}

impl Scopes {
    /// Each method and the position in its bytecode, the innermost first.
    fn chain(&self, mut offset: u32, version: u32) -> impl Iterator<Item = (u64, u32)> {
        let scope = move || {
            let bytes = self.data.get(usize::try_from(offset).ok().filter(|&it| it != 0)?..)?;
            let mut stream = Stream::new(bytes, version);
            offset = stream.unsigned()?;
            let method =
                self.methods.get(usize::try_from(stream.unsigned()?).ok()?.checked_sub(1)?)?;
            // A method's entry comes before its first bytecode.
            Some((*method, stream.unsigned()?.saturating_sub(1)))
        };
        std::iter::from_fn(scope).take(DEEPEST_INLINING)
    }
}

/// Up to JDK 21 all is within the blob. Later ones keep it in two allocations beside the code.
fn scope_places(start: u64, blob: &StructCopy<'_>) -> Option<ScopePlaces> {
    let from = |base: u64, field| Some(base + blob.int(field)?);
    let Some(immutable) = blob.pointer("nmethod::_immutable_data") else {
        let points = from(start, "nmethod::_scopes_pcs_offset")?;
        return Some(ScopePlaces {
            points: points..from(start, "nmethod::_dependencies_offset")?,
            data: blob.pointer("nmethod::_scopes_data_begin")?..points,
            methods: from(start, "nmethod::_metadata_offset")?,
        });
    };
    let data = from(immutable, "nmethod::_scopes_data_offset")?;
    Some(ScopePlaces {
        points: from(immutable, "nmethod::_scopes_pcs_offset")?..data,
        data: data..from(immutable, "nmethod::_immutable_data_size")?,
        methods: from(blob.pointer("CodeBlob::_mutable_data")?, "CodeBlob::_relocation_size")?,
    })
}
