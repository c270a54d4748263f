//! The hot instructions, each followed by a comment in the form that `perf annotate` uses.

use std::cmp::Reverse;

use fsprof_profile::{OperandName, Profile};

use super::INDENT;
use super::page::{ALARM, COOL, FAINT, PLAIN, Page, STRONG};
use crate::render::shorten::{file_name, shorten};
use crate::render::words::{self, counted, percent, tally};
use crate::{HotFunction, HotInstruction};

const MAX_INSTRUCTIONS: usize = 60;
/// Comments line up after instructions of up to this length.
const INSTRUCTION_WIDTH: usize = 36;
const NAME_WIDTH: usize = 72;

pub(crate) fn draw(page: &mut Page, profile: &Profile, function: &HotFunction) {
    let title = [
        (STRONG, shorten(function.name.unwrap_or("(unknown function)"), NAME_WIDTH)),
        (FAINT, function.module.map_or("(unknown module)", file_name).into()),
        (PLAIN, words::cost(profile, profile.cost(function.weight))),
        (PLAIN, counted(function.samples, "sample")),
    ];
    page.skip();
    page.phrases([0, INDENT], "  ", &title);

    let mut shown: Vec<_> = function.instructions.iter().collect();
    shown.sort_by_key(|each| Reverse((each.weight, each.samples, each.verdict.is_some())));
    let omitted = shown.drain(MAX_INSTRUCTIONS.min(shown.len())..).count();
    shown.sort_by_key(|each| profile.sites[each.site].address);

    let source = |each: &HotInstruction| {
        let code = profile.code(each.site);
        code.file.map(|_| (code.function, words::place(&code)))
    };
    for run in shown.chunk_by(|this, next| source(this) == source(next)) {
        if let Some((inlined, place)) = source(run[0]) {
            let inlined = inlined.filter(|&name| Some(name) != function.name);
            let within = inlined.map(|name| format!(" in {}", shorten(name, NAME_WIDTH)));
            page.paragraph(2, FAINT, &(place + &within.unwrap_or_default()));
        }
        for instruction in run {
            row(page, profile, instruction);
        }
    }
    if omitted > 0 {
        page.paragraph(2, FAINT, &format!("and {}", counted(omitted, "colder instruction")));
    }
}

/// Never wrapped, so that `grep` finds an instruction together with its comment.
fn row(page: &mut Page, profile: &Profile, instruction: &HotInstruction) {
    let site = &profile.sites[instruction.site];
    let cost =
        if instruction.weight == 0 { tally(0) } else { percent(profile.share(instruction.weight)) };
    let verdict = instruction.verdict.and_then(|verdict| verdict.label().split(' ').next());
    let text = site.instruction.as_deref().unwrap_or("(code not found)");
    let spans = [
        (PLAIN, format!("{cost:>5} {:>7}  ", tally(instruction.samples))),
        (ALARM, format!("{:<7} ", verdict.unwrap_or_default())),
        (FAINT, format!("{:>6x}:  ", site.address.0)),
        (PLAIN, format!("{text:<INSTRUCTION_WIDTH$}  ")),
        (COOL, instruction.operand.as_ref().map(comment).unwrap_or_default()),
    ];
    page.line(2, &spans);
}

/// `# data-type: struct flex +0x4 (data)`.
fn comment(OperandName { type_name, offset, field }: &OperandName) -> String {
    // perf prints with C's `%#x`, which gives zero no prefix.
    let offset = if *offset == 0 { "0".into() } else { format!("{offset:#x}") };
    let field = field.as_ref().map(|field| format!(" ({})", field.trim_end_matches("[]")));
    format!(
        "# data-type: {} +{offset}{}",
        shorten(type_name, NAME_WIDTH),
        field.unwrap_or_default()
    )
}
