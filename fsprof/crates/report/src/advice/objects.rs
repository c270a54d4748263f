//! Advice for variables and allocations that happen to be neighbours, and for data without names.

use std::collections::BTreeMap;

use fsprof_profile::{CodeLocation, DataName, Line, Variable};

use super::boundary::between_objects;
use super::clash::ByteRangeUse;
use super::data::Value;
use super::dialect::{Declarator, Dialect};
use super::prose::{self, list};
use super::{Advice, AdviceContext, Remedy, Shape, place};
use crate::familiar;

pub(crate) fn advise(case: &AdviceContext) -> Advice {
    if case.clash.iter().any(|spot| spot.access.name.variable.is_some()) {
        return variables(case);
    }
    // Aligning either type gives its objects whole lines. The program's own is the easier to change.
    let values = case.clash.iter().filter_map(|spot| Value::of(case.profile, spot));
    let value = values.max_by_key(|value| {
        let is_own = case.syntax.is_some_and(|syntax| syntax.owns(value.layout));
        (is_own, case.subject == Some(&value.layout.name))
    });
    value.map_or_else(|| unnamed(case), |value| allocations(case, value))
}

fn variables(case: &AdviceContext) -> Advice {
    let line = case.clash[0].line;
    let spots = between_objects(case.profile, line).into_iter().flatten();
    let neighbours: BTreeMap<_, (&Variable, &DataName)> = spots
        .filter_map(|ByteRangeUse { access, .. }| {
            Some((line.variable(access)?, (access.name.variable.as_ref()?, &access.name)))
        })
        .collect();
    let name = |(variable, _): &(&Variable, _)| {
        let namesakes = neighbours.values().filter(|(other, _)| other.name == variable.name);
        match namesakes.count() {
            1 => variable.name.clone(),
            _ => format!("each variable called {}", variable.name),
        }
    };
    let names = list(neighbours.values().map(name), usize::MAX);
    let summary = match case.syntax.map(|syntax| syntax.dialect) {
        Some(Dialect::Rust) => format!("Wrap {names} in crossbeam_utils::CachePadded."),
        Some(Dialect::Go | Dialect::Fortran) => {
            format!("Surround {names} with a cache line of padding.")
        }
        _ => format!("Align {names} to {} bytes.", case.line_size()),
    };
    let code = neighbours.values().filter_map(|(variable, name)| {
        Some(case.syntax?.aligned_variable(Declarator::variable(variable, name)))
    });
    Advice {
        diagnosis: "They are separate variables that were placed side by side.".into(),
        code: code.flatten().collect(),
        declaration: neighbours
            .values()
            .find_map(|(variable, _)| variable.declaration.as_ref())
            .map(place),
        bytes_added: (neighbours.values())
            .map(|(variable, _)| variable.size.wrapping_neg() % case.line_size())
            .max(),
        ..Advice::new(Remedy::AlignObjects, summary)
    }
}

fn allocations(case: &AdviceContext, value: Value) -> Advice {
    let layout = value.layout;
    let advice = case.separate(&layout.name, Some(value), layout.size);
    let (remedy, growth) = match advice.bytes_added.unwrap_or(0) {
        0 => (Remedy::AlignAllocation, "; it needs no padding".into()),
        added => (
            Remedy::AlignObjects,
            format!("; it grows from {} to {} bytes", layout.size, layout.size + added),
        ),
    };
    let change =
        format!("Give each {} cache lines of its own{growth}.", familiar::type_name(&layout.name));
    let diagnosis = match case.clash.each_ref().map(|spot| spot.line.object(spot.access)) {
        [Some(low), Some(high)] => {
            format!("They are different objects, {} bytes apart.", low.abs_diff(high))
        }
        _ => format!("Some of those bytes lie outside the {}.", layout.name),
    };
    let summary = [change].into_iter().chain(case.allocation()).collect::<Vec<_>>().join(" ");
    let reached =
        case.clash.iter().find_map(|it| it.access.name.expression.as_ref()?.declaration.as_ref());
    let declaration = advice.declaration.clone().or(reached.map(place));
    Advice { remedy, diagnosis, summary, declaration, ..advice }
}

/// All that can be said from offsets alone.
pub(crate) fn unnamed(case: &AdviceContext) -> Advice {
    let [low, high] = &case.clash;
    let is_generated = |spot: &ByteRangeUse| {
        let ways = case.profile.ways_to(spot.access).into_iter();
        ways.flat_map(|way| way.0).any(|site| case.profile.is_generated(site))
    };
    let lacks_debug_info = |spot: &ByteRangeUse| {
        let frames = case.profile.user_frames(case.profile.ways_to(spot.access).swap_remove(0).0);
        let lacks_it = |code: &CodeLocation| code.file.is_none() && !is_generated(spot);
        spot.access.name.type_name.is_none() && frames.first().is_some_and(lacks_it)
    };
    let more = if case.clash.iter().any(lacks_debug_info) {
        " To name the fields, build with -g."
    } else {
        ""
    };
    if let Some(distance) = stride(low.line) {
        let line = case.line_size();
        let summary =
            if case.clash.iter().any(is_generated) || case.profile.runtime(low.access).is_some() {
                format!("Leave at least {line} unused bytes between the data of different threads.")
            } else {
                format!("Pad and align each thread's data to {line} bytes.{more}")
            };
        return Advice {
            diagnosis: format!(
                "Their data is {distance} bytes apart, and the same code writes it."
            ),
            ..Advice::new(Remedy::PadElements, summary)
        };
    }
    let [low, high] = [low, high].map(prose::name);
    Advice::new(Remedy::Split, format!("Put {low} and {high} in different cache lines.{more}"))
}

/// The distance between the bytes that one instruction writes for two threads, if there is one.
fn stride(line: &Line) -> Option<u16> {
    let mut first_by_site = BTreeMap::new();
    line.accesses.iter().filter(|access| access.is_write()).find_map(|access| {
        let first = *first_by_site.entry((access.site, access.caller)).or_insert(access);
        Some(access.offset.abs_diff(first.offset))
            .filter(|&apart| apart > 0 && access.thread != first.thread)
    })
}

impl AdviceContext<'_> {
    /// The code, the growth and the layouts that keep any two values of a type out of one line.
    /// `size` is the distance from one value to the next today.
    pub(crate) fn separate(&self, type_name: &str, value: Option<Value>, size: u64) -> Advice {
        let own = value.filter(|value| self.syntax.is_some_and(|syntax| syntax.owns(value.layout)));
        let line = self.line_size();
        let (bytes_added, start) = match (self.syntax, own) {
            (Some(syntax), _) if !syntax.can_align() => {
                (line, value.map_or(0, |value| value.start % line))
            }
            (Some(syntax), None) => (size.wrapping_neg() % syntax.cell(), 0),
            _ => (size.wrapping_neg() % line, 0),
        };
        let layout = own.map(|value| self.shape(value.layout, &self.survey(value), value.start));
        let code = self.syntax.map(|syntax| match own {
            Some(value) => syntax.aligned_type(value.layout),
            None => syntax.wrapped(type_name),
        });
        Advice {
            code: code.unwrap_or_default(),
            declaration: own.and_then(|value| value.layout.declaration.as_ref()).map(place),
            bytes_added: Some(bytes_added),
            proposed: layout.clone().map(|mut today| {
                if self.syntax.is_some_and(|syntax| !syntax.can_align()) {
                    today.members.iter_mut().for_each(|member| member.offset += line);
                }
                Shape { size: today.size + bytes_added, start, ..today }
            }),
            layout,
            ..Advice::new(Remedy::AlignObjects, String::new())
        }
    }
}
