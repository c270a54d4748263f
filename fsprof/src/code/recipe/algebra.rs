//! Symbolic values, and the rules by which one follows from others, forwards or backwards.

use fsprof_common::recipe::{Operator, slot};
use rustc_hash::FxHashMap;

use crate::code::instruction::Width;

/// A value. The first few are the slots that a sample fills, by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node(pub usize);

impl Node {
    pub const ZERO: Self = Self::sampled(slot::ZERO);

    pub const fn sampled(slot: u8) -> Self {
        Self(slot as usize)
    }

    pub fn slot(self) -> Option<u8> {
        u8::try_from(self.0).ok().filter(|&number| number <= slot::ZERO)
    }
}

/// `node + offset`. Keeping constants outside nodes shows when two addresses are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub node: Node,
    pub offset: i64,
}

impl Term {
    pub const ZERO: Self = Self::of(Node::ZERO);

    pub const fn of(node: Node) -> Self {
        Self { node, offset: 0 }
    }

    pub const fn plus(self, more: i64) -> Self {
        Self { node: self.node, offset: self.offset.wrapping_add(more) }
    }

    fn constant(self) -> Option<u64> {
        (self.node == Node::ZERO).then_some(self.offset.cast_unsigned())
    }
}

/// What one step of a recipe can compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    pub operator: Operator,
    pub left: Term,
    pub right: Term,
    pub shift: u8,
    pub load: u8,
    pub width: Width,
}

impl Formula {
    pub const fn new(operator: Operator, left: Term, right: Term) -> Self {
        Self { operator, left, right, shift: 0, load: 0, width: Width::FULL }
    }

    pub const fn copy(term: Term) -> Self {
        Self::new(Operator::Add, term, Term::ZERO)
    }

    pub const fn load(address: Term, bytes: u8) -> Self {
        Self { load: bytes, ..Self::copy(address) }
    }
}

/// How much of a value is known. 32-bit arithmetic can be undone for the low half only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    LowHalf,
    Whole,
}

/// `result` equals `formula`, as far as `precision` goes.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub result: Term,
    pub formula: Formula,
    pub precision: Precision,
}

#[derive(Debug, Default)]
pub struct Algebra {
    pub rules: Vec<Rule>,
    unsampled: usize,
    defined: FxHashMap<Formula, Term>,
}

impl Algebra {
    pub fn node_count(&self) -> usize {
        Node::ZERO.0 + 1 + self.unsampled
    }

    pub fn unknown(&mut self) -> Term {
        self.unsampled += 1;
        Term::of(Node(self.node_count() - 1))
    }

    pub fn equate(&mut self, result: Term, formula: Formula) {
        self.rules.push(Rule { result, formula, precision: Precision::Whole });
    }

    /// `left + (right << shift)`.
    pub fn add(&mut self, left: Term, right: Term, shift: u8) -> Term {
        let offset = left.offset.wrapping_add(right.offset << shift);
        let (left, right) = (Term::of(left.node), Term::of(right.node));
        if right == Term::ZERO {
            return left.plus(offset);
        }
        if left == Term::ZERO && shift == 0 {
            return right.plus(offset);
        }
        let sum = self.define(Formula { shift, ..Formula::new(Operator::Add, left, right) });
        self.equate(left, Formula { shift, ..Formula::new(Operator::Subtract, sum, right) });
        if shift == 0 {
            self.equate(right, Formula::new(Operator::Subtract, sum, left));
        }
        sum.plus(offset)
    }

    pub fn apply(&mut self, operator: Operator, left: Term, right: Term) -> Term {
        match (operator, left.constant(), right.constant()) {
            (_, Some(left), Some(right)) => {
                Term::ZERO.plus(operator.apply(left, right).cast_signed())
            }
            (Operator::Add, ..) => self.add(left, right, 0),
            (Operator::ShiftLeft, _, Some(count)) => self.add(Term::ZERO, left, (count & 63) as u8),
            (Operator::Subtract, ..) => {
                let difference = self.define(Formula::new(operator, left, right));
                self.equate(left, Formula::new(Operator::Add, difference, right));
                self.equate(right, Formula::new(operator, left, difference));
                difference
            }
            _ => self.define(Formula::new(operator, left, right)),
        }
    }

    pub fn widen(&mut self, term: Term, width: Width) -> Term {
        if width.bytes >= 8 {
            return term;
        }
        if let Some(value) = term.constant() {
            return Term::ZERO.plus(width.widen(value).cast_signed());
        }
        let widened = self.define(Formula { width, ..Formula::copy(term) });
        if width.bytes == 4 {
            let formula = Formula::copy(widened);
            self.rules.push(Rule { result: term, formula, precision: Precision::LowHalf });
        }
        widened
    }

    fn define(&mut self, formula: Formula) -> Term {
        if let Some(&term) = self.defined.get(&formula) {
            return term;
        }
        let term = self.unknown();
        self.defined.insert(formula, term);
        self.equate(term, formula);
        term
    }
}
