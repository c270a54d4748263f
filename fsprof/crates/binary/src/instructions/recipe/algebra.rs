//! Symbolic values, and the rules by which one follows from others, forwards or backwards.

use fsprof_common::recipe::{Operator, slot};
use rustc_hash::FxHashMap;

use crate::instructions::instruction::Width;

/// A value. The first few are the slots that a sample fills, by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node(pub usize);

impl Node {
    pub(crate) const ZERO: Self = Self::sampled(slot::ZERO);

    pub(crate) const fn sampled(slot: u8) -> Self {
        Self(slot as usize)
    }

    pub(crate) fn slot(self) -> Option<u8> {
        u8::try_from(self.0).ok().filter(|&number| number <= slot::ZERO)
    }
}

/// `node + offset`. Keeping constants outside nodes shows when two addresses are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OffsetNode {
    pub node: Node,
    pub offset: i64,
}

impl OffsetNode {
    pub(crate) const ZERO: Self = Self::of(Node::ZERO);

    pub(crate) const fn of(node: Node) -> Self {
        Self { node, offset: 0 }
    }

    pub(crate) const fn plus(self, more: i64) -> Self {
        Self { node: self.node, offset: self.offset.wrapping_add(more) }
    }

    fn constant(self) -> Option<u64> {
        (self.node == Node::ZERO).then_some(self.offset.cast_unsigned())
    }
}

/// What one step of a recipe can compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StepFormula {
    pub operator: Operator,
    pub left: OffsetNode,
    pub right: OffsetNode,
    pub shift: u8,
    pub load: u8,
    pub width: Width,
}

impl StepFormula {
    pub(crate) const fn new(operator: Operator, left: OffsetNode, right: OffsetNode) -> Self {
        Self { operator, left, right, shift: 0, load: 0, width: Width::FULL }
    }

    pub(crate) const fn copy(term: OffsetNode) -> Self {
        Self::new(Operator::Add, term, OffsetNode::ZERO)
    }

    pub(crate) const fn load(address: OffsetNode, bytes: u8) -> Self {
        Self { load: bytes, ..Self::copy(address) }
    }
}

/// How much of a value is known. 32-bit arithmetic can be undone for the low half only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precision {
    LowHalf,
    Whole,
}

/// `result` equals `formula`, as far as `precision` goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    pub result: OffsetNode,
    pub formula: StepFormula,
    pub precision: Precision,
}

#[derive(Debug, Default)]
pub(crate) struct Algebra {
    pub(crate) rules: Vec<Rule>,
    unsampled: usize,
    defined: FxHashMap<StepFormula, OffsetNode>,
}

impl Algebra {
    pub(crate) fn node_count(&self) -> usize {
        Node::ZERO.0 + 1 + self.unsampled
    }

    pub(crate) fn unknown(&mut self) -> OffsetNode {
        self.unsampled += 1;
        OffsetNode::of(Node(self.node_count() - 1))
    }

    pub(crate) fn equate(&mut self, result: OffsetNode, formula: StepFormula) {
        self.rules.push(Rule { result, formula, precision: Precision::Whole });
    }

    /// `left + (right << shift)`.
    pub(crate) fn add(&mut self, left: OffsetNode, right: OffsetNode, shift: u8) -> OffsetNode {
        let offset = left.offset.wrapping_add(right.offset << shift);
        let (left, right) = (OffsetNode::of(left.node), OffsetNode::of(right.node));
        if right == OffsetNode::ZERO {
            return left.plus(offset);
        }
        if left == OffsetNode::ZERO && shift == 0 {
            return right.plus(offset);
        }
        let sum =
            self.define(StepFormula { shift, ..StepFormula::new(Operator::Add, left, right) });
        self.equate(
            left,
            StepFormula { shift, ..StepFormula::new(Operator::Subtract, sum, right) },
        );
        if shift == 0 {
            self.equate(right, StepFormula::new(Operator::Subtract, sum, left));
        }
        sum.plus(offset)
    }

    pub(crate) fn apply(
        &mut self,
        operator: Operator,
        left: OffsetNode,
        right: OffsetNode,
    ) -> OffsetNode {
        match (operator, left.constant(), right.constant()) {
            (_, Some(left), Some(right)) => {
                OffsetNode::ZERO.plus(operator.apply(left, right).cast_signed())
            }
            (Operator::Add, ..) => self.add(left, right, 0),
            (Operator::ShiftLeft, _, Some(count)) => {
                self.add(OffsetNode::ZERO, left, (count & 63) as u8)
            }
            (Operator::Subtract, ..) => {
                let difference = self.define(StepFormula::new(operator, left, right));
                self.equate(left, StepFormula::new(Operator::Add, difference, right));
                self.equate(right, StepFormula::new(operator, left, difference));
                difference
            }
            _ => self.define(StepFormula::new(operator, left, right)),
        }
    }

    pub(crate) fn widen(&mut self, term: OffsetNode, width: Width) -> OffsetNode {
        if width.bytes >= 8 {
            return term;
        }
        if let Some(value) = term.constant() {
            return OffsetNode::ZERO.plus(width.widen(value).cast_signed());
        }
        let widened = self.define(StepFormula { width, ..StepFormula::copy(term) });
        if width.bytes == 4 {
            let formula = StepFormula::copy(widened);
            self.rules.push(Rule { result: term, formula, precision: Precision::LowHalf });
        }
        widened
    }

    /// The pointer that `node` is an offset from, unless that is `heap_base`, or no pointer at all.
    pub(crate) fn origin(&self, node: Node, heap_base: Option<Node>) -> Node {
        let is_offset = |it: &StepFormula| {
            (it.operator, it.load, it.width) == (Operator::Add, 0, Width::FULL)
                && ![Some(Node::ZERO), heap_base].contains(&Some(it.left.node))
        };
        let formula =
            self.defined.iter().find(|(formula, it)| it.node == node && is_offset(formula));
        formula.map_or(node, |(formula, _)| self.origin(formula.left.node, heap_base))
    }

    fn define(&mut self, formula: StepFormula) -> OffsetNode {
        if let Some(&term) = self.defined.get(&formula) {
            return term;
        }
        let term = self.unknown();
        self.defined.insert(formula, term);
        self.equate(term, formula);
        term
    }
}
