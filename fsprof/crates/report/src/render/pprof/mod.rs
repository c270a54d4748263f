//! The report as a pprof profile. Each stack ends in the type and field that its code touches, so
//! that a flame graph shows data.

mod message;
mod tables;

use std::io::{self, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use fsprof_common::counter::Counter;
use fsprof_profile::{Access, Line, Profile, without_indexes};
use prost::Message;

use self::message::{Label, Sample, ValueType};
use self::tables::Tables;
use crate::{Finding, Report, familiar};

/// A sample type: its name, its unit, and what an access adds to it.
type Measure = (&'static str, &'static str, fn(&Access) -> u64);

const SAMPLES: Measure = ("samples", "count", |access| access.samples);
const TIMER: &[Measure] = &[SAMPLES, ("cpu", "nanoseconds", |access| access.weight)];
const HARDWARE: &[Measure] = &[
    SAMPLES,
    ("latency", "cycles", |access| access.weight),
    ("hitm", "count", |it| sum(it, &[Counter::LocalHitm, Counter::RemoteHitm])),
    ("peer", "count", |it| sum(it, &[Counter::LocalPeer, Counter::RemotePeer])),
    ("stores", "count", |it| sum(it, &[Counter::Store])),
];

pub fn report(report: &Report) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&message(report).encode_to_vec())?;
    encoder.finish()
}

fn message(report: &Report) -> message::Profile {
    let (profile, mut tables) = (report.profile, Tables::new(report.profile));
    let mut samples = Vec::new();
    let contended = report.findings.iter().flat_map(|finding| &finding.lines);
    for line in contended.chain(&report.other_lines) {
        samples.extend(
            line.accesses.iter().flat_map(|it| access_samples(&mut tables, profile, line, it)),
        );
    }
    for finding in &report.findings {
        samples.extend(rest(&mut tables, profile, finding));
    }

    let sample_types: Vec<_> = (measures(profile).iter())
        .map(|(name, unit, _)| ValueType { name: tables.string(name), unit: tables.string(unit) })
        .collect();
    // Hardware gives stores no latency, and a view of nothing but zeros would be empty.
    let has_weight = samples.iter().any(|sample| sample.values[1] > 0);
    let doubts = report.doubts.iter().map(ToString::to_string);
    let duration = Duration::try_from_secs_f64(profile.run.duration_s).unwrap_or_default();
    message::Profile {
        default_sample_type: sample_types[usize::from(has_weight)].name,
        sample_types,
        samples,
        duration_ns: duration.as_nanos().try_into().unwrap_or(0),
        comments: doubts.chain(profile.notes.clone()).map(|it| tables.string(&it)).collect(),
        ..tables.message
    }
}

fn measures(profile: &Profile) -> &'static [Measure] {
    if profile.run.source.is_hardware() { HARDWARE } else { TIMER }
}

fn sum(access: &Access, counters: &[Counter]) -> u64 {
    counters.iter().map(|&counter| access.counters.get(counter)).sum()
}

/// One for each stack. They share the access's figures by how often each was seen.
fn access_samples(
    tables: &mut Tables,
    profile: &Profile,
    line: &Line,
    access: &Access,
) -> Vec<Sample> {
    let thread = &profile.threads[access.thread];
    let labels = [
        ("verdict", Some(line.verdict.label().into())),
        ("symbol", access.name.variable.as_ref().map(|variable| variable.name.clone())),
        ("object", access.name.expression.as_ref().map(|it| it.object.clone())),
        ("program", thread.program.clone()),
        ("container", thread.container.as_ref().map(ToString::to_string)),
        ("thread", thread.name.clone()),
        ("cache_line", Some(line.address.to_string())),
    ];
    let labels = labels.into_iter().filter_map(|(key, text)| {
        Some(Label { text: tables.string(&text?), key: tables.string(key) })
    });
    let labels: Vec<_> = labels.collect();
    let (data, ways) = (tables.data(&data_name(profile, access)), profile.ways_to(access));
    let all: u128 = ways.iter().map(|(_, count)| u128::from(*count.max(&1))).sum();
    let mut before = 0;
    let sample = |(sites, count): (Vec<usize>, u64)| {
        // Differences of running sums lose nothing to rounding.
        let ends = [before, before + u128::from(count.max(1))];
        before = ends[1];
        let part = |whole: u64| {
            let [from, to] = ends.map(|end| u128::from(whole) * end / all);
            u64::try_from(to - from).unwrap_or(whole)
        };
        Sample {
            locations: [data].into_iter().chain(sites.iter().map(|&it| tables.code(it))).collect(),
            values: measures(profile).iter().map(|(_, _, value)| part(value(access))).collect(),
            labels: labels.clone(),
        }
    };
    ways.into_iter().map(sample).collect()
}

/// A profile may hold only some lines of a finding. One sample stands for the others, so that the
/// sum is the finding's time.
fn rest(tables: &mut Tables, profile: &Profile, finding: &Finding) -> Option<Sample> {
    let (problem, hottest) = (finding.problem, finding.accesses().max_by_key(|it| it.heat())?);
    let rest = |whole: u64, part: fn(&Access) -> u64| {
        whole.saturating_sub(finding.accesses().map(part).sum())
    };
    let mut values =
        vec![rest(problem.samples, |it| it.samples), rest(problem.weight, |it| it.weight)];
    (values[1] > 0).then_some(())?;
    values.resize(measures(profile).len(), 0);
    let verdict =
        Label { key: tables.string("verdict"), text: tables.string(finding.verdict.label()) };
    let name = format!("{} (other lines)", data_name(profile, hottest));
    let locations = vec![tables.data(&name), tables.code(hottest.site)];
    Some(Sample { locations, values, labels: vec![verdict] })
}

/// `struct net_conn.bytes_rx`. The elements of an array share a name, and so a frame.
fn data_name(profile: &Profile, access: &Access) -> String {
    let name = &access.name;
    let symbol = name.variable.as_ref().map(|variable| &variable.name);
    match (&name.type_name, &name.folded_field, symbol) {
        (Some(type_name), Some(field), _) => {
            let dot = if field.starts_with('[') { "" } else { "." };
            format!("{type_name}{dot}{}", without_indexes(field))
        }
        (Some(type_name), None, Some(symbol)) => format!("{type_name} {symbol}"),
        (Some(name), None, None) | (None, _, Some(name)) => name.clone(),
        (None, _, None) => match profile.mapping(access) {
            Some(mapping) => format!("unnamed data in {}", familiar::mapping(mapping)),
            None => "unnamed data".into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use fsprof_profile::{Language, SeenStack};

    use super::*;
    use crate::fixture::{Fixture, Object};
    use crate::{Filter, fixture};

    /// Each sample's weight and its frames, the leaf first.
    fn stacks(profile: &Profile) -> Vec<(u64, String)> {
        let message = message(&fixture::report(profile, &Filter::default()));
        let index = |number: u64| usize::try_from(number).unwrap();
        let name = |&location: &u64| {
            let function = message.locations[index(location - 1)].lines[0].function;
            message.strings[index(message.functions[index(function - 1)].name)].as_str()
        };
        let stack = |it: &Sample| it.locations.iter().map(name).collect::<Vec<_>>().join(" < ");
        message.samples.iter().map(|sample| (sample.values[1], stack(sample))).collect()
    }

    #[test]
    fn data_is_the_leaf_under_its_code_and_caller() {
        let mut fixture = Fixture::new(Language::C);
        let (caller, layout) = (fixture.site("main", 0), fixture.layout("S", &[("hits", 8)]));
        let long = fixture.layout("long", &[]);
        fixture.write("a", Object::heap(0x4000, layout), 0).caller = Some(caller);
        fixture.read("b", Object::global("total\x1b", 0x4008, long), 0);
        fixture.read("c", Object { address: 0x4010, ..Object::default() }, 0);
        let expected = [
            "S.hits < update < main",
            "long total\\u{1b} < inspect",
            "unnamed data in [heap] < inspect",
        ];
        assert_eq!(stacks(&fixture.profile), expected.map(|stack| (10_000, stack.into())));
    }

    #[test]
    fn stacks_share_their_access_by_how_often_each_was_seen() {
        let mut fixture = Fixture::connection(Language::C);
        let [often, seldom, main] = ["often", "seldom", "main"].map(|it| fixture.site(it, 0));
        fixture.profile.stacks = vec![vec![often, main], vec![seldom, main]];
        let seen = [(0, 2), (1, 1)].map(|(stack, count)| SeenStack { stack, count });
        fixture.profile.lines[0].accesses[0].stacks = seen.into();
        let leaf = "struct net_conn.saddr < inspect";
        let expected = [(6666, "often"), (3334, "seldom")]
            .map(|(it, by)| (it, format!("{leaf} < {by} < main")));
        assert_eq!(stacks(&fixture.profile)[..2], expected);
    }

    #[test]
    fn lines_that_are_not_held_weigh_too() {
        let mut profile = fixture::judged(&Fixture::connection(Language::C).profile);
        profile.problems[0].weight = 90_000;
        assert_eq!(stacks(&profile).iter().map(|(weight, _)| weight).sum::<u64>(), 90_000);
    }
}
