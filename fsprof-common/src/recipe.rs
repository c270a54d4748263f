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

impl RecipeStep {
    #[must_use]
    pub const fn reads(&self, slot: u8) -> bool {
        self.left == slot || self.right == slot
    }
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

/// Its addresses are relative to the sampled instruction, so it holds wherever the code is loaded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
pub struct Recipe {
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
const _: () = assert!(size_of::<Recipe>() == 8 + 16 * (MOST_OPERANDS + MOST_STEPS));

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
    /// Stands for a value that a step has failed to get. No processor takes it for an address.
    pub const UNKNOWN: u64 = 1 << 63;

    #[must_use]
    pub fn new(registers: &Registers) -> Self {
        let mut file = Self::zeroed();
        file.values[..registers.len()].copy_from_slice(registers);
        file
    }

    /// As far as a recipe's operands need it, from the [`Self::value`] of each of its outputs.
    #[must_use]
    pub fn restored(ip: u64, outputs: &[u8], values: &[u64]) -> Self {
        let mut file = Self { failed: 1 << slot::NOTHING, ..Self::zeroed() };
        file.values[usize::from(slot::IP)] = ip;
        for (&slot, &value) in outputs.iter().zip(values) {
            file.values[usize::from(slot & 63)] = value;
            file.failed |= u64::from(value == Self::UNKNOWN) << (slot & 63);
        }
        file
    }

    /// The slots that a sample fills.
    pub fn registers(&mut self) -> Option<&mut Registers> {
        self.values.first_chunk_mut()
    }

    pub fn run(&mut self, recipe: &Recipe, memory: &impl TargetMemory) {
        self.begin();
        for (index, step) in (0..).zip(recipe.steps()) {
            self.step(index, step, recipe.tag_bits, memory);
        }
    }

    /// Comes before a recipe's first step.
    pub fn begin(&mut self) {
        // arm64's kernel learns of a new thread pointer only at the next context switch.
        let lacks_thread = self.values[usize::from(slot::THREAD)] == 0;
        self.failed = 1 << slot::NOTHING | u64::from(lacks_thread) << slot::THREAD;
    }

    pub fn step(&mut self, index: u8, step: &RecipeStep, tag_bits: u8, memory: &impl TargetMemory) {
        let to = slot::FIRST_RESULT.wrapping_add(index) & 63;
        match self.evaluate(step, tag_bits, memory) {
            Some(value) => self.values[usize::from(to)] = value,
            None => self.failed |= 1 << to,
        }
    }

    #[must_use]
    pub fn value(&self, slot: u8) -> u64 {
        self.get(slot).unwrap_or(Self::UNKNOWN)
    }

    /// What `operand` shows, once its recipe has run. The sample itself always shows something.
    #[must_use]
    pub fn sighting(
        &self,
        recipe: &Recipe,
        operand: &RecipeOperand,
        task: Task,
    ) -> Option<Sighting> {
        self.sighting_with(recipe.caller, recipe.tag_bits, operand, task)
    }

    /// The same, from those two members of the recipe.
    #[must_use]
    pub fn sighting_with(
        &self,
        caller: u8,
        tag_bits: u8,
        operand: &RecipeOperand,
        task: Task,
    ) -> Option<Sighting> {
        let base = self.get(operand.slot);
        let address = base
            .map(|base| untagged(base.wrapping_add_signed(operand.displacement.into()), tag_bits));
        let role = match (operand.role, address) {
            (Role::Blamed, None) => Role::NoAddress,
            (role, None) if !role.is_sample() => return None,
            (role, _) => role,
        };
        let object = || {
            let word = self.get(operand.class).filter(|_| operand.class != 0)?;
            Some((address?.wrapping_sub(self.get(operand.object)?).try_into().ok()?, word))
        };
        let (object_offset, class_word) = object().unwrap_or_default();
        Some(Sighting {
            address: address.unwrap_or(0),
            ip: self.values[usize::from(slot::IP)].wrapping_add_signed(operand.distance.into()),
            caller: self.get(caller).unwrap_or(0),
            task,
            size: operand.size,
            role,
            usage: operand.usage,
            class: crate::counter::Class::NONE,
            object_offset,
            class_word,
        })
    }

    fn get(&self, slot: u8) -> Option<u64> {
        let slot = usize::from(slot & 63);
        (self.failed >> slot & 1 == 0).then_some(self.values[slot])
    }

    fn evaluate(&self, step: &RecipeStep, tag_bits: u8, memory: &impl TargetMemory) -> Option<u64> {
        let right =
            (self.get(step.right)? << (step.shift & 63)).wrapping_add_signed(step.immediate);
        let mut value = step.operator.apply(self.get(step.left)?, right);
        if step.load != 0 {
            value = memory.read(untagged(value, tag_bits), step.load)?;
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

    #[must_use]
    pub fn steps(&self) -> &[RecipeStep] {
        self.steps.get(..self.step_count.into()).unwrap_or(&self.steps)
    }

    /// The slots that differ between samples and that its sightings need. Some come more than once.
    pub fn outputs(&self) -> impl Iterator<Item = u8> {
        let of_operand = |it: &RecipeOperand| {
            [it.slot, it.object, it.class].into_iter().take(if it.class == 0 { 1 } else { 3 })
        };
        let all = self.operands().iter().flat_map(of_operand).chain([self.caller]);
        all.filter(|it| ![slot::IP, slot::ZERO, slot::NOTHING].contains(it))
    }

    #[must_use]
    pub fn operands(&self) -> &[RecipeOperand] {
        self.operands.get(..self.operand_count.into()).unwrap_or(&self.operands)
    }
}
