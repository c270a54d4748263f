//! The JSON report, which is also the saved profile.

mod document;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fsprof_common::counter::Counter;
use fsprof_profile::{CodeLocation, Counters, Latency, Profile, saved};

use self::document::{
    Access, Advice, Allocation, Code, Counts, Document, Doubt, Finding, Line, MeanLatency,
    Placement, SeenStack, Totals,
};
use crate::user_code::UserCode;
use crate::{Report, familiar};

pub fn report(report: &Report) -> serde_json::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(&Document::new(report))?;
    bytes.push(b'\n');
    Ok(bytes)
}

impl<'a> Document<'a> {
    fn new(report: &'a Report) -> Self {
        let profile = report.profile;
        let mut contended: Vec<_> = (report.findings.iter().enumerate())
            .flat_map(|(owner, finding)| finding.lines.iter().map(move |&line| (owner, line)))
            .collect();
        contended.sort_by_key(|(_, line)| Reverse(line.rank()));
        let mut findings: Vec<_> = report.findings.iter().map(Finding::new).collect();
        for (index, &(owner, _)) in contended.iter().enumerate() {
            findings[owner].lines.push(index);
        }
        let lines = contended.iter().map(|(_, line)| line).chain(&report.other_lines);
        Self {
            schema: saved::SCHEMA,
            source: profile.run.source,
            status: report.status,
            doubts: (report.doubts.iter())
                .map(|doubt| Doubt { reason: doubt.name(), message: doubt.to_string() })
                .collect(),
            unjudged: report.saving.unjudged,
            asleep_on_locks: profile.totals.asleep_on_locks,
            without_bpf: profile.run.without_bpf.clone(),
            duration_s: profile.seconds(),
            line_size: profile.run.line_size,
            reports_hitm: profile.run.reports_hitm,
            reports_peer: profile.run.reports_peer,
            totals: Totals::new(profile),
            findings,
            lines: lines.map(|line| Line::new(profile, line)).collect(),
            stacks: (profile.stacks.iter())
                .map(|sites| {
                    sites.iter().flat_map(|&it| profile.frames(it)).map(Code::from).collect()
                })
                .collect(),
            notes: &profile.notes,
            profile,
        }
    }
}

impl Totals {
    fn new(profile: &Profile) -> Self {
        let totals = &profile.totals;
        Self {
            samples: totals.samples,
            resolved: totals.resolved,
            dropped: totals.dropped(),
            recipe_failures: totals.recipe_failures,
            // Samples that came without a drain came from a recording.
            bytes_drained: Some(totals.bytes_drained)
                .filter(|&bytes| bytes > 0 || totals.samples == 0),
            counts: Counts::new(profile, &totals.counters),
        }
    }
}

impl Counts {
    fn new(profile: &Profile, counters: &Counters) -> Self {
        let hardware = profile.run.source.is_hardware();
        let count = |counter| hardware.then(|| counters.get(counter));
        let mean =
            |latency| counters.mean(latency).filter(|_| hardware && profile.totals.weight > 0);
        Self {
            loads: counters.get(Counter::Load),
            stores: counters.get(Counter::Store),
            lcl_hitm: count(Counter::LocalHitm),
            rmt_hitm: count(Counter::RemoteHitm),
            lcl_peer: count(Counter::LocalPeer),
            rmt_peer: count(Counter::RemotePeer),
            counters: hardware.then(|| {
                Counter::ALL.iter().map(|&each| (each.name(), counters.get(each))).collect()
            }),
            mean_latency: MeanLatency {
                lcl_hitm: mean(Latency::LclHitm),
                rmt_hitm: mean(Latency::RmtHitm),
                lcl_peer: mean(Latency::LclPeer),
                rmt_peer: mean(Latency::RmtPeer),
                load: mean(Latency::Load),
            },
        }
    }
}

impl<'a> Finding<'a> {
    fn new(finding: &'a crate::Finding) -> Self {
        Self {
            verdict: finding.verdict,
            symbol: finding.subject.symbol,
            type_name: finding.subject.type_name,
            object: finding.subject.name(),
            user_code: finding
                .subject
                .code
                .filter(|_| finding.subject.is_in_user_code)
                .map(Code::from),
            program: finding.subject.program,
            lines: Vec::new(),
            samples: finding.samples,
            spread: finding.problem.spread,
            cost: finding.cost,
            cost_range: finding.problem.cost,
            saving: finding.saving,
            basis: &finding.basis,
            siblings_only: finding.siblings_only(),
            stride: finding.problem.stride,
            advice: finding.advice.as_ref().map(Advice::new),
        }
    }
}

impl<'a> Advice<'a> {
    fn new(advice: &'a crate::Advice) -> Self {
        Self {
            summary: &advice.summary,
            remedy: advice.remedy,
            diagnosis: &advice.diagnosis,
            code: (!advice.code.is_empty()).then(|| advice.code.join("\n")),
            file: advice.declaration.as_ref().map(|(file, _)| file.as_str()),
            line: advice.declaration.as_ref().map(|&(_, line)| line),
            bytes_added: advice.bytes_added,
            layout: advice.layout.as_ref(),
            proposed_layout: advice.proposed.as_ref(),
        }
    }
}

impl<'a> Line<'a> {
    fn new(profile: &'a Profile, line: &'a fsprof_profile::Line) -> Self {
        Self {
            address: line.address.into(),
            verdict: line.verdict,
            shared_memory: line.shared_memory,
            cost: profile.cost(line.weight),
            samples: line.samples,
            basis: line.basis,
            counts: Counts::new(profile, &line.counters),
            placement: Placement::new(profile, line.cpus()),
            accesses: line
                .accesses
                .iter()
                .map(|access| Access::new(profile, line, access))
                .collect(),
        }
    }
}

impl Placement {
    fn new(profile: &Profile, cpus: BTreeSet<u32>) -> Self {
        Self { nodes: profile.nodes(&cpus), cpus: (!cpus.is_empty()).then_some(cpus) }
    }
}

impl<'a> Access<'a> {
    fn new(
        profile: &'a Profile,
        line: &fsprof_profile::Line,
        access: &'a fsprof_profile::Access,
    ) -> Self {
        let (thread, name) = (&profile.threads[access.thread], &access.name);
        // A recording gives -1 for a task that it does not know.
        let known = |id| Some(id).filter(|&id| id != u32::MAX);
        Self {
            address: access.address.into(),
            offset: access.offset,
            size: access.size,
            pid: known(thread.pid),
            tid: known(thread.tid),
            thread: thread.name.as_deref(),
            container: thread.container.as_ref(),
            container_pid: thread.container_pid,
            reads: access.reads,
            writes: access.writes,
            traps: access.traps,
            read_traps: access.read_traps,
            writes_per_second: access.writes_per_second,
            samples: access.samples,
            cost: profile.cost(access.weight),
            symbol: access.symbol(),
            symbol_offset: name.variable.as_ref().map(|variable| variable.offset),
            type_name: name.type_name.as_deref(),
            type_offset: name.type_offset,
            field: name.field.as_deref(),
            expression: name.expression.as_ref().map(|it| familiar::path(&it.text, it.language)),
            mapping: profile.mapping(access),
            code: profile.code(access.site).into(),
            caller: access.caller.map(|caller| profile.code(caller).into()),
            user_code: UserCode::of(profile, line, &[access]).first().map(|it| it.code.into()),
            stacks: access
                .stacks
                .iter()
                .map(|it| SeenStack { stack: it.stack, count: it.count })
                .collect(),
            allocation: (access.allocation).map(|it| Allocation {
                address: it.address.into(),
                size: it.size,
                stack: it.stack,
            }),
            counts: Counts::new(profile, &access.counters),
            placement: Placement::new(profile, access.cpus.iter().copied().collect()),
        }
    }
}

impl<'a> From<CodeLocation<'a>> for Code<'a> {
    fn from(code: CodeLocation<'a>) -> Self {
        let CodeLocation { function, file, line, module, address, .. } = code;
        Self { function, file, line, module, ip: address.into() }
    }
}
