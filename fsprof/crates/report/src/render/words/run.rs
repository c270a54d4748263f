//! What is said of a run as a whole.

use fsprof_profile::number::ratio;
use fsprof_profile::{DropReason, Profile, Run};

use super::{cost, count, counted, percent, subject};
use crate::{Finding, LEAST_UNJUDGED, Report, Status};

/// How long the run was, its source, and what became of its samples.
pub fn run_facts(profile: &Profile) -> Vec<String> {
    let (run, totals) = (&profile.run, &profile.totals);
    let duration = profile.seconds().map(|seconds| match seconds {
        ..0.95 => format!("{:.0} ms", seconds * 1000.0),
        _ => format!("{seconds:.1} s"),
    });
    let cpus = (!run.cpus.is_empty()).then(|| counted(run.cpus.len(), "CPU"));
    let extent = duration.into_iter().chain(cpus).reduce(|time, cpus| format!("{time} on {cpus}"));
    let rate = run.frequency_hz.map(|hz| format!(" at {} Hz", count(hz.into())));
    let reason = run.fallback_reason.as_ref().map(|reason| format!(" ({reason})"));
    let source =
        run.source.name().to_owned() + &rate.unwrap_or_default() + &reason.unwrap_or_default();
    let samples = format!(
        "{}, {} resolved, {} dropped{}",
        counted(totals.samples, "sample"),
        percent(ratio(totals.resolved, totals.samples)),
        count(totals.dropped()),
        losses(profile)
    );
    let lost_records = totals.losses.get(&DropReason::Sideband).filter(|&&lost| lost > 0);
    let lost_records = lost_records
        .map(|&lost| format!("{} of mappings and threads lost", counted(lost, "record")));
    let recipes = (totals.recipe_failures > 0)
        .then(|| format!("{} not installed", counted(totals.recipe_failures, "recipe")));
    let facts = [extent, Some(source), without_bpf(run), Some(samples), lost_records, recipes];
    facts.into_iter().flatten().collect()
}

fn without_bpf(run: &Run) -> Option<String> {
    let unseen = if run.per_task { "the kernel and other users" } else { "the kernel's data" };
    Some(format!("perf rings, not BPF ({}): blind to {unseen}", run.without_bpf.as_ref()?))
}

/// A few lines that stand for a report which went to a file.
pub fn summary(report: &Report) -> Vec<String> {
    const MOST_FINDINGS: usize = 3;
    let profile = report.profile;
    let row = |(index, it): (usize, &Finding)| {
        let (verdict, cost) = (it.verdict.label(), cost(profile, it.cost));
        format!("#{} {verdict}, {cost}: {}", index + 1, subject(&it.subject))
    };
    let outcome = match report.status {
        Status::Contended => counted(report.findings.len() + report.hidden, "finding"),
        Status::Clean => no_findings(report).0.to_lowercase(),
        Status::Inconclusive => "could not tell whether anything is contended".into(),
    };
    let mut lines = vec![format!("{}: {outcome}", counted(profile.totals.samples, "sample"))];
    lines.extend(report.findings.iter().take(MOST_FINDINGS).enumerate().map(row));
    lines.extend(match report.status {
        Status::Clean => no_findings(report).1,
        _ => sleep(profile),
    });
    lines.extend(without_bpf(&profile.run));
    lines.extend(report.doubts.iter().map(ToString::to_string));
    lines
}

/// The heading of a clean run, and what qualifies it.
pub(crate) fn no_findings(report: &Report) -> (&'static str, Option<String>) {
    match sleep(report.profile) {
        Some(sleep) => ("No cache line costs much", Some(sleep)),
        None if report.saving.unjudged >= LEAST_UNJUDGED => (
            "No contention was found",
            Some(format!("{} of the run could not be judged.", percent(report.saving.unjudged))),
        ),
        None if report.profile.run.per_task => ("Nothing is contended in user space", None),
        None => ("Nothing is contended", None),
    }
}

/// What to say if the threads spend much of their time asleep on a lock, which is in no cost.
pub fn sleep(profile: &Profile) -> Option<String> {
    let share = profile.totals.long_sleep()?;
    Some(format!(
        "The threads sleep on a lock for about {} of the time: hold it for less, or split it.",
        percent(share)
    ))
}

fn losses(profile: &Profile) -> String {
    let reasons = profile
        .totals
        .dropped_samples()
        .map(|(loss, lost)| format!("{}: {}", loss.name().replace('_', " "), count(lost)));
    let reasons = reasons.reduce(|all, next| format!("{all}, {next}"));
    reasons.map(|reasons| format!(" ({reasons})")).unwrap_or_default()
}
