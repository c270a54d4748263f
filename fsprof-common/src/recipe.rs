//! Recipes: small programs that turn the registers of a timer sample into memory addresses.
//!
//! All steps have one shape and each fills the next slot of a register file, which is what lets
//! the kernel's verifier accept a loop over them.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::sighting::{Role, Sighting, Task, Usage};

pub const MOST_STEPS: usize = 24;
pub const MOST_OPERANDS: usize = 12;

/// The slots of the register file. Those below `THREAD` hold registers, by DWARF number.
pub mod slot {
    /// The base of thread-local storage.
    pub const THREAD: u8 = 32;
    pub const IP: u8 = 33;
    pub const ZERO: u8 = 34;
    /// The result of the first step. The others follow.
    pub const FIRST_RESULT: u8 = 35;
    /// Never holds a value.
    pub const NOTHING: u8 = 63;
}

/// What a sample holds: the slots up to [`slot::IP`], with 0 where the processor has no register.
pub type Registers = [u64; slot::ZERO as usize];

#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, NoUninit, Zeroable)]
pub enum Operator {
    #[default]
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
}

impl Operator {
    #[must_use]
    pub const fn apply(self, left: u64, right: u64) -> u64 {
        match self {
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::ShiftLeft => left << (right & 63),
            Self::ShiftRight => left >> (right & 63),
            Self::ShiftRightSigned => (left.cast_signed() >> (right & 63)).cast_unsigned(),
        }
    }
}

/// `left operator ((right << shift) + immediate)`, then a load from there, then a narrowing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, NoUninit, Zeroable)]
pub struct RecipeStep {
    pub immediate: i64,
    pub operator: Operator,
    pub left: u8,
    pub right: u8,
    pub shift: u8,
    /// The bytes to load, or 0 for no load.
    pub load: u8,
    /// How many high bits of the result to replace.
    pub discard: u8,
    /// Whether copies of the sign replace them, or zeros.
    pub signed: bool,
    pub padding: u8,
}

/// One sighting that a recipe yields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, Zeroable)]
pub struct RecipeOperand {
    /// The address is this plus the value in `slot`.
    pub displacement: i32,
    /// From the sampled instruction to the one that has the operand.
    pub distance: i32,
    pub size: u16,
    pub slot: u8,
    pub role: Role,
    pub usage: Usage,
    /// The slots with the start of the object and with its class word, or 0 if those are not read.
    pub object: u8,
    pub class: u8,
    pub padding: u8,
}

/// Some of the code that a recipe was made from, to tell when other code has taken its place.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Fingerprint {
    pub code: [u64; 2],
    /// From the sampled instruction.
    pub distance: i32,
    /// 0 if the code is not to be checked.
    pub checked: u32,
}

/// Its addresses are relative to the sampled instruction, so it holds wherever the code is loaded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
pub struct Recipe {
    pub fingerprint: Fingerprint,
    pub step_count: u8,
    pub operand_count: u8,
    /// The slot that holds the return address.
    pub caller: u8,
    /// How many high bits of an address the CPU ignores, so that a program can keep a tag there.
    pub tag_bits: u8,
    pub padding: [u8; 4],
    /// The first one stands for the sample itself.
    pub operands: [RecipeOperand; MOST_OPERANDS],
    pub steps: [RecipeStep; MOST_STEPS],
}

// SAFETY: its members have no padding, and the assertion below shows none between them.
unsafe impl NoUninit for Recipe {}
const _: () = assert!(size_of::<Recipe>() == 32 + 16 * (MOST_OPERANDS + MOST_STEPS));

/// Where in which address space a recipe holds.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct RecipeKey {
    pub pid: u32,
    pub generation: u32,
    pub ip: u64,
}

impl RecipeKey {
    #[must_use]
    pub const fn new(task: Task, ip: u64) -> Self {
        if crate::is_kernel(ip) {
            Self { pid: 0, generation: 0, ip }
        } else {
            Self { pid: task.pid, generation: task.generation, ip }
        }
    }
}

/// The bit below the tag tells the kernel's addresses from a program's, and takes its place.
#[must_use]
pub const fn untagged(address: u64, tag_bits: u8) -> u64 {
    Operator::ShiftRightSigned.apply(address << (tag_bits & 63), tag_bits as u64)
}

/// Reads up to eight bytes of the sampled program's memory.
pub trait TargetMemory {
    fn read(&self, address: u64, bytes: u8) -> Option<u64>;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RegisterFile {
    values: [u64; 64],
    /// A bit for each slot whose step could not be carried out.
    failed: u64,
}

impl RegisterFile {
    #[must_use]
    pub fn new(registers: &Registers) -> Self {
        let mut file = Self::zeroed();
        file.values[..registers.len()].copy_from_slice(registers);
        file
    }

    /// The slots that a sample fills.
    pub fn registers(&mut self) -> Option<&mut Registers> {
        self.values.first_chunk_mut()
    }

    pub fn run(&mut self, recipe: &Recipe, memory: &impl TargetMemory) {
        // arm64's kernel learns of a new thread pointer only at the next context switch.
        let lacks_thread = self.values[usize::from(slot::THREAD)] == 0;
        self.failed = 1 << slot::NOTHING | u64::from(lacks_thread) << slot::THREAD;
        for (index, step) in recipe.steps.iter().enumerate() {
            if index >= recipe.step_count.into() {
                break;
            }
            let to = usize::from(slot::FIRST_RESULT) + index;
            match self.evaluate(recipe, step, memory) {
                Some(value) => self.values[to & 63] = value,
                None => self.failed |= 1 << to,
            }
        }
    }

    /// What `operand` shows, once its recipe has run. The sample itself always shows something.
    #[must_use]
    pub fn sighting(
        &self,
        recipe: &Recipe,
        operand: &RecipeOperand,
        task: Task,
    ) -> Option<Sighting> {
        let base = self.get(operand.slot);
        let role = match (operand.role, base) {
            (Role::Blamed, None) => Role::NoAddress,
            (role, None) if !role.is_sample() => return None,
            (role, _) => role,
        };
        // Not from `base`: the compiler may leave a pointer in a `None`, which BPF cannot add to.
        let address = self.values[usize::from(operand.slot & 63)];
        let address = recipe.untagged(address.wrapping_add_signed(operand.displacement.into()));
        // Without branches, each of which the verifier would follow for every operand.
        let offset = address.wrapping_sub(self.values[usize::from(operand.object & 63)]);
        let [object_offset, too_far]: [u32; 2] = bytemuck::cast(offset);
        let lacks_class = (self.failed | 1) >> (operand.class & 63) & 1;
        let kept = (lacks_class | u64::from(too_far).wrapping_neg() >> 63).wrapping_sub(1);
        Some(Sighting {
            address: if base.is_some() { address } else { 0 },
            ip: self.values[usize::from(slot::IP)].wrapping_add_signed(operand.distance.into()),
            caller: self.get(recipe.caller).unwrap_or(0),
            task,
            size: operand.size,
            role,
            usage: operand.usage,
            class: crate::counter::Class::NONE,
            object_offset: object_offset & bytemuck::cast::<_, [u32; 2]>(kept)[0],
            class_word: self.values[usize::from(operand.class & 63)] & kept,
        })
    }

    fn get(&self, slot: u8) -> Option<u64> {
        let slot = usize::from(slot & 63);
        (self.failed >> slot & 1 == 0).then_some(self.values[slot])
    }

    fn evaluate(
        &self,
        recipe: &Recipe,
        step: &RecipeStep,
        memory: &impl TargetMemory,
    ) -> Option<u64> {
        let right =
            (self.get(step.right)? << (step.shift & 63)).wrapping_add_signed(step.immediate);
        let mut value = step.operator.apply(self.get(step.left)?, right);
        if step.load != 0 {
            value = memory.read(recipe.untagged(value), step.load)?;
        }
        let narrow = if step.signed { Operator::ShiftRightSigned } else { Operator::ShiftRight };
        Some(narrow.apply(value << (step.discard & 63), step.discard.into()))
    }
}

impl Recipe {
    /// A recipe for samples that have no address, for the reason that `role` gives.
    #[must_use]
    pub fn without_address(role: Role) -> Self {
        let mut recipe = Self { operand_count: 1, caller: slot::NOTHING, ..Self::default() };
        recipe.operands[0] =
            RecipeOperand { role, slot: slot::NOTHING, ..RecipeOperand::default() };
        recipe
    }

    const fn untagged(&self, address: u64) -> u64 {
        untagged(address, self.tag_bits)
    }

    #[must_use]
    pub fn operands(&self) -> &[RecipeOperand] {
        self.operands.get(..self.operand_count.into()).unwrap_or(&self.operands)
    }
}
