//! Finds the place in an object that each access touches: by its address for a global, else by
//! its instruction and that instruction's caller.

use std::collections::BTreeMap;
use std::rc::Rc;

use fsprof_profile::{Access, Profile, Region};
use rustc_hash::FxHashMap;

use super::module::{ModuleNames, NamedOperand};
use super::pointee::{Pointee, PointerTarget};
use super::strided_offset::StridedOffset;
use super::types::field_match::{FieldMatch, TypeEvidence};

/// All that an access's place depends on, other than its address. Callers sort first, so that
/// each is analysed once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct AccessQuery {
    caller: Option<CodeAddress>,
    site: usize,
    operand: usize,
    skipped: u16,
    size: u64,
}

/// A module and an address in it.
type CodeAddress = (usize, u64);

/// What is known of one access.
#[derive(Clone, Default)]
pub(crate) struct LocatedAccess {
    pub field: Option<Rc<FieldMatch>>,
    /// Whether the place is certain, so that other accesses have nothing to add.
    pub(crate) is_final: bool,
}

pub(crate) struct Locator<'a> {
    pub profile: &'a Profile,
    pub modules: &'a [Option<ModuleNames<'a>>],
    /// By site.
    pub operands: &'a [Vec<NamedOperand>],
}

impl Locator<'_> {
    /// For each line, for each access.
    pub(crate) fn locate_all(&self) -> Vec<Vec<LocatedAccess>> {
        let accesses = self.profile.lines.iter().flat_map(|line| &line.accesses);
        let mut answers: BTreeMap<_, _> =
            accesses.filter_map(|it| Some((self.query(it)?, None))).collect();
        for (query, answer) in &mut answers {
            *answer = self.answer(*query).map(Rc::new);
        }
        let mut globals = FxHashMap::default();
        let mut locate = |access: &Access| {
            let query = self.query(access);
            let by_code = query.and_then(|query| answers.get(&query)?.clone());
            if let Region::Module { module, address } = access.region {
                let by_code =
                    by_code.filter(|matched| matched.evidence != TypeEvidence::Conjectured);
                let key = (module, address, size_of(access));
                let global =
                    globals.entry(key).or_insert_with(|| self.global(key.0, address.0, key.2));
                return LocatedAccess { field: combine(global.clone(), by_code), is_final: true };
            }
            let on_stack = query.is_some_and(|it| self.operands[it.site][it.operand].on_stack);
            LocatedAccess { field: by_code, is_final: on_stack }
        };
        self.profile
            .lines
            .iter()
            .map(|line| without_lone_conjectures(line.accesses.iter().map(&mut locate).collect()))
            .collect()
    }

    fn module(&self, index: usize) -> Option<&ModuleNames<'_>> {
        self.modules.get(index)?.as_ref()
    }

    fn code(&self, site: usize) -> Option<CodeAddress> {
        let site = self.profile.sites.get(site)?;
        Some((site.module?, site.address.0))
    }

    fn global(&self, module: usize, address: u64, size: u64) -> Option<Rc<FieldMatch>> {
        let typed = &self.module(module)?.typed;
        let (object, offset) = typed.global_at(address)?;
        let at = StridedOffset::exactly(offset.cast_signed());
        typed.types.as_ref()?.match_field(&object, at, size, TypeEvidence::Declared).map(Rc::new)
    }

    /// Which operand of its instruction made the access, and the bytes of that in its line.
    pub(crate) fn operand(&self, access: &Access) -> Option<(usize, u64)> {
        self.query(access).map(|query| (query.operand, query.size))
    }

    /// `None` unless exactly one operand of the instruction can have made the access.
    fn query(&self, access: &Access) -> Option<AccessQuery> {
        let operands = self.operands.get(access.site)?;
        let did_it = |it: &NamedOperand| {
            let usage = it.operand.usage;
            (access.reads == 0 || usage.reads())
                && (access.writes + access.traps == 0 || usage.writes())
        };
        let mut possible = (0..operands.len()).filter(|&index| did_it(&operands[index]));
        let operand = possible.next().filter(|_| possible.next().is_none())?;
        let is_passed = operands[operand]
            .pointees
            .iter()
            .any(|it| matches!(it.target, PointerTarget::Argument(_)));
        let by_stack = || self.profile.stacks[access.stacks.first()?.stack].first().copied();
        let caller =
            access.caller.or_else(by_stack).filter(|_| is_passed).and_then(|site| self.code(site));
        let size = u64::from(operands[operand].operand.size.saturating_sub(access.skipped).max(1));
        Some(AccessQuery { caller, site: access.site, operand, skipped: access.skipped, size })
    }

    fn answer(&self, query: AccessQuery) -> Option<FieldMatch> {
        let (module, address) = self.code(query.site)?;
        let module = self.module(module)?;
        let skipped = StridedOffset::exactly(query.skipped.into());
        let pointees = self.operands[query.site][query.operand].pointees.iter();
        let pointees: Vec<_> = pointees.map(|pointee| pointee.plus(skipped)).collect();
        let mut matches = module.typed.match_fields(&pointees, query.size);
        let own = FieldMatch::best(matches.clone()).filter(|own| own.level.ty.is_record());
        for pointee in &pointees {
            if let PointerTarget::Argument(reg) = pointee.target
                && let Some((caller, call)) = query.caller
                && let Some(caller) = self.module(caller)
                && let Some(argument) = caller.argument(call, reg, module, address)
            {
                let passed: Vec<Pointee> =
                    argument.pointees.iter().map(|it| it.plus(pointee.at)).collect();
                let agrees = |it: &FieldMatch| {
                    own.as_ref().map_or(argument.certain, |own| it.encloses(&own.level))
                };
                let theirs = caller.typed.match_fields(&passed, query.size);
                if let Some(own) = own.as_ref().filter(|_| argument.certain)
                    && !theirs.iter().any(agrees)
                    && let Some(best) = FieldMatch::best(theirs.clone())
                    && overrules(&best, own, query.size)
                {
                    return Some(best);
                }
                matches.extend(theirs.into_iter().filter(agrees));
            }
        }
        if matches.is_empty() {
            return module.typed.guess_field(&pointees, query.size);
        }
        FieldMatch::best(matches)
    }
}

/// `p[1].field` is believed if the line's other accesses surely use that field of another element.
fn without_lone_conjectures(mut line: Vec<LocatedAccess>) -> Vec<LocatedAccess> {
    let is_conjecture = |matched: &FieldMatch| matched.evidence == TypeEvidence::Conjectured;
    let matches = line.iter().filter_map(|it| it.field.clone());
    let mut sure: Vec<_> = matches.filter(|it| !is_conjecture(it)).collect();
    sure.sort_unstable_by_key(Rc::as_ptr);
    sure.dedup_by(|a, b| Rc::ptr_eq(a, b));
    for located in &mut line {
        located
            .field
            .take_if(|it| is_conjecture(it) && !sure.iter().any(|sure| sure.level.is(&it.level)));
    }
    line
}

/// Compilers and linkers fold functions that have the same code, and keep the types of just one.
/// So a caller knows better, unless it has only a part of the callee's type, or room for it.
fn overrules(caller: &FieldMatch, own: &FieldMatch, size: u64) -> bool {
    caller.level.ty.is_record()
        && caller.evidence != TypeEvidence::Extrapolated
        && caller.paths[0].suits(size)
        && !caller.is_raw_storage()
        && !own.encloses(&caller.level)
}

pub(crate) fn size_of(access: &Access) -> u64 {
    access.size.unwrap_or(1).into()
}

/// The address tells a global's type. The code can still tell which member of a union is meant,
/// and what has been put in a buffer.
fn combine(
    global: Option<Rc<FieldMatch>>,
    by_code: Option<Rc<FieldMatch>>,
) -> Option<Rc<FieldMatch>> {
    let by_code = by_code.filter(|matched| matched.variable.is_none());
    match (global, by_code) {
        (Some(global), Some(inner)) if is_placed_in(&global, &inner) => Some(inner),
        (Some(mut global), Some(inner)) if global.paths.len() > 1 => {
            Rc::make_mut(&mut global).narrow(&inner.level);
            Some(global)
        }
        (global, by_code) => global.or(by_code),
    }
}

fn is_placed_in(buffer: &FieldMatch, inner: &FieldMatch) -> bool {
    let is_declared = buffer.paths[0].levels().any(|level| level.ty.is(&inner.level.ty));
    buffer.is_raw_storage() && inner.level.ty.is_record() && !is_declared
}
