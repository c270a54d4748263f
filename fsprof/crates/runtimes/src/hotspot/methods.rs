//! Java's methods: their names, their bytecode and their source lines.

use std::rc::Rc;

use fsprof_profile::{Frame, Frames, is_of_the_jdk};

use super::HotSpot;
use super::classes::class_name;
use super::stream::Stream;
use super::vm::StructCopy;

const HAS_LINES: u16 = 1;

pub(super) struct Method {
    pub(super) address: u64,
    pub(super) holder: String,
    /// Its one frame, without a line.
    pub(super) alone: Frames,
    pub(super) pool: u64,
    pub(super) bytecode: Vec<u8>,
    /// Where in the bytecode each line starts.
    lines: Vec<(u32, u32)>,
}

impl Method {
    pub(super) fn line(&self, position: u32) -> Option<u32> {
        Some(self.lines.iter().filter(|it| it.0 <= position).max_by_key(|it| it.0)?.1)
    }

    pub(super) fn frame(&self, line: Option<u32>) -> Frame {
        Frame { line, ..self.alone[0].clone() }
    }
}

impl HotSpot {
    /// `None` if no method starts at that address.
    pub(super) fn method(&self, address: u64) -> Option<Rc<Method>> {
        let stamp = || Some(self.constant_part(address)?.1.bytes);
        self.methods.get(&self.vm.memory, address, stamp, || self.read_method(address).map(Rc::new))
    }

    pub(super) fn constant_part(&self, method: u64) -> Option<(u64, StructCopy<'_>)> {
        let address = self.vm.pointer(method, "Method::_constMethod")?;
        Some((address, self.vm.copy(address, "ConstMethod")?))
    }

    fn read_method(&self, address: u64) -> Option<Method> {
        let (start, constant) = self.constant_part(address)?;
        let pool = constant.pointer("ConstMethod::_constants")?;
        let klass = self.vm.pointer(pool, "ConstantPool::_pool_holder")?;
        let internal = self.internal_name(klass)?;
        let holder = class_name(&internal);
        if !is_of_the_jdk(&holder) {
            self.statics.include(klass);
        }
        let text = |index: u16| self.vm.pool_text(pool, index.into());
        let name = text(constant.get("ConstMethod::_name_index")?)?;
        // The JVM knows only the file's name. Its package's folders are the usual place.
        let package = internal.rfind('/').map_or("", |last| &internal[..=last]);
        let file = self.vm.get(pool, "ConstantPool::_source_file_name_index").and_then(text);
        let frame = Frame {
            function: Some(format!("{holder}.{name}")),
            file: file.map(|file| format!("{package}{file}")),
            line: None,
        };

        let header = constant.bytes.len() as u64;
        let size = 8 * constant.int("ConstMethod::_constMethod_size")?;
        let mut bytecode: Vec<u8> =
            self.vm.memory.array(start + header, size.checked_sub(header)?)?;
        let length = usize::from(constant.get::<u16>("ConstMethod::_code_size")?);
        let rest = bytecode.split_off(length.min(bytecode.len()));
        let has_lines = constant.get::<u16>("ConstMethod::_flags")? & HAS_LINES != 0;
        let lines = if has_lines { lines(Stream::new(&rest, self.vm.version)) } else { Vec::new() };
        Some(Method { address, holder, alone: [frame].into(), pool, bytecode, lines })
    }
}

/// Each row is a step from the one before: small ones in one byte, the others after an escape.
fn lines(mut stream: Stream<'_>) -> Vec<(u32, u32)> {
    const ESCAPE: u8 = 0xff;
    let (mut position, mut line) = (0_u32, 0_u32);
    let row = || {
        let (bytes, lines) = match stream.byte().filter(|&it| it != 0)? {
            ESCAPE => (stream.signed()?, stream.signed()?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        (position, line) = (position.wrapping_add_signed(bytes), line.wrapping_add_signed(lines));
        Some((position, line))
    };
    std::iter::from_fn(row).collect()
}
