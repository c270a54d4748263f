//! What lies inside one function's entry: inlined calls, call sites and variables.
//!
//! `lines` says why the inlined calls do not come from the `addr2line` crate.

use std::ops::Range;

use fsprof_binary::image::SectionReader;
use fsprof_binary::instructions::instruction::Reg;
use gimli::{AttributeValue, Expression};
use rustc_hash::FxHashMap;

use super::entry::DebugEntry;
use super::location::pieces;
use super::units::EntryId;
use crate::type_source::{
    Formula, Local, Quantity, UnlocatedVariable, VariableId, VariableLocation,
};

/// A variable that stays in one place gets a copy of that for each range of its scope.
const MOST_LOCALS: usize = 1 << 20;
const MOST_UNLOCATED: usize = 128;
/// Where in its closure a captured variable is. Go writes it since 1.23.
const GO_CLOSURE_OFFSET: gimli::DwAt = gimli::DwAt(0x2907);

#[derive(Default)]
pub(crate) struct Subprogram {
    /// Each before those that are inlined into it.
    inlined: Vec<(Vec<Range<u64>>, EntryId)>,
    /// By return address.
    call_sites: FxHashMap<u64, EntryId>,
}

impl Subprogram {
    pub(crate) fn read(function: &DebugEntry<'_>) -> Self {
        let mut found = Self::default();
        visit(function, |entry, _| match entry.tag() {
            gimli::DW_TAG_inlined_subroutine => found.inlined.push((entry.ranges(), entry.id())),
            gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site => {
                found.call_sites.extend(return_address(entry).map(|address| (address, entry.id())));
            }
            _ => {}
        });
        found
    }

    /// The inlined calls that `address` is in, the outermost first.
    pub(crate) fn inlined_at(&self, address: u64) -> impl Iterator<Item = EntryId> {
        let holds = move |code: &[Range<u64>]| code.iter().any(|range| range.contains(&address));
        self.inlined.iter().filter(move |(code, _)| holds(code)).map(|&(_, id)| id)
    }

    pub(crate) fn call_site(&self, return_address: u64) -> Option<EntryId> {
        self.call_sites.get(&return_address).copied()
    }
}

/// `closure` is the register in which a Go closure gets what it has captured.
pub(crate) fn locals(function: &DebugEntry<'_>, closure: Option<Reg>) -> Vec<Local> {
    let frame_base = frame_base(function);
    let mut locals = Vec::new();
    visit_variables(function, |entry, scope, owner| {
        if locals.len() >= MOST_LOCALS {
            return;
        }
        let variable = VariableId(entry.id().0);
        let local = |code: &Range<u64>, (bytes, location)| Local {
            function: owner.0,
            variable,
            code: code.clone(),
            bytes,
            location,
        };
        // An inlined closure is given no such register.
        if let Some((reg, offset)) = closure.zip(entry.number(GO_CLOSURE_OFFSET))
            && owner == function.id()
        {
            let place = Formula { constant: offset.cast_signed(), ..Quantity::AtEntry(reg).into() };
            let whole = || (0..u64::MAX, VariableLocation::Memory(place.clone()));
            locals.extend(function.ranges().iter().map(|code| local(code, whole())));
        }
        for (code, expression) in expressions(entry, scope) {
            let pieces = pieces(expression, entry.unit.raw.encoding(), frame_base.as_ref());
            locals.extend(pieces.into_iter().map(|piece| local(&code, piece)));
        }
    });
    locals
}

pub(crate) fn unlocated(function: &DebugEntry<'_>) -> Vec<UnlocatedVariable> {
    let mut found = Vec::new();
    visit_variables(function, |entry, scope, _| {
        let has_value = [gimli::DW_AT_const_value, gimli::DW_AT_declaration];
        if found.len() < MOST_UNLOCATED
            && !has_value.iter().any(|&name| entry.raw.has_attr(name))
            && expressions(entry, scope).iter().all(|(code, _)| code.is_empty())
        {
            found.push(UnlocatedVariable {
                variable: VariableId(entry.id().0),
                scope: scope.to_vec(),
            });
        }
    });
    // Some of them would not do: a rival may be among the rest.
    if found.len() < MOST_UNLOCATED { found } else { Vec::new() }
}

/// Shows `visitor` each variable and parameter, with the code of its scope and its function.
fn visit_variables<'u>(
    function: &DebugEntry<'u>,
    mut visitor: impl FnMut(&DebugEntry<'u>, &[Range<u64>], EntryId),
) {
    let mut scopes = vec![(0, function.ranges(), function.id())];
    visit(function, |entry, depth| {
        scopes.truncate(scopes.partition_point(|&(opened, ..)| opened < depth));
        match (entry.tag(), scopes.last()) {
            (
                tag @ (gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_lexical_block),
                Some(&(.., outer)),
            ) => {
                let bounded = [gimli::DW_AT_low_pc, gimli::DW_AT_ranges];
                if bounded.iter().any(|&name| entry.raw.has_attr(name)) {
                    let owner = if tag == gimli::DW_TAG_lexical_block { outer } else { entry.id() };
                    scopes.push((depth, entry.ranges(), owner));
                }
            }
            (gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter, Some((_, scope, owner))) => {
                visitor(entry, scope, *owner);
            }
            _ => {}
        }
    });
}

/// Shows `visitor` each descendant and its depth, other than nested functions and their parts.
fn visit<'u>(function: &DebugEntry<'u>, mut visitor: impl FnMut(&DebugEntry<'u>, isize)) {
    let mut walk = || {
        let mut entries = function.unit.raw.entries_raw(Some(function.raw.offset()))?;
        let mut entry = function.clone();
        let mut nested = None;
        entries.read_entry(&mut entry.raw)?;
        while entries.next_depth() > 0 && !entries.is_empty() {
            let depth = entries.next_depth();
            if !entries.read_entry(&mut entry.raw)? || nested.is_some_and(|outer| depth > outer) {
                continue;
            }
            nested = (entry.tag() == gimli::DW_TAG_subprogram).then_some(depth);
            visitor(&entry, depth);
        }
        gimli::Result::Ok(())
    };
    function.units.check(walk());
}

fn return_address(call_site: &DebugEntry<'_>) -> Option<u64> {
    let attribute = |name| call_site.raw.attr_value(name);
    let value =
        attribute(gimli::DW_AT_call_return_pc).or_else(|| attribute(gimli::DW_AT_low_pc))?;
    call_site.unit.get().attr_address(value).ok()?
}

fn frame_base(function: &DebugEntry<'_>) -> Option<Formula> {
    let expression = function.raw.attr(gimli::DW_AT_frame_base)?.exprloc_value()?;
    let (_, VariableLocation::Value(base) | VariableLocation::Memory(base)) =
        pieces(expression, function.unit.raw.encoding(), None).pop()?;
    Some(base)
}

fn expressions(
    variable: &DebugEntry<'_>,
    scope: &[Range<u64>],
) -> Vec<(Range<u64>, Expression<SectionReader>)> {
    let Some(attribute) = variable.raw.attr(gimli::DW_AT_location) else { return Vec::new() };
    if let Some(expression) = attribute.exprloc_value() {
        return scope.iter().map(|code| (code.clone(), expression.clone())).collect();
    }
    let list = |value: AttributeValue<SectionReader>| {
        let mut found = Vec::new();
        if let Some(mut list) = variable.unit.get().attr_locations(value)? {
            while let Some(entry) = list.next()? {
                found.push((entry.range.begin..entry.range.end, entry.data));
            }
        }
        gimli::Result::Ok(found)
    };
    variable.units.check(list(attribute.value())).unwrap_or_default()
}
