//! A profile by instruction instead of by line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fsprof_profile::{DataName, OperandName, Profile, Verdict};

#[derive(Debug)]
pub struct HotFunction<'a> {
    pub name: Option<&'a str>,
    pub module: Option<&'a str>,
    pub samples: u64,
    pub weight: u64,
    /// In order of address.
    pub instructions: Vec<HotInstruction>,
}

/// An instruction that was blamed for a sample, or seen to touch one of the profile's lines.
#[derive(Debug, Default)]
pub struct HotInstruction {
    pub site: usize,
    pub samples: u64,
    pub weight: u64,
    /// That of the worst contended line that it touches.
    pub verdict: Option<Verdict>,
    pub operand: Option<OperandName>,
}

impl<'a> HotFunction<'a> {
    /// The hottest first.
    pub fn all(profile: &'a Profile) -> Vec<Self> {
        let mut functions = BTreeMap::<_, Vec<HotInstruction>>::new();
        for instruction in instructions(profile) {
            let site = &profile.sites[instruction.site];
            let name = site.frames.last().and_then(|frame| frame.function.as_deref());
            functions.entry((name, site.module)).or_default().push(instruction);
        }
        let function =
            |((name, module), mut instructions): ((_, Option<usize>), Vec<HotInstruction>)| {
                instructions.sort_by_key(|each| profile.sites[each.site].address);
                Self {
                    name,
                    module: module.map(|module| profile.modules[module].path.as_str()),
                    samples: instructions.iter().map(|each| each.samples).sum(),
                    weight: instructions.iter().map(|each| each.weight).sum(),
                    instructions,
                }
            };
        let mut functions: Vec<_> = functions.into_iter().map(function).collect();
        functions.sort_by_key(|function| Reverse((function.weight, function.samples)));
        functions
    }
}

fn instructions(profile: &Profile) -> impl Iterator<Item = HotInstruction> {
    let fresh = |site: usize| HotInstruction {
        site,
        operand: profile.sites[site].operand.clone(),
        ..HotInstruction::default()
    };
    let (mut all, mut touched) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for line in &profile.lines {
        for access in &line.accesses {
            let instruction = all.entry(access.site).or_insert_with(|| fresh(access.site));
            instruction.samples += access.samples;
            instruction.weight += access.weight;
            let verdict = Some(line.verdict).filter(|verdict| verdict.is_contended());
            instruction.verdict = instruction.verdict.or(verdict);
            touched.entry(access.site).or_default().extend(seen(&access.name));
        }
    }
    // Code such as `memcpy` touches many things, and none of them speaks for the rest.
    for (instruction, mut names) in all.values_mut().zip(touched.into_values()) {
        names.dedup();
        let only = names.pop().filter(|_| names.is_empty());
        instruction.operand = instruction.operand.take().or(only);
    }
    // These sums also cover the lines that were too cold to keep.
    for hot in &profile.hot {
        let instruction = all.entry(hot.site).or_insert_with(|| fresh(hot.site));
        (instruction.samples, instruction.weight) = (hot.samples, hot.weight);
    }
    all.into_values()
}

/// What an instruction was seen to touch, for one whose code alone does not tell.
fn seen(name: &DataName) -> Option<OperandName> {
    Some(OperandName {
        type_name: name.type_name.clone()?,
        offset: name.type_offset?,
        field: name.folded_field.clone(),
    })
}

#[cfg(test)]
mod tests {
    use fsprof_profile::Language;

    use super::*;
    use crate::fixture::{Fixture, Object};

    #[test]
    fn an_instruction_is_named_by_its_accesses_only_if_they_agree() {
        let field = |second| {
            let mut fixture = Fixture::new(Language::C);
            let ring = Object::heap(0x9000, fixture.layout("ring", &[("head", 8), ("tail", 8)]));
            fixture.write("a", ring, 0);
            fixture.write("b", ring, second);
            instructions(&fixture.profile).next().unwrap().operand.and_then(|it| it.field)
        };
        assert_eq!([field(0), field(8)], [Some("head".into()), None]);
    }
}
