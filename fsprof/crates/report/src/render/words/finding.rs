//! What is said of a finding, and which of its lines stand for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::{
    Access, Allocation, Basis, CodeLocation, Container, Interval, Line, Profile, Thread,
};

use super::{NAME_WIDTH, counted, percent, place, roughly};
use crate::render::shorten::{shorten, shorten_type};
use crate::{FieldLabels, Finding, Member, Subject, ThreadLabels, familiar};

const MAX_LINES: usize = 3;

pub fn cost(profile: &Profile, cost: Option<f64>) -> String {
    cost.map_or("no latency measured".into(), |cost| {
        format!("{} of {}", percent(cost), profile.cost_unit())
    })
}

pub(crate) fn win(profile: &Profile, saving: Interval) -> String {
    let [estimate, low, high] = [saving.estimate, saving.low, saving.high].map(percent);
    format!("About {estimate} of {}; likely {low} to {high}.", profile.cost_unit())
}

pub fn subject(subject: &Subject) -> String {
    let short = |name| shorten_type(name, NAME_WIDTH);
    let function = subject.code.and_then(|code| code.function);
    let type_name = subject.library_type.or(subject.type_name).map(familiar::type_name);
    let name = subject.name();
    let whole = match (
        name.as_deref().map(short),
        type_name.as_deref().map(short),
        function,
        subject.mapping,
    ) {
        (Some(symbol), Some(type_name), ..) => format!("{symbol} ({type_name})"),
        (Some(name), ..) | (_, Some(name), ..) => name,
        (.., Some(function), _) => format!("data used by {}", shorten(function, NAME_WIDTH)),
        (.., Some(mapping)) => format!("unnamed data in {}", familiar::mapping(mapping)),
        _ => "unnamed data".into(),
    };
    if subject.is_reference_count { format!("reference count of {whole}") } else { whole }
}

/// Who allocated the blocks that its accesses were seen in: the hottest few.
pub(crate) fn allocations(profile: &Profile, finding: &Finding) -> Vec<String> {
    const MOST: usize = 3;
    const FRAMES: usize = 3;
    let mut accesses: Vec<_> = finding.accesses().filter(|it| it.allocation.is_some()).collect();
    accesses.sort_by_key(|access| Reverse(access.heat()));
    let mut seen = BTreeSet::new();
    let blocks = accesses.iter().filter_map(|it| Some((*it, it.allocation?)));
    let describe = |(access, block): (&Access, Allocation)| {
        let sites = &profile.stacks[block.stack];
        let mut frames = profile.user_frames(sites.iter().copied());
        frames.extend(sites.first().filter(|_| frames.is_empty()).map(|&site| profile.code(site)));
        let frame = |code: &CodeLocation| match code.function {
            Some(function) => format!("{} {}", shorten(function, NAME_WIDTH), place(code)),
            None => place(code),
        };
        let frames: Vec<_> = frames.iter().take(FRAMES).map(frame).collect();
        let name = access.name.expression.as_ref().map(|it| format!("{}: ", it.object));
        format!(
            "{}{} by {}",
            name.unwrap_or_default(),
            counted(block.size, "byte"),
            frames.join(" ← ")
        )
    };
    blocks.map(describe).filter(|text| seen.insert(text.clone())).take(MOST).collect()
}

/// `server[4112]`, `postgres ×9`, `server[4112] in web (pid 1)`, `9 processes in web`.
pub fn processes(profile: &Profile, lines: &[&Line]) -> String {
    const MAX_PROGRAMS: usize = 2;
    let accesses = lines.iter().flat_map(|line| &line.accesses);
    let threads = accesses.map(|access| &profile.threads[access.thread]);
    let processes: BTreeMap<_, _> =
        threads.map(|thread| ((&thread.program, &thread.container, thread.pid), thread)).collect();
    let processes: Vec<_> = processes.into_values().collect();
    let label = |alike: &[&Thread]| {
        let Thread { pid, program, container, container_pid, .. } = alike[0];
        let program = program.as_deref().unwrap_or("pid");
        let within = container.as_ref().map(|container| format!(" in {container}"));
        let inner = container_pid.filter(|inner| inner != pid).map(|pid| format!(" (pid {pid})"));
        let (within, inner) = (within.unwrap_or_default(), inner.unwrap_or_default());
        match alike.len() {
            1 => format!("{program}[{pid}]{within}{inner}"),
            count => format!("{program} ×{count}{within}"),
        }
    };
    let is_alike = |a: &&Thread, b: &&Thread| a.program == b.program && a.container == b.container;
    let programs: Vec<_> = processes.chunk_by(is_alike).map(label).collect();
    if programs.len() <= MAX_PROGRAMS {
        return programs.join(", ");
    }
    let containers: BTreeSet<_> = processes.iter().map(|it| it.container.as_ref()).collect();
    let place = |it: Option<&Container>| it.map_or("the host".into(), Container::to_string);
    let within = match Vec::from_iter(containers).as_slice() {
        [None] => String::new(),
        [only] => format!(" in {}", place(*only)),
        [one, other] => format!(" in {} and {}", place(*other), place(*one)),
        [None, contained @ ..] => format!(" in {} containers and the host", contained.len()),
        all => format!(" in {} containers", all.len()),
    };
    format!("{} processes{within}", processes.len())
}

/// The worst lines, without those that only show the same fields again in another element.
pub(crate) fn distinct_lines<'a>(finding: &Finding<'a>) -> Vec<&'a Line> {
    let mut seen = BTreeSet::new();
    let mut adds_fields = |line: &Line| {
        let fields = line.accesses.iter().map(|access| {
            let field = access.name.folded_field.as_deref().unwrap_or_default();
            (line.verdict.label(), field.split('[').next().unwrap_or(field).to_owned())
        });
        let before = seen.len();
        seen.extend(fields);
        seen.len() > before || before == 0
    };
    finding.lines.iter().copied().filter(|line| adds_fields(line)).take(MAX_LINES).collect()
}

/// For a finding with more lines than the `shown`.
pub(crate) fn other_lines(finding: &Finding, shown: usize) -> Option<String> {
    let (held, all) = (finding.lines.len() as u64, finding.problem.spread);
    let others = all.max(held).checked_sub(shown as u64).filter(|&others| others > 0)?;
    // Their number is an estimate, of which two digits are known at best.
    let unit = 10_u64.pow(others.ilog10().saturating_sub(1));
    Some(if all > held {
        format!("And about {} of the same code.", counted(others / unit * unit, "more line"))
    } else {
        format!("And {}.", counted(others, "more contended line"))
    })
}

pub(crate) fn explanation(profile: &Profile, finding: &Finding) -> String {
    let mut sentences = vec![match &finding.advice {
        Some(advice) => advice.diagnosis.clone(),
        None => "The line moves between cores, but too few accesses were sampled to show who \
                 conflicts. Sample for longer, or at a higher rate."
            .into(),
    }];
    let sampled: u64 = finding.lines.iter().map(|line| line.weight).sum();
    if finding.cost.is_some_and(|cost| cost > 2.0 * profile.share(sampled))
        && finding.problem.spread <= finding.lines.len() as u64
    {
        sentences.push("Most of the stall lands on other instructions.".into());
    }
    sentences.extend(write_rate(finding));
    if finding.siblings_only() {
        sentences.push(
            "These threads ran only on SMT siblings, which share a cache; on separate cores it \
             would cost more."
                .into(),
        );
    }
    let evidence = finding.basis.iter().rev().map(|basis| match basis {
        Basis::Transfers => "the hardware saw the line move between caches",
        Basis::ConcurrentSamples => "the threads were sampled on this line at the same time",
        Basis::Watchpoints => "watchpoints saw the line change hands",
    });
    if !finding.basis.is_empty() {
        sentences.push(format!("Evidence: {}.", evidence.collect::<Vec<_>>().join(", and ")));
    }
    ThreadLabels::new(profile, finding.accesses()).reword(&sentences.join(" "))
}

fn write_rate(finding: &Finding) -> Option<String> {
    let accesses =
        finding.lines.iter().flat_map(|line| line.accesses.iter().map(move |it| (line, it)));
    let rates =
        accesses.filter_map(|(line, access)| Some((access.writes_per_second?, line, access)));
    let (rate, line, access) = rates.max_by(|one, other| one.0.total_cmp(&other.0))?;
    let name =
        FieldLabels::new(line).of(access).unwrap_or_else(|| format!("offset {}", access.offset));
    Some(format!("A watchpoint found {name} written at least {} times a second.", roughly(rate)))
}

/// Shortens the long names of a finding's types and variables wherever `text` has them.
pub(crate) fn abridge(profile: &Profile, text: &str, finding: &Finding) -> String {
    let shape = finding.advice.as_ref().and_then(|advice| advice.layout.as_ref());
    let members = shape.iter().flat_map(|shape| &shape.members);
    let of_shape = members.filter_map(|member| member.type_name.as_ref());
    let of_accesses = finding.accesses().flat_map(|access| {
        access.name.type_name.iter().chain(access.name.variable.iter().map(|each| &each.name))
    });
    let of_profile = profile.layouts.iter().map(|layout| &layout.name);
    let names = of_accesses.chain(of_profile).chain(of_shape).chain(shape.map(|shape| &shape.name));
    let long: BTreeSet<_> = names
        .filter(|name| name.len() > NAME_WIDTH && text.contains(*name))
        .map(|name| (name.len(), name))
        .collect();
    (long.iter().rev())
        .fold(text.into(), |text, (_, name)| text.replace(*name, &shorten_type(name, NAME_WIDTH)))
}

pub(crate) fn member_names(run: &[Member]) -> String {
    let all = run.iter().map(|member| member.name.as_str()).collect::<Vec<_>>().join(", ");
    match run {
        [first, _, .., last] if all.len() > NAME_WIDTH => {
            format!("{} to {} ({} fields)", first.name, last.name, run.len())
        }
        _ => all,
    }
}
