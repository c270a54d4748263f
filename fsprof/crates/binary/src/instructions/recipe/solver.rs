//! Finds the cheapest way from what a sample holds to a symbolic value, and writes it as steps.

use fsprof_common::recipe::{MOST_STEPS, Operator, RecipeStep, slot};

use super::algebra::{Algebra, Node, OffsetNode, Precision, Rule, StepFormula};
use crate::instructions::instruction::Width;

/// Memory can change between the access and the sample, so registers are much preferred.
const LOAD_COST: u32 = 32;
const HIGHEST_COST: u32 = 512;

/// A value that a recipe can compute: what a slot holds, plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SolvedValue {
    pub slot: u8,
    pub offset: i64,
}

/// The steps of one recipe. Equal steps are shared, so equal values get equal slots.
#[derive(Debug, Default)]
pub(crate) struct Steps(pub Vec<RecipeStep>);

impl Steps {
    /// The slot that holds `value` itself.
    pub(crate) fn slot_of(&mut self, value: SolvedValue) -> Option<u8> {
        if value.offset == 0 {
            return Some(value.slot);
        }
        self.push(RecipeStep {
            left: value.slot,
            right: slot::ZERO,
            immediate: value.offset,
            ..RecipeStep::default()
        })
    }

    pub(crate) fn push(&mut self, step: RecipeStep) -> Option<u8> {
        let index = self.0.iter().position(|earlier| *earlier == step).unwrap_or(self.0.len());
        if index == MOST_STEPS {
            return None;
        }
        if index == self.0.len() {
            self.0.push(step);
        }
        Some(slot::FIRST_RESULT + u8::try_from(index).ok()?)
    }

    fn compute(
        &mut self,
        formula: &StepFormula,
        left: SolvedValue,
        right: SolvedValue,
    ) -> Option<SolvedValue> {
        let mut step = RecipeStep {
            operator: formula.operator,
            left: left.slot,
            right: right.slot,
            shift: formula.shift,
            immediate: right.offset << formula.shift,
            load: formula.load,
            discard: formula.width.discarded_bits(),
            signed: formula.width.signed,
            padding: 0,
        };
        if formula.operator != Operator::Add {
            step.left = self.slot_of(left)?;
            return Some(SolvedValue { slot: self.push(step)?, offset: 0 });
        }
        let offset = step.immediate.wrapping_add(left.offset);
        Some(if formula.load != 0 || formula.width != Width::FULL {
            SolvedValue { slot: self.push(RecipeStep { immediate: offset, ..step })?, offset: 0 }
        } else if right.slot == slot::ZERO {
            SolvedValue { slot: left.slot, offset }
        } else {
            SolvedValue { slot: self.push(RecipeStep { immediate: 0, ..step })?, offset }
        })
    }
}

#[derive(Clone, Copy)]
struct Derivation {
    cost: u32,
    rule: usize,
}

pub(crate) struct Solver {
    rules: Vec<Rule>,
    /// By node, then by precision.
    best: Vec<[Option<Derivation>; 2]>,
}

impl Solver {
    pub(crate) fn new(algebra: Algebra) -> Self {
        let mut solver = Self { best: vec![[None; 2]; algebra.node_count()], rules: algebra.rules };
        // Every rule costs something, so this ends, and no value is derived from itself.
        while solver.improve() {}
        solver
    }

    pub(crate) fn can_locate(&self, term: OffsetNode) -> bool {
        self.cost(term.node, Precision::Whole).is_some()
    }

    /// Adds the steps that compute `term`, or none if there is no way or no room.
    pub(crate) fn locate(&self, term: OffsetNode, steps: &mut Steps) -> Option<SolvedValue> {
        let before = steps.0.len();
        let located = self.emit(term, Precision::Whole, steps);
        if located.is_none() {
            steps.0.truncate(before);
        }
        located
    }

    fn improve(&mut self) -> bool {
        let mut improved = false;
        for index in 0..self.rules.len() {
            let rule = self.rules[index];
            for precision in [Precision::LowHalf, Precision::Whole] {
                let known = self.cost(rule.result.node, precision).unwrap_or(HIGHEST_COST);
                if precision <= rule.precision
                    && let Some(cost) = self.formula_cost(&rule.formula, precision)
                    && cost < known
                {
                    self.best[rule.result.node.0][precision as usize] =
                        Some(Derivation { cost, rule: index });
                    improved = true;
                }
            }
        }
        improved
    }

    fn cost(&self, node: Node, precision: Precision) -> Option<u32> {
        let derived = || self.best[node.0][precision as usize].map(|derivation| derivation.cost);
        node.slot().map(|_| 0).or_else(derived)
    }

    fn formula_cost(&self, formula: &StepFormula, precision: Precision) -> Option<u32> {
        let needed = input_precision(formula, precision);
        let own = if formula.load == 0 { 1 } else { LOAD_COST };
        Some(own + self.cost(formula.left.node, needed)? + self.cost(formula.right.node, needed)?)
    }

    fn emit(
        &self,
        term: OffsetNode,
        precision: Precision,
        steps: &mut Steps,
    ) -> Option<SolvedValue> {
        if let Some(slot) = term.node.slot() {
            return Some(SolvedValue { slot, offset: term.offset });
        }
        let Rule { result, formula, .. } =
            self.rules[self.best[term.node.0][precision as usize]?.rule];
        let needed = input_precision(&formula, precision);
        let left = self.emit(formula.left, needed, steps)?;
        let right = self.emit(formula.right, needed, steps)?;
        let SolvedValue { slot, offset } = steps.compute(&formula, left, right)?;
        Some(SolvedValue {
            slot,
            offset: offset.wrapping_sub(result.offset).wrapping_add(term.offset),
        })
    }
}

/// How well a formula's inputs must be known for its result to have `precision`.
fn input_precision(formula: &StepFormula, precision: Precision) -> Precision {
    let moves_bits_down =
        matches!(formula.operator, Operator::ShiftRight | Operator::ShiftRightSigned);
    if formula.load != 0 || moves_bits_down {
        Precision::Whole
    } else if formula.width.bytes <= 4 {
        Precision::LowHalf
    } else {
        precision
    }
}
