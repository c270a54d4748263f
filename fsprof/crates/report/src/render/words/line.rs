//! What is said of a cache line: where it is, what the hardware counted, and each row's figures.

use std::collections::BTreeSet;

use fsprof_common::counter::Counter;
use fsprof_profile::number::real;
use fsprof_profile::{Access, Counters, Latency, Line, Profile, Region};

use super::{NAME_WIDTH, count, counted, percent, ranges, tally};
use crate::render::shorten::{file_name, shorten, shorten_type};
use crate::{AccessTotals, FieldLabels, familiar};

const MAX_OBJECTS: usize = 4;

/// The headings of [`figures`].
pub(crate) const FIGURES: [&str; 7] =
    ["reads", "writes", "traps", "time", "HITM", "peer", "cycles"];

const TRANSFERS: [(Counter, Latency, &str); 4] = [
    (Counter::LocalHitm, Latency::LclHitm, "local HITM"),
    (Counter::RemoteHitm, Latency::RmtHitm, "remote HITM"),
    (Counter::LocalPeer, Latency::LclPeer, "local peer"),
    (Counter::RemotePeer, Latency::RmtPeer, "remote peer"),
];

/// Where else loads were served from, and what else the hardware noted.
const DETAILS: [(Counter, &str); 13] = [
    (Counter::OtherHitm, "HITM at other levels"),
    (Counter::StoreHitm, "HITM as stores"),
    (Counter::LoadL1, "from L1"),
    (Counter::LoadFillBuffer, "from a fill buffer"),
    (Counter::LoadL2, "from L2"),
    (Counter::LoadLastLevel, "from the last level"),
    (Counter::RemoteHit, "from a remote cache"),
    (Counter::LocalDram, "from local DRAM"),
    (Counter::RemoteDram, "from remote DRAM"),
    (Counter::StoreL1Miss, "missed L1 as stores"),
    (Counter::Locked, "locked"),
    (Counter::BlockedByData, "blocked by data"),
    (Counter::BlockedByAddress, "blocked by address"),
];

/// Where the line is, the objects in it, and what the hardware counted.
pub(crate) fn line_facts(profile: &Profile, line: &Line) -> Vec<Vec<String>> {
    let mut facts = vec![whereabouts(profile, line)];
    facts.extend(line.shared_memory.then(|| "shared memory".into()));
    facts.push(counted(line.samples, "sample"));
    let cpus = line.cpus();
    facts.extend((!cpus.is_empty()).then(|| numbered("CPU", &cpus)));
    let several_nodes = profile.run.cpus.windows(2).any(|pair| pair[0].node != pair[1].node);
    facts.extend(
        profile.nodes(&cpus).filter(|_| several_nodes).map(|nodes| numbered("node", &nodes)),
    );
    let mut paragraphs = vec![facts, allocations(line)];
    if profile.run.source.is_hardware() {
        paragraphs.push(
            counter_facts(profile, &line.counters).into_iter().chain(details(line)).collect(),
        );
    }
    paragraphs
}

/// Loads, stores and the transfers that the source can report, each with its mean latency.
pub(crate) fn counter_facts(profile: &Profile, counters: &Counters) -> Vec<String> {
    let mean = |latency| counters.mean(latency).filter(|&mean| mean >= 1.0);
    let mut facts = vec![
        counted(counters.get(Counter::Load), "load"),
        counted(counters.get(Counter::Store), "store"),
    ];
    for (counter, latency, name) in TRANSFERS {
        let Some(number) = profile.count(counters, counter) else { continue };
        let cycles = mean(latency).map(|mean| format!(" ({mean:.0} cycles)")).unwrap_or_default();
        facts.push(format!("{} {name}{cycles}", count(number)));
    }
    facts.extend(mean(Latency::Load).map(|mean| format!("other loads {mean:.0} cycles")));
    facts
}

fn details(line: &Line) -> impl Iterator<Item = String> {
    let numbers = DETAILS.into_iter().map(|(counter, name)| (line.counters.get(counter), name));
    numbers
        .filter(|&(number, _)| number > 0)
        .map(|(number, name)| format!("{} {name}", count(number)))
}

fn numbered(noun: &str, numbers: &BTreeSet<u32>) -> String {
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, ranges(numbers))
}

/// `Line 0 of 3 at 0x55be8d947100`, or `Line at 0x7f3c40 in [heap]`.
fn whereabouts(profile: &Profile, line: &Line) -> String {
    let hottest = line.accesses.iter().max_by_key(|access| access.heat());
    let ordinal = hottest.and_then(|access| ordinal(access, profile.run.line_size.into()));
    let ordinal = ordinal.map(|(nth, all)| format!(" {} of {}", count(nth), count(all)));
    let mapping = hottest.and_then(|access| match &access.region {
        Region::Mapping { name, .. } if name.starts_with('[') => Some(format!(" in {name}")),
        Region::Mapping { name, offset } => {
            let start = offset.0.wrapping_sub(access.offset.into());
            Some(format!(" ({}, offset {start:#x})", familiar::mapping(name)))
        }
        _ => profile.mapping(access).map(|module| format!(" in {}", file_name(module))),
    });
    format!(
        "Line{} at {}{}",
        ordinal.unwrap_or_default(),
        line.address,
        mapping.unwrap_or_default()
    )
}

/// Which of the lines of its variable or object an access is in, if there are several.
fn ordinal(access: &Access, line_size: u64) -> Option<(u64, u64)> {
    let (offset, size) = match &access.name.variable {
        Some(variable) => (variable.offset, variable.size),
        None => (access.name.type_offset?, access.name.type_size?),
    };
    let start = u64::from(access.offset).wrapping_sub(offset).checked_rem(line_size)?;
    let nth = start.checked_add(offset)? / line_size;
    let all = start.checked_add(size)?.div_ceil(line_size);
    (all > 1 && nth < all).then_some((nth, all))
}

/// The objects of a line that holds several, unless they are the elements of one array.
fn allocations(line: &Line) -> Vec<String> {
    let labels = FieldLabels::new(line);
    if labels.objects().len() < 2 || labels.objects().all(|(_, access)| access.name.array.is_some())
    {
        return Vec::new();
    }
    let object = |(start, access): (u64, &Access)| {
        (!familiar::is_reference_count(access) || access.name.field.is_some()).then_some(())?;
        let type_name =
            shorten_type(&familiar::type_name(access.name.type_name.as_deref()?), NAME_WIDTH);
        Some(match access.symbol() {
            Some(symbol) => format!("{} ({type_name})", shorten(&symbol, NAME_WIDTH)),
            None => format!("{type_name} at {start:#x}"),
        })
    };
    let mut objects: Vec<_> = labels.objects().filter_map(object).collect();
    if objects.len() > MAX_OBJECTS {
        let others = objects.drain(MAX_OBJECTS..).count();
        objects.push(counted(others, "more object"));
    }
    objects
}

pub fn bytes(row: &AccessTotals) -> String {
    match row.bytes.len() {
        1 if row.accesses.iter().any(|access| access.size.is_none()) => {
            format!("{}-?", row.bytes.start)
        }
        1 => row.bytes.start.to_string(),
        _ => format!("{}-{}", row.bytes.start, row.bytes.end - 1),
    }
}

/// A figure is empty if it is so for the whole line, which hides its column.
pub(crate) fn figures(profile: &Profile, line: &Line, row: &AccessTotals) -> [String; 7] {
    let counter = |counter| row.sum(|access| access.counters.get(counter));
    let transfers = |local, remote| match (line.counters.get(local), line.counters.get(remote)) {
        (0, 0) => String::new(),
        (0, _) | (_, 0) => tally(counter(local) + counter(remote)),
        _ => format!("{}+{}", count(counter(local)), count(counter(remote))),
    };
    let (weight, loads) = (row.sum(|access| access.weight), counter(Counter::Load));
    let watched = line.accesses.iter().any(|access| access.all_traps() > 0);
    let cycles = row.sum(|access| access.counters.load_cycles());
    let timed = profile.run.source.is_hardware() && cycles > 0 && loads > 0;
    [
        tally(row.sum(|access| access.reads)),
        tally(row.sum(|access| access.writes)),
        if watched { tally(row.sum(Access::all_traps)) } else { String::new() },
        match (line.weight, weight) {
            (0, _) => String::new(),
            (_, 0) => tally(0),
            _ => percent(profile.share(weight)),
        },
        transfers(Counter::LocalHitm, Counter::RemoteHitm),
        transfers(Counter::LocalPeer, Counter::RemotePeer),
        if timed { format!("{:.0}", real(cycles) / real(loads)) } else { String::new() },
    ]
}
